"""What the user asked for, checked."""

import difflib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from gradgap._errors import GradgapError
from gradgap._paper.experiments import changes
from gradgap._paper.experiments.job import SPLITS, Job
from gradgap._paper.experiments.recipes import BY_NAME, PAPER, PRESETS, Recipe
from gradgap._paper.experiments.setting import RecipeSetting
from gradgap._paper.studies.catalogue import STUDIES, Entry
from gradgap._paper.studies.job import StudyJob

_MOST_NAMED = 4


@dataclass(frozen=True)
class Request:
    recipes: tuple[Recipe, ...]
    preset: str
    seeds: int
    splits: tuple[str, ...]
    changes: Mapping[str, Any]
    device: str
    studies: Mapping[Entry, Any]
    """Each with its setting."""
    remarks: tuple[str, ...]
    """On options that apply to only some of what was named."""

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
        if preset not in PRESETS:
            raise GradgapError(f"--preset is {preset!r}. Pass quick or paper.")
        if split not in (*SPLITS, "both"):
            raise GradgapError(f"--split is {split!r}. Pass paper, random or both.")
        chosen = named(names) if names else PAPER
        recipes = tuple(each for each in chosen if isinstance(each, Recipe))
        entries = [each for each in chosen if isinstance(each, Entry)]
        texts = dict(map(changes.parted, assignments))
        remarks = (*_options(chosen, split, device), *_settings(chosen, texts))
        return cls(
            recipes,
            preset,
            seeds or PRESETS[preset],
            SPLITS if split == "both" else (split,),
            changes.parsed(RecipeSetting, texts) if recipes else {},
            device,
            {e: changes.changed(e.name, e.study().settings, preset, texts) for e in entries},
            remarks,
        )

    def jobs(self, recipe: Recipe) -> list[Job]:
        setting = recipe.setting(self.preset, self.changes)
        return [
            Job(recipe, setting, split, seed, self.device)
            for seed in range(self.seeds)
            for split in self.splits
        ]

    def study_jobs(self, entry: Entry) -> list[StudyJob]:
        setting = self.studies[entry]
        return [StudyJob(entry, self.preset, setting, seed) for seed in range(self.seeds)]

    def fingerprint(self) -> str:
        """The same for two requests that ask for the same runs."""
        runs = {job.key: asdict(job.setting) for each in self.recipes for job in self.jobs(each)}
        runs |= {j.key: asdict(j.setting) for each in self.studies for j in self.study_jobs(each)}
        return json.dumps(runs, sort_keys=True)


def named(names: Sequence[str]) -> tuple[Recipe | Entry, ...]:
    by_name: dict[str, Recipe | Entry] = {**BY_NAME, **STUDIES}
    for name in names:
        if name not in by_name:
            close = [known for known in by_name if known.startswith(f"{name.lower()}-")]
            close = close or difflib.get_close_matches(name.lower(), by_name)
            hint = f" Did you mean {' or '.join(close)}?" if close else ""
            raise GradgapError(
                f"No experiment is called {name!r}.{hint} `gradgap reproduce --list` has the names."
            )
    return tuple(by_name[name] for name in dict.fromkeys(names))


def _options(chosen: Sequence[Recipe | Entry], split: str, device: str) -> Iterator[str]:
    """An option that only the paper's experiments take is refused, unless one of them is named."""
    studies = [each.name for each in chosen if isinstance(each, Entry)]
    for given, option, reason in [
        (split != "paper", f"--split {split}", "a study makes its own split"),
        (device != "cpu", f"--device {device}", "a study runs on the CPU"),
    ]:
        if given and studies:
            remark = f"{option} does not apply to {', '.join(studies)}: {reason}."
            if len(studies) == len(chosen):
                raise GradgapError(f"{remark} Leave it out.")
            yield remark


def _settings(chosen: Sequence[Recipe | Entry], changed: Iterable[str]) -> Iterator[str]:
    """A change goes to all that have such a setting, and one of them must."""
    settings = {
        each.name: changes.names(
            each.study().settings["paper"] if isinstance(each, Entry) else RecipeSetting
        )
        for each in chosen
    }
    for name in changed:
        without = [each for each, known in settings.items() if name not in known]
        if len(without) == len(settings):
            known = dict.fromkeys(each for known in settings.values() for each in known)
            owners = ", ".join(settings) if len(settings) <= _MOST_NAMED else "these experiments"
            raise GradgapError(
                f"--set {name} names no setting of {owners}. Pass NAME=VALUE, where NAME is one "
                f"of {', '.join(known)}."
            )
        if without:
            yield f"--set {name} does not apply to {', '.join(without)}: there is no such setting."
