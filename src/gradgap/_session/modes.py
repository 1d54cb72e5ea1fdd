"""Sets the model up for a probe in the mode that the user asked for."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from torch.nn.modules.dropout import _DropoutNd

from gradgap._distributed.ranks import Ranks
from gradgap._distributed.shards import Shards
from gradgap._session import replicas
from gradgap._session.batch_norm import Norms, hidden_shift_notes, is_norm
from gradgap._session.loss import LossFn, LossKind
from gradgap._session.passes import Passes
from gradgap._session.riders import Riders
from gradgap._session.sandbox import Sandbox

MODES = ("auto", "eval", "train")


class Mode:
    """``"auto"`` is eval mode, but for BatchNorm and a loss that exists only in train mode."""

    def __init__(self, name: str, model: nn.Module, loss_fn: LossFn, sandbox: Sandbox) -> None:
        self.name, self._model, self._loss_fn, self._sandbox = name, model, loss_fn, sandbox
        self._norms = Norms(model)
        self.norms: list[nn.Module] = []
        """The layers that get their statistics from training rows."""

    @property
    def notes(self) -> list[str]:
        return hidden_shift_notes(self.norms)

    def look(self, step: int, shards: Shards, ranks: Ranks) -> None:
        """Call before each probe, outside isolation: training may have frozen some layers."""
        if self.name == "auto":
            self.norms = self._norms.live(step, lambda: self._set_by_train(shards, ranks))

    @contextmanager
    def passes(
        self,
        kind: LossKind,
        *,
        seed: int,
        shards: Shards,
        ranks: Ranks,
        riders: Riders | None = None,
    ) -> Iterator[Passes]:
        """All ranks enter together. Gradients need ``riders``, and losses alone do not."""
        in_training = self.name == "train" or kind.train_only
        with self._sandbox.isolated("train" if in_training else "eval", shards, ranks) as model:
            if self.name == "auto" and in_training:
                switch_off_noise(model.model)
            replicas.mirror(ranks, model.copies)
            yield Passes(
                model,
                self._loss_fn,
                seed=seed,
                kind=kind,
                norms=self.norms,
                riders=riders,
                sums_on_host=self._sandbox.sums_on_host,
            )

    @contextmanager
    def evaluating(self, *, seed: int, shards: Shards, ranks: Ranks) -> Iterator[Passes]:
        """Passes in eval mode, whatever the mode, as in the user's own evaluation."""
        with self._sandbox.isolated("eval", shards, ranks) as model:
            replicas.mirror(ranks, model.copies)
            yield Passes(model, self._loss_fn, seed=seed, kind=LossKind())

    def _set_by_train(self, shards: Shards, ranks: Ranks) -> set[nn.Module]:
        """What ``model.train()`` would put in train mode. An override may keep BatchNorm frozen."""
        model = self._model
        with self._sandbox.isolated("eval", shards, ranks):
            for module in model.modules():
                # Other overrides do real work, such as taking LoRA out of the weights.
                if not any(map(is_norm, module.modules())):
                    vars(module)["train"] = lambda mode=True: None
            model.train()
            return {module for module in model.modules() if module.training}


def switch_off_noise(model: nn.Module) -> None:
    """For an isolated model in train mode: put dropout and normalisation layers in eval mode."""
    for module in model.modules():
        if isinstance(module, _DropoutNd | nn.MultiheadAttention) or is_norm(module):
            module.training = False
