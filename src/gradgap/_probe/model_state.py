"""Everything in a model that a forward or backward pass could change, saved and put back."""

from collections import defaultdict
from collections.abc import Container
from typing import Any, NoReturn

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from gradgap._attributes import Attributes
from gradgap._probe.failures import LAZY, NotReady
from gradgap._probe.ranks.shards import is_sharded

# Frozen weights past this size are not copied: a large base model would not fit in memory twice.
_MOST_FROZEN_BYTES = 2**28

_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


class ModelState:
    """A snapshot. Taking it changes nothing, and ``restore`` may be called any number of times.

    ``sharded`` are the ids of the parameters that a probe never runs on.
    """

    def __init__(self, model: nn.Module, *, sharded: Container[int]) -> None:
        named = [*model.named_parameters(), *model.named_buffers()]
        self._lazy = [tensor for _, tensor in named if is_lazy(tensor)]
        parameters = [p for p in model.parameters() if id(p) not in sharded and not is_lazy(p)]
        self._hooks = [hooks for p in parameters for kind in _HOOKS if (hooks := getattr(p, kind))]
        self._unhooked = [(p, kind) for p in parameters for kind in _HOOKS if not getattr(p, kind)]
        # A module's attributes hold its mode and its caches, its buffers, and any meters.
        self._attributes = Attributes([*model.modules(), *self._hooks], depth=2)
        self._own = {id(v) for m in model.modules() for v in vars(m).values() if torch.is_tensor(v)}
        self._own |= {id(tensor) for _, tensor in named}
        self._scripted = [entry for module in model.modules() for entry in _scripted(module)]
        self._grads = [(p, p.requires_grad, p.grad) for p in parameters]
        writable = {id(t): t for t in _writable(model, parameters) if id(t) not in sharded}
        self._named = {name: tensor for name, tensor in named if id(tensor) in writable}
        self._tensors = [(tensor, tensor.data) for tensor in writable.values()]
        self._versions = torch.autograd.grad_mode._unsafe_preserve_version_counter(
            tuple(writable.values())
        )

    def shield(self) -> dict[str, torch.Tensor]:
        """Point the model at copies of its tensors, and hide ``.grad`` and the hooks on it.

        The real memory is never written, and version counters are put back, so a graph that the
        user has built and not yet run backward through stays valid. Returns the parameters and
        buffers that now point at copies.
        """
        copies = _copies([data for _, data in self._tensors])
        for (tensor, _), copy in zip(self._tensors, copies, strict=True):
            tensor.data = copy
        for parameter, _, _ in self._grads:
            parameter.grad = None
        for hooks in self._hooks:
            hooks.clear()
        self._attributes.shield(kept=self._own)
        for tensor in self._lazy:
            vars(tensor)["materialize"] = _not_ready
        return self._named

    def restore(self) -> None:
        for tensor, data in self._tensors:
            tensor.data = data
        self._versions.__exit__()
        for parameter, requires_grad, grad in self._grads:
            parameter.requires_grad, parameter.grad = requires_grad, grad
        for parameter, kind in self._unhooked:
            if hooks := getattr(parameter, kind):  # a forward pass has registered them
                hooks.clear()
        for tensor in self._lazy:
            vars(tensor).pop("materialize", None)
        self._attributes.restore()
        for module, name, value in self._scripted:
            setattr(module, name, value)


def _not_ready(*_args: Any, **_options: Any) -> NoReturn:
    raise NotReady(LAZY)


def _copies(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Tensors that share memory, such as the weights of a cuDNN RNN, get copies that do."""
    sharing = defaultdict(list)
    for place, tensor in enumerate(tensors):
        if type(tensor) is torch.Tensor and tensor.numel() and not tensor.is_quantized:
            sharing[tensor.device, tensor.untyped_storage().data_ptr()].append(place)
    copies = {}
    for places in (places for places in sharing.values() if len(places) > 1):
        storage = tensors[places[0]].untyped_storage()
        # A few views of something much larger, such as a data set, are copied on their own.
        if storage.nbytes() <= 2 * sum(tensors[place].nbytes for place in places):
            storage = storage.clone()
            for place in places:
                old = tensors[place]
                layout = old.storage_offset(), old.shape, old.stride()
                copies[place] = old.new_empty(0).set_(storage, *layout)
    return [copies[i] if i in copies else tensor.clone() for i, tensor in enumerate(tensors)]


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


def _writable(model: nn.Module, parameters: list[nn.Parameter]) -> list[torch.Tensor]:
    """The tensors that a forward pass may write into, even in eval mode."""
    frozen = [p for p in parameters if not p.requires_grad]
    tensors: list[torch.Tensor] = [p for p in parameters if p.requires_grad]
    tensors += model.buffers()
    if sum(p.numel() * p.element_size() for p in frozen) <= _MOST_FROZEN_BYTES:
        tensors += frozen
    for module in model.modules():
        tensors += [value for value in vars(module).values() if isinstance(value, torch.Tensor)]
        if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
            tensors.append(module.weight)
    return [
        tensor
        for tensor in tensors
        if not (is_lazy(tensor) or is_sharded(tensor) or tensor.is_inference())
        and tensor.is_leaf
        and tensor.layout == torch.strided
    ]
