"""The ranks that share a probe, and how they stay in step whatever fails on one of them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from gradgap._distributed import meeting
from gradgap._distributed.line import WORK, Cut, Line, tensor_of
from gradgap._errors import GradgapError, NotFinite, NotReady, OutOfMemory, describe

# Seconds to wait for the other ranks. A rank with the whole model can go on without them.
# The longest is under NCCL's 10 minutes, after which a rank that waits in training would abort.
_TO_MEET, _TO_CONFIRM, _TO_ANSWER, _IF_NEEDED = 5.0, 3.0, 60.0, 300.0

_KINDS = (NotFinite, NotReady, OutOfMemory, GradgapError)


def world_size() -> int:
    """The processes in this job, whether or not they share a model."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


class Ranks:
    """Begins as this process alone, and ``connect`` adds the rest.

    Inside ``synchronized``, each operation begins with a round in which every rank says that it has
    arrived, or needs a part of the model, or has failed. So no rank waits for one that has left.

    ``numbers`` are those that hold the model. ``sharded`` says that none holds all of it.
    ``number`` counts the calls, so that a late rank does not meet another's next one.
    """

    def __init__(
        self, numbers: Sequence[int] = (), *, sharded: bool = False, number: int = 0
    ) -> None:
        self._number = number
        self.numbers, self.sharded = tuple(numbers), sharded and len(numbers) > 1
        self.timed_out = False
        """Whether some ranks did not come to the last meeting."""
        self.disconnect_reason: str | None = None
        """Why the team broke up."""
        self._line: Line | None = None
        self._failure: GradgapError | None = None
        self._serve: Callable[[int], Any] | None = None
        self._claimed: str | None = None

    @property
    def index(self) -> int:
        return 0 if self._line is None else self._line.place

    @property
    def size(self) -> int:
        return 1 if self._line is None else self._line.size

    def connect(self, call: str) -> None:
        """``call`` is the name of what the ranks are calling."""
        if len(self.numbers) < 2 or not dist.is_initialized():
            return
        place, size = self.numbers.index(dist.get_rank()), len(self.numbers)
        meet = partial(meeting.meet, meeting.job_store(self.numbers), place=place, size=size)
        patience = _IF_NEEDED if self.sharded else _TO_MEET
        # Confirmed, since a rank of an earlier attempt may have been killed while it waited.
        for _ in range(2):
            name = meet(f"{call} {self._number}", patience=patience)
            if name is None or (name := meet(name, patience=_TO_CONFIRM)) is not None:
                break
        self.timed_out = True
        if name is None and self.sharded:
            raise GradgapError(
                f"The model is sharded over {size} ranks, and not all of them called "
                f"gradgap.{call} within {patience:.0f} seconds. Call it on every rank."
            )
        if name is None:
            return
        try:
            self._line = Line(meeting.job_store(self.numbers, name), place, size, _TO_ANSWER)
            if meet(f"{name} connected", patience=_TO_ANSWER) is None:
                raise Cut("another rank could not")
            self.timed_out = False
        except Cut as error:
            self.disconnect_reason = (
                f"they could not connect over gloo; check GLOO_SOCKET_IFNAME ({error})"
            )
            self.abort()

    def require_connection(self) -> None:
        """Refuse to go on alone with a sharded model, of which this rank holds only a part."""
        if self.sharded and self.size == 1:
            raise GradgapError(
                "The model is sharded, so a probe needs all its ranks, but "
                f"{self.disconnect_reason}. "
                "Every rank must make the same calls of gradgap, at the same steps."
            )

    def close(self) -> None:
        """End the team, as all ranks do now."""
        if self._line is not None:
            # Closing can drop what was sent last, so that must be something that nobody needs.
            with suppress(Cut):
                self._line.all_gather({"topic": None}, _TO_ANSWER)
        self.abort()

    def abort(self) -> None:
        """End the team without waiting for anyone."""
        if self._line is not None:
            self._line.close()
            self._line = None

    def check_same_step(self, topic: str, value: Any = None) -> list[Any]:
        """Each rank's value, outside ``synchronized``. If some are missing, all disconnect."""
        if self._line is None:
            return [value]
        patience = _IF_NEEDED if self.sharded else _TO_ANSWER
        try:
            replies = self._line.all_gather({"topic": topic, "reply": value}, patience)
            if all(reply.get("topic") == topic for reply in replies):
                return [reply["reply"] for reply in replies]
        except Cut:
            pass
        self._break_up(f"not all of them came to {topic}")
        return [value]

    @contextmanager
    def synchronized(self, serve: Callable[[int], Any] | None = None) -> Iterator[None]:
        """A block that ends in the same error on every rank, if it fails on any.

        ``serve(part)`` is what all ranks run when one of them makes a ``request``.
        """
        self._serve = serve
        try:
            yield
            self.all_gather(None)
        except Exception as error:
            if self._line is not None:
                with suppress(GradgapError):
                    self._round({"error": _told(error)})
            if self._failure is None or self._failure is error:
                raise
            raise self._failure from error
        except BaseException:  # Ctrl-C, or the process is ending
            self._break_up("one of them was interrupted")
            raise
        finally:
            self._serve = self._failure = None

    def all_gather(self, value: Any) -> list[Any]:
        """Each rank's value, once all are here. It must fit JSON."""
        while True:
            messages, _ = self._round({"value": value})
            if all("value" in message for message in messages):
                return [message["value"] for message in messages]

    def map(self, function: Callable[[Any], Any], jobs: Sequence[Any]) -> list[Any]:
        """``function`` of each job, with the jobs dealt among the ranks. Results must fit JSON."""
        size = self.size
        told = self.all_gather([function(job) for job in jobs[self.index :: size]])
        return [told[index % size][index // size] for index in range(len(jobs))]

    def request(self, part: int) -> Any:
        """Have all ranks run ``serve(part)``, and return ours."""
        return self._round({"need": part})[1]

    def broadcast(self, tensor: torch.Tensor, source: int = 0) -> None:
        """Overwrite a contiguous host tensor with that of one rank."""
        self._send(Line.broadcast, tensor.view(-1).view(torch.uint8), source)

    def broadcast_bytes(self, source: int, data: bytes) -> bytes:
        """One rank's bytes, which may be many."""
        length = self.all_gather(len(data))[source]
        tensor = tensor_of((data if self.index == source else b"").ljust(length + 1))
        self.broadcast(tensor, source)
        return tensor.numpy().tobytes()[:length]

    def all_reduce(self, tensor: torch.Tensor) -> None:
        """Replace a host tensor by its sum over the ranks."""
        self._send(Line.add_up, tensor)

    def all_to_all(
        self, into: torch.Tensor, sizes_in: list[int], out: torch.Tensor, sizes_out: list[int]
    ) -> None:
        """Send each rank its piece of ``out``, and receive a piece from each. Not for one alone."""
        self._send(Line.all_to_all, into, sizes_in, out, sizes_out)

    def claim(self, thing: Any) -> bool:
        """For ranks that have not met: whether this one is the first to ask for ``thing``."""
        self._claimed = str(thing)
        return meeting.claim(self.numbers, self._claimed)

    def release(self) -> None:
        if self._claimed is not None:
            meeting.release(self.numbers, self._claimed)
            self._claimed = None

    def _send(self, operation: Callable[..., None], *arguments: Any) -> None:
        self.all_gather(None)
        if self._line is not None:
            try:
                operation(self._line, *arguments)
            except Cut as error:
                raise self._cut(error) from None

    def _round(self, message: dict[str, Any]) -> tuple[list[dict[str, Any]], Any]:
        if self._failure is not None:  # the user's code caught it, and went on
            raise self._failure
        try:
            messages = [message] if self._line is None else self._line.all_gather(message, WORK)
        except Cut as error:
            raise self._cut(error) from None
        failed = [(self.numbers[i], m["error"]) for i, m in enumerate(messages) if "error" in m]
        if failed:
            rank, (kind, text) = failed[0]
            same = [error for _, error in failed] == [[kind, text]] * len(messages)
            self._failure = _KINDS[kind](text if same else f"On rank {rank}: {text}")
            raise self._failure
        ours = None
        for part in sorted({m["need"] for m in messages if "need" in m}):
            assert self._serve is not None
            served = self._serve(part)
            ours = served if part == message.get("need") else ours
        return messages, ours

    def _cut(self, error: Cut) -> GradgapError:
        self._break_up("one of them stopped answering")
        self._failure = GradgapError(f"A rank stopped answering in mid-probe ({error}).")
        return self._failure

    def _break_up(self, cause: str) -> None:
        if self._line is not None:
            self.disconnect_reason = cause
            self.abort()


def _told(error: Exception) -> list[Any]:
    for index, kind in enumerate(_KINDS):
        if isinstance(error, kind):
            return [index, str(error)]
    return [_KINDS.index(GradgapError), describe(error)]
