"""How FSDP2 has laid a model's parameters out over the ranks. Nothing here changes it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from gradgap._distributed.silence import permitted
from gradgap._errors import GradgapError

_FSDP1 = "is sharded by FSDP1", "Shard it with fully_shard (FSDP2)"
_UNKNOWN_KINDS = {
    "FullyShardedDataParallel": _FSDP1,
    "FlatParameter": _FSDP1,
    "XlaFullyShardedDataParallel": ("is sharded by XLA", ""),
    "ShardedDataParallel": ("is sharded by FairScale", ""),
    "ShardedTensor": ("is sharded into ShardedTensors", ""),
    "DeepSpeedEngine": ("is run by DeepSpeed", ""),
}
_UNKNOWN_MARKS = {"ds_id": "is sharded by DeepSpeed", "tensor_model_parallel": "is tensor parallel"}


@dataclass(frozen=True, eq=False)
class Shard:
    parameter: Any
    """The DTensor that the optimizer steps."""
    dtype: torch.dtype
    """What the forward pass computes in."""
    device: torch.device
    places: tuple[tuple[nn.Module, str], ...]
    """Where the model holds it: several places, if it is tied."""

    @property
    def bytes(self) -> int:
        return math.prod(self.parameter.shape) * self.dtype.itemsize


class Shards:
    """Empty for a model that is not sharded. Make one for each probe."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        sharded: list[Any] = [m for m in model.modules() if hasattr(type(m), "_get_fsdp_state")]
        found = (module._get_fsdp_state() for module in sharded)
        self.states = list({id(state): state for state in found if state is not None}.values())
        self.units = [
            [_shard(entry, state) for entry in group.fsdp_params]
            for state in self.states
            for group in _groups(state)
            if group.fsdp_params
        ]
        """The parameters that FSDP gathers at one time."""
        # Until a backward pass, a module may hold FSDP's gathered copy in place of the shard.
        self.held = {
            id(module._parameters[name]): shard
            for unit in self.units
            for shard in unit
            for module, name in shard.places
        }
        """By the id of what the model holds now."""

    def parameters(self) -> list[nn.Parameter]:
        """The model's, as its optimizer knows them."""
        found = self._model.parameters()
        return [self.held[id(p)].parameter if id(p) in self.held else p for p in found]

    def devices(self) -> list[torch.device]:
        """Where each parameter is while the model runs."""
        found = self._model.parameters()
        return [self.held[id(p)].device if id(p) in self.held else p.device for p in found]

    def ranks(self) -> tuple[int, ...]:
        meshes = {shard.parameter.device_mesh for shard in self.held.values()}
        found = {tuple(sorted(mesh.mesh.flatten().tolist())) for mesh in meshes}
        if len(found) > 1:
            raise unsupported_model("has parts that are sharded over different ranks")
        return found.pop() if found else ()

    def gather(self, unit: int) -> list[torch.Tensor]:
        """A unit's whole parameters. All ranks must call this together."""
        shards = self.units[unit]
        return full_tensors(
            [shard.parameter for shard in shards], [shard.dtype for shard in shards]
        )

    def refuse_unknown(self) -> None:
        parameters = [p for p in self._model.parameters() if id(p) not in self.held]
        for part in (*self._model.modules(), *parameters):
            for kind in type(part).__mro__:
                if kind.__name__ in _UNKNOWN_KINDS:
                    raise unsupported_model(*_UNKNOWN_KINDS[kind.__name__])
                if kind.__module__ == "torch.distributed._composable.replicate":
                    raise unsupported_model(
                        "is under replicate()", "Wrap it in DistributedDataParallel"
                    )
        for parameter in parameters:
            if is_sharded(parameter):
                raise unsupported_model(
                    "is sharded into DTensors that no FSDP2 module inside it manages: it is tensor "
                    "parallel, or only a part of the module that fully_shard was given"
                )
            for mark, cause in _UNKNOWN_MARKS.items():
                if getattr(parameter, mark, False) is not False:
                    raise unsupported_model(cause)


def unsupported_model(cause: str, fix: str = "") -> GradgapError:
    return GradgapError(
        f"gradgap cannot read the gradients of this model, which {cause}. "
        f"{f'{fix}, or load' if fix else 'Load'} a checkpoint into the plain model and call "
        "gradgap.measure on that."
    )


def is_sharded(tensor: torch.Tensor) -> bool:
    return type(tensor).__name__ == "DTensor"


def full_tensors(tensors: Sequence[Any], dtypes: Sequence[torch.dtype]) -> list[torch.Tensor]:
    """What ``full_tensor`` gives for DTensors on one mesh, in memory of our own.

    It takes one collective and not one for each. All ranks must call this together. DTensor's own
    collectives are not used: on gloo in torch 2.13 they corrupt the heap, once in many thousands.
    """
    mesh, placements = tensors[0].device_mesh, tensors[0].placements
    group = next((mesh.get_group(i) for i, how in enumerate(placements) if how.is_shard()), None)
    count = 1 if group is None else group.size()
    dims = [next((how.dim for how in t.placements if how.is_shard()), 0) for t in tensors]
    with torch.inference_mode(False), torch.no_grad():
        pieces = []
        for tensor, dtype, dim in zip(tensors, dtypes, dims, strict=True):
            # Every rank but the last few has this many slices. Those are padded.
            own, slices = tensor._local_tensor.movedim(dim, 0), -(-tensor.shape[dim] // count)
            pieces.append(
                own.new_zeros(slices, *own.shape[1:], dtype=dtype, device=mesh.device_type)
            )
            pieces[-1][: len(own)] = own
        packed = torch.cat([piece.view(-1).view(torch.uint8) for piece in pieces])
        gathered = packed[None]
        if count > 1:
            gathered = packed.new_empty(count, len(packed))
            with permitted():
                torch.distributed.all_gather(list(gathered), packed, group)
        found = []
        columns = gathered.split([piece.nbytes for piece in pieces], dim=1)
        for tensor, piece, dim, data in zip(tensors, pieces, dims, columns, strict=True):
            full = piece.new_empty(count * len(piece), *piece.shape[1:])
            full.view(-1).view(torch.uint8).view(data.shape).copy_(data)
            found.append(full[: tensor.shape[dim]].movedim(0, dim).contiguous())
        return found


def _groups(state: Any) -> list[Any]:
    if hasattr(state, "_fsdp_param_groups"):
        return list(state._fsdp_param_groups)
    return [] if state._fsdp_param_group is None else [state._fsdp_param_group]  # torch 2.10


def _shard(entry: Any, state: Any) -> Shard:
    where = entry._module_info
    places = (
        (where.module, where.param_name),
        *zip(where.shared_modules, where.shared_param_names, strict=True),
    )
    # FSDP notices only at its first forward pass that a parameter has been replaced.
    held = where.module._parameters[where.param_name]
    fresh = state._is_root is None and is_sharded(held)
    parameter = held if fresh else entry.sharded_param
    if entry.is_dtensor:
        raise unsupported_model("is tensor parallel as well as sharded")
    if type(parameter._local_tensor) not in (torch.Tensor, nn.Parameter):
        raise unsupported_model(f"is sharded into {type(parameter._local_tensor).__name__}s")
    cast = state._mp_policy.param_dtype if parameter.is_floating_point() else None
    return Shard(parameter, cast or parameter.dtype, state._device, places)
