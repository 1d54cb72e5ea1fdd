"""What ``gradgap reproduce --list`` prints."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from gradgap._paper.experiments.overrides import format_value
from gradgap._paper.experiments.recipes import CHECKS, PAPER, PRESETS, STAND_INS, Recipe
from gradgap._paper.studies.catalogue import STUDIES, Entry
from gradgap._paper.studies.job import as_stored
from gradgap._report.terminal import plain_table

_T = TypeVar("_T", Recipe, Entry)


@dataclass(frozen=True)
class RecipeList:
    """The recipes and studies to choose from, as text or as JSON."""

    only: Sequence[Recipe | Entry] | None
    """Those that the user named, or ``None`` for all. Only a named study shows its settings,
    because they are in its module, which imports torch."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "experiments": [_recipe_dict(recipe) for recipe in self._shown(PAPER)],
            "stand_ins": [_recipe_dict(recipe) for recipe in self._shown(STAND_INS)],
            "checks": [_recipe_dict(recipe) for recipe in self._shown(CHECKS)],
            "studies": [self._study_dict(entry) for entry in self._shown(STUDIES.values())],
        }

    def __str__(self) -> str:
        parts = [self._recipe_table(), self._study_table()]
        if self.only is not None:
            parts += [_settings_table(entry) for entry in self._shown(STUDIES.values())]
        parts.append(
            f"Without a NAME, the {len(PAPER)} that have a figure are run. A stand-in can also be "
            "run by its own name.\nWith a study's NAME, --list shows its settings."
        )
        return "\n\n".join(part for part in parts if part)

    def _shown(self, candidates: Iterable[_T]) -> list[_T]:
        return [each for each in candidates if self.only is None or each in self.only]

    def _study_dict(self, entry: Entry) -> dict[str, Any]:
        presets = None if self.only is None else _study_presets(entry)
        return {"name": entry.name, "title": entry.title, "presets": presets}

    def _recipe_table(self) -> str:
        rows = []
        for recipe in self._shown(PAPER + CHECKS):
            rows.append(_recipe_row(recipe, _stand_in_name(recipe) or ""))
        if self.only is not None:
            rows += [_recipe_row(recipe, "is a stand-in") for recipe in self._shown(STAND_INS)]
        if not rows:
            return ""
        header = ("name", "figure", "data", "model", "stand-in under --preset quick")
        return plain_table([header, *rows])

    def _study_table(self) -> str:
        rows = [(entry.name, entry.title) for entry in self._shown(STUDIES.values())]
        if not rows:
            return ""
        return plain_table([("study", "beyond the paper"), *rows])


def _recipe_dict(recipe: Recipe) -> dict[str, Any]:
    return {
        "name": recipe.name,
        "figure": recipe.figure,
        "data": recipe.data.title,
        "model": recipe.title,
        "stand_in": _stand_in_name(recipe),
        "presets": {preset: asdict(recipe.setting(preset, {})) for preset in PRESETS},
    }


def _recipe_row(recipe: Recipe, last_cell: str) -> tuple[str, ...]:
    return recipe.name, str(recipe.figure or "-"), recipe.data.title, recipe.title, last_cell


def _stand_in_name(recipe: Recipe) -> str | None:
    if recipe.stand_in is None:
        return None
    return recipe.stand_in.name


def _study_presets(entry: Entry) -> dict[str, dict[str, Any]]:
    return {preset: as_stored(entry.study().settings[preset]) for preset in PRESETS}


def _settings_table(entry: Entry) -> str:
    presets = _study_presets(entry)
    rows = [(entry.name, *presets)]
    for name in presets["paper"]:
        values = [format_value(setting[name]) for setting in presets.values()]
        rows.append((name, *values))
    return plain_table(rows)
