"""Lets an FSDP2 model run as a plain one, by gathering each unit's weights when they are read.

FSDP's own forward and backward hooks are not run. They would write to its state and to ``.grad``,
and an exception on one rank would leave the others waiting in a collective.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributed.utils import _apply_to_tensors

from gradgap._distributed.ranks import Ranks
from gradgap._distributed.shards import Shard, Shards

# Gathered weights are cached up to this size, or one unit's. A smaller model is gathered only once.
_CACHE_BYTES = 2**28


@dataclass(frozen=True)
class _SavedView:
    """What the graph saves in place of a view of a gathered weight, to make it again later."""

    shard: Shard
    size: torch.Size
    stride: tuple[int, ...]
    offset: int | torch.SymInt


class UnshardedWeights:
    """Gives a sharded model its full weights on demand, from a cache of the units used last.

    For a model that is not sharded, it changes nothing.
    """

    def __init__(self, shards: Shards, ranks: Ranks) -> None:
        self._shards = shards
        self._ranks = ranks
        self._unit_of = {shard: index for index, unit in enumerate(shards.units) for shard in unit}
        self._unit_bytes = [sum(shard.full_bytes for shard in unit) for unit in shards.units]
        self._leaves = {id(shard.parameter): _empty_leaf(shard) for shard in self._unit_of}
        self._cache: OrderedDict[int, dict[Shard, Tensor]] = OrderedDict()
        self._cached_by_address: dict[int, Shard] = {}

    def leaf(self, parameter: Tensor) -> Tensor:
        """Return the tensor to differentiate by, to get this parameter's full gradient."""
        return self._leaves.get(id(parameter), parameter)

    def install(self) -> None:
        """Make the modules read full weights, and switch off FSDP's hooks.

        This only sets attributes of the modules and of FSDP's states. The caller must restore them.
        """
        for shard in self._unit_of:
            for module, name in shard.places:
                if not isinstance(module._parameters, _GatheringDict):
                    vars(module)["_parameters"] = _GatheringDict(module._parameters, self._weight)
                module._parameters[name] = shard  # type: ignore[assignment]
        for state in self._shards.states:
            _replace_hooks_by_casts(state)

    def saving(self) -> AbstractContextManager[Any]:
        """Return a context for a forward pass, in which the graph saves no gathered weight.

        The backward pass then gathers them again, so a large model is never whole on one rank.
        """
        if sum(self._unit_bytes) <= _CACHE_BYTES:
            return nullcontext()
        return torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack)

    def release(self) -> None:
        """Free the gathered weights."""
        self._cache.clear()
        self._cached_by_address.clear()

    def _weight(self, shard: Shard) -> Tensor:
        unit = self._unit_of[shard]
        if unit not in self._cache:
            self._evict_until_free(self._unit_bytes[unit])
            self._cache[unit] = self._gather(unit)
        self._cache.move_to_end(unit)
        return self._cache[unit][shard]

    def _evict_until_free(self, needed_bytes: int) -> None:
        cached_bytes = sum(self._unit_bytes[unit] for unit in self._cache)
        while self._cache and cached_bytes + needed_bytes > _CACHE_BYTES:
            unit, weights = self._cache.popitem(last=False)
            cached_bytes -= self._unit_bytes[unit]
            for weight in weights.values():
                self._cached_by_address.pop(_address(weight), None)

    def _gather(self, unit: int) -> dict[Shard, Tensor]:
        weights = {}
        gathered = self._ranks.request(unit)
        for shard, values in zip(self._shards.units[unit], gathered, strict=True):
            with torch.inference_mode(False), torch.enable_grad():
                weights[shard] = _Attach.apply(self.leaf(shard.parameter), [values])  # type: ignore[no-untyped-call]
            if values.numel() > 0:
                self._cached_by_address[_address(values)] = shard
        return weights

    def _pack(self, tensor: Tensor) -> Tensor | _SavedView:
        if type(tensor) is not Tensor or tensor.layout != torch.strided or tensor.is_nested:
            return tensor.detach()
        shard = self._cached_by_address.get(_address(tensor))
        # Gathering again would lose what the forward pass has written to a weight.
        was_written = tensor._version > 0
        if shard is None or tensor.dtype != shard.dtype or was_written:
            return tensor.detach()
        return _SavedView(shard, tensor.size(), tensor.stride(), tensor.storage_offset())

    def _unpack(self, saved: Any) -> Tensor:
        if isinstance(saved, Tensor):
            return saved
        weight = self._weight(saved.shard).detach()
        return weight.as_strided(saved.size, saved.stride, saved.offset)


