"""The ways to train on a task that are compared. All start from the same network."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, repeat
from time import process_time
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import RandomSampler, WeightedRandomSampler

import gradgap
from gradgap._paper.studies.mixing.tasks import Labelled, Task
from gradgap._paper.studies.study import Numbers, Report
from gradgap._training.loop import train

_CHECK_EVERY, _CURVE_POINTS = 10, 30
_RATE = {"least": 1e-6, "most": 1}


@dataclass(frozen=True)
class Setting:
    """Each method has a learning rate of its own, which falls linearly to 0."""

    plain_rate: float = field(metadata=_RATE)
    target_rate: float = field(metadata=_RATE)
    balanced_rate: float = field(metadata=_RATE)
    stopped_rate: float = field(metadata=_RATE)
    mixer_rate: float = field(metadata=_RATE)
    stop_on: Literal["loss", "worst"]
    """What early stopping watches on the target set: its loss, or its worst group's accuracy."""
    steps: int = 1500
    target_steps: int = 300
    batch_size: int = 128
    width: int = 64
    scored: Literal["test", "validation"] = "test"


def compare(task: Task, setting: Setting, seed: int, report: Report) -> Numbers:
    """Per method, each group's accuracy. Also the Mixer's weights, and what they cost."""
    rows, target = _joined(task.sources.values()), _joined(task.target.values())
    first = nn.Sequential(
        nn.Linear(rows.inputs.shape[1], setting.width),
        nn.ReLU(),
        nn.Linear(setting.width, task.classes),
    )
    sizes = torch.tensor([len(source.labels) for source in task.sources.values()])

    def shuffled(data: Labelled) -> Iterable[int]:
        generator = torch.Generator().manual_seed(seed)
        return RandomSampler(range(len(data.labels)), generator=generator)

    def balanced() -> Iterable[int]:
        weights = (1 / sizes).repeat_interleave(sizes).tolist()
        generator = torch.Generator().manual_seed(seed)
        return WeightedRandomSampler(weights, len(weights), generator=generator)

    plain, alone, even, stopped, mixed = (_Training(first, task, setting) for _ in range(5))
    seconds = {"plain": plain.run(rows, shuffled(rows), setting.plain_rate, setting.steps)}
    alone.run(target, shuffled(target), setting.target_rate, setting.target_steps)
    report(0.2)
    even.run(rows, balanced(), setting.balanced_rate, setting.steps)
    stopped.run(rows, balanced(), setting.stopped_rate, setting.steps, watch=stopped.keep_best)
    report(0.5)

    start = process_time()
    mixer = gradgap.Mixer(
        mixed.model, _loss, train=task.sources, target=target, batch_size=256, seed=seed
    )
    seconds["mixer"], curve = process_time() - start, [(0, mixer.weights)]

    def watch(step: int) -> None:
        mixed.keep_best(step)
        if step % max(setting.steps // _CURVE_POINTS, 1) == 0:
            curve.append((step, mixer.weights))

    seconds["mixer"] += mixed.run(rows, mixer, setting.mixer_rate, setting.steps, watch=watch)
    models = {
        "plain": plain.model,
        "target": alone.model,
        "balanced": even.model,
        "balanced_stopped": stopped.best,
        "mixer": mixed.model,
        "mixer_stopped": mixed.best,
    }
    scored = task.test if setting.scored == "test" else task.validation
    return {
        "scored": setting.scored,
        "groups": list(scored),
        "accuracies": {
            name: [round(share, 4) for share in _accuracies(model, scored)]
            for name, model in models.items()
        },
        "steps": [step for step, _ in curve],
        "weights": {name: [round(each[name], 3) for _, each in curve] for name in task.sources},
        "seconds": {name: round(value, 3) for name, value in seconds.items()},
    }


class _Training:
    def __init__(self, first: nn.Module, task: Task, setting: Setting) -> None:
        self.model, self._setting = copy.deepcopy(first), setting
        self.best = copy.deepcopy(first)
        """The weights at which early stopping would have ended."""
        self._target, self._lowest = _joined(task.target.values()), (float("inf"),) * 2
        self._group_sizes = [len(group.labels) for group in task.target.values()]

    def run(
        self,
        rows: Labelled,
        sampler: Iterable[int],
        rate: float,
        steps: int,
        watch: Callable[[int], None] = lambda _: None,
    ) -> float:
        """Returns the processor's seconds, without those of ``watch``."""
        optimizer = torch.optim.Adam(self.model.parameters(), lr=rate, fused=True)
        drawn, watching = chain.from_iterable(repeat(sampler)), []

        def batches() -> Iterator[Labelled]:
            for step in range(1, steps + 1):
                optimizer.param_groups[0]["lr"] = rate * (1 - (step - 1) / steps)
                yield rows.take(torch.tensor(list(islice(drawn, self._setting.batch_size))))
                if isinstance(sampler, gradgap.Mixer):
                    sampler.step()
                paused = process_time()
                watch(step)
                watching.append(process_time() - paused)

        start = process_time()
        train(self.model, _loss, optimizer, batches())
        return process_time() - start - sum(watching)

    @torch.no_grad()
    def keep_best(self, step: int) -> None:
        if step % _CHECK_EVERY and step < self._setting.steps:
            return
        logits, labels = self.model(self._target.inputs), self._target.labels
        wrong = (logits.argmax(dim=1) != labels).float().split(self._group_sizes)
        worst = max(float(group.mean()) for group in wrong)
        badness = worst * (self._setting.stop_on == "worst"), float(cross_entropy(logits, labels))
        if badness < self._lowest:
            self._lowest = badness
            self.best.load_state_dict(self.model.state_dict())


def _loss(model: Any, batch: Sequence[Tensor]) -> Tensor:
    return cross_entropy(model(batch[0]), batch[1])


def _joined(parts: Iterable[Labelled]) -> Labelled:
    return Labelled(*map(torch.cat, zip(*parts, strict=True)))


@torch.no_grad()
def _accuracies(model: nn.Module, groups: Mapping[str, Labelled]) -> list[float]:
    return [float((model(x).argmax(dim=1) == y).float().mean()) for x, y in groups.values()]
