"""Calls the user's trainer or collator so that it does not remember the call.

The probe restores the model, the data sets and the global generators. It cannot know that a trainer
counts tokens in ``compute_loss``, or that a collator makes its generator on first use.
"""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn
from transformers import DataCollatorForLanguageModeling, Trainer

from gradgap._attributes import Attributes, undone
from gradgap._random import GENERATORS, reseed, restorer
from gradgap.integrations._optimizers import settings_of


class _Alone:
    """An Accelerator for a group of one. In a probe, the other ranks are at other batches."""

    num_processes = 1

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator

    def __getattr__(self, name: str) -> Any:
        if name in ("gather", "gather_for_metrics", "reduce", "pad_across_processes"):
            return _unchanged
        return (
            _nothing if name in ("log", "wait_for_everyone") else getattr(self._accelerator, name)
        )


def _unchanged(value: Any, *args: Any, **kwargs: Any) -> Any:
    return value


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None


@contextmanager
def shielded_trainer(trainer: Trainer, model: nn.Module) -> Iterator[None]:
    """Inside, the trainer logs nothing and works alone. Afterwards, it is as it was."""
    with ExitStack() as stack:
        stack.enter_context(undone(settings_of([trainer.optimizer], [trainer.lr_scheduler])))
        for found in stack.enter_context(undone(_near(trainer, trainer, trainer.compute_loss))):
            if isinstance(found, GENERATORS) and not isinstance(found, random.SystemRandom):
                stack.callback(restorer(found))
                # From the probe's stream, or every batch would get the same draws.
                reseed(found, random.getrandbits(32))
        vars(trainer).update(
            log=_nothing,
            accelerator=_Alone(trainer.accelerator),
            gather_function=_unchanged,
            model_wrapped=model,
        )
        # With this on, the loss is multiplied by the number of devices.
        trainer.args.average_tokens_across_devices = False
        yield


@contextmanager
def shielded_collator(trainer: Any, collator: Any) -> Iterator[None]:
    """Inside, masks come from the probe's seed. Afterwards, the collator is as it was."""
    with undone(_near(trainer, collator)) as objects:
        for found in objects:
            if isinstance(found, DataCollatorForLanguageModeling):
                vars(found).update(seed=None, generator=None)
        yield


def _near(trainer: Any, *roots: Any) -> Attributes:
    """Further than two levels lie the insides of libraries, which other threads may write to."""
    # What the probe itself restores, and what no loss or collator has a reason to change.
    parts = "train_dataset eval_dataset lr_scheduler accelerator callback_handler processing_class"
    skipped = [trainer.model_wrapped, *trainer.model.modules()]
    skipped += [getattr(trainer, part) for part in parts.split()]
    skipped += [getattr(root, "tokenizer", None) for root in roots]
    return Attributes(roots, depth=2, widely=True, skipped=skipped)
