"""Calls ``loss_fn`` as Lightning calls ``training_step``, but unseen by the trainer.

A probe puts back what the model holds. The trainer and the datamodule are guarded here.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gradgap import GradgapError
from gradgap.integrations._lightning_package import pl

_HOST_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device")

# A longer container is data and not state, and copying it for each batch would be felt.
_LONGEST = 10_000


def as_in_training(loss_fn: Callable[[Any, Any], Any], module: Any, batch: Any) -> Any:
    trainer = module.trainer
    with ExitStack() as stack:
        if trainer.datamodule is not None:
            stack.enter_context(_on_copies(trainer.datamodule))
        for part in module.modules():
            # Ranks make different numbers of passes, so a metric that synchronises would hang.
            if "distributed_available_fn" in vars(part):
                stack.enter_context(_shadowed(part, distributed_available_fn=_nothing))
        # Lightning leaves the batches of such a module as they are.
        if "dataloader_iter" not in inspect.signature(module.training_step).parameters:
            batch = _transferred(trainer, module, batch)
        with trainer.precision_plugin.train_step_context():
            return loss_fn(module, batch)


@contextmanager
def muted(trainer: pl.Trainer, module: pl.LightningModule) -> Iterator[None]:
    """Wrap a whole probe in this: with activation checkpointing, backward runs the model again."""
    loggers = trainer.loggers
    try:
        trainer.loggers = [pl.loggers.logger.DummyLogger() for _ in loggers]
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
        "it reached manual_backward, and would go on to train the model. Under manual "
        "optimization, pass a loss_fn that only computes the loss, not training_step"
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


@contextmanager
def _on_copies(owner: Any) -> Iterator[None]:
    """Undo what is bound to the owner's attributes, or put into its lists, dicts and sets."""
    attributes = vars(owner)
    before = dict(attributes)
    try:
        for name, value in before.items():
            if type(value) in (list, dict, set) and len(value) <= _LONGEST:
                attributes[name] = value.copy()
        yield
    finally:
        for name in attributes.keys() - before.keys():
            del attributes[name]
        attributes.update(before)
