"""Which modules run inside which, and which of them apply each parameter.

A parameter need not be applied by the module that holds it: attention applies its ``out_proj``
itself, and a tied head is often ``states @ embedding.weight.T``.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

# These read no more of a parameter than its type, shape or device.
_BORROWING = {"to", "type_as", "expand_as", "view_as", "reshape_as"}


class Uses:
    def __init__(self, model: nn.Module) -> None:
        self.callers: dict[nn.Module, set[nn.Module]] = {}
        """Per module that was called: those that were running at each of its calls, itself too."""
        self.appliers: dict[int, set[nn.Module | None]] = defaultdict(set)
        """By a parameter's id. ``None`` stands for code outside any module's forward."""
        self._model = model
        self._running: list[nn.Module] = []

    @contextmanager
    def running(self, module: nn.Module) -> Iterator[None]:
        self._running.append(module)
        try:
            if module not in self.callers:
                self.callers[module] = set(self._running)
                if isinstance(module, torch.jit.ScriptModule):  # its insides cannot be followed
                    self._applied(frozenset(map(id, module.parameters())))
            self.callers[module].intersection_update(self._running)
            yield
        finally:
            self._running.pop()

    def traced(self) -> TorchFunctionMode:
        """A context in which the parameters are followed, at some cost per operation."""
        return _Trace(self._model, self._applied)

    def _applied(self, parameters: frozenset[int]) -> None:
        for parameter in parameters:
            self.appliers[parameter].add(self._running[-1] if self._running else None)


class _Trace(TorchFunctionMode):
    """A parameter is applied where it, or a function of parameters alone, meets other tensors."""

    def __init__(self, model: nn.Module, applied: Callable[[frozenset[int]], None]) -> None:
        super().__init__()
        self._applied = applied
        self._origins = WeakIdKeyDictionary()
        for buffer in model.buffers():
            self._origins[buffer] = frozenset()
        for parameter in model.parameters():
            self._origins[parameter] = frozenset([id(parameter)])

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name.startswith("new_") or name.endswith("_like"):
            return result
        read = args[:1] if name in _BORROWING else [args, list((kwargs or {}).values())]
        origins = [self._origins.get(tensor) for tensor in _tensors(read)]
        parameters = frozenset().union(*filter(None, origins))
        for tensor in _tensors(result):
            if None in origins:
                self._applied(parameters)
                if not isinstance(tensor, nn.Parameter):  # it may have been written in place
                    self._origins.pop(tensor, None)
            elif origins and tensor not in self._origins:
                # A single number made of weights is a penalty on them.
                self._origins[tensor] = parameters if tensor.ndim else frozenset()
        return result


def _tensors(tree: Any) -> Iterator[torch.Tensor]:
    if isinstance(tree, torch.Tensor):
        yield tree
    elif isinstance(tree, list | tuple):
        for item in tree:
            yield from _tensors(item)
