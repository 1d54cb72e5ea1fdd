"""A copy of a model's weights that can be trained, while the user's model stays as it is."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from gradgap._datasets import Indices, derived_seed
from gradgap._errors import GradgapError
from gradgap._evidence import TRAIN, Floats
from gradgap._isolation import Isolated
from gradgap._session.consumers.stream import Gradients, GradientStream
from gradgap._session.loss import LossTotal
from gradgap._session.passes import Passes
from gradgap._session.selection import Selection

if TYPE_CHECKING:
    from gradgap._session.session import Session


class Twin:
    """A model's trainable parameters and buffers, copied by ``Session.fork``.

    The modules themselves are not copied: the twin runs them in isolation, with its own values in
    place of theirs. So it suits any model, even one that cannot be deep-copied or that ``loss_fn``
    holds itself, and frozen weights take no further memory.
    """

    def __init__(self, session: "Session", only: Sequence[nn.Parameter] | None) -> None:
        self._session = session
        self._only = only
        self._buffers: dict[str, Tensor] = {}
        with session.isolated("eval") as isolated:
            _require_copies(isolated)
            self.originals = list(isolated.parameters if only is None else only)
            """The model's parameters that the twin trains."""
            # Isolation has pointed the parameters at copies, which the twin keeps.
            self.parameters = [nn.Parameter(_widened(p.data)) for p in self.originals]
            """Their copies, for an optimizer. Those of 16-bit parameters are float32."""
            self._keep_buffers(isolated)

    def train(
        self,
        steps: Iterable[Sequence[Selection]],
        optimizer: Optimizer,
        *,
        seed: int,
        added_weight: float = 1.0,
        first_step: int = 0,
    ) -> list[float]:
        """Take an optimizer step on the mean loss of each list of selections.

        ``optimizer`` holds ``self.parameters``. Twins that get the same seed and rows get the same
        dropout. A row that is no training row counts ``added_weight`` times in the mean.
        Returns each step's loss. Training ends early at a loss that is not finite.
        """
        mean_losses = []
        with self._session.training(self._only) as passes:
            passes.isolated.exempt(optimizer)
            self._load(passes.isolated)
            for number, selections in enumerate(steps, first_step):
                optimizer.zero_grad()
                total = LossTotal()
                for selection in selections:
                    weight = 1.0 if selection.name == TRAIN else added_weight
                    step_seed = derived_seed(seed, number)
                    total += self._add_gradient(passes, selection, weight, step_seed)
                if not total.count:
                    continue
                mean_losses.append(total.mean)
                if not math.isfinite(total.mean):
                    break
                self._divide_gradients(total.count)
                optimizer.step()
                self._round_to_model()
            optimizer.zero_grad()
            self._keep_buffers(passes.isolated)
        return mean_losses

    def evaluate(
        self, selections: Sequence[Selection], *, of: Literal["metric", "loss"], seed: int
    ) -> list[Floats]:
        """Return what ``Session.evaluate`` gives, on the twin's weights."""
        with self._session.isolated("eval" if of == "metric" else None) as isolated:
            self._load(isolated)
            return self._session.evaluate(selections, of=of, seed=seed)

    @contextmanager
    def applied(self) -> Iterator[nn.Module]:
        """Yield the model in eval mode, with the twin's weights in place of its own."""
        with self._session.isolated("eval") as isolated:
            self._load(isolated)
            yield isolated.model

    def _add_gradient(
        self, passes: Passes, selection: Selection, weight: float, seed: int
    ) -> LossTotal:
        """Add ``weight`` times the gradient of the selection's summed loss to the twin's ``.grad``.

        BatchNorm would normalise a shift away in a batch of held-out rows. So those get the
        statistics of training rows, as they would among them, and leave the averages alone.
        """
        session = self._session
        is_added = selection.name != TRAIN and self._only is None
        passes.norms = session.norms if is_added else ()
        for layer in passes.norms:
            layer.training = False
        _, (total,) = session.gradients(
            [selection],
            partial(_Accumulator, self.parameters, weight),
            seed=seed,
            batch_size=session.memory.training_batch_size,
        )
        for layer in passes.norms:
            layer.training = True
        return total * weight

    def _load(self, isolated: Isolated) -> None:
        """Write the twin's values into the copies that the isolated model points at."""
        _require_copies(isolated)
        for own, parameter in zip(self.parameters, self.originals, strict=True):
            parameter.data.copy_(own.data)
            if own.dtype == parameter.dtype:
                own.data = parameter.data  # so that the model runs on what the optimizer updates
        for name, values in self._buffers.items():
            if name in isolated.copies:
                isolated.copies[name].data = values.clone()

    def _round_to_model(self) -> None:
        for own, parameter in zip(self.parameters, self.originals, strict=True):
            if own.dtype != parameter.dtype:
                parameter.data.copy_(own.data)

    def _keep_buffers(self, isolated: Isolated) -> None:
        buffers = isolated.model.named_buffers()
        self._buffers = {
            name: buffer.detach().clone() for name, buffer in buffers if name in isolated.copies
        }

    def _divide_gradients(self, count: float) -> None:
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        if gradients:
            torch._foreach_div_(gradients, count)


class _Accumulator:
    """A consumer that adds the gradients of all selections to the twin's ``.grad``."""

    def __init__(
        self, parameters: Sequence[nn.Parameter], factor: float, _: GradientStream
    ) -> None:
        self._parameters = parameters
        self._factor = factor

    @torch.no_grad()
    def add(self, index: int, rows: Indices, gradients: Gradients, weight: float) -> None:
        for position, gradient in gradients.items():
            parameter = self._parameters[position]
            if parameter.grad is None:
                # Dense, since few optimizers take a sparse gradient.
                parameter.grad = torch.zeros_like(parameter)
            parameter.grad.add_(gradient, alpha=self._factor * weight)

    def finish(self) -> None:
        pass


def _widened(values: Tensor) -> Tensor:
    """A small update is lost to rounding in 16 bits, so such weights are trained in float32."""
    return values.float() if values.element_size() < 4 else values


def _require_copies(isolated: Isolated) -> None:
    """Refuse a model with a trainable parameter that isolation could not point at a copy."""
    copied = {id(tensor) for tensor in isolated.copies.values()}
    if not all(id(parameter) in copied for parameter in isolated.parameters):
        raise GradgapError(
            "A trainable parameter is sparse, nested or made in inference mode, so gradgap cannot "
            "train a copy of it. Freeze it, with requires_grad_(False)."
        )
