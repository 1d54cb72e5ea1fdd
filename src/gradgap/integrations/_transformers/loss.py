"""Calls the trainer's own loss as a ``loss_fn``, but so that the trainer cannot tell.

The probe itself restores whatever the call stores on the trainer.
"""

import inspect
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from transformers import Trainer
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from gradgap import Sum
from gradgap._divisors import UNREAD, divisors
from gradgap._errors import GradgapError, describe, warn
from gradgap.integrations._callbacks import do_nothing, named_like, patched
from gradgap.integrations._transformers.support import overridden_name

_IGNORED_LABEL = -100
# A training_step that uses no other names, such as that of TRL's SFTTrainer, changes no gradient.
_HARMLESS_NAMES = {"super", "training_step", "maybe_activation_offload_context"}
_FIX = "Pass GradgapCallback a loss_fn(model, batch) that returns gradgap.Sum(total, count)."


class TrainerLoss:
    """A ``loss_fn`` that calls ``compute_loss`` as the trainer does."""

    def __init__(self, trainer: Trainer) -> None:
        _check_training_step(trainer)
        # The probe searches loss_fn for generators, and a trainer leads to all of transformers.
        self._trainer: weakref.ref[Any] = weakref.ref(trainer)
        custom_name = overridden_name(trainer, "compute_loss")
        if custom_name is None and trainer.compute_loss_func is not None:
            custom_name = "compute_loss_func"
        self._is_custom = custom_name is not None
        self._name = custom_name or f"The loss of {type(trainer.model).__name__}"

    def __call__(self, model: nn.Module, batch: Any) -> Sum | torch.Tensor:
        trainer: Any = self._trainer()
        try:
            with _as_single_process(trainer, model):
                inputs = trainer._prepare_inputs(batch)
                # These come first, since compute_loss may pop the labels.
                labels = _labels_of(inputs)
                label_count = _count_predicted_labels(trainer, inputs)
                loss = self._compute_loss(trainer, model, inputs, label_count)
        except GradgapError:
            raise
        except Exception as error:
            raise GradgapError(
                f"{self._name} raised {describe(error)}. Give every data set the fields of the "
                "training data, labels included, or pass GradgapCallback a loss_fn."
            ) from error
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise GradgapError(f"{self._name} does not return one number as a tensor. {_FIX}")

        # A model's loss is a mean over tokens, but a fused kernel hides that from the probe.
        if label_count is not None and not self._is_custom and _is_fused(loss, labels):
            precise_loss = loss.to(torch.promote_types(loss.dtype, torch.float32))
            return Sum(precise_loss * label_count, label_count)
        return loss

    def _compute_loss(
        self, trainer: Any, model: nn.Module, inputs: Any, label_count: torch.Tensor | None
    ) -> Any:
        # The user's code gets a count wherever training gives it one. A model counts for itself.
        takes_count = trainer.model_accepts_loss_kwargs or trainer.compute_loss_func is not None
        if not (self._is_custom and takes_count):
            label_count = None
        with trainer.compute_loss_context_manager():
            return trainer.compute_loss(model, inputs, num_items_in_batch=label_count)


def with_prepared_inputs(metric: Any, trainer: Trainer) -> Any:
    """Return a metric that gets its batch on the device and in the type that the trainer uses."""
    if not callable(metric):  # there is none, or Monitor will refuse it
        return metric
    weak_trainer = weakref.ref(trainer)

    def wrapper(model: nn.Module, batch: Any) -> Any:
        trainer: Any = weak_trainer()
        with _as_single_process(trainer, model):
            return metric(model, trainer._prepare_input(batch))

    return named_like(metric, wrapper)


@contextmanager
def _as_single_process(trainer: Trainer, model: nn.Module) -> Iterator[None]:
    """Keep the trainer from logging, and from waiting for other ranks, which run other batches."""
    with (
        patched(
            trainer,
            log=do_nothing,
            accelerator=_SingleProcessAccelerator(trainer.accelerator),
            gather_function=_unchanged,
            model_wrapped=model,
        ),
        # With this on, the loss is multiplied by the number of devices.
        patched(trainer.args, average_tokens_across_devices=False),
    ):
        yield


class _SingleProcessAccelerator:
    """Stands in for the trainer's Accelerator, as if this were the only process."""

    num_processes = 1

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator

    def __getattr__(self, name: str) -> Any:
        if name in ("gather", "gather_for_metrics", "reduce", "pad_across_processes"):
            return _unchanged
        if name in ("log", "wait_for_everyone"):
            return do_nothing
        return getattr(self._accelerator, name)


def _unchanged(value: Any, *args: Any, **kwargs: Any) -> Any:
    return value


def _labels_of(inputs: Any) -> torch.Tensor | None:
    if not isinstance(inputs, Mapping):
        return None
    labels = inputs.get("labels")
    if isinstance(labels, torch.Tensor):
        return labels
    return None


def _count_predicted_labels(trainer: Any, inputs: Any) -> torch.Tensor | None:
    """Return how many labels the loss is over, or ``None`` if the batch has no labels."""
    labels = _labels_of(inputs)
    if labels is None:
        return None
    if "shift_labels" in inputs:
        labels = inputs["shift_labels"]
    elif _is_causal(trainer):  # nothing predicts a row's first token
        labels = labels[..., 1:]
    return (labels != _IGNORED_LABEL).sum()


def _is_fused(loss: torch.Tensor, labels: torch.Tensor | None) -> bool:
    """Return whether a per-token loss seems to come from a fused kernel.

    A probe reads the count of tokens from the division in the loss's graph. Such a kernel hides it.
    """
    if labels is None or labels.ndim < 2 or labels.is_floating_point():
        return False
    return loss.requires_grad and set(divisors(loss)) == {UNREAD}


def _is_causal(trainer: Any) -> bool:
    """Return whether the model's loss shifts the labels by one token."""
    model = trainer.model
    if hasattr(model, "peft_type"):
        model = model.get_base_model()
    config = getattr(model, "config", None)
    if getattr(config, "is_encoder_decoder", False):
        return False
    # The trainer's own flag goes by the class's name, and so misses GPT2LMHeadModel.
    causal_names = set(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values())
    is_listed = any(base.__name__ in causal_names for base in type(model).__mro__)
    return is_listed or getattr(trainer, "_loss_shifts_labels", False)


def _check_training_step(trainer: Trainer) -> None:
    """Refuse or warn of an overridden ``training_step``, which a probe does not run."""
    name = overridden_name(trainer, "training_step")
    if name is None:
        return
    code = getattr(inspect.unwrap(trainer.training_step), "__code__", None)
    if code is None or {"training_step", "compute_loss"}.isdisjoint(code.co_names):
        raise GradgapError(
            f"{name} does not call compute_loss, so gradgap cannot find the loss that it trains "
            f"on. {_FIX}"
        )
    passes_arguments_on = code.co_argcount == 1  # it takes self, *args and **kwargs
    if passes_arguments_on and set(code.co_names) <= _HARMLESS_NAMES:
        return
    warn(
        f"gradgap measures the gradient of compute_loss, and does not run {name}. If that changes "
        "the batch or the loss, pass GradgapCallback a loss_fn that does the same."
    )
