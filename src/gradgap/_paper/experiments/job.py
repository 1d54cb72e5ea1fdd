"""One run of one experiment: what is asked for, and what comes back."""

from dataclasses import dataclass
from typing import Any

from gradgap._paper.experiments.recipes import Recipe
from gradgap._paper.experiments.setting import RecipeSetting

SPLITS = ("paper", "random")


@dataclass(frozen=True)
class Job:
    """A request to run a recipe in one setting, on one split, with one seed."""

    recipe: Recipe
    setting: RecipeSetting
    split: str
    seed: int
    device: str = "cpu"

    @property
    def key(self) -> str:
        """The job's name, which is also the path of its run below the output folder."""
        return f"{self.recipe.name}/{self.split}-{self.seed}"

    @property
    def cost(self) -> float:
        """A rough estimate of the seconds that it takes on one core."""
        rows = self.setting.rows_per_step * self.setting.steps
        seconds = rows * self.recipe.model.milliseconds_per_row / 1000
        if self.setting.minutes is None:
            return seconds
        return min(seconds, 60 * self.setting.minutes)


@dataclass(frozen=True)
class JobOutput:
    """A finished job's files, in memory, since it may have run on another machine."""

    summary: dict[str, Any]
    files: dict[str, bytes]
    """The name and the contents of each file that the ``Monitor`` wrote."""
