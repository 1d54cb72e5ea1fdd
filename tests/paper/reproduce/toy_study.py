"""A study that takes no time, with a field of each kind that ``--set`` knows."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Literal

import torch
from matplotlib.figure import Figure

import gradgap
from gradgap._paper.data.locate import MissingData
from gradgap._paper.studies.study import Findings, Study, spread


@dataclass(frozen=True)
class Setting:
    steps: int
    scale: float = 1.0
    spare: int = field(default=1, metadata={"least": 0, "most": 5})
    widths: tuple[int, ...] = (2, 3)
    limit: int | None = None
    loud: bool = False
    ending: Literal["well", "nan"] = "well"

    def __post_init__(self):
        if self.limit is not None and self.limit < self.steps:
            raise ValueError("limit must be at least steps.")


def load(data_dir):
    if data_dir and not any(data_dir.iterdir()):
        raise MissingData("Put something in --data-dir.")
    return len(list(data_dir.iterdir())) if data_dir else 0


def run(setting, seed, data, on_progress):
    on_progress(0.5)
    if setting.loud:
        warnings.warn("Mind the \x1b[2J gap.", gradgap.GradgapWarning, stacklevel=1)
    value = data + setting.scale * torch.rand(setting.steps).sum().item()
    return {"value": value if setting.ending == "well" else math.nan}


def findings(seeds):
    values = [float(each["value"]) for each in seeds]
    return Findings([("what", "value"), ("sum", spread(values))], ["So it is."], {"values": values})


def draw(seeds):
    return Figure(figsize=(1, 1))


STUDY = Study({"quick": Setting(3), "paper": Setting(9)}, load, run, findings, draw)
