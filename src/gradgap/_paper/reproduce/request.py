"""Checks the command's arguments, and turns them into jobs."""

import difflib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from gradgap._errors import GradgapError
from gradgap._paper.experiments import overrides
from gradgap._paper.experiments.job import SPLITS, Job
from gradgap._paper.experiments.recipes import BY_NAME, PAPER, PRESETS, Recipe
from gradgap._paper.experiments.setting import RecipeSetting
from gradgap._paper.studies.catalogue import STUDIES, Entry
from gradgap._paper.studies.job import StudyJob

_MAX_NAMES_IN_MESSAGE = 4


@dataclass(frozen=True)
class Request:
    """The recipes and studies that the user asked for, and how to run them."""

    recipes: tuple[Recipe, ...]
    preset: str
    seeds: int
    splits: tuple[str, ...]
    changes: Mapping[str, Any]
    """The values that ``--set`` gave to fields of the recipes' setting."""
    device: str
    studies: Mapping[Entry, Any]
    """Each study's setting, with ``--set`` applied."""
    remarks: tuple[str, ...]
    """Sentences about options that apply to only some of what was named."""

    @classmethod
    def of(
        cls,
        names: Sequence[str] | None,
        preset: str,
        seeds: int | None,
        split: str,
        assignments: Sequence[str],
        device: str,
    ) -> Self:
        """Check the command's arguments. ``assignments`` holds each NAME=VALUE of ``--set``."""
        if preset not in PRESETS:
            raise GradgapError(f"--preset is {preset!r}. Pass quick or paper.")
        if split not in (*SPLITS, "both"):
            raise GradgapError(f"--split is {split!r}. Pass paper, random or both.")
        chosen = look_up(names) if names else PAPER
        texts = dict(overrides.split_assignment(assignment) for assignment in assignments)
        remarks = _check_recipe_options(chosen, split, device) + _check_fields(chosen, texts)

        recipes = tuple(each for each in chosen if isinstance(each, Recipe))
        changes = overrides.parse(RecipeSetting, texts) if recipes else {}
        studies = {
            each: overrides.apply(each.name, each.study().settings, preset, texts)
            for each in chosen
            if isinstance(each, Entry)
        }
        return cls(
            recipes=recipes,
            preset=preset,
            seeds=seeds or PRESETS[preset],
            splits=SPLITS if split == "both" else (split,),
            changes=changes,
            device=device,
            studies=studies,
            remarks=tuple(remarks),
        )

    def jobs(self, recipe: Recipe) -> list[Job]:
        """List a recipe's jobs: one for each seed and split."""
        setting = recipe.setting(self.preset, self.changes)
        return [
            Job(recipe, setting, split, seed, self.device)
            for seed in range(self.seeds)
            for split in self.splits
        ]

    def study_jobs(self, entry: Entry) -> list[StudyJob]:
        """List a study's jobs: one for each seed."""
        setting = self.studies[entry]
        return [StudyJob(entry, self.preset, setting, seed) for seed in range(self.seeds)]

    def fingerprint(self) -> str:
        """Return a text that is the same for two requests if they ask for the same jobs."""
        jobs: list[Job | StudyJob] = []
        for recipe in self.recipes:
            jobs += self.jobs(recipe)
        for entry in self.studies:
            jobs += self.study_jobs(entry)
        return json.dumps({job.key: asdict(job.setting) for job in jobs}, sort_keys=True)


def look_up(names: Sequence[str]) -> tuple[Recipe | Entry, ...]:
    """Find the recipe or study of each name, once each. An unknown name gets suggestions."""
    by_name: dict[str, Recipe | Entry] = {**BY_NAME, **STUDIES}
    for name in names:
        if name in by_name:
            continue
        similar = [known for known in by_name if known.startswith(f"{name.lower()}-")]
        if not similar:
            similar = difflib.get_close_matches(name.lower(), by_name)
        hint = f" Did you mean {' or '.join(similar)}?" if similar else ""
        raise GradgapError(
            f"No experiment is called {name!r}.{hint} `gradgap reproduce --list` has the names."
        )
    return tuple(by_name[name] for name in dict.fromkeys(names))


def _check_recipe_options(chosen: Sequence[Recipe | Entry], split: str, device: str) -> list[str]:
    """Remark on options that studies do not take. Refuse them if only studies were chosen."""
    studies = ", ".join(each.name for each in chosen if isinstance(each, Entry))
    remarks = []
    if studies and split != "paper":
        remarks.append(f"--split {split} does not apply to {studies}: a study makes its own split.")
    if studies and device != "cpu":
        remarks.append(f"--device {device} does not apply to {studies}: a study runs on the CPU.")
    if remarks and not any(isinstance(each, Recipe) for each in chosen):
        raise GradgapError(f"{remarks[0]} Leave it out.")
    return remarks


def _check_fields(chosen: Sequence[Recipe | Entry], changed: Iterable[str]) -> list[str]:
    """Remark on each field of ``--set`` that some of the chosen lack. Refuse it if all do."""
    fields_of = {each.name: _field_names(each) for each in chosen}
    remarks = []
    for name in changed:
        lacking = [owner for owner, fields in fields_of.items() if name not in fields]
        if len(lacking) == len(fields_of):
            raise _unknown_field_error(name, fields_of)
        if lacking:
            remarks.append(
                f"--set {name} does not apply to {', '.join(lacking)}: there is no such setting."
            )
    return remarks


def _field_names(chosen: Recipe | Entry) -> list[str]:
    if isinstance(chosen, Entry):
        return overrides.field_names(chosen.study().settings["paper"])
    return overrides.field_names(RecipeSetting)


def _unknown_field_error(name: str, fields_of: Mapping[str, list[str]]) -> GradgapError:
    owners = "these experiments"
    if len(fields_of) <= _MAX_NAMES_IN_MESSAGE:
        owners = ", ".join(fields_of)
    known = dict.fromkeys(field for fields in fields_of.values() for field in fields)
    return GradgapError(
        f"--set {name} names no setting of {owners}. Pass NAME=VALUE, where NAME is one "
        f"of {', '.join(known)}."
    )
