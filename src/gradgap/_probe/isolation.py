"""Runs a probe so that training cannot tell that it happened."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from gradgap._attributes import Attributes
from gradgap._probe.generators import Generators
from gradgap._probe.model_state import ModelState
from gradgap._probe.models import trainable
from gradgap._probe.ranks.gathering import Gathering
from gradgap._probe.ranks.shards import Shards
from gradgap._probe.ranks.silence import Collectives, unsynchronise
from gradgap._probe.ranks.team import Team
from gradgap._probe.switches import Switches, eager
from gradgap._probe.wrapping import with_wrapped


@dataclass(frozen=True, eq=False)
class Isolated:
    """A model that may be run at will."""

    model: nn.Module
    parameters: list[nn.Parameter]
    """The trainable ones, as the optimizer knows them."""
    device: torch.device
    """Where batches go."""
    copies: dict[str, torch.Tensor]
    """By name, the parameters and buffers that point at copies for now."""
    generators: Generators
    gathering: Gathering


@contextmanager
def isolated(
    model: nn.Module,
    *,
    shards: Shards,
    team: Team,
    in_training: Callable[[nn.Module], bool],
    datasets: Iterable[Any],
    owned: Iterable[Any],
) -> Iterator[Isolated]:
    """Enable gradients and set each module's mode; afterwards, undo all that changed.

    ``owned`` are the generators that the user's objects hold.
    """
    with torch.inference_mode(False), torch.enable_grad(), eager():
        parameters, devices = trainable(shards), shards.devices()
        state = ModelState(model, sharded=shards.held.keys())
        generators, gathering = Generators(owned, set(devices)), Gathering(shards, team)
        switches, collectives = Switches(), Collectives()
        restores: list[Callable[[], object]] = [
            state.restore,
            Attributes([*with_wrapped(*datasets), *shards.states]).restore,
            generators.restore,
            switches.restore,
            collectives.restore,
            gathering.release,
        ]
        try:
            copies = state.shield()
            switches.set()
            collectives.forbid()
            unsynchronise(model.modules())
            for module in model.modules():
                _set_mode(module, in_training(module))
            gathering.install()
            yield Isolated(model, parameters, devices[0], copies, generators, gathering)
        finally:
            _despite_interrupts(restores)


def _set_mode(module: nn.Module, training: bool) -> None:
    # Not module.train(): overrides of it do real work, such as merging LoRA into the weights.
    module.training = training
    if not (isinstance(module, nn.RNNBase) and next(module.parameters()).is_cuda):
        return
    if not training:
        # cuDNN has no RNN backward in eval mode. Without dropout, the two modes compute the same.
        module.training, module.dropout = True, 0.0
    elif module.dropout:
        vars(module)["forward"] = partial(_without_cudnn, module.forward)


def _without_cudnn(forward: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """cuDNN's RNN dropout has a generator of its own, which cannot be saved."""
    enabled = torch._C._get_cudnn_enabled()
    try:
        torch._C._set_cudnn_enabled(False)
        return forward(*args, **options)
    finally:
        torch._C._set_cudnn_enabled(enabled)


def _despite_interrupts(restores: Iterable[Callable[[], object]]) -> None:
    """Finish every restore, though an impatient user presses Ctrl-C again."""
    interrupt = None
    for restore in restores:
        while True:
            try:
                restore()
                break
            except KeyboardInterrupt as error:
                interrupt = error
    if interrupt is not None:
        raise interrupt
