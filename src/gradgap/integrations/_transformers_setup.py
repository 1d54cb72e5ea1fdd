"""Which trainers can be followed, and which of their methods are the user's own."""

import inspect
from typing import Any

from transformers import Trainer

from gradgap._errors import GradgapError


def override(trainer: Trainer, method: str) -> str | None:
    """The name of the user's own version of a method, or ``None`` if they have none."""
    function = getattr(trainer, method)
    if getattr(function, "__func__", None) is getattr(Trainer, method):
        return None
    owners = [kind.__name__ for kind in type(trainer).__mro__ if method in vars(kind)]
    return f"{'trainer' if method in vars(trainer) else owners[0]}.{method}"


def calls(method: Any, *names: str) -> bool:
    """Whether a method's code mentions any of these names."""
    code = getattr(inspect.unwrap(method), "__code__", None)
    return code is not None and not set(names).isdisjoint(code.co_names)


def calls_only(method: Any, *names: str) -> bool:
    """Whether a method passes its arguments on unseen, and its code mentions no other names."""
    code = inspect.unwrap(method).__code__
    return code.co_argcount == 1 and set(code.co_names) <= set(names)


def require_supported(trainer: Any) -> None:
    if not isinstance(trainer, Trainer):
        raise GradgapError(
            f"trainer is a {type(trainer).__name__}. Make the transformers.Trainer first, then "
            "call trainer.add_callback(GradgapCallback(trainer, held_out=...))."
        )
    if reason := _obstacle(trainer):
        raise GradgapError(
            f"This trainer uses {reason}. Use DDP or FSDP2, or load a checkpoint into the plain "
            "model and call gradgap.measure on that."
        )


def _obstacle(trainer: Any) -> str | None:
    accelerator = trainer.accelerator
    split = getattr(accelerator, "parallelism_config", None)
    if trainer.is_deepspeed_enabled:
        return "DeepSpeed, whose engine keeps the gradients where gradgap cannot read them"
    if trainer.args.device.type == "xla" or trainer.is_fsdp_xla_enabled:
        return "XLA, whose generator and compiled graphs a probe would disturb"
    if trainer.is_fsdp_enabled and accelerator.state.fsdp_plugin.fsdp_version != 2:
        return "FSDP1, whose flattened parameters gradgap cannot read"
    if trainer.get_tp_size() > 1 or accelerator.distributed_type == "MEGATRON_LM":
        return "tensor parallelism, where no process holds a layer's whole gradient"
    if max(getattr(split, "cp_size", 1), getattr(split, "sp_size", 1)) > 1:
        return "context or sequence parallelism, where no process holds a whole example"
    if getattr(trainer, "is_distributed_loading_by_transformers", False):
        return "a model that was sharded as it was loaded, in a layout that gradgap does not know"
    if accelerator.mixed_precision == "fp8":
        return "fp8, whose scaling history a probe would change"
    return None
