"""Temporary changes to the whole process: to torch's switches and functions, and to ``next``."""

import builtins
import copy
import itertools
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch._compile import _disable_dynamo
from torch.nn.utils import parametrize
from torch.utils.checkpoint import CheckpointFunction, checkpoint

from gradgap._errors import GradgapError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Patches:
    """A list of changes, which ``restore`` undoes in reverse order.

    Each undoing is recorded before its change is made, so Ctrl-C cannot come between the two.
    """

    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def replace(self, owner: Any, name: str, value: Any) -> None:
        """Set an attribute of a class or of a Python module."""
        if name in vars(owner):
            self._undo.append(partial(setattr, owner, name, vars(owner)[name]))
        else:
            self._undo.append(partial(_delete_if_present, owner, name))
        setattr(owner, name, value)

    def switch_off(self, setter: Callable[[bool], object], present_value: bool) -> None:
        self._undo.append(partial(setter, present_value))
        setter(False)

    def restore(self) -> None:
        for undo in reversed(self._undo):
            undo()


def _delete_if_present(owner: Any, name: str) -> None:
    if name in vars(owner):
        delattr(owner, name)


def patch_torch(patches: Patches) -> None:
    """Change those of torch's features that would spoil our gradients, or training's."""
    # The user's cached weight casts may have no graph, and ours must not become theirs.
    patches.switch_off(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
    # Autocast as a decorator would switch that cache back on.
    patches.replace(torch, "set_autocast_cache_enabled", lambda _enabled: None)

    # In eval mode, a frozen first layer would put a whole encoder on a path with no graph.
    attention = torch.backends.mha
    patches.switch_off(attention.set_fastpath_enabled, attention.get_fastpath_enabled())

    # A float16 gradient overflows on purpose, while its scale is being found.
    set_anomaly = partial(torch.set_anomaly_enabled, check_nan=torch.is_anomaly_check_nan_enabled())
    patches.switch_off(set_anomaly, torch.is_anomaly_enabled())

    # The user's cached weights have a graph, which our backward pass would use up.
    patches.replace(parametrize, "_cache", {})
    patches.replace(parametrize, "_cache_enabled", 0)

    patches.replace(CheckpointFunction, "apply", staticmethod(_non_reentrant_checkpoint))
    patches.replace(torch, "cond", _eager_cond)
    patches.replace(torch, "compile", partial(_compile, torch.compile))


def _non_reentrant_checkpoint(
    function: Callable[..., Any], preserve_rng_state: bool, *args: Any
) -> Any:
    """Stand in for reentrant checkpointing, which hides its parameters from ``autograd.grad``."""
    return checkpoint(function, *args, use_reentrant=False, preserve_rng_state=preserve_rng_state)


def _eager_cond(
    pred: Any,
    true_fn: Callable[..., Any],
    false_fn: Callable[..., Any],
    operands: Sequence[Any] = (),
) -> Any:
    """Stand in for ``torch.cond``, which would compile its branches even in eager mode."""
    if pred:
        return true_fn(*operands)
    return false_fn(*operands)


def _compile(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Stand in for ``torch.compile``, and let torch's own calls of it compile despite ``eager``.

    ``flex_attention`` and its like compile to find the parameters that their callbacks use. Run
    eagerly, they would give those parameters no gradient.
    """
    compiled = original(*args, **options)
    caller = sys._getframe(1).f_globals.get("__name__", "")
    if not caller.startswith(("torch._higher_order_ops", "torch.nn.attention")):
        return compiled

    def run(*args: Any, **options: Any) -> Any:
        with torch.compiler.set_stance("default"):
            return compiled(*args, **options)

    return run


def eager() -> AbstractContextManager[Any]:
    """Bypass ``torch.compile``: our shapes and modes would use up its allowance of recompiles."""
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    stance: AbstractContextManager[Any] = torch.compiler.set_stance("force_eager")
    return stance


def uncompiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Keep ``torch.compile`` out of a function that a compiled training step may call."""
    # Made once, since PyTorch 2.8 compiles the caller again for each new wrapper. Unlike
    # torch.compiler.disable, this imports nothing until it is called.
    disabled = _disable_dynamo(function)

    @wraps(function)
    def call(*args: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        if "torch._dynamo" not in sys.modules:  # which takes seconds to import
            return function(*args, **options)
        return disabled(*args, **options)

    return call


def guard_iterators(patches: Patches, iterators: Iterable[Any]) -> None:
    """Keep ``next`` from advancing these iterators on this thread, since that cannot be undone.

    It advances a copy instead, or raises an error if the iterator cannot be copied.
    """
    guarded = {id(iterator): iterator for iterator in iterators}
    if not guarded:
        return
    copies: dict[int, Any] = {}
    thread = threading.get_ident()
    real_next = builtins.next

    def guarded_next(iterator: Any, *default: Any) -> Any:
        if id(iterator) not in guarded or threading.get_ident() != thread:
            return real_next(iterator, *default)
        if id(iterator) not in copies:
            copies[id(iterator)] = _copy_iterator(iterator)
        return real_next(copies[id(iterator)], *default)

    patches.replace(builtins, "next", guarded_next)


def _copy_iterator(iterator: Any) -> Any:
    """Return an iterator that gives the same values, without advancing this one."""
    kind = type(iterator)
    if kind is itertools.count:
        # Python 3.14 cannot copy one, but it prints as "count(start, step)".
        arguments = repr(iterator).removeprefix("count(").removesuffix(")").split(",")
        with suppress(ValueError):  # it does not count in whole numbers
            return itertools.count(*map(int, arguments))
    if kind.__name__ in ("list_iterator", "tuple_iterator", "range_iterator"):
        return copy.copy(iterator)
    raise GradgapError(
        f"loss_fn, the metric or the model takes values from a {kind.__name__} with next(), so "
        "training would lose those that a probe takes. Give gradgap a loss_fn that draws them from "
        "the data set itself, such as dataset[torch.randint(len(dataset), (64,))]."
    )
