"""Which optimizers can be followed, and the update that each would make from its present state.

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
from gradgap._distributed.ranks import Ranks
from gradgap._distributed.shards import Shards, is_sharded, whole
from gradgap._errors import GradgapError
from gradgap._session.sums.blocks import matrix
from gradgap._session.transfers import on_host

_Group = Mapping[str, Any]
_State = Mapping[str, Tensor]
_Rule = Callable[[Tensor, Tensor, _State, _Group, float], Tensor]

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
    group: _Group
    weights: Tensor
    moments: _State
    steps: float
    """The steps that this parameter has taken."""

    def __call__(self, gradients: Tensor, entries: slice) -> Tensor:
        """What a step subtracts from these entries, for each row of float64 ``gradients``."""
        moments = {name: moment[entries].double() for name, moment in self.moments.items()}
        if self.group["maximize"]:
            gradients = -gradients
        weights = self.weights[entries].double()
        direction = self.rule(gradients, weights, moments, self.group, self.steps)
        return direction * _setting(self.group["lr"])


class UnknownOptimizer(GradgapError):
    """It is an optimizer, but its update cannot be followed. The rest is still measured."""


class Stepper:
    """A view of the user's optimizer that only reads."""

    def __init__(self, optimizer: Any, model: nn.Module) -> None:
        self.clipping = optimizer if isinstance(optimizer, Clipped) else Clipped(optimizer)
        optimizer = _unwrapped(self.clipping.optimizer)
        self._rule = _rule(optimizer)
        self.name = type(optimizer).__name__
        self._optimizer: Optimizer = optimizer
        self._model = model
        self._at_start = Shards(model).parameters()
        """The model's parameters. During a probe, the model hides those that are sharded."""
        if not self.groups().keys() & set(map(id, self._at_start)):
            raise GradgapError(
                "The optimizer holds none of the model's parameters. "
                "Pass the optimizer that trains this model, or leave optimizer out."
            )

    def groups(self) -> Mapping[int, _Group]:
        """Each parameter's group, by the parameter's id. Groups can be added during a run."""
        pairs = [(id(p), group) for group in self._optimizer.param_groups for p in group["params"]]
        if len(groups := dict(pairs)) < len(pairs):
            raise GradgapError(
                "The optimizer holds a parameter twice, so it would update it twice in one step. "
                "List tied weights once, as model.parameters() does."
            )
        return groups

    def outline(self, parameters: Sequence[Tensor]) -> int:
        """Depends on which of these the optimizer holds, and on their rates."""
        groups = self.groups()
        rates = [_setting(groups[id(p)]["lr"]) if id(p) in groups else None for p in parameters]
        return zlib.crc32(repr(rates).encode())

    def updates(self, parameters: Sequence[Tensor], ranks: Ranks) -> Iterator[tuple[int, Update]]:
        """For each of these parameters that the optimizer holds: its place, and its update."""
        groups = self.groups()
        held = [(i, p, self._state(p)) for i, p in enumerate(parameters) if id(p) in groups]
        values = on_host(t for _, p, state in held for t in _whole([p, *state.values()], ranks))
        for place, parameter, state in held:
            weights = matrix(next(values)).flatten()
            moments = {name: matrix(next(values)).flatten() for name in state}
            steps = _setting(moments.pop("step", 0))
            yield place, Update(self._rule, groups[id(parameter)], weights, moments, steps)

    def _state(self, parameter: Tensor) -> dict[str, Tensor]:
        # Not state[parameter], which would insert an entry.
        state = self._optimizer.state.get(parameter, {})
        names = [name for name in (*_MOMENTS, "step") if state.get(name) is not None]
        return {n: state[n] if torch.is_tensor(state[n]) else torch.tensor(state[n]) for n in names}

    def notes(self) -> list[str]:
        inside = set(map(id, [*self._at_start, *Shards(self._model).parameters()]))
        held = (p for group in self._optimizer.param_groups for p in group["params"])
        outside = any(p.requires_grad and id(p) not in inside for p in held)
        return [_OUTSIDE] if outside else []


def _sgd(gradients: Tensor, weights: Tensor, moments: _State, group: _Group, _: float) -> Tensor:
    momentum, decay = _setting(group["momentum"]), _setting(group["weight_decay"])
    if decay:
        gradients = gradients.add(weights, alpha=decay)
    if not momentum:
        return gradients
    velocity = gradients  # the first step is not dampened
    if "momentum_buffer" in moments:
        kept = momentum * moments["momentum_buffer"]
        velocity = kept.add(gradients, alpha=1 - _setting(group["dampening"]))
    return gradients.add(velocity, alpha=momentum) if group["nesterov"] else velocity


def _adam(
    gradients: Tensor, weights: Tensor, moments: _State, group: _Group, steps: float
) -> Tensor:
    beta1, beta2 = map(_setting, group["betas"])
    decay, decoupled = _setting(group["weight_decay"]), group["decoupled_weight_decay"]
    if decay and not decoupled:
        gradients = gradients.add(weights, alpha=decay)
    first, second = (1 - beta1) * gradients, (1 - beta2) * gradients.square()
    if "exp_avg" in moments:
        first.add_(moments["exp_avg"], alpha=beta1)
        second.add_(moments["exp_avg_sq"], alpha=beta2)
        if group["amsgrad"]:
            second = torch.maximum(second, moments["max_exp_avg_sq"])
    scale = second.div_(1 - beta2 ** (steps + 1)).sqrt_().add_(_setting(group["eps"]))
    direction = first.div_(1 - beta1 ** (steps + 1)).div_(scale)
    return direction.add_(weights, alpha=decay) if decay and decoupled else direction


def _unwrapped(optimizer: Any) -> Any:
    """These trainers' wrappers decide when the optimizer steps, and leave the update alone."""
    while any(
        (kind.__module__.partition(".")[0], kind.__name__) in _WRAPPERS
        for kind in type(optimizer).__mro__[:2]
    ):
        optimizer = optimizer.optimizer
    return optimizer


def _rule(optimizer: Any) -> _Rule:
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
    """The function under torch's own wrappers, which run hooks and count steps for schedulers."""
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
    """A parameter and its state. Shards are gathered, on all ranks together."""
    if not (shards := list(filter(is_sharded, tensors))):
        return [tensor.detach() for tensor in tensors]
    ranks.all_gather(None)  # so that no rank gathers after another has failed
    gathered = iter(whole(shards, [shard.dtype for shard in shards]))
    return [next(gathered) if is_sharded(tensor) else tensor for tensor in tensors]
