"""Two context managers that undo all side effects of their block, so that training is unchanged.

``isolated`` is for running a model, and ``untouched`` for reading data without one.
"""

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
from gradgap._isolation.checkpointing import keep_checkpointing_on
from gradgap._isolation.generators import Generators, owned_generators
from gradgap._isolation.patches import Patches, eager, patch_torch
from gradgap._isolation.user_state import UserState


@dataclass(frozen=True, eq=False)
class Isolated:
    """A model inside ``isolated``, which may be run freely."""

    model: nn.Module
    parameters: list[nn.Parameter]
    """The trainable parameters, as the optimizer knows them."""
    device: torch.device
    """The device to which batches go."""
    copies: dict[str, torch.Tensor]
    """The parameters and buffers whose memory is a temporary copy, by name."""
    generators: Generators
    gathering: UnshardedWeights
    """The whole weights of a model that FSDP2 has sharded."""
    rewind: Callable[[], None]
    """Undoes what the last batch did to the loss and to other modules. Call it before each one."""
    exempt: Callable[[torch.optim.Optimizer], None]
    """Marks an optimizer as our own, so that its state is neither saved nor rewound."""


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
    """Make the model ready to run with gradients, and undo every change at the end of the block.

    Args:
        in_training: tells for each module whether it is to run in train mode.
        data: the datasets and collate functions that will be read.
        functions: the loss and the metric.
        owned: the random generators that the user's objects hold.
    """
    with torch.inference_mode(False), torch.enable_grad(), eager():
        shards = Shards(model)
        parameters = [p for p in shards.parameters() if p.requires_grad and not is_lazy(p)]
        devices = shards.devices()
        generators = Generators(owned, set(devices))
        gathering = UnshardedWeights(shards, ranks)
        fsdp_state = Attributes(shards.states)
        collectives = CollectiveGuard()
        patches = Patches()
        state = UserState(generators, patches)
        try:
            copies = state.protect(model, shards.held.keys(), data, functions)
            patch_torch(patches)
            keep_checkpointing_on(patches)
            collectives.forbid()
            for module in model.modules():
                _set_mode(module, in_training(module))
            gathering.install()
            yield Isolated(
                model=model,
                parameters=parameters,
                device=devices[0],
                copies=copies,
                generators=generators,
                gathering=gathering,
                rewind=state.rewind,
                exempt=state.exempt,
            )
        finally:
            _run_despite_interrupts(
                patches.restore,
                state.restore,
                fsdp_state.restore,
                generators.restore,
                collectives.restore,
                gathering.release,
            )


@contextmanager
def untouched(*data: Any) -> Iterator[Generators]:
    """Let datasets or loaders be read without a model, and undo every change at the block's end."""
    generators = Generators(owned_generators(*data))
    patches = Patches()
    state = UserState(generators, patches)
    with torch.inference_mode(False):
        try:
            state.protect(nn.Module(), sharded=(), data=data, functions=())
            yield generators
        finally:
            _run_despite_interrupts(patches.restore, state.restore, generators.restore)


def _set_mode(module: nn.Module, training: bool) -> None:
    # Not module.train(): overrides of it do real work, such as merging LoRA into the weights.
    module.training = training
    if not isinstance(module, nn.RNNBase) or not next(module.parameters()).is_cuda:
        return
    if not training:
        # cuDNN has no RNN backward in eval mode. Without dropout, the two modes compute the same.
        module.training = True
        module.dropout = 0.0
    elif module.dropout:
        # cuDNN's RNN dropout has a generator of its own, which cannot be saved.
        vars(module)["forward"] = partial(_call_without_cudnn, module.forward)


def _call_without_cudnn(forward: Callable[..., Any], *args: Any, **options: Any) -> Any:
    enabled = torch._C._get_cudnn_enabled()
    try:
        torch._C._set_cudnn_enabled(False)
        return forward(*args, **options)
    finally:
        torch._C._set_cudnn_enabled(enabled)


def _run_despite_interrupts(*steps: Callable[[], object]) -> None:
    """Run every step to its end. If Ctrl-C is pressed meanwhile, raise it afterwards."""
    interrupt = None
    for step in steps:
        while True:
            try:
                step()
                break
            except KeyboardInterrupt as error:
                interrupt = error
    if interrupt is not None:
        raise interrupt
