"""gradgap in a Hugging Face ``Trainer``."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch

from gradgap import Diagnosis, GradgapError, Measurement, Run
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
from gradgap.integrations._callbacks import (
    MonitorOptions,
    TrainerMonitor,
    diagnose_with,
    not_trained,
    scalars_to_log,
)
from gradgap.integrations._transformers.data import TrainerData, without_own_seed
from gradgap.integrations._transformers.loss import TrainerLoss, with_prepared_inputs
from gradgap.integrations._transformers.support import require_supported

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
        self._trainer = trainer
        self._loss_fn = loss_fn
        self._options = MonitorOptions(
            train=train,
            held_out=held_out,
            control=control,
            metric=metric,
            samples=samples,
            batch_size=batch_size,
            layers=layers,
            optimizer=optimizer,
            mode=mode,
            seed=seed,
            every=every,
            out=out,
            resume_step=resume_step,
        )
        self._monitor = TrainerMonitor()
        self._data: TrainerData | None = None
        self._unlogged_probe: Measurement | None = None
        self._is_training = False

    @property
    def run(self) -> Run:
        """The probes of the latest ``train()``."""
        return self._monitor.run

    def diagnose(
        self,
        *,
        held_out: Any = None,
        control: Any = None,
        metric: Callable[[Any, Any], Any] | None = None,
        metadata: Any = None,
        out: str | os.PathLike[str] | None = None,
        steps: int | None = None,
        seed: int | None = None,
    ) -> Diagnosis:
        """Run ``gradgap.diagnose`` on the trained model, with all that the callback knows.

        ``held_out``, ``control``, ``metric`` and ``seed`` are by default the callback's own. With
        several ranks, call it on one of them.
        """
        if self._data is None:
            raise not_trained("trainer.train")
        trainer = self._trainer
        options = self._options.for_diagnosis(held_out=held_out, control=control, metric=metric)
        with without_own_seed(self._data.collator):
            return diagnose_with(
                trainer.model_wrapped,
                self._loss_fn or TrainerLoss(trainer),
                _completed(options, trainer, self._data),
                metadata=metadata,
                decode=_decoder(trainer),
                out=out,
                steps=steps,
                seed=seed,
            )

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        trainer = self._trainer
        if state is not trainer.state:
            raise GradgapError(
                "This GradgapCallback was made for another trainer. Make one for each trainer."
            )
        data = TrainerData(trainer, kwargs["train_dataloader"])
        self._data = data
        options = _completed(self._options, trainer, data)
        if self._is_training and args.auto_find_batch_size:
            # The same train() has started over with smaller batches, so its run starts over too.
            options = replace(options, resume_step=state.global_step)
        loss_fn = self._loss_fn
        if loss_fn is None:
            loss_fn = TrainerLoss(trainer)
        trainer.accelerator.wait_for_everyone()  # ranks that make their Monitors apart probe alone
        # A loader of the user's own may share the collator, which training has not called yet.
        with without_own_seed(data.collator):
            self._unlogged_probe = self._monitor.start(
                trainer.model_wrapped, loss_fn, options, step=state.global_step
            )
        self._is_training = True

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Only now has every logger started, whatever the order of the callbacks.
        probe = self._unlogged_probe
        self._unlogged_probe = None
        _log(self._trainer, probe)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        _log(self._trainer, self._monitor.advance(state.global_step))
        if control.should_training_stop:
            self._finish()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if control.should_training_stop:
            self._finish()

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # This is the last event before load_best_model_at_end replaces the weights.
        if _is_summary(kwargs.get("logs")):
            self._finish()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if args.load_best_model_at_end:  # the last step's weights are gone by now
            self._monitor.abort()
        self._finish()

    def _finish(self) -> None:
        self._is_training = False
        _log(self._trainer, self._monitor.finish())


def _completed(options: MonitorOptions, trainer: Trainer, data: TrainerData) -> MonitorOptions:
    """Return the user's options, with all that comes from the trainer filled in."""
    train = data.like_training(options.train, "train")
    if train is None:
        train = data.training_loader()

    optimizer = options.optimizer
    if options.uses_trainers_optimizer:
        optimizer = trainer.optimizer
    if optimizer is not None:
        optimizer = Clipped(optimizer, norm=trainer.args.max_grad_norm or 0)

    return replace(
        options,
        train=train,
        held_out=data.like_training(options.held_out, "held_out"),
        control=data.like_training(options.control, "control"),
        metric=with_prepared_inputs(options.metric, trainer),
        optimizer=optimizer,
    )


def _log(trainer: Trainer, probe: Measurement | None) -> None:
    """Add a probe to the trainer's logs, as a row of its own.

    ``trainer.log`` is not used: it cancels the loss row that is due, and subclasses flush in it.
    """
    if probe is None:
        return
    state = trainer.state
    history = state.log_history
    scalars = scalars_to_log(probe)
    # After a resume, the checkpoint's history may hold this probe.
    if any(row.get("step") == probe.step and scalars.keys() & row.keys() for row in history):
        return
    if state.epoch is not None:
        scalars["epoch"] = state.epoch

    position = len(history)
    if history and _is_summary(history[-1]):  # scripts read the summary as log_history[-1]
        position -= 1
    history.insert(position, scalars | {"step": probe.step})

    # The user's own on_log may sample from the model or count its calls, and so change the run.
    handler = copy.copy(trainer.callback_handler)
    handler.callbacks = [other for other in handler.callbacks if _is_built_in(other.on_log)]
    handler.on_log(trainer.args, state, copy.copy(trainer.control), scalars)


def _is_summary(row: dict[str, Any] | None) -> bool:
    """Return whether this is the row that the trainer logs when training ends."""
    return row is not None and "train_runtime" in row and "train_loss" in row


def _is_built_in(method: Any) -> bool:
    return str(getattr(method, "__module__", "")).startswith("transformers.")


def _decoder(trainer: Any) -> Callable[[list[int]], str] | None:
    """Return what turns token ids into text, if the trainer has a tokenizer."""
    tokenizer: Any = trainer.processing_class or getattr(trainer.data_collator, "tokenizer", None)
    if not hasattr(tokenizer, "decode"):
        return None
    return lambda ids: str(tokenizer.decode(ids, skip_special_tokens=True))
