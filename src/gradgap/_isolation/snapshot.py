"""Saves and restores the state that ``StateSearch`` has found, which running a model may change."""

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from gradgap._distributed import is_sharded
from gradgap._errors import LAZY, NotReady
from gradgap._isolation.attributes import MOST_COPIED_BYTES, SavedContents, is_untrained_array
from gradgap._isolation.search import Found, is_a
from gradgap._isolation.tensors import SavedValues

# Frozen weights past this size are not copied: a large base model would not fit in memory twice.
_MOST_FROZEN_BYTES = 2**28

# Kernels such as BatchNorm's write into small buffers unseen, so those are always copied.
_SMALL_BUFFER_BYTES = 2**20

_GRADIENT_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


class Snapshot:
    """The saved attributes, variables, values and gradients of what one search has found.

    Call ``protect`` before the model runs, ``rewind`` between batches if each must start from the
    same state, and ``restore`` at the end.

    Args:
        trained: parameters that are copied whatever their size.
        most_loose_bytes: how much is copied of the tensors and arrays that belong to no module.
    """

    def __init__(
        self,
        found: Found,
        *,
        trained: Iterable[Tensor] = (),
        most_loose_bytes: int = MOST_COPIED_BYTES,
    ) -> None:
        self.found = found
        self._lazy = [tensor for tensor in found.tensors if is_lazy(tensor)]
        ready = [tensor for tensor in found.tensors if not is_lazy(tensor)]
        leaves = [tensor for tensor in ready if tensor.is_leaf and not is_sharded(tensor)]
        self._has_graphs = not all(tensor.is_leaf for tensor in ready)

        parameters = [t for t in leaves if t.requires_grad or is_a(t, nn.Parameter)]
        self._gradients = [(p, p.requires_grad, p.grad) for p in parameters]
        self._hooks: list[dict[Any, Any]] = []
        self._without_hooks: list[tuple[Tensor, str]] = []
        for parameter in parameters:
            for kind in _GRADIENT_HOOKS:
                if getattr(parameter, kind):
                    self._hooks.append(getattr(parameter, kind))
                else:
                    self._without_hooks.append((parameter, kind))

        # A module's attributes hold its mode and its caches, its buffers, and any meters.
        self._contents = SavedContents([*found.holders, *self._hooks])
        self._scripted = [entry for module in found.modules for entry in _scripted_state(module)]

        tensors = [tensor for tensor in leaves if _is_writable_tensor(tensor)]
        arrays = [array for array in found.arrays if _is_writable_array(array)]
        self.copied = _choose_copied(tensors, arrays, found.modules, trained, most_loose_bytes)
        """The ids of the tensors and arrays that are copied."""
        self.uncopied = [tensor for tensor in tensors if id(tensor) not in self.copied]
        """The tensors that are too large to copy. Give them to a ``WriteWatcher``."""
        self._values = SavedValues(
            copied=[tensor for tensor in tensors if id(tensor) in self.copied],
            uncopied=self.uncopied,
            arrays=[array for array in arrays if id(array) in self.copied],
        )

    def protect(self) -> None:
        """Point the tensors at copies of their memory, and hide ``.grad`` and the hooks on it."""
        self._values.protect()
        self._hide_training_state()

    def rewind(self, skipped: set[int]) -> None:
        """Go back to just after ``protect``, except for the containers with the ``skipped`` ids."""
        self._values.rewind()
        for variable in self.found.variables:
            if variable.is_attribute:
                variable.restore()
        self._contents.rewind(skipped)
        self._restore_scripted()
        self._hide_training_state()

    def restore(self) -> None:
        self._values.restore()
        for parameter, requires_grad, gradient in self._gradients:
            parameter.requires_grad = requires_grad
            parameter.grad = gradient
        for parameter, kind in self._without_hooks:
            hooks = getattr(parameter, kind)
            if hooks:  # a forward pass has registered them
                hooks.clear()
        for variable in self.found.variables:
            variable.restore()
        for function in self.found.cached_functions:
            function.restore()
        self._contents.restore()
        self._restore_scripted()

    def _hide_training_state(self) -> None:
        for parameter, _, _ in self._gradients:
            parameter.grad = None
        for hooks in self._hooks:
            hooks.clear()
        if self._has_graphs:
            # Such a tensor cannot be pointed at a copy, since a write also extends its graph.
            self._contents.swap_in_copies(_has_graph)
        for tensor in self._lazy:  # training must create these, from its own random numbers
            vars(tensor)["materialize"] = _refuse_to_materialize

    def _restore_scripted(self) -> None:
        for module, name, value in self._scripted:
            setattr(module, name, value)


def _choose_copied(
    tensors: list[Tensor],
    arrays: list[Any],
    modules: list[nn.Module],
    trained: Iterable[Tensor],
    most_loose_bytes: int,
) -> set[int]:
    """Return the ids of those tensors and arrays that must be copied, or are cheap to copy."""
    buffers = _buffer_ids(modules)
    always = {*map(id, trained), *map(id, _renormalised_weights(modules))}
    chosen: list[Any] = []
    frozen = []
    loose = []
    for tensor in tensors:
        is_buffer = id(tensor) in buffers
        if id(tensor) in always or (is_buffer and _size(tensor) <= _SMALL_BUFFER_BYTES):
            chosen.append(tensor)
        elif is_buffer or is_a(tensor, nn.Parameter):
            frozen.append(tensor)
        elif type(tensor) is Tensor:
            loose.append(tensor)
    if sum(map(_size, frozen)) <= _MOST_FROZEN_BYTES:
        chosen += frozen
    chosen += _smallest([*loose, *arrays], most_loose_bytes)
    return set(map(id, chosen))


def _smallest(arrays: list[Any], most_bytes: int) -> list[Any]:
    """Return as many of the arrays as fit in ``most_bytes``."""
    taken = []
    total = 0
    for array in sorted(arrays, key=lambda array: array.nbytes):
        total += array.nbytes
        if total > most_bytes:
            break
        taken.append(array)
    return taken


def _size(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def _buffer_ids(modules: Iterable[nn.Module]) -> set[int]:
    """Return the ids of the modules' buffers, and of their attributes, which may be tensors too."""
    ids: set[int] = set()
    for module in modules:
        ids.update(map(id, module._buffers.values()))
        ids.update(map(id, vars(module).values()))
    return ids


def _renormalised_weights(modules: Iterable[nn.Module]) -> list[Any]:
    """Return the weights that a forward pass writes into, even in eval mode."""
    return [
        module._parameters.get("weight")
        for module in modules
        if isinstance(module, (nn.Embedding, nn.EmbeddingBag)) and module.max_norm is not None
    ]


def _scripted_state(module: nn.Module) -> list[tuple[nn.Module, str, Any]]:
    """Return the mode, buffers and counters that a TorchScript module keeps outside Python."""
    if not isinstance(module, torch.jit.ScriptModule):
        return []
    attributes = torch._C._jit_debug_module_iterators(module._c)["named_attributes"]  # type: ignore[attr-defined]
    return [
        (module, name, value)
        for name, value in attributes
        if isinstance(value, bool | int | float | Tensor) and name not in module._parameters
    ]


def _is_writable_tensor(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_inference() or tensor.is_nested)


def _is_writable_array(array: Any) -> bool:
    return type(array) is np.ndarray and array.flags.writeable and array.dtype.kind in "biufc"


def _has_graph(value: Any) -> bool:
    return type(value) is Tensor and not value.is_leaf and is_untrained_array(value)


def _refuse_to_materialize(*_args: Any, **_options: Any) -> NoReturn:
    raise NotReady(LAZY)
