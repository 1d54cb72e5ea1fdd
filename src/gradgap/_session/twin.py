"""A copy of a model's weights that can be trained, while the user's model stays as it is."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from gradgap._datasets import Indices, derived_seed
from gradgap._errors import GradgapError
from gradgap._evidence import Floats
from gradgap._isolation import Isolated
from gradgap._session.consumers.stream import Gradients, GradientStream
from gradgap._session.selection import Selection

if TYPE_CHECKING:
    from gradgap._session.session import Session


class Twin:
    """A model's trainable parameters and buffers, copied by ``Session.fork``.

    The modules themselves are not copied: the twin runs them in isolation, with its own values in
    place of theirs. So it suits any model, even one that cannot be deep-copied or that ``loss_fn``
    holds itself, and frozen weights take no further memory.
    """

    def __init__(self, session: "Session") -> None:
        self._session = session
        self.parameters: list[nn.Parameter] = []
        """The copies of the trainable parameters, in the model's order, for an optimizer."""
        self._buffers: dict[str, Tensor] = {}
        with session.isolated("eval") as isolated:
            _require_copies(isolated)
            # Isolation has pointed the parameters at copies, which the twin keeps.
            self.parameters = [nn.Parameter(parameter.data) for parameter in isolated.parameters]
            self._keep_buffers(isolated)

    def train(
        self, steps: Iterable[Sequence[Selection]], optimizer: Optimizer, *, seed: int
    ) -> list[float]:
        """Take an optimizer step, in train mode, on the mean loss of each list of selections.

        ``optimizer`` holds ``self.parameters``. Twins that get the same seed and rows get the same
        dropout. Returns each step's loss.
        """
        session = self._session
        mean_losses = []
        with session.isolated("train") as isolated:
            isolated.exempt(optimizer)
            self._load(isolated)
            for own, parameter in zip(self.parameters, isolated.parameters, strict=True):
                own.data = parameter.data  # so that the model runs on what the optimizer updates
            for number, selections in enumerate(steps):
                optimizer.zero_grad()
                _, losses = session.gradients(
                    selections,
                    partial(_Accumulator, self.parameters),
                    seed=derived_seed(seed, number),
                    batch_size=session.memory.training_batch_size,
                )
                total = sum(losses[1:], losses[0])
                if total.count:
                    self._divide_gradients(total.count)
                    optimizer.step()
                mean_losses.append(total.mean)
            optimizer.zero_grad()
            self._keep_buffers(isolated)
        return mean_losses

    def evaluate(
        self, selections: Sequence[Selection], *, of: Literal["metric", "loss"], seed: int
    ) -> list[Floats]:
        """Return what ``Session.evaluate`` gives, on the twin's weights."""
        with self._session.isolated("eval" if of == "metric" else None) as isolated:
            self._load(isolated)
            return self._session.evaluate(selections, of=of, seed=seed)

    def _load(self, isolated: Isolated) -> None:
        """Write the twin's values into the copies that the isolated model points at."""
        _require_copies(isolated)
        for own, parameter in zip(self.parameters, isolated.parameters, strict=True):
            parameter.data.copy_(own.data)
        for name, values in self._buffers.items():
            if name in isolated.copies:
                isolated.copies[name].data = values.clone()

    def _keep_buffers(self, isolated: Isolated) -> None:
        buffers = isolated.model.named_buffers()
        self._buffers = {
            name: buffer.detach().clone() for name, buffer in buffers if name in isolated.copies
        }

    def _divide_gradients(self, count: float) -> None:
        for parameter in self.parameters:
            if parameter.grad is not None:
                parameter.grad /= count


class _Accumulator:
    """A consumer that adds the gradients of all selections to the twin's ``.grad``."""

    def __init__(self, parameters: Sequence[nn.Parameter], _: GradientStream) -> None:
        self._parameters = parameters

    @torch.no_grad()
    def add(self, index: int, rows: Indices, gradients: Gradients, weight: float) -> None:
        for position, gradient in gradients.items():
            parameter = self._parameters[position]
            if parameter.grad is None:
                parameter.grad = gradient * weight
            else:
                parameter.grad.add_(gradient, alpha=weight)

    def finish(self) -> None:
        pass


def _require_copies(isolated: Isolated) -> None:
    """Refuse a model with a trainable parameter that isolation could not point at a copy."""
    copied = {id(tensor) for tensor in isolated.copies.values()}
    if not all(id(parameter) in copied for parameter in isolated.parameters):
        raise GradgapError(
            "A trainable parameter is sparse, nested or made in inference mode, so gradgap cannot "
            "train a copy of it. Freeze it, with requires_grad_(False)."
        )
