"""What is to be predicted, and from which columns."""

from dataclasses import dataclass

import numpy as np

from gradgap._check.options import CLASSIFICATION, REGRESSION, SEQUENCE
from gradgap._check.readers.fields import Fields
from gradgap._check.reading import Reading, some
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt

MAX_CLASSES = 10_000
_MOST_NUMBERED_CLASSES = 10
"""A target of so few whole numbers is taken for classes."""


@dataclass(frozen=True)
class Task:
    name: str
    target: str
    features: dict[str, str]
    """Column → its kind. For sequences, the source alone."""
    unused: dict[str, str]
    """Column → why the model does not see it."""

    def of_kind(self, *kinds: str) -> list[str]:
        return [name for name, kind in self.features.items() if kind in kinds]


def choose(reading: Reading, target: str, wanted: str | None) -> Task:
    """``wanted`` is ``--task``."""
    for flag, names in [("--features", reading.features), ("--source", [reading.source])]:
        if target in names:
            raise GradgapError(f"{excerpt(target)} is the target, so it cannot be in {flag}.")
    if (kind := reading.fields.kind(target)).name in ("empty", "constant"):
        what = "no values" if kind.name == "empty" else "the same value in every row"
        raise GradgapError(f"The target {excerpt(target)} has {what}. Pass another --target.")
    name = wanted or _guess(reading, target)
    if name == CLASSIFICATION and len(reading.fields.levels(target).names) > MAX_CLASSES:
        raise GradgapError(
            f"The target {excerpt(target)} has {len(reading.fields.levels(target).names):,} "
            f"different values, and the limit is {MAX_CLASSES:,} classes. Pass another --target, "
            "or --task regression or --task sequence."
        )
    others = [column for column in reading.fields.names if column != target]
    if name == SEQUENCE:
        source = reading.source or _only_text(reading, others)
        unused = {column: "not the source" for column in others if column != source}
        return Task(name, target, {source: "text"}, unused)
    if reading.is_folder:
        return Task(name, target, {reading.fields.names[-1]: "image"}, {})
    return Task(name, target, *_features(reading, others))


def _guess(reading: Reading, target: str) -> str:
    fields, kind = reading.fields, reading.fields.kind(target)
    if reading.is_folder:
        return CLASSIFICATION
    if kind.name == "text" or (reading.source and _holds_outputs(fields, target)):
        return SEQUENCE
    # A column such as class_id is named like an id, but its values repeat.
    if kind.name == "category" or (kind.name == "id" and _repeats(fields, target)):
        return CLASSIFICATION
    if kind.name in ("number", "date") or kind.all_numbers:
        values = np.unique(fields.numbers(target))
        values = values[~np.isnan(values)]
        numbered = len(values) <= _MOST_NUMBERED_CLASSES and not (values % 1).any()
        return CLASSIFICATION if numbered or target in reading.factors else REGRESSION
    raise GradgapError(
        f"The target {excerpt(target)} looks like an {kind.name} column ({kind.reason}). "
        "Pass another --target, or say what it is with --task."
    )


def _repeats(fields: Fields, name: str) -> bool:
    return 2 * len(fields.levels(name).names) <= len(fields)


def _holds_outputs(fields: Fields, name: str) -> bool:
    """Rather than classes: phrases, even if many sources share one, or a word for each source."""
    if (kind := fields.kind(name)).name != "category":
        return kind.name == "id" and not kind.all_numbers
    levels = fields.levels(name).names
    phrases = sum(" " in level for level in levels)
    return len(levels) > 20 and (2 * phrases > len(levels) or not _repeats(fields, name))


def _only_text(reading: Reading, others: list[str]) -> str:
    others = list(reading.features) or [name for name in others if name not in reading.ignore]
    texts = [name for name in others if reading.fields.kind(name).name == "text"]
    if len(texts or others) != 1:
        raise GradgapError(
            "The target is text, so it is learnt as a sequence, but from which column? Name one of "
            f"{some(texts or others)} with --source. If the target holds classes, pass "
            "--task classification."
            if others
            else "There is no column besides the target to predict it from. Check the separator."
        )
    return (texts or others)[0]


def _features(reading: Reading, others: list[str]) -> tuple[dict[str, str], dict[str, str]]:
    fields, features, unused = reading.fields, {}, {}
    named, ignored = set(reading.features), set(reading.ignore)
    for name in others:
        if name in ignored or (named and name not in named):
            unused[name] = "by --ignore" if name in ignored else "not in --features"
        elif not named and name == reading.cluster:
            unused[name] = "the clusters"
        elif not named and not fields.has(name):
            unused[name] = "not in the held-out file"
        elif (kind := fields.kind(name)).name in ("empty", "constant"):
            unused[name] = kind.name
        elif name in reading.factors:
            features[name] = "number" if kind.all_numbers and kind.name != "id" else "category"
        elif kind.name == "id" or not kind.usable:
            if named:
                features[name] = "number" if kind.all_numbers else "category"
            else:
                unused[name] = f"{'an id' if kind.name == 'id' else 'a date'}: {kind.reason}"
        else:
            features[name] = kind.name
    if not named and "image" in features.values():
        # The other columns of such a table are labels, which a model in use would not be given.
        for name in [name for name, kind in features.items() if kind != "image"]:
            del features[name]
            unused[name] = "beside images, unless it is in --features"
    if not features:
        why = "; ".join(f"{excerpt(name)}: {reason}" for name, reason in list(unused.items())[:6])
        raise GradgapError(
            f"No column is left to predict the target from{f' ({why})' if why else ''}. "
            "Name the columns to use with --features."
        )
    return features, unused
