"""Which models can be run, which module inside their wrappers is run, and on which ranks."""

from typing import Any

from torch import nn
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.parallel import DataParallel, DistributedDataParallel
from torch.nn.parameter import is_lazy

from gradgap._distributed import Ranks, Shards, unsupported_model
from gradgap._errors import LAZY, GradgapError, NotReady
from gradgap._session.batch_norm import is_norm


def unwrapped(given: Any) -> nn.Module:
    """Return the module inside any parallel wrapper. Refuses a model that cannot be run.

    A backward pass through the wrapper would disturb training.
    """
    if not isinstance(given, nn.Module):
        raise GradgapError(
            f"model is a {type(given).__name__}. Pass a torch.nn.Module first, then loss_fn."
        )
    wrapper = _without_compile(given)
    model = given
    if isinstance(wrapper, DistributedDataParallel | DataParallel):
        model = wrapper.module
    Shards(model).refuse_unknown()
    if isinstance(wrapper, DistributedDataParallel) and wrapper.mixed_precision is not None:
        raise unsupported_model(
            "is cast by DistributedDataParallel's mixed_precision", "Use autocast"
        )
    if any(parameter.is_meta for parameter in model.parameters()):
        raise GradgapError(
            "The model has parameters on the meta device, which hold no values. Load them first."
        )
    return model


def unsharded(given: Any, caller: str) -> nn.Module:
    """Return the module inside any parallel wrapper, for work that one process does alone."""
    model = unwrapped(given)
    if Shards(model).units:
        raise GradgapError(
            f"The model is sharded by FSDP2, and {caller} runs in one process. "
            "Load a checkpoint into the plain model, and pass that."
        )
    if next(model.parameters(), None) is None:
        raise GradgapError(
            f"The model has no parameters, so {caller} has nothing to work on. "
            "If it is quantized, pass the model that it was made from."
        )
    return model


def connect_ranks(given: Any, call: str) -> Ranks:
    """Return the ranks that hold this model and make the same ``call``, such as ``"measure"``."""
    shards = Shards(unwrapped(given))
    return Ranks.for_model(_without_compile(given), shards.ranks(), call)


def trainable_parameters(shards: Shards) -> list[nn.Parameter]:
    """Return the parameters that have a gradient now, tied ones once. Refuses if there are none."""
    parameters = [parameter for parameter in shards.parameters() if parameter.requires_grad]
    if not parameters:
        raise GradgapError(
            "The model has no trainable parameter, so it has no gradient. "
            "Unfreeze the part that you train, with requires_grad_(True)."
        )
    if all(map(is_lazy, parameters)):
        raise NotReady(LAZY)
    return [parameter for parameter in parameters if not is_lazy(parameter)]


def switch_off_noise(model: nn.Module) -> None:
    """Put the dropout and normalisation layers of an isolated model in eval mode."""
    for module in model.modules():
        if isinstance(module, _DropoutNd | nn.MultiheadAttention) or is_norm(module):
            module.training = False


def modules_set_by_train(model: nn.Module) -> set[nn.Module]:
    """Call ``train()`` on an isolated model, and return the modules that it put in train mode.

    An override of ``train`` may keep BatchNorm frozen.
    """
    for module in model.modules():
        # Other overrides do real work, such as taking LoRA out of the weights.
        if not any(map(is_norm, module.modules())):
            vars(module)["train"] = lambda mode=True: None
    model.train()
    return {module for module in model.modules() if module.training}


def _without_compile(model: nn.Module) -> nn.Module:
    return getattr(model, "_orig_mod", model)
