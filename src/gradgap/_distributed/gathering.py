"""Runs an FSDP2 model as a plain one, with each unit's weights gathered when they are used.

FSDP's own forward and backward passes are not run. They would write to its state and to ``.grad``,
and an exception on one rank would leave the others waiting in a collective.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.utils import _apply_to_tensors

from gradgap._distributed.ranks import Ranks
from gradgap._distributed.shards import Shard, Shards

# Gathered weights are kept up to this size, or one unit's. A smaller model is gathered only once.
_MOST_BYTES = 2**28


class _Part(NamedTuple):
    """Stands in the graph for a view of a gathered weight, until the backward pass needs it."""

    shard: Shard
    size: torch.Size
    stride: tuple[int, ...]
    offset: Any


class UnshardedWeights:
    def __init__(self, shards: Shards, ranks: Ranks) -> None:
        self._shards, self._ranks = shards, ranks
        self._unit = {shard: index for index, unit in enumerate(shards.units) for shard in unit}
        self._kept: OrderedDict[int, dict[Shard, Tensor]] = OrderedDict()
        self._by_memory: dict[int, Shard] = {}
        self._anchors = {id(shard.parameter): _anchor(shard) for shard in self._unit}

    def leaf(self, parameter: Tensor) -> Tensor:
        """What to differentiate by, to get this parameter's whole gradient."""
        return self._anchors.get(id(parameter), parameter)

    def install(self) -> None:
        """Only attributes of the modules and of FSDP's states are set. The caller restores them."""
        for shard in self._unit:
            for module, name in shard.places:
                if not isinstance(module._parameters, _OnDemand):
                    vars(module)["_parameters"] = _OnDemand(module._parameters, self._weight)
                module._parameters[name] = shard  # type: ignore[assignment]
        for state in self._shards.states:
            _leave_only_casts(state)

    def saving(self) -> AbstractContextManager[Any]:
        """Around a forward pass, so that its graph does not hold on to every unit."""
        if sum(shard.bytes for shard in self._unit) <= _MOST_BYTES:
            return nullcontext()
        return torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack)

    def release(self) -> None:
        self._kept.clear()
        self._by_memory.clear()

    def _weight(self, shard: Shard) -> Tensor:
        index = self._unit[shard]
        if index not in self._kept:
            self._make_room(index)
            self._kept[index] = self._gather(index)
        self._kept.move_to_end(index)
        return self._kept[index][shard]

    def _make_room(self, index: int) -> None:
        units = self._shards.units
        while (
            self._kept
            and sum(s.bytes for i in (index, *self._kept) for s in units[i]) > _MOST_BYTES
        ):
            for weight in self._kept.popitem(last=False)[1].values():
                self._by_memory.pop(weight.untyped_storage().data_ptr(), None)

    def _gather(self, index: int) -> dict[Shard, Tensor]:
        weights = {}
        for shard, values in zip(
            self._shards.units[index], self._ranks.request(index), strict=True
        ):
            with torch.inference_mode(False), torch.enable_grad():
                weights[shard] = _Attach.apply(self.leaf(shard.parameter), [values])  # type: ignore[no-untyped-call]
            if values.numel():
                self._by_memory[values.untyped_storage().data_ptr()] = shard
        return weights

    def _pack(self, tensor: Tensor) -> Tensor | _Part:
        if type(tensor) is Tensor and tensor.layout == torch.strided and not tensor.is_nested:
            shard = self._by_memory.get(tensor.untyped_storage().data_ptr())
            # A weight that the forward pass has written to cannot be gathered again.
            if shard is not None and tensor.dtype == shard.dtype and not tensor._version:
                return _Part(shard, tensor.size(), tensor.stride(), tensor.storage_offset())
        return tensor.detach()

    def _unpack(self, saved: Any) -> Tensor:
        if isinstance(saved, Tensor):
            return saved
        return self._weight(saved.shard).detach().as_strided(saved.size, saved.stride, saved.offset)


class _OnDemand(dict[str, Any]):
    """A module's ``_parameters``, in which a shard reads as the whole weight."""

    def __init__(self, parameters: Any, weight: Callable[[Shard], Tensor]) -> None:
        super().__init__(parameters)
        self._weight = weight

    def __getitem__(self, name: str) -> Any:
        found = super().__getitem__(name)
        return self._weight(found) if isinstance(found, Shard) else found

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 (this is get)

    def values(self) -> Iterator[Any]:  # type: ignore[override]
        return (self[name] for name in self)

    def items(self) -> Iterator[tuple[str, Any]]:  # type: ignore[override]
        return ((name, self[name]) for name in self)


class _Attach(torch.autograd.Function):
    """Gives the values, and sends their gradient to the anchor. The graph holds neither."""

    @staticmethod
    def forward(_context: Any, _anchor: Tensor, values: list[Tensor]) -> Tensor:
        # Not a view and not an input, so that a forward pass may write to it as to a parameter.
        return values[0].data

    @staticmethod
    def backward(_context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None


def _anchor(shard: Shard) -> Tensor:
    """A leaf with the whole parameter's shape, and no memory."""
    zero = torch.zeros((), dtype=shard.dtype, device=shard.device)
    return zero.expand(shard.parameter.shape).requires_grad_(shard.parameter.requires_grad)


def _leave_only_casts(state: Any) -> None:
    """Swap FSDP's hooks for ones that do no more than apply its mixed-precision policy."""
    policy = state._mp_policy
    inputs = partial(_cast, policy.param_dtype if policy.cast_forward_inputs else None)

    def before(_module: Any, args: Any, kwargs: Any) -> Any:
        return inputs(args), inputs(kwargs)

    def after(_module: Any, _args: Any, output: Any) -> Any:
        return _cast(policy.output_dtype, output)

    # Methods given to register_fsdp_forward_method call these by name.
    vars(state).update(_pre_forward=before, _post_forward=after)
    handles = (state._pre_forward_hook_handle, state._post_forward_hook_handle)
    keys = {one.id for handle in handles for one in getattr(handle, "handles", [handle])}
    for module in state._modules:
        for kind, ours in (("_forward_pre_hooks", before), ("_forward_hooks", after)):
            hooks = vars(module)[kind].items()
            vars(module)[kind] = OrderedDict((k, ours if k in keys else hook) for k, hook in hooks)


def _cast(dtype: torch.dtype | None, tree: Any) -> Any:
    if dtype is None:
        return tree
    return _apply_to_tensors(lambda x: x.to(dtype) if x.is_floating_point() else x, tree)
