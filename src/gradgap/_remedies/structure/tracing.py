"""Finds out which modules run inside which, and which of them apply each parameter.

A parameter need not be applied by the module that holds it: attention applies its ``out_proj``
itself, and a tied head is often ``states @ embedding.weight.T``.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

# Of their other arguments, these methods read no more than the type, shape or device.
_READ_ONLY_SELF = {"to", "type_as", "expand_as", "view_as", "reshape_as"}


class CallTrace:
    """What the forward passes so far have shown of a model's calls and its use of parameters."""

    def __init__(self, model: nn.Module) -> None:
        self.enclosing: dict[nn.Module, set[nn.Module]] = {}
        """For each module that was called: those that ran during all of its calls, itself too."""
        self.appliers: dict[int, set[nn.Module]] = defaultdict(set)
        """By a parameter's id: the modules whose own ``forward`` applied it."""
        self.applied_outside: set[int] = set()
        """The ids of the parameters that were applied outside any module's ``forward``."""
        self._model = model
        self._stack: list[nn.Module] = []

    @contextmanager
    def inside(self, module: nn.Module) -> Iterator[None]:
        """Note that this module's ``forward`` runs in the block."""
        self._stack.append(module)
        try:
            if module not in self.enclosing:
                self.enclosing[module] = set(self._stack)
                if isinstance(module, torch.jit.ScriptModule):  # its insides cannot be followed
                    self._note_applied(map(id, module.parameters()))
            self.enclosing[module].intersection_update(self._stack)
            yield
        finally:
            self._stack.pop()

    def following_parameters(self) -> TorchFunctionMode:
        """Return a context that notes who applies each parameter. It slows every operation."""
        return _ParameterFollower(self._model, self._note_applied)

    def _note_applied(self, parameter_ids: Iterable[int]) -> None:
        for parameter_id in parameter_ids:
            if self._stack:
                self.appliers[parameter_id].add(self._stack[-1])
            else:
                self.applied_outside.add(parameter_id)


class _ParameterFollower(TorchFunctionMode):
    """Reports a parameter as applied where it meets data in an operation.

    Data is any tensor that was not computed from parameters and buffers alone. So a transposed or
    normalised weight still counts as that weight.
    """

    def __init__(self, model: nn.Module, on_applied: Callable[[Iterable[int]], None]) -> None:
        super().__init__()
        self._on_applied = on_applied
        self._made_from = WeakIdKeyDictionary()
        """For each tensor that is not data: the ids of the parameters that it was computed from."""
        for buffer in model.buffers():
            self._made_from[buffer] = frozenset()
        for parameter in model.parameters():
            self._made_from[parameter] = frozenset([id(parameter)])

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name.startswith("new_") or name.endswith("_like"):  # these read no values
            return result
        read = args[:1] if name in _READ_ONLY_SELF else [*args, *kwargs.values()]
        origins = [self._made_from.get(tensor) for tensor in _tensors(read)]
        reads_data = None in origins
        parameter_ids = frozenset().union(*filter(None, origins))
        for tensor in _tensors(result):
            if reads_data:
                self._on_applied(parameter_ids)
                if not isinstance(tensor, nn.Parameter):
                    self._made_from.pop(tensor, None)  # data may have been written into it
            elif origins and tensor not in self._made_from:
                # A single number that is made of weights is a penalty on them, not a use of them.
                self._made_from[tensor] = parameter_ids if tensor.ndim else frozenset()
        return result


def _tensors(tree: Any) -> Iterator[torch.Tensor]:
    if isinstance(tree, torch.Tensor):
        yield tree
    elif isinstance(tree, list | tuple):
        for item in tree:
            yield from _tensors(item)
