"""Everything that a forward or backward pass could change in some modules and other objects."""

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from gradgap._distributed import is_sharded
from gradgap._errors import LAZY, NotReady
from gradgap._isolation.attributes import MOST_BYTES, Saved
from gradgap._isolation.generator_kinds import GENERATORS
from gradgap._isolation.search import is_a
from gradgap._isolation.tensor_state import Values

# Frozen weights past this size are not copied: a large base model would not fit in memory twice.
_MOST_FROZEN_BYTES = 2**28
_SMALL_BUFFER_BYTES = 2**20

_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


class ModelState:
    """A snapshot of what a search has found. ``restore`` may be called any number of times.

    The ``trained`` parameters are copied whatever their size. Of the tensors and arrays that are
    no module's own, up to ``most_bytes`` are.
    """

    def __init__(
        self, found: Iterable[Any], *, trained: Iterable[Tensor] = (), most_bytes: int = MOST_BYTES
    ) -> None:
        found = list(found)
        self.modules: list[nn.Module] = [value for value in found if is_a(value, nn.Module)]
        self.generators = [value for value in found if is_a(value, GENERATORS)]
        tensors = [value for value in found if is_a(value, Tensor)]
        arrays = [value for value in found if type(value) is np.ndarray]
        self._lazy = [tensor for tensor in tensors if is_lazy(tensor)]
        leaves = [t for t in tensors if not is_lazy(t) and t.is_leaf and not is_sharded(t)]
        parameters = [t for t in leaves if t.requires_grad or is_a(t, nn.Parameter)]
        self._hooks = [hooks for p in parameters for kind in _HOOKS if (hooks := getattr(p, kind))]
        self._unhooked = [(p, kind) for p in parameters for kind in _HOOKS if not getattr(p, kind)]
        self._grads = [(p, p.requires_grad, p.grad) for p in parameters]
        self._scripted = [entry for module in self.modules for entry in _scripted(module)]
        # A module's attributes hold its mode and its caches, its buffers, and any meters.
        self._attributes = Saved([*found, *self._hooks])
        self._has_graphs = any(not is_lazy(t) and not t.is_leaf for t in tensors)

        writable = [tensor for tensor in leaves if _is_writable(tensor)]
        # Kernels such as BatchNorm's write into small buffers, unseen by any watch.
        buffers = {id(t): _size(t) for t in _buffers(self.modules)}
        always = {key for key, size in buffers.items() if size <= _SMALL_BUFFER_BYTES}
        always |= {*map(id, trained), *map(id, _renormalised(self.modules))}
        rest = [tensor for tensor in writable if id(tensor) not in always]
        frozen = [t for t in rest if is_a(t, nn.Parameter) or id(t) in buffers]
        loose = [t for t in rest if type(t) is Tensor and id(t) not in buffers]
        if sum(map(_size, frozen)) > _MOST_FROZEN_BYTES:
            frozen = []
        plain = [array for array in arrays if array.flags.writeable and array.dtype.kind in "biufc"]
        small = _smallest([*loose, *plain], most_bytes)
        chosen = always | {*map(id, frozen), *map(id, small)}
        self.copied = {id(value) for value in (*writable, *plain)} & chosen
        """The ids of the tensors that point at copies, once they are shielded."""
        self.uncopied = [tensor for tensor in writable if id(tensor) not in self.copied]
        self._values = Values(
            [tensor for tensor in writable if id(tensor) in self.copied],
            self.uncopied,
            [array for array in plain if id(array) in self.copied],
        )

    def shield(self) -> None:
        """Point tensors at copies, and hide ``.grad`` and the hooks on it."""
        self._values.shield()
        self._hide()

    def rewind(self, skipped: set[int]) -> None:
        """Be as just after ``shield``, except for the containers with these ids."""
        self._values.rewind()
        self._attributes.rewind(skipped)
        self._restore_scripted()
        self._hide()

    def restore(self) -> None:
        self._values.restore()
        for parameter, requires_grad, grad in self._grads:
            parameter.requires_grad, parameter.grad = requires_grad, grad
        for parameter, kind in self._unhooked:
            if hooks := getattr(parameter, kind):  # a forward pass has registered them
                hooks.clear()
        self._attributes.restore()
        self._restore_scripted()

    def _hide(self) -> None:
        for parameter, _, _ in self._grads:
            parameter.grad = None
        for hooks in self._hooks:
            hooks.clear()
        if self._has_graphs:
            self._attributes.shield(only=_has_graph)
        for tensor in self._lazy:
            vars(tensor)["materialize"] = _not_ready

    def _restore_scripted(self) -> None:
        for module, name, value in self._scripted:
            setattr(module, name, value)


def _not_ready(*_args: Any, **_options: Any) -> NoReturn:
    raise NotReady(LAZY)


def _has_graph(value: Any) -> bool:
    """Such a tensor cannot be pointed at a copy, since a write also extends its graph."""
    return type(value) is Tensor and not value.is_leaf


def _is_writable(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_inference() or tensor.is_nested)


def _smallest(arrays: list[Any], room: int) -> list[Any]:
    """As many as fit in ``room`` bytes."""
    taken = []
    for array in sorted(arrays, key=lambda array: array.nbytes):
        room -= array.nbytes
        if room < 0:
            break
        taken.append(array)
    return taken


def _size(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def _buffers(modules: Iterable[nn.Module]) -> list[Tensor]:
    """The modules' own tensors that are no parameters, whether registered or not."""
    held: Iterable[Any]
    held = (value for m in modules for value in (*m._buffers.values(), *vars(m).values()))
    return [value for value in held if is_a(value, Tensor) and not is_lazy(value)]


def _renormalised(modules: Iterable[nn.Module]) -> list[Any]:
    """The weights that a forward pass writes into, even in eval mode."""
    tables = (m for m in modules if isinstance(m, nn.Embedding | nn.EmbeddingBag))
    return [table._parameters.get("weight") for table in tables if table.max_norm is not None]


def _scripted(module: nn.Module) -> list[tuple[nn.Module, str, Any]]:
    """A TorchScript module keeps its mode, buffers and counters outside Python."""
    if not isinstance(module, torch.jit.ScriptModule):
        return []
    attributes = torch._C._jit_debug_module_iterators(module._c)["named_attributes"]  # type: ignore[attr-defined]
    return [
        (module, name, value)
        for name, value in attributes
        if isinstance(value, bool | int | float | Tensor) and name not in module._parameters
    ]
