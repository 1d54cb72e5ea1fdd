"""Which of Lightning's strategies and precisions can be probed."""

from typing import Any

from torch.nn.parallel import DistributedDataParallel

from gradgap import GradgapError
from gradgap.integrations._lightning_package import pl

_XLA = "runs on XLA, whose generators gradgap cannot put back after a probe"

# By name, to cover both of Lightning's packages.
_REFUSED = {
    "FSDPStrategy": "flattens and shards the parameters, so gradgap cannot read their gradients",
    "DeepSpeedStrategy": "runs the backward pass in its own engine, which hides the gradients",
    "XLAStrategy": _XLA,
    "SingleDeviceXLAStrategy": _XLA,
}


def require_supported(strategy: pl.strategies.Strategy) -> None:
    """Needs no model, so it can refuse before a large one is built."""
    for kind in type(strategy).__mro__:
        if kind.__name__ in _REFUSED:
            raise _refusal(strategy, _REFUSED[kind.__name__])
    plugins = type(strategy.precision_plugin).__mro__
    if any(kind.__name__ == "TransformerEnginePrecision" for kind in plugins):
        raise GradgapError(
            "This trainer uses fp8 (transformer-engine), whose scaling history a probe would "
            "change. Train with precision='bf16-mixed', or load a checkpoint into the plain model "
            "and call gradgap.measure on that."
        )
    mesh: Any = getattr(strategy, "device_mesh", None)
    if "tensor_parallel" in (getattr(mesh, "mesh_dim_names", None) or ()) and (
        mesh["tensor_parallel"].size() > 1
    ):
        raise _refusal(strategy, "is tensor parallel, so its ranks cannot probe different batches")


def shared_model(trainer: pl.Trainer) -> Any:
    """The model in the form that makes all ranks share each probe."""
    strategy = trainer.strategy
    model: Any = strategy.model
    if trainer.world_size == 1:
        return trainer.lightning_module
    if isinstance(model, DistributedDataParallel):
        return model
    kinds = {kind.__name__ for part in model.modules() for kind in type(part).__mro__}
    if model is trainer.lightning_module and "FSDPModule" in kinds:
        return model
    raise _refusal(strategy, "spreads the model over processes in a way that gradgap does not know")


def _refusal(strategy: pl.strategies.Strategy, reason: str) -> GradgapError:
    return GradgapError(
        f"{type(strategy).__name__} {reason}. Train on one device or with strategy='ddp', or load "
        "a checkpoint into the plain model and call gradgap.measure on that."
    )
