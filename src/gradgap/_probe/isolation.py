"""Runs a probe so that training cannot tell that it happened."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import CheckpointFunction, checkpoint

from gradgap._probe.attributes import Attributes, with_wrapped
from gradgap._probe.generators import Generators
from gradgap._probe.model_state import ModelState


@contextmanager
def isolated(
    model: nn.Module,
    *,
    in_training: Callable[[nn.Module], bool],
    datasets: Iterable[Any],
    owned: Iterable[Any],
    seed: int,
) -> Iterator[None]:
    """Enable gradients and set each module's mode; afterwards, undo all that changed.

    ``owned`` are the generators that the user's objects hold.
    """
    with torch.inference_mode(False), torch.enable_grad(), _eager():
        state = ModelState(model)
        generators = Generators(owned, {parameter.device for parameter in model.parameters()})
        restores: list[Callable[[], object]] = [
            state.restore,
            Attributes(with_wrapped(*datasets)).restore,
            generators.restore,
            partial(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled()),
            partial(_set_checkpoint, vars(CheckpointFunction).get("apply")),
        ]
        try:
            state.shield()
            generators.seed(seed)
            generators.seed_owned(seed)
            # The user's cached weight casts may have no graph, and ours must not become theirs.
            torch.set_autocast_cache_enabled(False)
            _set_checkpoint(staticmethod(_non_reentrant))
            for module in model.modules():
                _set_mode(module, in_training(module))
            yield
        finally:
            _despite_interrupts(restores)


def _set_mode(module: nn.Module, training: bool) -> None:
    # Not module.train(): overrides of it do real work, such as merging LoRA into the weights.
    module.training = training
    if isinstance(module, nn.RNNBase) and not training and next(module.parameters()).is_cuda:
        # cuDNN has no RNN backward in eval mode. Without dropout, the two modes compute the same.
        module.training, module.dropout = True, 0.0


def _eager() -> AbstractContextManager[Any]:
    """Bypass torch.compile: our shapes and modes would use up its allowance of recompiles."""
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    stance: AbstractContextManager[Any] = torch.compiler.set_stance("force_eager")
    return stance


def _non_reentrant(function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
    """Reentrant checkpointing hides its parameters from ``autograd.grad``. This kind does not."""
    return checkpoint(function, *args, use_reentrant=False, preserve_rng_state=preserve_rng_state)


def _set_checkpoint(apply: Any) -> None:
    """Override how reentrant checkpoints run; ``None`` goes back to the inherited way."""
    if apply is not None:
        CheckpointFunction.apply = apply  # type: ignore[method-assign]
    elif "apply" in vars(CheckpointFunction):
        del CheckpointFunction.apply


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
