"""torch's process-wide switches and caches, as a probe needs them, and as they were."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch._compile import _disable_dynamo
from torch.nn.utils import parametrize
from torch.utils.checkpoint import CheckpointFunction, checkpoint

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_INHERITED = object()


class Switches:
    """A snapshot. ``restore`` may be called any number of times."""

    def __init__(self) -> None:
        self._setters: list[tuple[Callable[[bool], object], bool]] = [
            # The user's cached weight casts may have no graph, and ours must not become theirs.
            (torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled()),
            # In eval mode, a frozen first layer would put a whole encoder on a path with no graph.
            (torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()),
            # A float16 gradient overflows on purpose, while its scale is being found.
            (
                partial(torch.set_anomaly_enabled, check_nan=torch.is_anomaly_check_nan_enabled()),
                torch.is_anomaly_enabled(),
            ),
        ]
        self._overrides: list[tuple[Any, str, Any]] = [
            # Autocast as a decorator would switch its cache back on.
            (torch, "set_autocast_cache_enabled", lambda _enabled: None),
            # The user's cached weights have a graph, which our backward pass would use up.
            (parametrize, "_cache", {}),
            (parametrize, "_cache_enabled", 0),
            (CheckpointFunction, "apply", staticmethod(_non_reentrant)),
            (torch, "cond", _branch),
            (torch, "compile", partial(_compile, torch.compile)),
        ]
        self._originals = [
            (owner, name, vars(owner).get(name, _INHERITED)) for owner, name, _ in self._overrides
        ]

    def set(self) -> None:
        for setter, _ in self._setters:
            setter(False)
        for owner, name, value in self._overrides:
            setattr(owner, name, value)

    def restore(self) -> None:
        for owner, name, value in self._originals:
            if value is not _INHERITED:
                setattr(owner, name, value)
            elif name in vars(owner):
                delattr(owner, name)
        for setter, value in self._setters:
            setter(value)


def eager() -> AbstractContextManager[Any]:
    """Bypass torch.compile: our shapes and modes would use up its allowance of recompiles."""
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    stance: AbstractContextManager[Any] = torch.compiler.set_stance("force_eager")
    return stance


def uncompiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Keeps torch.compile out of a function that a compiled training step may call."""
    # Made once, since PyTorch 2.8 compiles the caller again for each new wrapper. Unlike
    # torch.compiler.disable, this imports nothing until it is called.
    disabled = _disable_dynamo(function)

    @wraps(function)
    def call(*args: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        if "torch._dynamo" not in sys.modules:  # which takes seconds to import
            return function(*args, **options)
        return disabled(*args, **options)

    return call


def _non_reentrant(function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
    """Reentrant checkpointing hides its parameters from ``autograd.grad``. This kind does not."""
    return checkpoint(function, *args, use_reentrant=False, preserve_rng_state=preserve_rng_state)


def _branch(
    pred: Any,
    true_fn: Callable[..., Any],
    false_fn: Callable[..., Any],
    operands: Sequence[Any] = (),
) -> Any:
    """What ``torch.cond`` means. It would compile its branches even in eager mode."""
    return (true_fn if pred else false_fn)(*operands)


def _compile(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """``flex_attention`` and its like compile to find the parameters that their callbacks use.

    Run eagerly, they would give those parameters no gradient.
    """
    compiled = original(*args, **options)
    caller = sys._getframe(1).f_globals.get("__name__", "")
    if not caller.startswith(("torch._higher_order_ops", "torch.nn.attention")):
        return compiled

    def run(*args: Any, **options: Any) -> Any:
        with torch.compiler.set_stance("default"):
            return compiled(*args, **options)

    return run
