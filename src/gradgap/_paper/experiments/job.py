"""One run of one experiment: what is asked for, and what comes back."""

from dataclasses import dataclass
from typing import Any

from gradgap._paper.experiments.recipes import Recipe
from gradgap._paper.experiments.setting import RecipeSetting

SPLITS = ("paper", "random")


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    setting: RecipeSetting
    split: str
    seed: int
    device: str = "cpu"

    @property
    def key(self) -> str:
        """Also the run's folder, under the command's own."""
        return f"{self.recipe.name}/{self.split}-{self.seed}"

    @property
    def cost(self) -> float:
        """Roughly, the seconds that it takes on one core."""
        setting = self.setting
        seconds = self.recipe.model.cost / 1000 * setting.rows_per_step * setting.steps
        return min(seconds, 60 * setting.minutes) if setting.minutes else seconds


@dataclass(frozen=True)
class Outcome:
    """By value, since the job may have run on a machine that shares no disk with the user's."""

    summary: dict[str, Any]
    files: dict[str, bytes]
    """The Monitor's folder: name → contents."""
