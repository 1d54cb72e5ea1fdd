"""Which trainers can be probed, and which of their methods a subclass has overridden."""

from typing import Any

from transformers import Trainer

from gradgap._errors import GradgapError


def require_supported(trainer: Any) -> None:
    """Refuse a trainer whose model cannot be probed."""
    if not isinstance(trainer, Trainer):
        raise GradgapError(
            f"trainer is a {type(trainer).__name__}. Make the transformers.Trainer first, then "
            "call trainer.add_callback(GradgapCallback(trainer, held_out=...))."
        )
    feature = _unsupported_feature(trainer)
    if feature is not None:
        raise GradgapError(
            f"This trainer uses {feature}. Use DDP or FSDP2, or load a checkpoint into the plain "
            "model and call gradgap.measure on that."
        )


def overridden_name(trainer: Trainer, method: str) -> str | None:
    """Return a name such as ``"MyTrainer.compute_loss"``, or ``None`` for Trainer's own method."""
    function = getattr(getattr(trainer, method), "__func__", None)
    if function is getattr(Trainer, method):
        return None
    if method in vars(trainer):
        return f"trainer.{method}"
    owner = next(base for base in type(trainer).__mro__ if method in vars(base))
    return f"{owner.__name__}.{method}"


def _unsupported_feature(trainer: Any) -> str | None:
    accelerator = trainer.accelerator
    parallelism = getattr(accelerator, "parallelism_config", None)
    if trainer.is_deepspeed_enabled:
        return "DeepSpeed, whose engine keeps the gradients where gradgap cannot read them"
    if trainer.args.device.type == "xla" or trainer.is_fsdp_xla_enabled:
        return "XLA, whose generator and compiled graphs a probe would disturb"
    if trainer.is_fsdp_enabled and accelerator.state.fsdp_plugin.fsdp_version != 2:
        return "FSDP1, whose flattened parameters gradgap cannot read"
    if trainer.get_tp_size() > 1 or accelerator.distributed_type == "MEGATRON_LM":
        return "tensor parallelism, where no process holds a layer's whole gradient"
    if max(getattr(parallelism, "cp_size", 1), getattr(parallelism, "sp_size", 1)) > 1:
        return "context or sequence parallelism, where no process holds a whole example"
    if getattr(trainer, "is_distributed_loading_by_transformers", False):
        return "a model that was sharded as it was loaded, in a layout that gradgap does not know"
    if accelerator.mixed_precision == "fp8":
        return "fp8, whose scaling history a probe would change"
    return None
