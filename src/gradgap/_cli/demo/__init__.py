"""``gradgap demo``: three short training runs on coloured digits, with a table and a page."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gradgap._cli.demo.digits import BranchPerFactor, StandardNetwork, Tensors, coloured_digits
from gradgap._files.output import PAGE, fresh_folder, require_free, write_whole
from gradgap._report.answers import Answer
from gradgap._report.card import Card, paragraph
from gradgap._report.page import CommandDetails, page
from gradgap._report.progress import progress_bars
from gradgap._report.sentences import CAVEAT
from gradgap._report.terminal import plain_table
from gradgap._report.text import printable
from gradgap._results import Estimate
from gradgap._runs import Run, load_run, subject
from gradgap._training.loop import train
from gradgap._training.objectives import FACTORS

_STEPS = 300
_BATCH_SIZE = 128
_PROBE_EVERY = 10
_SAMPLES = 512


@dataclass(frozen=True)
class _Scenario:
    """A network and a split of the data, for one of the three runs."""

    name: str
    about: str
    network: Callable[[int], nn.Module]
    """Builds the network from the number of pixels."""
    random_split: bool = False


_SCENARIOS = (
    _Scenario(
        "unseen-pairs",
        "a standard network, held out on digit and colour pairs that it never trains on.",
        StandardNetwork,
    ),
    _Scenario(
        "random-split",
        "the same network and images, split at random. There is no shift to find.",
        StandardNetwork,
        random_split=True,
    ),
    _Scenario(
        "branch-per-factor",
        "unseen pairs again, but one branch sees only the shape and one only the colour. That "
        "separation is built in, not learned.",
        BranchPerFactor,
    ),
)


@dataclass(frozen=True)
class _DemoRun:
    scenario: _Scenario
    run: Run
    folder: Path

    @property
    def accuracy(self) -> dict[str, float]:
        """Of the final weights, on the held-out data and on the control."""
        return dict(self.run.probes[-1].scores)

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.scenario.name,
            "folder": str(self.folder),
            "accuracy": self.accuracy,
            **self.run.to_dict(),
        }

    def table_row(self) -> tuple[str, ...]:
        return (
            self.scenario.name,
            f"{self.accuracy['held_out']:.0%}",
            f"{self.accuracy['control']:.0%}",
            _cosine(self.run.cosine),
            _cosine(self.run.control_cosine),
            str(self.run.verdict),
        )


@dataclass(frozen=True)
class Demo:
    """The demo's runs, and the page that compares them."""

    runs: tuple[_DemoRun, ...]
    page: Path

    def to_dict(self) -> dict[str, Any]:
        return {"runs": [run.to_dict() for run in self.runs], "page": str(self.page)}

    def __str__(self) -> str:
        rows = [
            ("", "accuracy", "accuracy", "pooled cosine", "pooled cosine", ""),
            ("run", "held-out", "control", "held-out", "control", "verdict"),
            *(run.table_row() for run in self.runs),
        ]
        about = tuple(f"{run.scenario.name}: {run.scenario.about}" for run in self.runs)
        how_to_read = (
            "The cosine is between the training gradient and that of the other data; the control "
            f"shows what no shift looks like. {CAVEAT}"
        )
        parts = [
            plain_table(rows, right=range(1, 5)),
            Card(remarks=about).text(),
            paragraph(how_to_read),
            f"Open {printable(str(self.page))} for the curves and intervals.",
        ]
        return "\n\n".join(parts)


def run_demo(out: Path | None, seed: int) -> Demo:
    """Train the three networks, and write their runs and the page into the folder ``out``."""
    folder = out or fresh_folder("gradgap-demo")
    for name in (PAGE, *(scenario.name for scenario in _SCENARIOS)):
        require_free(folder / name, "Pass another --out, or leave it out to get a fresh folder.")

    runs = []
    with progress_bars() as progress:
        for scenario in _SCENARIOS:
            bar = progress.add_task(scenario.name, total=_STEPS)
            on_step = partial(progress.advance, bar)
            runs.append(_train(scenario, folder / scenario.name, seed, on_step))

    subjects = [subject(each.run) for each in runs]
    extras = [_page_extra(each, baseline=runs[0]) for each in runs]
    write_whole(folder / PAGE, page(subjects, extras))
    return Demo(tuple(runs), folder / PAGE)


def accuracy(model: nn.Module, batch: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return for each row whether both the digit and the colour are right."""
    wrong, _ = FACTORS.mistakes(model, batch)
    return ~wrong.any(dim=1)


def branches_answer(standard: float, branched: float) -> Answer:
    """Answer the page's "What helps?" from the held-out accuracies of the two networks."""
    return Answer(
        "A branch per factor" if branched > standard else "Not a branch per factor",
        f"On the same unseen pairs this network gets {branched:.0%} right, and the standard one "
        f"{standard:.0%}. Each was trained once.",
        "If you know your data's factors, try giving each its own part of the model. "
        "gradgap.check_structure says whether each part then gets inputs that it has seen.",
    )


def _train(scenario: _Scenario, folder: Path, seed: int, on_step: Callable[[], None]) -> _DemoRun:
    data = coloured_digits(seed, random_split=scenario.random_split)
    images = data["train"][0]
    torch.manual_seed(seed)
    model = scenario.network(images.shape[-1])
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    monitor_options = {
        **data,
        "metric": accuracy,
        "samples": _SAMPLES,
        "every": _PROBE_EVERY,
        "seed": seed,
        "out": folder,
    }
    batches = _batches(data["train"], seed, on_step)
    train(model, FACTORS.loss_fn, optimizer, batches, monitor_options=monitor_options)
    return _DemoRun(scenario, load_run(folder), folder)


def _batches(data: Tensors, seed: int, on_step: Callable[[], None]) -> Iterator[list[torch.Tensor]]:
    generator = torch.Generator().manual_seed(seed)
    for _ in range(_STEPS):
        rows = torch.randint(len(data[0]), (_BATCH_SIZE,), generator=generator)
        yield [column[rows] for column in data]
        on_step()


def _page_extra(run: _DemoRun, baseline: _DemoRun) -> CommandDetails:
    """``baseline`` is the standard network's run on the unseen pairs."""
    about = run.scenario.about
    about = about[0].upper() + about[1:]
    if run.scenario.network is not BranchPerFactor:
        return CommandDetails(about)
    remedy = branches_answer(baseline.accuracy["held_out"], run.accuracy["held_out"])
    return CommandDetails(about, remedy=remedy)


def _cosine(cosine: Estimate | None) -> str:
    if cosine is None or not cosine.resolved:
        return "not resolved"
    return f"{cosine.value:.2f}"
