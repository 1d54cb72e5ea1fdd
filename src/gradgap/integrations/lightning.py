"""gradgap as a Lightning callback."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, cast

from torch.optim import Optimizer

from gradgap import Diagnosis, GradgapError, Measurement, Run, load
from gradgap._clipping import Clipped
from gradgap._errors import warn
from gradgap.integrations._callbacks import (
    MonitorOptions,
    TrainerMonitor,
    diagnose_with,
    named_like,
    not_trained,
    scalars_to_log,
)
from gradgap.integrations._lightning.data import batched_like, training_data
from gradgap.integrations._lightning.support import model_to_probe, pl, require_supported
from gradgap.integrations._lightning.training_step import (
    call_like_training_step,
    logging_disabled,
    on_training_device,
)

__all__ = ["GradgapCallback"]


class GradgapCallback(pl.Callback):
    """Runs a ``Monitor`` during ``trainer.fit``, and logs the main numbers of each probe.

    A probe's step is ``trainer.global_step``. Nothing is added to checkpoints: after
    ``fit(ckpt_path=...)``, the run in ``out`` goes on from the checkpoint's step.

    Args:
        loss_fn: ``loss_fn(module, batch)`` gets the LightningModule, and a batch that has been
            through the transfer hooks. It runs in the trainer's precision. It may call
            ``module.training_step``: whatever that logs is dropped.
        held_out, control: as for ``Monitor``. Bare examples are batched as the trainer's loader
            batches its own. The validation data is never taken for the control unasked.
        metric: ``metric(module, batch)`` gives a number per row, for the drop. Higher is better.
            It is called as ``loss_fn`` is.
        train: by default, the data of the trainer's one DataLoader.
        optimizer: ``"auto"`` follows the trainer's optimizer, if it has only one. ``None``
            follows none.
        samples, batch_size, layers, mode, seed, every, out: as for ``Monitor``.
        resume_step: 0 lets a fit from scratch supersede the run in ``out``.
    """

    def __init__(
        self,
        loss_fn: Callable[[Any, Any], Any],
        *,
        held_out: Any,
        train: Any = None,
        control: Any = None,
        metric: Callable[[Any, Any], Any] | None = None,
        samples: int | Literal["all"] = 256,
        batch_size: int | None = None,
        layers: int | Mapping[str, str | Sequence[str]] | None = None,
        optimizer: Optimizer | Literal["auto"] | None = "auto",
        mode: Literal["auto", "eval", "train"] = "auto",
        seed: int = 0,
        every: int | Literal["auto"] = "auto",
        out: str | os.PathLike[str] | None = None,
        resume_step: int | None = None,
    ) -> None:
        if not callable(loss_fn):
            raise GradgapError(
                f"loss_fn is a {type(loss_fn).__name__}. Pass a function loss_fn(module, batch)."
            )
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
        self._trainer: pl.Trainer | None = None
        """The trainer of the latest fit in this process."""
        self._awaits_first_batch = False
        self._followed_optimizer: Optimizer | None = None
        """The trainer's optimizer, under ``optimizer="auto"``."""
        self._last_logged_step = 0
        self._own_position: int | None = None
        """Where this callback belongs in the trainer's list, while it is moved to the front."""

    @property
    def run(self) -> Run:
        """The probes so far. If other processes trained, as under ddp_spawn, read from ``out``."""
        if self._trainer is None and self._options.out is not None:
            return cast(Run, load(self._options.out))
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
        trainer = self._trainer
        if trainer is None:
            raise not_trained("trainer.fit")
        module = trainer.lightning_module
        options = self._options.for_diagnosis(held_out=held_out, control=control, metric=metric)
        with logging_disabled(trainer, module), on_training_device(trainer):
            return diagnose_with(
                model_to_probe(trainer),
                partial(call_like_training_step, self._loss_fn),
                _completed(options, trainer),
                metadata=metadata,
                out=out,
                steps=steps,
                seed=seed,
            )

    def __getstate__(self) -> dict[str, Any]:
        """A copy gets the options, but not the open run, which belongs to this process."""
        state = dict(vars(self))
        state.update(_monitor=TrainerMonitor(), _trainer=None, _followed_optimizer=None)
        return state

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if stage == "fit":
            require_supported(trainer.strategy)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        # The first probe waits for the first batch: the module's own start hooks come after ours.
        self._awaits_first_batch = True

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._move_back(trainer)

    def on_train_batch_start(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, batch: Any, batch_idx: int
    ) -> None:
        followed = self._followed_optimizer
        if self._awaits_first_batch:
            self._awaits_first_batch = False
            self._trainer = trainer
            self._start(trainer, pl_module)
        elif followed is not None and followed is not _only_optimizer(trainer):
            self._restart(trainer, pl_module)

    def on_train_batch_end(
        self,
        trainer: pl.Trainer,
        pl_module: pl.LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
    ) -> None:
        with logging_disabled(trainer, pl_module):
            probe = self._monitor.advance(trainer.global_step)
        self._log(trainer, probe, uncounted_batches=1)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        # This epoch may be the last. SWA and EMA swap in their average in on_train_end, and the
        # last probe must come first, to measure the weights that its step and optimizer belong to.
        self._move_to_front(trainer)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._move_back(trainer)
        with logging_disabled(trainer, pl_module):
            probe = self._monitor.finish()
        self._log(trainer, probe)
        ran_a_batch = not self._awaits_first_batch
        if ran_a_batch and trainer.global_step == 0 and not pl_module.automatic_optimization:
            warn(
                "Lightning counted no optimizer step, so gradgap probed only the first weights. "
                "Step what self.optimizers() returns, without use_pl_optimizer=False."
            )

    def on_exception(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, exception: BaseException
    ) -> None:
        self._move_back(trainer)
        self._monitor.abort()

    def _start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        model = model_to_probe(trainer)
        loss_fn = partial(call_like_training_step, self._loss_fn)
        if self._options.uses_trainers_optimizer:
            self._followed_optimizer = _only_optimizer(trainer)
        options = _completed(self._options, trainer)
        trainer.strategy.barrier("gradgap")  # ranks that make their Monitors apart probe alone
        with logging_disabled(trainer, module):
            probe = self._monitor.start(model, loss_fn, options, step=trainer.global_step)
        self._log(trainer, probe)

    def _restart(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Start a new Monitor after the trainer has replaced the optimizer that ours follows."""
        cause = f"The trainer's optimizer was replaced at step {trainer.global_step:,}"
        try:
            self._start(trainer, module)
        except GradgapError as error:
            self._monitor.abort()
            self._followed_optimizer = None
            warn(f"{cause}, and gradgap stops there. {error}")
            return
        if self._options.out is None:
            warn(f"{cause}, so the run begins anew. Pass out, or optimizer=None, to keep one run.")

    def _log(
        self, trainer: pl.Trainer, probe: Measurement | None, *, uncounted_batches: int = 0
    ) -> None:
        """Send a probe to the loggers. Lightning counts a batch only after its last hook."""
        if probe is None or not trainer.is_global_zero:
            return
        # A fit that goes on from the last one begins with the probe that ended it.
        if probe.step > 0 and probe.step == self._last_logged_step:
            return
        self._last_logged_step = probe.step
        step = probe.step
        if not trainer.lightning_module.automatic_optimization:
            # Lightning's own rows then count batches, however often the optimizers step in one.
            step = trainer.fit_loop.epoch_loop._batches_that_stepped + uncounted_batches
        for logger in trainer.loggers:
            logger.log_metrics(scalars_to_log(probe), step=step)

    def _move_to_front(self, trainer: Any) -> None:
        if self._own_position is None:
            self._own_position = trainer.callbacks.index(self)
        self._move_to(trainer, 0)

    def _move_back(self, trainer: pl.Trainer) -> None:
        if self._own_position is not None:
            self._move_to(trainer, self._own_position)
            self._own_position = None

    def _move_to(self, trainer: Any, position: int) -> None:
        # A new list, since Lightning is iterating over the present one.
        callbacks = list(trainer.callbacks)
        callbacks.remove(self)
        callbacks.insert(position, self)
        trainer.callbacks = callbacks


def _completed(options: MonitorOptions, trainer: Any) -> MonitorOptions:
    """Return the user's options, with all that comes from the trainer filled in."""
    loader = trainer.train_dataloader
    train = batched_like(options.train, loader)
    if train is None:
        train = training_data(trainer)

    optimizer = options.optimizer
    if options.uses_trainers_optimizer:
        optimizer = _only_optimizer(trainer)

    out = options.out
    if trainer.fast_dev_run:  # a trial must not take the folder of the real run
        out = None

    return replace(
        options,
        train=train,
        held_out=batched_like(options.held_out, loader),
        control=batched_like(options.control, loader),
        metric=_like_training_step(options.metric),
        optimizer=_with_clipping(optimizer, trainer),
        out=out,
    )


def _like_training_step(metric: Any) -> Any:
    if not callable(metric):  # there is none, or Monitor will refuse it
        return metric
    return named_like(metric, lambda module, batch: call_like_training_step(metric, module, batch))


def _only_optimizer(trainer: pl.Trainer) -> Optimizer | None:
    """Return the trainer's optimizer, if it has exactly one."""
    # For a module that has none, Lightning makes one without parameters.
    optimizers = [optimizer for optimizer in trainer.optimizers if optimizer.param_groups]
    if len(optimizers) == 1:
        return optimizers[0]
    return None


def _with_clipping(optimizer: Any, trainer: pl.Trainer) -> Any:
    """Return the optimizer together with the clipping that the trainer does before its steps."""
    if optimizer is None or not trainer.gradient_clip_val:
        return optimizer
    if trainer.gradient_clip_algorithm == "value":
        return Clipped(optimizer, value=trainer.gradient_clip_val)
    return Clipped(optimizer, norm=trainer.gradient_clip_val)
