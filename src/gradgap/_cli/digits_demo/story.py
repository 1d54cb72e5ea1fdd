"""``gradgap demo``: the whole story, in three short runs on coloured digits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gradgap._cli.digits_demo.digits import coloured_digits
from gradgap._cli.digits_demo.models import BranchPerFactor, Standard
from gradgap._files.output import PAGE, fresh_folder, require_free, write_whole
from gradgap._report.answers import Answer
from gradgap._report.card import Card
from gradgap._report.page import Extra, page
from gradgap._report.progress import progress_bars
from gradgap._report.sentences import CAVEAT
from gradgap._report.text import printable
from gradgap._results import Estimate
from gradgap._runs import Run, load, subject
from gradgap._training.loop import train
from gradgap._training.objectives import FACTORS

_STEPS, _EVERY = 300, 10
_BATCH_SIZE, _SAMPLES = 128, 512


@dataclass(frozen=True)
class _Recipe:
    name: str
    about: str
    model: Callable[[int], nn.Module]
    random_split: bool = False


_RECIPES = (
    _Recipe(
        "unseen-pairs",
        "a standard network, held out on digit and colour pairs that it never trains on.",
        Standard,
    ),
    _Recipe(
        "random-split",
        "the same network and images, split at random. There is no shift to find.",
        Standard,
        random_split=True,
    ),
    _Recipe(
        "branch-per-factor",
        "unseen pairs again, but one branch sees only the shape and one only the colour. That "
        "separation is built in, not learned.",
        BranchPerFactor,
    ),
)


@dataclass(frozen=True)
class _Trained:
    recipe: _Recipe
    run: Run
    folder: Path
    accuracy: dict[str, float]

    def extra(self, standard: "_Trained") -> Extra:
        """``standard`` is the standard network's run on the unseen pairs."""
        about, remedy = self.recipe.about, None
        if self.recipe.model is BranchPerFactor:
            remedy = restructured(standard.accuracy["held_out"], self.accuracy["held_out"])
        return Extra(about[0].upper() + about[1:], remedy=remedy)


@dataclass(frozen=True)
class Demo:
    runs: tuple[_Trained, ...]
    page: Path

    def to_dict(self) -> dict[str, Any]:
        runs = [
            {"name": t.recipe.name, "folder": str(t.folder), "accuracy": t.accuracy}
            | t.run.to_dict()
            for t in self.runs
        ]
        return {"runs": runs, "page": str(self.page)}

    def __str__(self) -> str:
        line = "{:<19}{:>8}{:>9}   {:<14}{:<14}{}".format
        table = [
            f"{'':<19}{'accuracy':<20}pooled cosine",
            line("run", "held-out", "control", "held-out", "control", "verdict"),
        ]
        for t in self.runs:
            cosines = _brief(t.run.cosine), _brief(t.run.control_cosine)
            accuracies = (_percent(t.accuracy[name]) for name in ("held_out", "control"))
            table.append(line(t.recipe.name, *accuracies, *cosines, t.run.verdict))
        about = tuple(f"{t.recipe.name}: {t.recipe.about}" for t in self.runs)
        reading = (
            "The cosine is between the training gradient and that of the other data; the control "
            f"shows what no shift looks like. {CAVEAT}"
        )
        return "\n\n".join(
            [
                "\n".join(table),
                Card("", (), about).text(),
                Card(reading, (), ()).text(),
                f"Open {printable(str(self.page))} for the curves and intervals.",
            ]
        )


def demo(out: Path | None, seed: int) -> Demo:
    folder = out or fresh_folder("gradgap-demo")
    for name in (PAGE, *(recipe.name for recipe in _RECIPES)):
        require_free(folder / name, "Pass another --out, or leave it out to get a fresh folder.")

    with progress_bars() as progress:
        runs = []
        for recipe in _RECIPES:
            task = progress.add_task(recipe.name, total=_STEPS)
            runs.append(_train(recipe, folder, seed, partial(progress.advance, task)))
    extras = [t.extra(runs[0]) for t in runs]
    write_whole(folder / PAGE, page([subject(t.run) for t in runs], extras))
    return Demo(tuple(runs), folder / PAGE)


def _train(recipe: _Recipe, folder: Path, seed: int, on_step: Callable[[], None]) -> _Trained:
    data = coloured_digits(seed, random_split=recipe.random_split)
    torch.manual_seed(seed)
    model, out = recipe.model(data["train"][0].shape[-1]), folder / recipe.name

    def batches() -> Iterator[list[torch.Tensor]]:
        generator = torch.Generator().manual_seed(seed)
        for _ in range(_STEPS):
            rows = torch.randint(len(data["train"][0]), (_BATCH_SIZE,), generator=generator)
            yield [column[rows] for column in data["train"]]
            on_step()

    probing = {
        **data,
        "metric": accuracy,
        "samples": _SAMPLES,
        "every": _EVERY,
        "seed": seed,
        "out": out,
    }
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    train(model, FACTORS.loss_fn, optimizer, batches(), monitor_options=probing)
    run = load(out)
    return _Trained(recipe, run, out, dict(run.probes[-1].scores))


def accuracy(model: nn.Module, batch: Sequence[torch.Tensor]) -> torch.Tensor:
    """Per row, whether both the digit and the colour are right."""
    wrong, _ = FACTORS.mistakes(model, batch)
    return ~wrong.any(dim=1)


def _percent(share: float) -> str:
    return f"{share:.0%}"


def _brief(cosine: Estimate | None) -> str:
    return f"{cosine.value:5.2f}" if cosine and cosine.resolved else "not resolved"


def restructured(before: float, after: float) -> Answer:
    """What helps, from the demo's held-out accuracy without a branch per factor, and with one."""
    return Answer(
        "A branch per factor" if after > before else "Not a branch per factor",
        f"On the same unseen pairs this network gets {after:.0%} right, and the standard one "
        f"{before:.0%}. Each was trained once.",
        "If you know your data's factors, try giving each its own part of the model. "
        "gradgap.check_structure says whether each part then gets inputs that it has seen.",
    )
