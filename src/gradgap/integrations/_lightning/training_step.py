"""Calls ``loss_fn`` as Lightning calls ``training_step``, but so that the trainer cannot tell.

A probe itself restores the model. This module protects the trainer and the DataModule.
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from torch.optim.lr_scheduler import LRScheduler

from gradgap import GradgapError
from gradgap._isolation import Attributes, undone
from gradgap.integrations._callbacks import BatchFunction, do_nothing, patched
from gradgap.integrations._lightning.support import pl

# These hooks get the batch before it is on the device.
_HOST_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device")


def call_like_training_step(function: BatchFunction, module: Any, batch: Any) -> Any:
    """Return ``function(module, batch)``, after the transfer hooks and in the trainer's precision.

    Whatever it does to the trainer, its optimizers' settings and the DataModule is undone.
    """
    trainer = module.trainer
    with ExitStack() as stack:
        stack.enter_context(undone(_optimizer_settings(trainer)))
        stack.enter_context(undone(Attributes([trainer.datamodule], depth=2, skipped=[trainer])))
        stack.enter_context(patched(trainer, should_stop=trainer.should_stop))
        for part in module.modules():
            # Ranks run different numbers of batches, so a torchmetrics metric must not synchronise.
            if "distributed_available_fn" in vars(part):
                stack.enter_context(patched(part, distributed_available_fn=do_nothing))
        # Lightning runs no transfer hook for a module that fetches its own batches.
        if "dataloader_iter" not in inspect.signature(module.training_step).parameters:
            batch = _run_transfer_hooks(trainer, module, batch)
        with trainer.precision_plugin.train_step_context():
            result = function(module, batch)
    if isinstance(result, Mapping) and "loss" in result:
        return result["loss"]
    return result


@contextmanager
def logging_disabled(trainer: pl.Trainer, module: pl.LightningModule) -> Iterator[None]:
    """Drop all that the module logs in this block, and refuse its ``manual_backward``.

    It must span a whole probe, since activation checkpointing runs the model again in backward.
    """
    loggers = trainer.loggers
    try:
        trainer.loggers = [_SilentLogger(logger) for logger in loggers]
        # With no current hook, a call of `log` by another route raises and changes no logged value.
        with patched(
            module, log=do_nothing, manual_backward=_refuse_backward, _current_fx_name=None
        ):
            yield
    finally:
        trainer.loggers = loggers


@contextmanager
def on_training_device(trainer: pl.Trainer) -> Iterator[None]:
    """Move the module back to where it trained, since Lightning puts it on the host after a fit."""
    module = trainer.lightning_module
    device = module.device
    if device == trainer.strategy.root_device:
        yield
        return
    try:
        module.to(trainer.strategy.root_device)
        yield
    finally:
        module.to(device)


class _SilentLogger(pl.loggers.logger.DummyLogger):
    """A logger that logs nothing, but has the name and the folders of a real one."""

    def __init__(self, real: Any) -> None:
        super().__init__()
        self._real = real

    name = property(lambda self: self._real.name)
    version = property(lambda self: self._real.version)
    root_dir = property(lambda self: self._real.root_dir)
    log_dir = property(lambda self: self._real.log_dir)
    save_dir = property(lambda self: self._real.save_dir)


def _optimizer_settings(trainer: Any) -> Attributes:
    """Return the learning rates and the schedulers' counts, which a training step may change."""
    groups: list[Any] = []
    for optimizer in trainer.optimizers:
        groups += getattr(optimizer, "param_groups", ())
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    schedulers = [scheduler for scheduler in schedulers if scheduler is not None]
    for scheduler in schedulers:  # the list grows, so that deeper ones are reached too
        schedulers += [inner for inner in _inner_schedulers(scheduler) if inner not in schedulers]
    return Attributes([*groups, *schedulers])


def _inner_schedulers(scheduler: Any) -> list[LRScheduler]:
    """Return the schedulers that this one chains or wraps."""
    held: list[Any] = []
    for value in vars(scheduler).values():
        if isinstance(value, list | tuple):
            held.extend(value)
        else:
            held.append(value)
    return [value for value in held if isinstance(value, LRScheduler)]


def _run_transfer_hooks(trainer: Any, module: Any, batch: Any) -> Any:
    if _has_own_host_hook(module) or _has_own_host_hook(trainer.datamodule):
        # The probe has moved the batch already, and these hooks expect it as the loader gave it.
        batch = pl.utilities.move_data_to_device(batch, "cpu")
    batch = trainer.precision_plugin.convert_input(batch)
    batch = module._on_before_batch_transfer(batch, dataloader_idx=0)
    return trainer.strategy.batch_to_device(batch, dataloader_idx=0)


def _has_own_host_hook(owner: Any) -> bool:
    if owner is None:
        return False
    for hook in _HOST_HOOKS:
        # By name, since the owner may come from the other of Lightning's two packages.
        if getattr(getattr(owner, hook), "__qualname__", "") != f"DataHooks.{hook}":
            return True
    return False


def _refuse_backward(*args: Any, **kwargs: Any) -> None:
    raise GradgapError(
        "loss_fn reached manual_backward, and would go on to train the model. Under manual "
        "optimization, pass a loss_fn that only computes the loss, not training_step."
    )
