"""Each chunk's own loss, from a forward pass that ran several chunks at once.

``loss_fn`` gives one number for the whole batch. So it is called again for each chunk, while the
model's modules compute nothing, and return that chunk's rows of what they returned before.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from gradgap._probe.onepass.batches import has_rows
from gradgap._probe.onepass.rules import Unfit
from gradgap._probe.trees import leaves, map_leaves


class _Call(NamedTuple):
    module: nn.Module
    output: Any = None
    """``None`` for a call that must be run again."""
    versions: list[int] | None = None


class Tape:
    """The outputs of the outermost calls of ``modules`` that give nothing but values per row."""

    def __init__(self, modules: Iterable[nn.Module], rows: int) -> None:
        self._modules, self._rows = list(dict.fromkeys(modules)), rows
        self._calls: list[_Call] = []
        """In the order in which they began."""
        self.replayed: list[nn.Module] = []
        self.largest = 0
        """The bytes of the largest output."""

    @contextmanager
    def recording(self) -> Iterator[None]:
        with _wrapped(self._modules, self._record):
            yield
        self.replayed = [call.module for call in self._calls if call.output is not None]

    def playing(self, rows: slice) -> AbstractContextManager[None]:
        return _wrapped(self._modules, partial(self._play, iter(self._calls), rows))

    def close(self) -> None:
        """Drop the outputs. One that has been written to was not what its module returned."""
        calls, self._calls = self._calls, []
        if any(call.versions not in (None, _versions(call.output)) for call in calls):
            raise Unfit

    def _record(self, module: nn.Module, forward: Callable[[], Any]) -> Any:
        start = len(self._calls)
        self._calls.append(_Call(module))
        output = forward()
        found = [leaf for leaf in leaves(output) if leaf is not None]
        tensors = [leaf for leaf in found if isinstance(leaf, Tensor)]
        self.largest = max(self.largest, sum(t.numel() * t.itemsize for t in tensors))
        if 0 < len(tensors) == len(found) and all(has_rows(t, self._rows) for t in tensors):
            kept = map_leaves(_cut_off, output)
            self._calls[start:] = [_Call(module, kept, _versions(kept))]
        return output

    def _play(
        self, calls: Iterator[_Call], rows: slice, module: nn.Module, forward: Callable[[], Any]
    ) -> Any:
        call = next(calls, None)
        if call is None or call.module is not module:
            raise Unfit
        if call.output is None:
            return forward()
        return map_leaves(lambda leaf: leaf if leaf is None else leaf[rows], call.output)


def _cut_off(leaf: Tensor | None) -> Tensor | None:
    """From the model's graph. The loss still gets one, since ``loss_fn`` may look at that."""
    return leaf if leaf is None else leaf.detach().requires_grad_(leaf.requires_grad)


def _versions(output: Any) -> list[int]:
    return [leaf._version for leaf in leaves(output) if leaf is not None]


@contextmanager
def _wrapped(
    modules: list[nn.Module], around: Callable[[nn.Module, Callable[[], Any]], Any]
) -> Iterator[None]:
    """Inside ``forward`` and not around ``__call__``, so that the user's hooks act as before."""

    def call(module: nn.Module, forward: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        return around(module, partial(forward, *args, **options))

    own = [vars(module).get("forward") for module in modules]
    try:
        for module in modules:
            wrapper = partial(call, module, module.forward)
            vars(wrapper)["__wrapped__"] = module.forward  # for code that reads its signature
            vars(module)["forward"] = wrapper
        yield
    finally:
        for module, forward in zip(modules, own, strict=True):
            vars(module).pop("forward", None)
            if forward is not None:
                vars(module)["forward"] = forward
