"""The list that the user chooses from."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from gradgap._paper.experiments.changes import spelled_value
from gradgap._paper.experiments.recipes import CHECKS, PAPER, PRESETS, STAND_INS, Recipe
from gradgap._paper.reproduce.table import table
from gradgap._paper.studies.catalogue import STUDIES, Entry
from gradgap._paper.studies.job import as_stored


@dataclass(frozen=True)
class RecipeList:
    """What ``--list`` prints: these recipes and studies, or else all."""

    only: Sequence[Recipe | Entry] | None

    def to_dict(self) -> dict[str, Any]:
        recipes = {
            heading: [
                {
                    "name": recipe.name,
                    "figure": recipe.figure,
                    "data": recipe.data.title,
                    "model": recipe.title,
                    "stand_in": recipe.stand_in and recipe.stand_in.name,
                    "presets": {preset: asdict(recipe.setting(preset, {})) for preset in PRESETS},
                }
                for recipe in self._chosen(kind)
            ]
            for heading, kind in [
                ("experiments", PAPER),
                ("stand_ins", STAND_INS),
                ("checks", CHECKS),
            ]
        }
        studies = [
            {"name": entry.name, "title": entry.title, "presets": self._presets(entry)}
            for entry in self._studies()
        ]
        return recipes | {"studies": studies}

    def __str__(self) -> str:
        parts = [self._recipe_table(), self._study_table(), *map(self._settings, self._studies())]
        parts.append(
            f"Without a NAME, the {len(PAPER)} that have a figure are run. A stand-in can also be "
            "run by its own name.\nWith a study's NAME, --list shows its settings."
        )
        return "\n\n".join(part for part in parts if part)

    def _recipe_table(self) -> str:
        rows = [("name", "figure", "data", "model", "stand-in under --preset quick")]
        rows += [
            (r.name, str(r.figure or "-"), r.data.title, r.title, getattr(r.stand_in, "name", ""))
            for r in self._chosen((*PAPER, *CHECKS))
        ]
        rows += [
            (r.name, str(r.figure), r.data.title, r.title, "is a stand-in")
            for r in (self._chosen(STAND_INS) if self.only else ())
        ]
        return table(rows) if rows[1:] else ""

    def _study_table(self) -> str:
        rows = [(entry.name, entry.title) for entry in self._studies()]
        return table([("study", "beyond the paper"), *rows]) if rows else ""

    def _settings(self, entry: Entry) -> str:
        if (presets := self._presets(entry)) is None:
            return ""
        rows = [
            (name, *(spelled_value(setting[name]) for setting in presets.values()))
            for name in presets["paper"]
        ]
        return table([(entry.name, *presets), *rows])

    def _presets(self, entry: Entry) -> dict[str, dict[str, Any]] | None:
        """They are in the study's module, which imports torch. So only if it was named."""
        if self.only is None:
            return None
        return {preset: as_stored(entry.study().settings[preset]) for preset in PRESETS}

    def _studies(self) -> list[Entry]:
        return [entry for entry in STUDIES.values() if self.only is None or entry in self.only]

    def _chosen(self, recipes: Sequence[Recipe]) -> list[Recipe]:
        return [recipe for recipe in recipes if self.only is None or recipe in self.only]