class _GatheringDict(dict[str, Any]):
    """A module's ``_parameters``, in which reading a ``Shard`` gives the full weight."""

    def __init__(self, parameters: Any, full_weight: Callable[[Shard], Tensor]) -> None:
        super().__init__(parameters)
        self._full_weight = full_weight

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if isinstance(value, Shard):
            return self._full_weight(value)
        return value

    def get(self, name: str, default: Any = None) -> Any:
        if name in self:
            return self[name]
        return default

    def values(self) -> Iterator[Any]:  # type: ignore[override]
        return (self[name] for name in self)

    def items(self) -> Iterator[tuple[str, Any]]:  # type: ignore[override]
        return ((name, self[name]) for name in self)


class _Attach(torch.autograd.Function):
    """Returns a gathered weight, and sends its gradient to a leaf. The graph saves neither.

    The weight comes in a list, so that autograd does not take it for an input.
    """

    @staticmethod
    def forward(_context: Any, _leaf: Tensor, values: list[Tensor]) -> Tensor:
        # Not a view and not an input, so that a forward pass may write to it as to a parameter.
        return values[0].data

    @staticmethod
    def backward(_context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None


def _empty_leaf(shard: Shard) -> Tensor:
    """Return a leaf tensor that has the full parameter's shape, but takes no memory."""
    zero = torch.zeros((), dtype=shard.dtype, device=shard.device)
    return zero.expand(shard.parameter.shape).requires_grad_(shard.parameter.requires_grad)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _replace_hooks_by_casts(state: Any) -> None:
    """Replace FSDP's forward hooks by ones that only apply its mixed-precision policy."""
    policy = state._mp_policy

    def cast_inputs(_module: Any, args: Any, kwargs: Any) -> Any:
        if not policy.cast_forward_inputs:
            return args, kwargs
        return _cast(args, policy.param_dtype), _cast(kwargs, policy.param_dtype)

    def cast_output(_module: Any, _args: Any, output: Any) -> Any:
        return _cast(output, policy.output_dtype)

    # Methods given to register_fsdp_forward_method call these two by name.
    vars(state).update(_pre_forward=cast_inputs, _post_forward=cast_output)

    hook_ids = _hook_ids(state._pre_forward_hook_handle)
    hook_ids |= _hook_ids(state._post_forward_hook_handle)
    replacements = {"_forward_pre_hooks": cast_inputs, "_forward_hooks": cast_output}
    for module in state._modules:
        for attribute, replacement in replacements.items():
            hooks = vars(module)[attribute].copy()
            for hook_id in hook_ids & hooks.keys():
                hooks[hook_id] = replacement
            vars(module)[attribute] = hooks


def _hook_ids(handle: Any) -> set[int]:
    """For a list of modules that are sharded together, one handle holds a hook on each."""
    return {single.id for single in getattr(handle, "handles", [handle])}


def _cast(tree: Any, dtype: torch.dtype | None) -> Any:
    def cast(tensor: Tensor) -> Tensor:
        if tensor.is_floating_point():
            return tensor.to(dtype)
        return tensor

    if dtype is None:
        return tree
    return _apply_to_tensors(cast, tree)
