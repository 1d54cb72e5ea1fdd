"""The trainer's own loss, as a ``loss_fn``."""

import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from transformers import Trainer
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from gradgap import Sum
from gradgap._divisors import UNREAD, divisors
from gradgap._errors import GradgapError, describe, warn
from gradgap.integrations._follower import named_like
from gradgap.integrations._transformers_setup import calls, calls_only, override
from gradgap.integrations._transformers_shield import shielded_trainer

_IGNORED = -100
# A training_step with no other names, such as that of TRL's SFTTrainer, changes no gradient.
_PASSING_ON = ("super", "training_step", "maybe_activation_offload_context")
_FIX = "Pass GradgapCallback a loss_fn(model, batch) that returns gradgap.Sum(total, count)."


class TrainerLoss:
    """A ``loss_fn`` that calls ``compute_loss`` as the trainer does."""

    def __init__(self, trainer: Trainer) -> None:
        _check_training_step(trainer)
        # The probe searches loss_fn for generators, and a trainer leads to all of transformers.
        self._trainer: weakref.ref[Any] = weakref.ref(trainer)
        self._custom = override(trainer, "compute_loss") or (
            None if trainer.compute_loss_func is None else "compute_loss_func"
        )
        self._name = self._custom or f"The loss of {type(trainer.model).__name__}"

    def __call__(self, model: nn.Module, batch: Any) -> Sum | torch.Tensor:
        trainer: Any = self._trainer()
        try:
            with shielded_trainer(trainer, model):
                inputs = trainer._prepare_inputs(batch)
                # First, since compute_loss may pop the labels.
                labels: Any = inputs.get("labels") if isinstance(inputs, Mapping) else None
                targets = self._targets(inputs) if isinstance(labels, torch.Tensor) else None
                with trainer.compute_loss_context_manager():
                    loss = trainer.compute_loss(
                        model, inputs, num_items_in_batch=self._items(targets)
                    )
        except GradgapError:
            raise
        except Exception as error:
            raise GradgapError(
                f"{self._name} raised {describe(error)}. Give every data set the fields of the "
                "training data, labels included, or pass GradgapCallback a loss_fn."
            ) from error
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise GradgapError(f"{self._name} does not return one number as a tensor. {_FIX}")
        if targets is None or labels.ndim < 2 or labels.is_floating_point():
            return loss
        # A fused kernel hides from the probe that it is a mean over tokens.
        if not self._custom and loss.requires_grad and set(divisors(loss)) == {UNREAD}:
            wide = loss.to(torch.promote_types(loss.dtype, torch.float32))
            return Sum(wide * targets, targets)
        return loss

    def _targets(self, inputs: Mapping[str, Any]) -> torch.Tensor:
        """How many labels are predicted. A causal model predicts no row's first."""
        labels: torch.Tensor = inputs["labels"]
        if "shift_labels" in inputs:
            labels = inputs["shift_labels"]
        elif _is_causal(self._trainer()):
            labels = labels[..., 1:]
        return (labels != _IGNORED).sum()

    def _items(self, targets: torch.Tensor | None) -> torch.Tensor | None:
        """The user's code gets a count wherever training gives it one. A model counts better."""
        trainer: Any = self._trainer()
        counts = trainer.model_accepts_loss_kwargs or trainer.compute_loss_func is not None
        return targets if self._custom and counts else None


def like_evaluation(trainer: Trainer, metric: Any) -> Any:
    """The metric, on inputs that are prepared as the trainer prepares its own."""
    weak = weakref.ref(trainer)

    def prepared(model: nn.Module, batch: Any) -> Any:
        trainer: Any = weak()
        with shielded_trainer(trainer, model):
            return metric(model, trainer._prepare_input(batch))

    return named_like(metric, prepared)


def _is_causal(trainer: Any) -> bool:
    # The trainer's own flag goes by the class's name, and so misses GPT2LMHeadModel.
    model = trainer.model.get_base_model() if hasattr(trainer.model, "peft_type") else trainer.model
    listed = set(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values())
    if getattr(getattr(model, "config", None), "is_encoder_decoder", False):
        return False
    named = any(kind.__name__ in listed for kind in type(model).__mro__)
    return named or getattr(trainer, "_loss_shifts_labels", False)


def _check_training_step(trainer: Trainer) -> None:
    if (name := override(trainer, "training_step")) is None:
        return
    if not calls(trainer.training_step, "training_step", "compute_loss"):
        raise GradgapError(
            f"{name} does not call compute_loss, so gradgap cannot find the loss that it trains "
            f"on. {_FIX}"
        )
    if calls_only(trainer.training_step, *_PASSING_ON):
        return
    warn(
        f"gradgap measures the gradient of compute_loss, and does not run {name}. If that changes "
        "the batch or the loss, pass GradgapCallback a loss_fn that does the same."
    )
