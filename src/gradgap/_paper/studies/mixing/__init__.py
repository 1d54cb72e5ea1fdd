"""Does a Mixer beat simpler ways to use several sources and a small target set?

The Mixer has its defaults in all three tasks. Learning rates, and what early stopping watches, were
chosen per method and task on the validation rows of seeds 100 and up.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gradgap._paper.data import adult
from gradgap._paper.studies.mixing import tasks
from gradgap._paper.studies.mixing.methods import Setting, compare
from gradgap._paper.studies.mixing.summary import draw, findings
from gradgap._paper.studies.study import Numbers, OnProgress, Study

_BuildTask = Callable[[Any, np.random.Generator], tasks.MixingTask]


def _run(
    build_task: _BuildTask, setting: Setting, seed: int, data: Any, on_progress: OnProgress
) -> Numbers:
    task = build_task(data, np.random.default_rng(seed))
    return compare(task, setting, seed, on_progress)


def _study(load: Callable[[Path | None], Any], build_task: _BuildTask, paper: Setting) -> Study:
    return Study(
        settings={"quick": replace(paper, steps=100, target_steps=50), "paper": paper},
        load=load,
        run=partial(_run, build_task),
        findings=findings,
        draw=draw,
    )


SHIRTS = _study(
    tasks.load_fashion,
    tasks.shirts,
    Setting(
        plain_rate=0.03,
        target_rate=0.001,
        balanced_rate=0.0003,
        stopped_rate=0.001,
        mixer_rate=0.001,
        stop_on="loss",
    ),
)
ADULT = _study(
    adult.read,
    tasks.adult,
    Setting(
        plain_rate=0.03,
        target_rate=0.001,
        balanced_rate=0.003,
        stopped_rate=0.003,
        mixer_rate=0.001,
        stop_on="loss",
    ),
)
SWAPPED = _study(
    tasks.load_fashion,
    tasks.swapped,
    Setting(
        plain_rate=0.01,
        target_rate=0.003,
        balanced_rate=0.01,
        stopped_rate=0.003,
        mixer_rate=0.01,
        stop_on="worst",
        target_steps=600,
    ),
)
