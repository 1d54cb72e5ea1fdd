"""``Shards``: how FSDP2 has sharded a model's parameters. Nothing here changes the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from gradgap._distributed.collective_guard import collectives_allowed
from gradgap._errors import GradgapError

# Other libraries are recognised by names, so that none has to be imported.
_FSDP1 = ("is sharded by FSDP1", "Shard it with fully_shard (FSDP2)")
_CAUSE_AND_FIX_BY_CLASS = {
    "FullyShardedDataParallel": _FSDP1,
    "FlatParameter": _FSDP1,
    "XlaFullyShardedDataParallel": ("is sharded by XLA", ""),
    "ShardedDataParallel": ("is sharded by FairScale", ""),
    "ShardedTensor": ("is sharded into ShardedTensors", ""),
    "DeepSpeedEngine": ("is run by DeepSpeed", ""),
}
_CAUSE_BY_PARAMETER_ATTRIBUTE = {
    "ds_id": "is sharded by DeepSpeed",
    "tensor_model_parallel": "is tensor parallel",
}


@dataclass(frozen=True, eq=False)
class Shard:
    """One parameter that FSDP2 has sharded."""

    parameter: Any
    """The DTensor that the optimizer updates."""
    dtype: torch.dtype
    """The type that the forward pass computes in."""
    device: torch.device
    """The device that the forward pass runs on."""
    places: tuple[tuple[nn.Module, str], ...]
    """Each module that holds the parameter, with its name there. A tied one has several."""

    @property
    def full_bytes(self) -> int:
        """The size of the parameter once it is gathered."""
        return math.prod(self.parameter.shape) * self.dtype.itemsize


class Shards:
    """The sharded parameters of a model as it is now. It is empty if FSDP2 has sharded none.

    Training swaps the tensors that a sharded model holds, so make a new one for each probe.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self.states = _fsdp_states(model)
        """FSDP's own state objects, one for each call of ``fully_shard``."""
        self.units: list[list[Shard]] = []
        """The groups of parameters that FSDP gathers at one time."""
        for state in self.states:
            for group in _parameter_groups(state):
                if group.fsdp_params:
                    self.units.append([_read_shard(entry, state) for entry in group.fsdp_params])

        self.held: dict[int, Shard] = {}
        """The shards by the id of the tensor that the model holds for each.

        Between a forward and a backward pass, that may be FSDP's gathered copy.
        """
        for unit in self.units:
            for shard in unit:
                for module, name in shard.places:
                    self.held[id(module._parameters[name])] = shard

    def parameters(self) -> list[nn.Parameter]:
        """Return the model's parameters as its optimizer knows them, with no gathered copies."""
        parameters = list(self._model.parameters())
        for index, parameter in enumerate(parameters):
            if id(parameter) in self.held:
                parameters[index] = self.held[id(parameter)].parameter
        return parameters

    def devices(self) -> list[torch.device]:
        """Return the device that each of the model's parameters is on while the model runs."""
        parameters = self._model.parameters()
        return [self.held.get(id(parameter), parameter).device for parameter in parameters]

    def ranks(self) -> tuple[int, ...]:
        """Return the global ranks that the model is sharded over, or none if it is not sharded."""
        meshes = {shard.parameter.device_mesh for shard in self.held.values()}
        groups = {tuple(sorted(mesh.mesh.flatten().tolist())) for mesh in meshes}
        if len(groups) > 1:
            raise unsupported_model("has parts that are sharded over different ranks")
        return next(iter(groups), ())

    def gather(self, unit: int) -> list[torch.Tensor]:
        """Return the full parameters of the unit at this index. All ranks must call it together."""
        tensors = [shard.parameter for shard in self.units[unit]]
        dtypes = [shard.dtype for shard in self.units[unit]]
        return full_tensors(tensors, dtypes)

    def refuse_unknown(self) -> None:
        """Refuse a model that is spread over the ranks in any other way than by DDP or FSDP2."""
        for module in self._model.modules():
            _refuse_by_class(module)
        for parameter in self._model.parameters():
            if id(parameter) not in self.held:
                _refuse_by_class(parameter)
                _refuse_if_sharded(parameter)


def unsupported_model(cause: str, fix: str = "") -> GradgapError:
    """Return the error for a model "which ``cause``". ``fix`` is a way out besides a checkpoint."""
    advice = "Load"
    if fix:
        advice = f"{fix}, or load"
    return GradgapError(
        f"gradgap cannot read the gradients of this model, which {cause}. "
        f"{advice} a checkpoint into the plain model and call gradgap.measure on that."
    )


def is_sharded(tensor: torch.Tensor) -> bool:
    """Return whether this is a DTensor, without the slow import of that class."""
    return type(tensor).__name__ == "DTensor"


def is_fsdp_module(value: Any) -> bool:
    """Return whether ``fully_shard`` was called on this, without the slow import of FSDP."""
    return hasattr(type(value), "_get_fsdp_state")


