"""``Ranks``: the processes that share a probe, and stay in step whatever fails on one of them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from gradgap._distributed import rendezvous
from gradgap._distributed.connection import Connection, ConnectionLost, byte_tensor
from gradgap._errors import GradgapError, NotFinite, NotReady, OutOfMemory, describe

# Seconds to wait for the other ranks. A rank that holds the whole model can go on without them.
_RENDEZVOUS_TIMEOUT = 5.0
_CONFIRMATION_TIMEOUT = 3.0
_REPLY_TIMEOUT = 60.0
# A rank with only a shard cannot, so it waits longer. It must still give up before NCCL's timeout
# of 10 minutes aborts the other ranks.
_SHARDED_TIMEOUT = 300.0

# The errors that keep their type on the way to the other ranks, with subclasses first.
_ERROR_TYPES = (NotFinite, NotReady, OutOfMemory, GradgapError)

# Has one key: "value" from a rank that has reached a collective, "request" from one that needs
# weights, or "error" from one that has failed.
_Message = dict[str, Any]

_CALLS_SO_FAR: WeakKeyDictionary[nn.Module, Counter[str]] = WeakKeyDictionary()


def world_size() -> int:
    """Return the number of processes in this job, whether or not they share a model."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_world_size()
    return 1


class Ranks:
    """The processes that share the work of a probe, with collectives that cannot hang.

    It starts as this process alone, where each collective returns at once. ``connect`` adds the
    others. If the connection is lost later, it is this process alone again.

    Each collective starts with an exchange of messages, in which every rank says that it has
    arrived, that it first needs a part of a sharded model, or that it has failed. So no rank waits
    for one that has raised an error inside ``synchronized``.

    Args:
        global_ranks: the ranks in the job of the processes that hold the model.
        sharded: whether each of them holds only a part of it.
        call_number: counts the calls of gradgap on this model, so that a rank that is late for one
            call does not connect to another rank's next call.
    """

    def __init__(
        self, global_ranks: Sequence[int] = (), *, sharded: bool = False, call_number: int = 0
    ) -> None:
        self.sharded = sharded and len(global_ranks) > 1
        self.timed_out = False
        """Whether the latest ``connect`` ended without all ranks."""
        self.disconnect_reason: str | None = None
        """Why the connection failed or was lost, as a clause for a message."""

        self._global_ranks = tuple(global_ranks)
        self._call_number = call_number
        self._connection: Connection | None = None
        self._shared_error: GradgapError | None = None
        self._serve: Callable[[int], Any] | None = None
        self._claimed: str | None = None

    @classmethod
    def for_model(cls, model: nn.Module, sharded_over: Sequence[int], call: str) -> Self:
        """Return the connected ranks that hold a model and make the same ``call``.

        Args:
            model: the model, still in its DDP wrapper if it has one.
            sharded_over: the global ranks that FSDP2 has sharded it over, if any.
            call: the name of gradgap's function that was called, such as ``"measure"``.
        """
        if sharded_over:
            ranks = cls(sharded_over, sharded=True)
        elif isinstance(model, DistributedDataParallel) and dist.is_initialized():
            calls = _CALLS_SO_FAR.setdefault(model, Counter())
            calls[call] += 1
            ranks = cls(dist.get_process_group_ranks(model.process_group), call_number=calls[call])
        else:
            ranks = cls()
        ranks.connect(call)
        return ranks

    @property
    def is_first(self) -> bool:
        """Whether this is the first of the processes that hold the model, connected or not."""
        if len(self._global_ranks) < 2 or not dist.is_initialized():
            return True
        return dist.get_rank() == self._global_ranks[0]

    @property
    def is_disconnected(self) -> bool:
        """Whether other processes hold the model too, but this one works alone."""
        return len(self._global_ranks) > 1 and self._connection is None

    @property
    def index(self) -> int:
        """This process's position among the connected ranks."""
        if self._connection is None:
            return 0
        return self._connection.index

    @property
    def size(self) -> int:
        """The number of connected ranks, this one included."""
        if self._connection is None:
            return 1
        return self._connection.size

    def connect(self, call: str) -> None:
        """Connect to the other ranks, if all of them make the same ``call``, such as "measure".

        Otherwise this rank stays alone, which is an error if the model is sharded.
        """
        if len(self._global_ranks) < 2 or not dist.is_initialized():
            return
        self.timed_out = True
        connection_id = self._find_others(call)
        if connection_id is None:
            if self.sharded:
                raise GradgapError(
                    f"The model is sharded over {len(self._global_ranks)} ranks, and not all "
                    f"of them called gradgap.{call} within {_SHARDED_TIMEOUT:.0f} seconds. "
                    "Call it on every rank."
                )
            return
        try:
            self._open_connection(connection_id)
            self.timed_out = False
        except ConnectionLost as error:
            self.disconnect_reason = (
                f"they could not connect over gloo; check GLOO_SOCKET_IFNAME ({error})"
            )
            self.abort()

    def require_connection(self) -> None:
        """Refuse to go on alone with a sharded model, of which this rank holds only a part."""
        if self.sharded and self.is_disconnected:
            raise GradgapError(
                "The model is sharded, so a probe needs all its ranks, but "
                f"{self.disconnect_reason}. "
                "Every rank must make the same calls of gradgap, at the same steps."
            )

    def close(self) -> None:
        """Close the connection, together with the other ranks."""
        if self._connection is not None:
            # Closing can drop what was sent last, so that must be a message that nobody needs.
            with suppress(ConnectionLost):
                self._connection.all_gather({"event": None}, _REPLY_TIMEOUT)
        self.abort()

    def abort(self) -> None:
        """Close the connection without waiting for the other ranks."""
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def check_same_step(self, event: str, value: Any = None) -> list[Any]:
        """Return each rank's value, if all have reached the same ``event``, such as "step 10".

        Otherwise all disconnect, and each gets its own value alone. Call it outside
        ``synchronized``, where the other ranks may be anywhere in the user's code.
        """
        if self._connection is None:
            return [value]
        timeout = _REPLY_TIMEOUT
        if self.sharded:
            timeout = _SHARDED_TIMEOUT
        with suppress(ConnectionLost):
            replies = self._connection.all_gather({"event": event, "reply": value}, timeout)
            if all(reply.get("event") == event for reply in replies):
                return [reply["reply"] for reply in replies]
        self._disconnect(f"not all of them came to {event}")
        return [value]

    @contextmanager
    def synchronized(self, serve: Callable[[int], Any] | None = None) -> Iterator[None]:
        """Run a block that raises the same error on every rank, if it fails on any.

        All ranks call ``serve(unit)`` when one of them calls ``request(unit)`` inside the block.
        ``unit`` is the index of a module that FSDP2 shards, whose weights all must help to gather.
        """
        self._serve = serve
        try:
            yield
            self._barrier()
        except Exception as error:
            if self._connection is not None:
                with suppress(GradgapError):  # it is kept as the shared error
                    self._exchange({"error": _encode_error(error)})
            if self._shared_error is None or self._shared_error is error:
                raise
            raise self._shared_error from error
        except BaseException:  # Ctrl-C, or the process is ending
            self._disconnect("one of them was interrupted")
            raise
        finally:
            self._serve = None
            self._shared_error = None

    def all_gather(self, value: Any) -> list[Any]:
        """Return each rank's value, which must fit JSON. Serves the others' requests meanwhile."""
        while True:
            messages = self._exchange({"value": value})
            if all("value" in message for message in messages):
                return [message["value"] for message in messages]
            self._serve_requests(messages)

    def map(self, function: Callable[[Any], Any], jobs: Sequence[Any]) -> list[Any]:
        """Run each job on one rank, and give all ranks all results, which must fit JSON."""
        size = self.size
        own_results = [function(job) for job in jobs[self.index :: size]]
        by_rank = self.all_gather(own_results)
        return [by_rank[index % size][index // size] for index in range(len(jobs))]

    def request(self, unit: int) -> Any:
        """Have all ranks call the ``serve(unit)`` of ``synchronized``, and return its result here.

        This lets one rank start a collective, such as gathering the weights of a sharded layer.
        """
        messages = self._exchange({"request": unit})
        return self._serve_requests(messages, own_request=unit)

    def broadcast(self, tensor: torch.Tensor, source: int = 0) -> None:
        """Overwrite a contiguous host tensor with that of the rank at index ``source``."""
        self._run_collective(Connection.broadcast, tensor.view(-1).view(torch.uint8), source)

    def broadcast_bytes(self, source: int, data: bytes) -> bytes:
        """Return the ``data`` of the rank at index ``source``. Unlike JSON, it may be large."""
        length = self.all_gather(len(data))[source]
        if self.index != source:
            data = b""
        tensor = byte_tensor(data.ljust(length + 1))  # a tensor cannot be made of no bytes
        self.broadcast(tensor, source)
        return tensor.numpy().tobytes()[:length]

    def all_reduce(self, tensor: torch.Tensor) -> None:
        """Replace a host tensor by its sum over the ranks."""
        self._run_collective(Connection.all_reduce, tensor)

    def all_to_all(
        self,
        received: torch.Tensor,
        received_sizes: list[int],
        sent: torch.Tensor,
        sent_sizes: list[int],
    ) -> None:
        """Send each rank its piece of ``sent``, and fill ``received`` with a piece from each.

        It needs several ranks: for this process alone, ``received`` is left as it is.
        """
        self._run_collective(Connection.all_to_all, received, received_sizes, sent, sent_sizes)

    def claim(self, resource: Any) -> bool:
        """Return whether this rank is the first to claim a resource, such as the run's folder.

        It needs no connection, so it also decides between ranks that each work alone.
        """
        self._claimed = str(resource)
        return rendezvous.claim(self._global_ranks, self._claimed)

    def release(self) -> None:
        """Give up what this rank has claimed, if anything."""
        if self._claimed is not None:
            rendezvous.release(self._global_ranks, self._claimed)
            self._claimed = None

    def _find_others(self, call: str) -> str | None:
        """Return an id that all ranks share, or ``None`` if some do not make this call in time."""
        timeout = _RENDEZVOUS_TIMEOUT
        if self.sharded:
            timeout = _SHARDED_TIMEOUT
        # The store may still list a rank that was killed while it waited, in an earlier attempt of
        # the job. Such a rank cannot confirm, and the second try starts from a clean state.
        for _ in range(2):
            first_id = self._rendezvous(f"{call} {self._call_number}", timeout)
            if first_id is None:
                return None
            confirmed_id = self._rendezvous(first_id, _CONFIRMATION_TIMEOUT)
            if confirmed_id is not None:
                return confirmed_id
        return None

    def _open_connection(self, connection_id: str) -> None:
        store = rendezvous.store_of(self._global_ranks, connection_id)
        index = self._global_ranks.index(dist.get_rank())
        self._connection = Connection(store, index, len(self._global_ranks), _REPLY_TIMEOUT)
        if self._rendezvous(f"{connection_id} connected", _REPLY_TIMEOUT) is None:
            raise ConnectionLost("another rank could not")

    def _rendezvous(self, key: str, timeout: float) -> str | None:
        store = rendezvous.store_of(self._global_ranks)
        index = self._global_ranks.index(dist.get_rank())
        return rendezvous.rendezvous(store, key, index, len(self._global_ranks), timeout)

    def _barrier(self) -> None:
        self.all_gather(None)

    def _run_collective(self, collective: Callable[..., None], *arguments: Any) -> None:
        self._barrier()  # so that no rank enters the collective after another has failed
        if self._connection is None:
            return
        try:
            collective(self._connection, *arguments)
        except ConnectionLost as error:
            raise self._on_connection_lost(error) from None

    def _exchange(self, message: _Message) -> list[_Message]:
        """Return each rank's message. If any of them is an error, raise that instead."""
        if self._shared_error is not None:  # the user's code has caught it, and gone on
            raise self._shared_error
        if self._connection is None:
            return [message]
        try:
            messages = self._connection.all_gather(message)
        except ConnectionLost as error:
            raise self._on_connection_lost(error) from None
        self._shared_error = _first_error(messages, self._global_ranks)
        if self._shared_error is not None:
            raise self._shared_error
        return messages

    def _serve_requests(self, messages: list[_Message], own_request: int | None = None) -> Any:
        """Serve all requests, in the same order on every rank. Returns the result of our own."""
        assert self._serve is not None
        requests = {message["request"] for message in messages if "request" in message}
        own_result = None
        for unit in sorted(requests):
            result = self._serve(unit)
            if unit == own_request:
                own_result = result
        return own_result

    def _on_connection_lost(self, error: ConnectionLost) -> GradgapError:
        self._disconnect("one of them stopped answering")
        self._shared_error = GradgapError(f"A rank stopped answering in mid-probe ({error}).")
        return self._shared_error

    def _disconnect(self, reason: str) -> None:
        if self._connection is not None:
            self.disconnect_reason = reason
            self.abort()


def _encode_error(error: Exception) -> tuple[int, str]:
    """Return the index of the error's type in ``_ERROR_TYPES``, and its text."""
    for index, error_type in enumerate(_ERROR_TYPES):
        if isinstance(error, error_type):
            return index, str(error)
    return _ERROR_TYPES.index(GradgapError), describe(error)


def _first_error(messages: list[_Message], global_ranks: Sequence[int]) -> GradgapError | None:
    """Return the error of the first rank that has failed. It names the rank unless all have it."""
    for rank, message in zip(global_ranks, messages, strict=True):
        if "error" in message:
            type_index, text = message["error"]
            if any(other != message for other in messages):
                text = f"On rank {rank}: {text}"
            error: GradgapError = _ERROR_TYPES[type_index](text)
            return error
    return None
