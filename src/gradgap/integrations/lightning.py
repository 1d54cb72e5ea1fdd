"""gradgap as a Lightning callback."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from torch.optim import Optimizer

from gradgap import GradgapError, Measurement, Run, load
from gradgap._errors import warn
from gradgap.integrations._follower import AUTO, Follower, headline, named_like
from gradgap.integrations._lightning_data import batched_like, training_data
from gradgap.integrations._lightning_package import pl
from gradgap.integrations._lightning_step import as_in_training, as_stepped, muted
from gradgap.integrations._lightning_strategy import require_supported, shared_model

__all__ = ["GradgapCallback"]


class GradgapCallback(pl.Callback):
    """Runs a ``Monitor`` during ``trainer.fit``, and sends its headline to the trainer's loggers.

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
        self._follower = Follower(
            {
                "train": train,
                "held_out": held_out,
                "control": control,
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
        self._fitted_here, self._starting = False, False
        self._found_optimizer: Optimizer | None = None
        self._logged_step = 0
        self._place: int | None = None
        """Where this callback belongs in the trainer's list, while it is at the front."""

    @property
    def run(self) -> Run:
        """The probes so far. If other processes trained, as under ddp_spawn, read from ``out``."""
        out = self._follower.options["out"]
        return self._follower.run if self._fitted_here or out is None else load(out)

    def __getstate__(self) -> dict[str, Any]:
        """A copy gets the options, but not the open run, which belongs to this process."""
        unused = {"_follower": Follower(self._follower.options), "_fitted_here": False}
        return vars(self) | unused | {"_found_optimizer": None}

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if stage == "fit":
            require_supported(trainer.strategy)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        # The first probe waits for the first batch: the module's own start hooks come after ours.
        self._starting = True

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._step_back(trainer)

    def on_train_batch_start(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if self._starting:
            self._starting, self._fitted_here = False, True
            self._start(trainer, pl_module)
        elif self._found_optimizer and self._found_optimizer is not _only_optimizer(trainer):
            self._restart(trainer, pl_module)

    def on_train_batch_end(
        self,
        trainer: pl.Trainer,
        pl_module: pl.LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
    ) -> None:
        with muted(trainer, pl_module):
            probe = self._follower.advance(trainer.global_step)
        self._log(trainer, probe, batch_counted=False)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        # This epoch may be the last. SWA and EMA swap in their average in on_train_end, and the
        # last probe must come first, to measure the weights that its step and optimizer belong to.
        self._step_back(trainer)
        self._place = self._move(trainer, 0)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._step_back(trainer)
        with muted(trainer, pl_module):
            probe = self._follower.finish()
        self._log(trainer, probe)
        if not (self._starting or pl_module.automatic_optimization or trainer.global_step):
            warn(
                "Lightning counted no optimizer step, so gradgap probed only the first weights. "
                "Step what self.optimizers() returns, without use_pl_optimizer=False."
            )

    def on_exception(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, exception: BaseException
    ) -> None:
        self._step_back(trainer)
        self._follower.abandon()

    def _start(self, trainer: Any, module: pl.LightningModule) -> None:
        options, loader = self._follower.options, trainer.train_dataloader
        model = shared_model(trainer)
        found = {
            name: batched_like(options[name], loader) for name in ("train", "held_out", "control")
        }
        if options["train"] is None:
            found["train"] = training_data(trainer)
        if options["optimizer"] == AUTO:
            found["optimizer"] = self._found_optimizer = _only_optimizer(trainer)
        if callable(metric := options["metric"]):
            found["metric"] = named_like(metric, lambda *given: as_in_training(metric, *given))
        found["optimizer"] = as_stepped(trainer, (options | found)["optimizer"])
        if trainer.fast_dev_run:  # a trial must not take the folder of the real run
            found["out"] = None
        trainer.strategy.barrier("gradgap")
        loss_fn = partial(as_in_training, self._loss_fn)
        with muted(trainer, module):
            probe = self._follower.start(model, loss_fn, step=trainer.global_step, **found)
        self._log(trainer, probe)

    def _restart(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """A Monitor follows one optimizer, and the state of a replaced one means nothing."""
        cause = f"The trainer's optimizer was replaced at step {trainer.global_step:,}"
        try:
            self._start(trainer, module)
        except GradgapError as error:
            self._follower.abandon()
            self._found_optimizer = None
            warn(f"{cause}, and gradgap stops there. {error}")
            return
        if self._follower.options["out"] is None:
            warn(f"{cause}, so the run begins anew. Pass out, or optimizer=None, to keep one run.")

    def _log(
        self, trainer: pl.Trainer, probe: Measurement | None, *, batch_counted: bool = True
    ) -> None:
        # A fit that goes on from the last one begins with the probe that ended it.
        if probe is None or not trainer.is_global_zero or 0 < probe.step == self._logged_step:
            return
        self._logged_step = step = probe.step
        if not trainer.lightning_module.automatic_optimization:
            # Lightning's own rows then count batches, however often the optimizers step in one.
            step = trainer.fit_loop.epoch_loop._batches_that_stepped + (not batch_counted)
        for logger in trainer.loggers:
            logger.log_metrics(headline(probe), step=step)

    def _step_back(self, trainer: pl.Trainer) -> None:
        if self._place is not None:
            self._move(trainer, self._place)
            self._place = None

    def _move(self, trainer: Any, place: int) -> int:
        """Returns the place that it left."""
        # A new list, since Lightning is iterating over the present one.
        callbacks = list(trainer.callbacks)
        left = callbacks.index(self)
        callbacks.insert(place, callbacks.pop(left))
        trainer.callbacks = callbacks
        return left


def _only_optimizer(trainer: pl.Trainer) -> Optimizer | None:
    # For a module that has none, Lightning makes one without parameters.
    optimizers = [optimizer for optimizer in trainer.optimizers if optimizer.param_groups]
    return optimizers[0] if len(optimizers) == 1 else None
