"""Calls ``loss_fn`` as Lightning calls ``training_step``, but unseen by the trainer.

A probe puts back what the model holds. The trainer and the datamodule are guarded here.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from gradgap import GradgapError
from gradgap._clipping import Clipped
from gradgap._isolation import Attributes, undone
from gradgap.integrations._lightning_package import pl
from gradgap.integrations._optimizers import settings_of

_HOST_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device")


def as_in_training(loss_fn: Callable[[Any, Any], Any], module: Any, batch: Any) -> Any:
    trainer = module.trainer
    with ExitStack() as stack:
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        stack.enter_context(undone(settings_of(trainer.optimizers, schedulers)))
        stack.enter_context(undone(Attributes([trainer.datamodule], depth=2, skipped=[trainer])))
        stack.enter_context(_shadowed(trainer, should_stop=trainer.should_stop))
        for part in module.modules():
            # Ranks make different numbers of passes, so a metric that synchronises would hang.
            if "distributed_available_fn" in vars(part):
                stack.enter_context(_shadowed(part, distributed_available_fn=_nothing))
        # Lightning leaves the batches of such a module as they are.
        if "dataloader_iter" not in inspect.signature(module.training_step).parameters:
            batch = _transferred(trainer, module, batch)
        with trainer.precision_plugin.train_step_context():
            result = loss_fn(module, batch)
    return result["loss"] if isinstance(result, Mapping) and "loss" in result else result


def as_stepped(trainer: pl.Trainer, optimizer: Any) -> Any:
    """The optimizer, with the clipping that the trainer does before its steps."""
    if optimizer is None or not trainer.gradient_clip_val:
        return optimizer
    if trainer.gradient_clip_algorithm == "value":
        return Clipped(optimizer, value=trainer.gradient_clip_val)
    return Clipped(optimizer, norm=trainer.gradient_clip_val)


class _Deaf(pl.loggers.logger.DummyLogger):
    """Logs nothing, but says where the real logger does."""

    def __init__(self, real: Any) -> None:
        super().__init__()
        self._real = real

    name = property(lambda self: self._real.name)
    version = property(lambda self: self._real.version)
    root_dir = property(lambda self: self._real.root_dir)
    log_dir = property(lambda self: self._real.log_dir)
    save_dir = property(lambda self: self._real.save_dir)


@contextmanager
def muted(trainer: pl.Trainer, module: pl.LightningModule) -> Iterator[None]:
    """Wrap a whole probe in this: with activation checkpointing, backward runs the model again."""
    loggers = trainer.loggers
    try:
        trainer.loggers = [_Deaf(logger) for logger in loggers]
        # With no hook named, a call of log by another route raises, and changes no logged value.
        with _shadowed(
            module, log=_nothing, manual_backward=_refuse_backward, _current_fx_name=None
        ):
            yield
    finally:
        trainer.loggers = loggers


def _transferred(trainer: Any, module: Any, batch: Any) -> Any:
    owners = module, trainer.datamodule
    if any(_overrides(owner, hook) for owner in owners for hook in _HOST_HOOKS):
        # The probe has moved the batch already, and these hooks expect it as the loader gave it.
        batch = pl.utilities.move_data_to_device(batch, "cpu")
    batch = trainer.precision_plugin.convert_input(batch)
    batch = module._on_before_batch_transfer(batch, dataloader_idx=0)
    return trainer.strategy.batch_to_device(batch, dataloader_idx=0)


def _overrides(owner: Any, hook: str) -> bool:
    # By name, since the owner may come from the other of Lightning's two packages.
    return owner is not None and getattr(getattr(owner, hook), "__qualname__", "") != (
        f"DataHooks.{hook}"
    )


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _refuse_backward(*args: Any, **kwargs: Any) -> None:
    raise GradgapError(
        "loss_fn reached manual_backward, and would go on to train the model. Under manual "
        "optimization, pass a loss_fn that only computes the loss, not training_step."
    )


@contextmanager
def _shadowed(owner: Any, **values: Any) -> Iterator[None]:
    attributes = vars(owner)
    before = {name: attributes[name] for name in values if name in attributes}
    try:
        attributes.update(values)
        yield
    finally:
        for name in values.keys() - before.keys():
            attributes.pop(name, None)
        attributes.update(before)
