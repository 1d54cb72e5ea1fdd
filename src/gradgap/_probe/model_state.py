"""Everything in a model that a forward or backward pass could change, saved and put back."""

from typing import Any

import torch
from torch import nn

from gradgap._probe.attributes import Attributes

# Frozen weights past this size are not copied: a large base model would not fit in memory twice.
_MOST_FROZEN_BYTES = 2**28


class ModelState:
    """A snapshot. Taking it changes nothing, and ``restore`` may be called any number of times."""

    def __init__(self, model: nn.Module) -> None:
        parameters = list(model.parameters())
        self._hooks = [p._backward_hooks for p in parameters if p._backward_hooks]
        # A module's attributes hold its mode and its caches; one level down are its buffers.
        self._attributes = Attributes(model.modules(), self._hooks)
        self._scripted = [entry for module in model.modules() for entry in _scripted(module)]
        self._grads = [(p, p.requires_grad, p.grad) for p in parameters]
        self._tensors = [(tensor, tensor.data) for tensor in _writable(model)]
        self._versions = torch.autograd.grad_mode._unsafe_preserve_version_counter(
            tuple(tensor for tensor, _ in self._tensors)
        )

    def shield(self) -> None:
        """Point the model at copies of its tensors, and hide ``.grad`` and the hooks on it.

        The real memory is never written, and version counters are put back, so a graph that the
        user has built and not yet run backward through stays valid.
        """
        for tensor, data in self._tensors:
            tensor.data = data.clone()
        for parameter, _, _ in self._grads:
            parameter.grad = None
        for hooks in self._hooks:
            hooks.clear()

    def restore(self) -> None:
        for tensor, data in self._tensors:
            tensor.data = data
        self._versions.__exit__()
        for parameter, requires_grad, grad in self._grads:
            parameter.requires_grad, parameter.grad = requires_grad, grad
        self._attributes.restore()
        for module, name, value in self._scripted:
            setattr(module, name, value)


def _scripted(module: nn.Module) -> list[tuple[nn.Module, str, Any]]:
    """A TorchScript module keeps its mode, buffers and counters outside Python."""
    if not isinstance(module, torch.jit.ScriptModule):
        return []
    attributes = torch._C._jit_debug_module_iterators(module._c)["named_attributes"]  # type: ignore[attr-defined]
    return [
        (module, name, value)
        for name, value in attributes
        if isinstance(value, bool | int | float | torch.Tensor) and name not in module._parameters
    ]


def _writable(model: nn.Module) -> list[torch.Tensor]:
    """The tensors that a forward pass may write into, even in eval mode."""
    frozen = [p for p in model.parameters() if not p.requires_grad]
    tensors: list[torch.Tensor] = [p for p in model.parameters() if p.requires_grad]
    tensors += model.buffers()
    if sum(p.numel() * p.element_size() for p in frozen) <= _MOST_FROZEN_BYTES:
        tensors += frozen
    for module in model.modules():
        tensors += [value for value in vars(module).values() if isinstance(value, torch.Tensor)]
        if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
            tensors.append(module.weight)
    return [
        tensor
        for tensor in {id(tensor): tensor for tensor in tensors}.values()
        if tensor.is_leaf and tensor.layout == torch.strided and not tensor.is_inference()
    ]
