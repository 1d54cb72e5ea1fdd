"""Which Lightning is installed, and which of its strategies and precisions can be probed.

Lightning is published twice, as ``lightning.pytorch`` and as ``pytorch_lightning``. Its classes are
recognised by their names, which are the same in both.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from torch.nn.parallel import DistributedDataParallel

from gradgap._errors import GradgapError, MissingPackage

__all__ = ["model_to_probe", "pl", "require_supported"]

_XLA = "runs on XLA, whose generators gradgap cannot put back after a probe"
_REFUSED_STRATEGIES = {
    "FSDPStrategy": "flattens and shards the parameters, so gradgap cannot read their gradients",
    "DeepSpeedStrategy": "runs the backward pass in its own engine, which hides the gradients",
    "XLAStrategy": _XLA,
    "SingleDeviceXLAStrategy": _XLA,
}


def _import_lightning() -> ModuleType:
    """Return the package in use. Importing the other too would reroute Lightning's own messages."""
    names = ["lightning.pytorch", "pytorch_lightning"]
    names.sort(key=lambda name: name not in sys.modules)
    errors = []
    for name in names:
        try:
            return import_module(name)
        except ImportError as error:
            errors.append(error)
    raise MissingPackage(
        f"gradgap's Lightning callback needs Lightning, which cannot be imported ({errors[0]}). "
        "Run: pip install 'gradgap[lightning]'"
    ) from errors[0]


if TYPE_CHECKING:
    import lightning.pytorch as pl
else:
    pl = _import_lightning()


def require_supported(strategy: pl.strategies.Strategy) -> None:
    """Refuse a strategy that cannot be probed. This can be done before a large model is built."""
    for name in _class_names(strategy):
        if name in _REFUSED_STRATEGIES:
            raise _unsupported(strategy, _REFUSED_STRATEGIES[name])
    if "TransformerEnginePrecision" in _class_names(strategy.precision_plugin):
        raise GradgapError(
            "This trainer uses fp8 (transformer-engine), whose scaling history a probe would "
            "change. Train with precision='bf16-mixed', or load a checkpoint into the plain model "
            "and call gradgap.measure on that."
        )
    mesh: Any = getattr(strategy, "device_mesh", None)
    mesh_dims = getattr(mesh, "mesh_dim_names", None) or ()
    if "tensor_parallel" in mesh_dims and mesh["tensor_parallel"].size() > 1:
        raise _unsupported(
            strategy, "is tensor parallel, so its ranks cannot probe different batches"
        )


def model_to_probe(trainer: pl.Trainer) -> Any:
    """Return the trainer's model, with the DDP wrapper that makes all ranks share each probe."""
    if trainer.world_size == 1:
        return trainer.lightning_module
    model: Any = trainer.strategy.model
    if isinstance(model, DistributedDataParallel):
        return model
    uses_fsdp2 = any("FSDPModule" in _class_names(module) for module in model.modules())
    if model is trainer.lightning_module and uses_fsdp2:
        return model
    raise _unsupported(
        trainer.strategy, "spreads the model over processes in a way that gradgap does not know"
    )


def _class_names(value: Any) -> list[str]:
    """Return the names of an object's class and of all its base classes."""
    return [base.__name__ for base in type(value).__mro__]


def _unsupported(strategy: pl.strategies.Strategy, reason: str) -> GradgapError:
    return GradgapError(
        f"{type(strategy).__name__} {reason}. Train on one device or with strategy='ddp', or load "
        "a checkpoint into the plain model and call gradgap.measure on that."
    )
