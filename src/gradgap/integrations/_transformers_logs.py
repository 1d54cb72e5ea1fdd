"""A probe's headline numbers, as a row of their own in the trainer's logs."""

import copy
from typing import Any

from transformers import Trainer

from gradgap import Measurement
from gradgap.integrations._follower import headline


def is_summary(row: dict[str, Any] | None) -> bool:
    """Whether this is the row with which training ends."""
    return row is not None and "train_runtime" in row and "train_loss" in row


def log(trainer: Trainer, probe: Measurement) -> None:
    """Not ``trainer.log``: that cancels the loss row that is due, and subclasses flush in it."""
    state, handler = trainer.state, copy.copy(trainer.callback_handler)
    numbers, history = headline(probe), state.log_history
    # After a resume, the checkpoint's history may hold this probe.
    if any(row.get("step") == probe.step and numbers.keys() & row.keys() for row in history):
        return
    if state.epoch is not None:
        numbers["epoch"] = state.epoch
    # Scripts read the summary as log_history[-1].
    place = len(history) - bool(history and is_summary(history[-1]))
    history.insert(place, numbers | {"step": probe.step})
    # The user's own on_log may sample from the model or count its calls, and so change the run.
    handler.callbacks = [callback for callback in handler.callbacks if _is_stock(callback.on_log)]
    handler.on_log(trainer.args, state, copy.copy(trainer.control), numbers)


def _is_stock(method: Any) -> bool:
    return str(getattr(method, "__module__", "")).startswith("transformers.")
