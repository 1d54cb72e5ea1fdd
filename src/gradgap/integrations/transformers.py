"""gradgap in a Hugging Face ``Trainer``."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch

from gradgap import GradgapError, Measurement, Run
from gradgap._errors import MissingPackage

try:
    import accelerate  # type: ignore[import-untyped]  # noqa: F401
    from transformers import Trainer, TrainerCallback
except ImportError as error:
    raise MissingPackage(
        "gradgap's Trainer callback needs transformers and accelerate, which cannot be imported "
        f"({error}). Run: pip install 'gradgap[transformers]'"
    ) from error

from gradgap._clipping import Clipped
from gradgap.integrations._follower import AUTO, Follower
from gradgap.integrations._transformers_data import Loaders
from gradgap.integrations._transformers_logs import is_summary, log
from gradgap.integrations._transformers_loss import TrainerLoss, like_evaluation
from gradgap.integrations._transformers_setup import require_supported
from gradgap.integrations._transformers_shield import shielded_collator

__all__ = ["GradgapCallback"]


class GradgapCallback(TrainerCallback):
    """Probes the trainer's model before the first update, on a schedule, and after the last.

    Add it with ``trainer.add_callback(GradgapCallback(trainer, held_out=test_set))``.

    Args:
        trainer: gives the model, the training data, the collator, the loss and the optimizer.
        held_out: the data that the model must work on. A data set like the trainer's gets its
            collator, as does each one in a dict or in ``Clustered``. A DataLoader, ``Batches``
            and columns of tensors are read as they are.
        train: in place of the trainer's training data, in the same forms. A stream needs it.
        control: data like the training data that the model is not trained on. It is never taken
            from ``eval_dataset``, which may well be shifted. Without it there is no verdict.
        loss_fn: in place of the trainer's ``compute_loss``, as for ``gradgap.Monitor``.
        metric: ``metric(model, batch)`` gives a number per row, for the drop. Higher is better.
        batch_size: the most rows in one forward pass. By default the trainer's per device.
        optimizer: ``"auto"`` is the trainer's. ``None`` measures the gradients alone.
        resume_step: 0 lets training from the start supersede the run in ``out``. Training from a
            checkpoint continues that run without being told.
        samples, layers, mode, seed, every, out: as for ``gradgap.Monitor``.
    """

    def __init__(
        self,
        trainer: Trainer,
        *,
        held_out: Any,
        train: Any = None,
        control: Any = None,
        loss_fn: Callable[[Any, Any], Any] | None = None,
        metric: Callable[[Any, Any], Any] | None = None,
        samples: int | Literal["all"] = 256,
        batch_size: int | None = None,
        layers: int | Mapping[str, str | Sequence[str]] | None = None,
        optimizer: torch.optim.Optimizer | Literal["auto"] | None = "auto",
        mode: Literal["auto", "eval", "train"] = "auto",
        seed: int = 0,
        every: int | Literal["auto"] = "auto",
        out: str | os.PathLike[str] | None = None,
        resume_step: int | None = None,
    ) -> None:
        require_supported(trainer)
        self._trainer, self._loss_fn = trainer, loss_fn
        self._data = {"train": train, "held_out": held_out, "control": control}
        self._follower = Follower(
            {
                "metric": metric,
                "samples": samples,
                "batch_size": batch_size,
                "layers": layers,
                "optimizer": optimizer,
                "mode": mode,
                "seed": seed,
                "every": every,
                "out": out,
                "resume_step": resume_step,
            }
        )
        self._first: Measurement | None = None
        self._training = False

    @property
    def run(self) -> Run:
        """The probes of the latest ``train()``."""
        return self._follower.run

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        trainer, options = self._trainer, self._follower.options
        if state is not trainer.state:
            raise GradgapError(
                "This GradgapCallback was made for another trainer. Make one for each trainer."
            )
        found: dict[str, Any] = {}
        if isinstance(options["optimizer"], str) and options["optimizer"] == AUTO:
            found["optimizer"] = trainer.optimizer
        if (followed := (options | found)["optimizer"]) is not None:
            found["optimizer"] = Clipped(followed, norm=args.max_grad_norm or 0)
        if self._training and args.auto_find_batch_size:  # the same train(), with smaller batches
            found["resume_step"] = state.global_step
        size = max(1, trainer._train_batch_size // max(1, args.n_gpu))
        self._first = self._start(kwargs["train_dataloader"], size, found)
        self._training = True

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Only now has every logger started, whatever the order of the callbacks.
        first, self._first = self._first, None
        self._log(first)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._log(self._follower.advance(state.global_step))
        if control.should_training_stop:
            self._finish()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if control.should_training_stop:
            self._finish()

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # The last event before load_best_model_at_end replaces the weights.
        if is_summary(kwargs.get("logs")):
            self._finish()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if args.load_best_model_at_end:
            self._follower.abandon()
        self._finish()

    def _start(self, training: Any, size: int, found: dict[str, Any]) -> Measurement | None:
        trainer = self._trainer
        loaders = Loaders(trainer, training, size)
        data = {name: loaders.of(given, name) for name, given in self._data.items()}
        if data["train"] is None:
            data["train"] = loaders.train()
        loss_fn = TrainerLoss(trainer) if self._loss_fn is None else self._loss_fn
        if callable(metric := self._follower.options["metric"]):
            found["metric"] = like_evaluation(trainer, metric)
        trainer.accelerator.wait_for_everyone()
        # A loader of the user's own may share the collator, which training has not called yet.
        with shielded_collator(loaders.collator):
            return self._follower.start(
                trainer.model_wrapped, loss_fn, step=trainer.state.global_step, **data, **found
            )

    def _finish(self) -> None:
        self._training = False
        self._log(self._follower.finish())

    def _log(self, probe: Measurement | None) -> None:
        if probe is not None:
            log(self._trainer, probe)
