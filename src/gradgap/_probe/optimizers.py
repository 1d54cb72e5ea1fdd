"""The update that the user's optimizer would make from its present state, for SGD and Adam.

The rules are written out here, and no step is taken, not even on a copy. A step would fire hooks,
and a small update is lost to rounding once it has been added to the weights.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, Optimizer

from gradgap._clipping import Clipped
from gradgap._devices import copy_to_host
from gradgap._distributed import Ranks, Shards, full_tensors, is_sharded
from gradgap._errors import GradgapError
from gradgap._session import as_matrix

_ParamGroup = Mapping[str, Any]
_State = Mapping[str, Tensor]
_Rule = Callable[[Tensor, Tensor, _State, _ParamGroup, float], Tensor]

_MOMENTS = ("momentum_buffer", "exp_avg", "exp_avg_sq", "max_exp_avg_sq")
_WRAPPERS = {
    ("accelerate", "AcceleratedOptimizer"),
    ("lightning", "LightningOptimizer"),
    ("pytorch_lightning", "LightningOptimizer"),
}

_OUTSIDE = (
    "The optimizer also trains parameters outside the model. Their part of its update is left "
    "out. To count it, make them part of the model."
)


@dataclass(frozen=True, eq=False)
class Update:
    """One parameter's next step, as a function of its gradient."""

    rule: _Rule
    group: _ParamGroup
    weights: Tensor
    moments: _State
    steps: float
    """The steps that this parameter has taken."""

    def __call__(self, gradients: Tensor, entries: slice) -> Tensor:
        """Return what a step subtracts from these entries, per row of float64 ``gradients``."""
        moments = {name: moment[entries].double() for name, moment in self.moments.items()}
        if self.group["maximize"]:
            gradients = -gradients
        weights = self.weights[entries].double()
        direction = self.rule(gradients, weights, moments, self.group, self.steps)
        return direction * _setting(self.group["lr"])


class UnknownOptimizer(GradgapError):
    """An optimizer whose update cannot be followed. The gradients are still measured."""


class OptimizerView:
    """Reads the user's optimizer, to work out the update that it would make. It never writes."""

    def __init__(self, optimizer: Any, model: nn.Module) -> None:
        self.clipping = optimizer if isinstance(optimizer, Clipped) else Clipped(optimizer)
        optimizer = unwrapped_optimizer(self.clipping.optimizer)
        self._rule = _rule(optimizer)
        self.name = type(optimizer).__name__
        self._optimizer: Optimizer = optimizer
        self._model = model
        self._at_start = Shards(model).parameters()
        """The model's parameters. During a probe, the model hides those that are sharded."""
        if not self.param_groups().keys() & set(map(id, self._at_start)):
            raise GradgapError(
                "The optimizer holds none of the model's parameters. "
                "Pass the optimizer that trains this model, or leave optimizer out."
            )

    def param_groups(self) -> Mapping[int, _ParamGroup]:
        """Return each parameter's group of settings, by its id. A run may add groups."""
        pairs = [(id(p), group) for group in self._optimizer.param_groups for p in group["params"]]
        groups = dict(pairs)
        if len(groups) < len(pairs):
            raise GradgapError(
                "The optimizer holds a parameter twice, so it would update it twice in one step. "
                "List tied weights once, as model.parameters() does."
            )
        return groups

    def checksum(self, parameters: Sequence[Tensor]) -> int:
        """Return a number that depends on which of these the optimizer holds, at what rates."""
        groups = self.param_groups()
        rates = [_setting(groups[id(p)]["lr"]) if id(p) in groups else None for p in parameters]
        return zlib.crc32(repr(rates).encode())

    def updates(self, parameters: Sequence[Tensor], ranks: Ranks) -> Iterator[tuple[int, Update]]:
        """Yield the position and the update of each of these that the optimizer holds."""
        groups = self.param_groups()
        states = {
            position: self._state(parameter)
            for position, parameter in enumerate(parameters)
            if id(parameter) in groups
        }

        def tensors() -> Iterator[Tensor]:
            for position, state in states.items():
                yield from _whole([parameters[position], *state.values()], ranks)

        on_host = copy_to_host(tensors())
        for position, state in states.items():
            weights = as_matrix(next(on_host)).flatten()
            moments = {name: as_matrix(next(on_host)).flatten() for name in state}
            steps = _setting(moments.pop("step", 0))
            group = groups[id(parameters[position])]
            yield position, Update(self._rule, group, weights, moments, steps)

    def _state(self, parameter: Tensor) -> dict[str, Tensor]:
        # Not state[parameter], which would insert an entry.
        state = self._optimizer.state.get(parameter, {})
        found = {}
        for name in (*_MOMENTS, "step"):
            value = state.get(name)
            if value is not None:
                found[name] = value if torch.is_tensor(value) else torch.tensor(value)
        return found

    def notes(self) -> list[str]:
        """Return a note if the optimizer also trains parameters outside the model."""
        inside = set(map(id, [*self._at_start, *Shards(self._model).parameters()]))
        held = (p for group in self._optimizer.param_groups for p in group["params"])
        outside = any(p.requires_grad and id(p) not in inside for p in held)
        return [_OUTSIDE] if outside else []


