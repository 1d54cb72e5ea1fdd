"""Runs a probe so that training cannot tell that it happened."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from gradgap._distributed import CollectiveGuard, Ranks, Shards, UnshardedWeights
from gradgap._isolation.attributes import Attributes
from gradgap._isolation.checkpointing import Checkpointing
from gradgap._isolation.generators import Generators, owned_generators
from gradgap._isolation.switches import Switches, eager
from gradgap._isolation.user_state import UserState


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
    gathering: UnshardedWeights
    rewind: Callable[[], None]
    """Call it before each batch, so that all see the loss and outside modules in one state."""
    exempt: Callable[[torch.optim.Optimizer], None]
    """Call it with an optimizer of our own, whose steps are not to be undone."""


@contextmanager
def isolated(
    model: nn.Module,
    *,
    ranks: Ranks,
    in_training: Callable[[nn.Module], bool],
    data: Iterable[Any],
    functions: Iterable[Any],
    owned: Iterable[Any],
) -> Iterator[Isolated]:
    """Enable gradients and set each module's mode; afterwards, undo all that changed.

    ``data`` are datasets and collate functions, and ``functions`` the loss and the metric.
    ``owned`` are generators that the user's objects hold.
    """
    with torch.inference_mode(False), torch.enable_grad(), eager():
        shards = Shards(model)
        parameters = [p for p in shards.parameters() if p.requires_grad and not is_lazy(p)]
        devices = shards.devices()
        generators, gathering = Generators(owned, set(devices)), UnshardedWeights(shards, ranks)
        switches, collectives, checkpointing = Switches(), CollectiveGuard(), Checkpointing()
        fsdp, state = Attributes(shards.states), UserState(generators)
        restores: list[Callable[[], object]] = [
            state.restore,
            fsdp.restore,
            generators.restore,
            switches.restore,
            collectives.restore,
            checkpointing.restore,
            gathering.release,
        ]
        try:
            copies = state.shield(model, shards.held.keys(), data, functions)
            switches.set()
            collectives.forbid()
            checkpointing.keep()
            for module in model.modules():
                _set_mode(module, in_training(module))
            gathering.install()
            yield Isolated(
                model,
                parameters,
                devices[0],
                copies,
                generators,
                gathering,
                state.rewind,
                state.exempt,
            )
        finally:
            _despite_interrupts(restores)


@contextmanager
def untouched(*data: Any) -> Iterator[Generators]:
    """For reading datasets or loaders with no model: afterwards, undo all that changed."""
    generators = Generators(owned_generators(*data))
    state = UserState(generators)
    with torch.inference_mode(False):
        try:
            state.shield(nn.Module(), (), data, ())
            yield generators
        finally:
            _despite_interrupts([state.restore, generators.restore])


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
