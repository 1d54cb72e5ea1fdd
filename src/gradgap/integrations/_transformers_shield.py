"""Calls the user's trainer or collator as one process, with the probe's own random masks.

The probe itself puts back what either of them remembers of the call.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from transformers import DataCollatorForLanguageModeling, Trainer

from gradgap._isolation import Attributes, undone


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
    """Inside, the trainer logs nothing and works alone. Use it only in a probe."""
    attributes, averages = dict(vars(trainer)), trainer.args.average_tokens_across_devices
    changes = {
        "log": _nothing,
        "accelerator": _Alone(trainer.accelerator),
        "gather_function": _unchanged,
        "model_wrapped": model,
    }
    try:
        vars(trainer).update(changes)
        # With this on, the loss is multiplied by the number of devices.
        trainer.args.average_tokens_across_devices = False
        yield
    finally:
        trainer.args.average_tokens_across_devices = averages
        for name in changes:
            vars(trainer).pop(name, None)
        vars(trainer).update({name: attributes[name] for name in changes if name in attributes})


@contextmanager
def shielded_collator(collator: Any) -> Iterator[None]:
    """Inside, masks come from the probe's seed, and not from the collator's own."""
    inner = getattr(collator, "data_collator", collator)  # inside one that removes columns
    if not isinstance(inner, DataCollatorForLanguageModeling):
        yield
        return
    with undone(Attributes([inner])):
        vars(inner).update(seed=None, generator=None)
        yield