def full_tensors(tensors: Sequence[Any], dtypes: Sequence[torch.dtype]) -> list[torch.Tensor]:
    """Return ``tensor.full_tensor().to(dtype)`` for DTensors on one mesh, each in new memory.

    All ranks must call it together. It takes one collective for all the tensors. DTensor's own
    collectives are not used: on gloo in torch 2.13 they corrupt the heap, once in many thousands.
    """
    group = _sharding_group(tensors[0])
    size = 1
    if group is not None:
        size = group.size()
    with torch.inference_mode(False), torch.no_grad():
        pieces = [
            _padded_piece(tensor, dtype, size)
            for tensor, dtype in zip(tensors, dtypes, strict=True)
        ]
        packed = torch.cat([_as_bytes(piece) for piece in pieces])
        gathered = packed[None]  # a row per rank
        if size > 1:
            gathered = packed.new_empty(size, len(packed))
            with collectives_allowed():
                torch.distributed.all_gather(list(gathered), packed, group)

        results = []
        by_tensor = gathered.split([piece.nbytes for piece in pieces], dim=1)
        for tensor, piece, data in zip(tensors, pieces, by_tensor, strict=True):
            padded = piece.new_empty(size * len(piece), *piece.shape[1:])
            _as_bytes(padded).view(data.shape).copy_(data)
            dim = _sharded_dim(tensor)
            results.append(padded[: tensor.shape[dim]].movedim(0, dim).contiguous())
        return results


def _sharding_group(tensor: Any) -> Any:
    """Return the process group that a DTensor is split over, or ``None`` if it is not split."""
    for mesh_dim, placement in enumerate(tensor.placements):
        if placement.is_shard():
            return tensor.device_mesh.get_group(mesh_dim)
    return None


def _sharded_dim(tensor: Any) -> int:
    return next((placement.dim for placement in tensor.placements if placement.is_shard()), 0)


def _padded_piece(tensor: Any, dtype: torch.dtype, size: int) -> torch.Tensor:
    """Return this rank's piece with the sharded dimension first, as long as the longest piece."""
    dim = _sharded_dim(tensor)
    local = tensor._local_tensor.movedim(dim, 0)
    length = math.ceil(tensor.shape[dim] / size)
    device = tensor.device_mesh.device_type
    piece: torch.Tensor = local.new_zeros(length, *local.shape[1:], dtype=dtype, device=device)
    piece[: len(local)] = local
    return piece


def _as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(-1).view(torch.uint8)


def _fsdp_states(model: nn.Module) -> list[Any]:
    modules: list[Any] = list(filter(is_fsdp_module, model.modules()))
    states = [module._get_fsdp_state() for module in modules]
    by_id = {id(state): state for state in states if state is not None}  # modules may share one
    return list(by_id.values())


def _parameter_groups(state: Any) -> list[Any]:
    if hasattr(state, "_fsdp_param_groups"):
        return list(state._fsdp_param_groups)
    if state._fsdp_param_group is None:  # torch 2.10 has at most one group
        return []
    return [state._fsdp_param_group]


def _read_shard(entry: Any, state: Any) -> Shard:
    """Return the ``Shard`` for one of FSDP's own ``FSDPParam`` entries."""
    if entry.is_dtensor:
        raise unsupported_model("is tensor parallel as well as sharded")
    info = entry._module_info
    tied_places = zip(info.shared_modules, info.shared_param_names, strict=True)
    places = ((info.module, info.param_name), *tied_places)

    parameter = entry.sharded_param
    held = info.module._parameters[info.param_name]
    has_run = state._is_root is not None
    if not has_run and is_sharded(held):
        # FSDP notices only at its first forward pass that a parameter has been replaced.
        parameter = held
    if type(parameter._local_tensor) not in (torch.Tensor, nn.Parameter):
        raise unsupported_model(f"is sharded into {type(parameter._local_tensor).__name__}s")

    dtype = parameter.dtype
    if parameter.is_floating_point() and state._mp_policy.param_dtype is not None:
        dtype = state._mp_policy.param_dtype
    return Shard(parameter, dtype, state._device, places)


def _refuse_by_class(part: nn.Module | nn.Parameter) -> None:
    for base in type(part).__mro__:
        if base.__name__ in _CAUSE_AND_FIX_BY_CLASS:
            raise unsupported_model(*_CAUSE_AND_FIX_BY_CLASS[base.__name__])
        if base.__module__ == "torch.distributed._composable.replicate":
            raise unsupported_model("is under replicate()", "Wrap it in DistributedDataParallel")


def _refuse_if_sharded(parameter: nn.Parameter) -> None:
    if is_sharded(parameter):
        raise unsupported_model(
            "is sharded into DTensors that no FSDP2 module inside it manages: it is tensor "
            "parallel, or only a part of the module that fully_shard was given"
        )
    for attribute, cause in _CAUSE_BY_PARAMETER_ATTRIBUTE.items():
        if getattr(parameter, attribute, False) is not False:  # DeepSpeed's first id is 0
            raise unsupported_model(cause)