def _sgd(
    gradients: Tensor, weights: Tensor, moments: _State, group: _ParamGroup, _: float
) -> Tensor:
    momentum = _setting(group["momentum"])
    decay = _setting(group["weight_decay"])
    if decay:
        gradients = gradients.add(weights, alpha=decay)
    if not momentum:
        return gradients
    velocity = gradients  # the first step is not dampened
    if "momentum_buffer" in moments:
        kept = momentum * moments["momentum_buffer"]
        velocity = kept.add(gradients, alpha=1 - _setting(group["dampening"]))
    if group["nesterov"]:
        return gradients.add(velocity, alpha=momentum)
    return velocity


def _adam(
    gradients: Tensor, weights: Tensor, moments: _State, group: _ParamGroup, steps: float
) -> Tensor:
    beta1, beta2 = map(_setting, group["betas"])
    decay = _setting(group["weight_decay"])
    decoupled = group["decoupled_weight_decay"]
    if decay and not decoupled:
        gradients = gradients.add(weights, alpha=decay)
    first = (1 - beta1) * gradients
    second = (1 - beta2) * gradients.square()
    if "exp_avg" in moments:
        first.add_(moments["exp_avg"], alpha=beta1)
        second.add_(moments["exp_avg_sq"], alpha=beta2)
        if group["amsgrad"]:
            second = torch.maximum(second, moments["max_exp_avg_sq"])
    scale = second.div_(1 - beta2 ** (steps + 1)).sqrt_().add_(_setting(group["eps"]))
    direction = first.div_(1 - beta1 ** (steps + 1)).div_(scale)
    if decay and decoupled:
        direction.add_(weights, alpha=decay)
    return direction


def unwrapped_optimizer(optimizer: Any) -> Any:
    """Return the optimizer inside the trainers' wrappers, which decide only when it steps."""
    while any(
        (kind.__module__.partition(".")[0], kind.__name__) in _WRAPPERS
        for kind in type(optimizer).__mro__[:2]
    ):
        optimizer = optimizer.optimizer
    return optimizer


def _rule(optimizer: Any) -> _Rule:
    """Return the optimizer's update rule, or raise an error that says why it is unknown."""
    name = type(optimizer).__name__
    rules: dict[type[Optimizer], _Rule] = {SGD: _sgd, Adam: _adam}  # AdamW is an Adam
    cause = f"optimizer is of type {name}, whose update gradgap does not know."
    for kind, rule in rules.items():
        if isinstance(optimizer, kind):
            methods = ("step", "_init_group")
            if all(_inner(getattr(optimizer, m)) is _inner(getattr(kind, m)) for m in methods):
                return rule
            cause = f"This {name} has a step of its own, so gradgap does not know its update."
    fix = "Pass a torch.optim.SGD, Adam or AdamW"
    if isinstance(getattr(optimizer, "optimizer", None), Optimizer):
        fix = "If it only wraps an SGD, Adam or AdamW, pass its .optimizer"
    elif not hasattr(optimizer, "param_groups"):
        raise GradgapError(f"{cause} {fix}, or leave optimizer out.")
    raise UnknownOptimizer(f"{cause} Only the gradients are measured. {fix}, to follow its steps.")


def _inner(method: Any) -> Any:
    """Return the function under torch's own wrappers, which run hooks and count steps."""
    while True:
        method = getattr(method, "__func__", method)
        # Not __module__, which functools.wraps copies onto anybody's wrapper.
        home = getattr(method, "__globals__", {}).get("__name__", "")
        if not (home.startswith("torch.") and hasattr(method, "__wrapped__")):
            return method
        method = method.__wrapped__


def _setting(value: float | Tensor) -> float:
    return float(value.item() if isinstance(value, Tensor) else value)


def _whole(tensors: list[Tensor], ranks: Ranks) -> list[Tensor]:
    """Return a parameter and its state whole. Shards are gathered, on all ranks together."""
    shards = list(filter(is_sharded, tensors))
    if not shards:
        return [tensor.detach() for tensor in tensors]
    ranks.all_gather(None)  # so that no rank gathers after another has failed
    gathered = iter(full_tensors(shards, [shard.dtype for shard in shards]))
    return [next(gathered) if is_sharded(tensor) else tensor for tensor in tensors]
