"""The trainer's own loss, as a total and a count."""

import math
import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from transformers import Trainer
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from gradgap import Sum
from gradgap._errors import GradgapError, describe, warn
from gradgap.integrations._transformers_divisors import SUMMED, divisors
from gradgap.integrations._transformers_setup import calls, override
from gradgap.integrations._transformers_shield import shielded_trainer

_IGNORED = -100
_FIX = "Pass GradgapCallback a loss_fn(model, batch) that returns gradgap.Sum(total, count)."


class TrainerLoss:
    """A ``loss_fn`` that calls ``compute_loss``, and weights each batch by what it averages."""

    def __init__(self, trainer: Trainer) -> None:
        _check_training_step(trainer)
        # The probe searches loss_fn for generators, and a trainer leads to all of transformers.
        self._trainer: weakref.ref[Any] = weakref.ref(trainer)
        self._custom = override(trainer, "compute_loss") or (
            None if trainer.compute_loss_func is None else "compute_loss_func"
        )
        self._name = self._custom or f"The loss of {type(trainer.model).__name__}"
        self._proportions: list[float] | None = None
        self._step, self._warned = -1, False

    def __call__(self, model: nn.Module, batch: Any) -> Sum | torch.Tensor:
        trainer: Any = self._trainer()
        if self._step != trainer.state.global_step:  # a loss may change its form as training goes
            self._step, self._proportions = trainer.state.global_step, None
        try:
            with shielded_trainer(trainer, model):
                inputs = trainer._prepare_inputs(batch)
                # First, since compute_loss may pop the labels.
                labels = inputs.get("labels") if isinstance(inputs, Mapping) else None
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
        per_token = isinstance(labels, torch.Tensor) and _are_tokens(labels)
        count = self._count(loss, targets if per_token else None)
        if targets is not None and targets == 0 and not loss.nan_to_num():
            count = 0  # though the loss may have divided by 1, to stay finite
        if count is None:
            return loss
        return Sum(loss.to(torch.promote_types(loss.dtype, torch.float32)) * count, count)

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

    def _count(self, loss: torch.Tensor, tokens: torch.Tensor | None) -> float | None:
        """What the loss is a mean over, or ``None`` to leave it to the probe's own check."""
        if not loss.requires_grad:
            return None
        terms = divisors(loss)
        if counts := sorted(abs(term) for term in terms if not isinstance(term, str)):
            if counts[-1]:
                self._require_proportional(counts, 1e-5 if loss.element_size() > 2 else 1e-2)
            if len(counts) < len(terms) and not self._warned:
                self._warned = True
                warn(
                    f"{self._name} has a term that gradgap cannot read as a mean over the batch, "
                    "such as one that balances experts. It is weighted like the others, so the "
                    "numbers are approximate and depend on batch_size."
                )
            return counts[0]
        if tokens is not None and self._custom:
            raise GradgapError(
                f"{self._name} ends in no mean or division that gradgap can read, so batches with "
                f"different numbers of tokens cannot be weighted. {_FIX}"
            )
        # Else it is a fused kernel, standing in for the model's mean over tokens.
        return None if SUMMED in terms or tokens is None else float(tokens)

    def _require_proportional(self, counts: list[float], tolerance: float) -> None:
        """One count can serve for all terms only if theirs keep in step from batch to batch."""
        proportions = sorted({count / counts[-1] for count in counts})
        first = self._proportions = self._proportions or proportions
        for ours, others in ((proportions, first), (first, proportions)):
            if 0 in ours or not all(
                any(math.isclose(a, b, rel_tol=tolerance) for b in others) for a in ours
            ):
                raise GradgapError(
                    f"{self._name} adds up means over different things, such as tokens and "
                    f"examples, so no one weight per batch is right. {_FIX}"
                )


def _are_tokens(labels: torch.Tensor) -> bool:
    return labels.ndim > 1 and not labels.is_floating_point()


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
    warn(
        f"gradgap measures the gradient of compute_loss, and does not run {name}. If that changes "
        "the batch or the loss, pass GradgapCallback a loss_fn that does the same."
    )
