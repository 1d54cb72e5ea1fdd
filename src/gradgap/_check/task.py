"""Choosing what to predict, and from which columns."""

import numpy as np

from gradgap._check.options import CLASSIFICATION, REGRESSION, SEQUENCE, Options
from gradgap._check.readers.fields import Fields
from gradgap._check.user_data import UserData, quoted_names
from gradgap._errors import GradgapError
from gradgap._files.streams import excerpt
from gradgap._results.check import PredictionTask

MAX_CLASSES = 10_000
_MAX_INTEGER_CLASSES = 10
"""A target with at most this many different whole numbers is taken for classes."""
_MAX_PHRASE_CLASSES = 20
"""Beside an input sequence, a target with more different values may be a sequence too."""
_MAX_REASONS = 6


def choose_task(user_data: UserData, target: str, options: Options) -> PredictionTask:
    """Choose the kind of task, unless a flag does, and the columns that the model sees."""
    _check_target(user_data, target)
    if options.task:
        name = options.task
    elif options.source:
        name = SEQUENCE
    else:
        name = _infer_task_name(user_data, target)
    if name == CLASSIFICATION:
        _check_class_count(user_data.fields, target)

    others = [column for column in user_data.fields.names if column != target]
    if name == SEQUENCE:
        source_column = user_data.source_column or _infer_source_column(user_data, others)
        unused = {column: "not the source" for column in others if column != source_column}
        return PredictionTask(name, target, {source_column: "text"}, unused)
    if user_data.is_folder:
        path_column = user_data.fields.names[-1]
        return PredictionTask(name, target, {path_column: "image"}, unused={})
    features, unused = choose_features(user_data, others)
    return PredictionTask(name, target, features, unused)


def _check_target(user_data: UserData, target: str) -> None:
    quoted = excerpt(target)
    if target in user_data.features:
        raise GradgapError(f"{quoted} is the target, so it cannot be in --features.")
    if target == user_data.source_column:
        raise GradgapError(f"{quoted} is the target, so it cannot be in --source.")
    kind = user_data.fields.kind(target).name
    if kind == "empty":
        raise GradgapError(f"The target {quoted} has no values. Pass another --target.")
    if kind == "constant":
        raise GradgapError(
            f"The target {quoted} has the same value in every row. Pass another --target."
        )


def _check_class_count(fields: Fields, target: str) -> None:
    count = len(fields.levels(target).names)
    if count > MAX_CLASSES:
        raise GradgapError(
            f"The target {excerpt(target)} has {count:,} different values, and the limit is "
            f"{MAX_CLASSES:,} classes. Pass another --target, or --task regression or --task "
            "sequence."
        )


def _infer_task_name(user_data: UserData, target: str) -> str:
    if user_data.is_folder:
        return CLASSIFICATION
    fields = user_data.fields
    kind = fields.kind(target)
    if kind.name == "text":
        return SEQUENCE
    if user_data.source_column and _holds_output_sequences(fields, target):
        return SEQUENCE
    if kind.name == "category":
        return CLASSIFICATION
    # A column such as class_id is named like an id, but its values repeat.
    if kind.name == "id" and _values_repeat(fields, target):
        return CLASSIFICATION
    if kind.name in ("number", "date") or kind.all_numbers:
        if _holds_few_integers(fields, target) or target in user_data.factors:
            return CLASSIFICATION
        return REGRESSION
    raise GradgapError(
        f"The target {excerpt(target)} looks like an {kind.name} column. "
        "Pass another --target, or say what it is with --task."
    )


def _holds_few_integers(fields: Fields, name: str) -> bool:
    values = np.unique(fields.numbers(name))
    values = values[~np.isnan(values)]
    return len(values) <= _MAX_INTEGER_CLASSES and not (values % 1).any()


def _values_repeat(fields: Fields, name: str) -> bool:
    """Whether the column has at least two rows for each different value, on average."""
    return 2 * len(fields.levels(name).names) <= len(fields)


def _holds_output_sequences(fields: Fields, name: str) -> bool:
    """Whether a target is not classes: it has many phrases, or about one word for each row."""
    kind = fields.kind(name)
    if kind.name != "category":
        return kind.name == "id" and not kind.all_numbers
    levels = fields.levels(name).names
    if len(levels) <= _MAX_PHRASE_CLASSES:
        return False
    phrases = sum(" " in level for level in levels)
    return 2 * phrases > len(levels) or not _values_repeat(fields, name)


def _infer_source_column(user_data: UserData, others: list[str]) -> str:
    """Return the only text column among those allowed, or else the only column."""
    if user_data.features:
        candidates = list(user_data.features)
    else:
        candidates = [name for name in others if name not in user_data.ignore]
    if not candidates:
        raise GradgapError(
            "There is no column besides the target to predict it from. Check the separator."
        )
    texts = [name for name in candidates if user_data.fields.kind(name).name == "text"]
    if texts:
        candidates = texts
    if len(candidates) > 1:
        raise GradgapError(
            "The target is text, so it is learnt as a sequence, but from which column? Name one of "
            f"{quoted_names(candidates)} with --source. If the target holds classes, pass "
            "--task classification."
        )
    return candidates[0]


def choose_features(
    user_data: UserData, columns: list[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the kind of each feature, and the reason why each other column is not used."""
    features = {}
    unused = {}
    for name in columns:
        reason = _reason_to_skip(user_data, name)
        if reason is None:
            features[name] = _feature_kind(user_data, name)
        else:
            unused[name] = reason

    if not user_data.features and "image" in features.values():
        # The other columns of such a table are labels, which a model in use would not be given.
        for name, kind in list(features.items()):
            if kind != "image":
                del features[name]
                unused[name] = "beside images, unless it is in --features"

    if not features:
        problem = "No column is left to predict the target from"
        if unused:
            reasons = [f"{excerpt(name)}: {reason}" for name, reason in unused.items()]
            problem += f" ({'; '.join(reasons[:_MAX_REASONS])})"
        raise GradgapError(f"{problem}. Name the columns to use with --features.")
    return features, unused


def _reason_to_skip(user_data: UserData, name: str) -> str | None:
    if name in user_data.ignore:
        return "by --ignore"
    if user_data.features:
        if name not in user_data.features:
            return "not in --features"
    elif name == user_data.cluster:
        return "the clusters"
    elif not user_data.fields.has(name):
        return "not in the held-out file"

    kind = user_data.fields.kind(name)
    if kind.name in ("empty", "constant"):
        return kind.name
    if name in user_data.features or name in user_data.factors:
        return None
    if kind.name == "id":
        return f"an id: {kind.reason}"
    if not kind.usable:
        return kind.reason
    if kind.name == "image":
        count = np.count_nonzero(user_data.fields.value_ids(name) >= 0)
        if 2 * count < len(user_data.fields):
            return f"only {count:,} of the rows have an image"
    return None


def _feature_kind(user_data: UserData, name: str) -> str:
    kind = user_data.fields.kind(name)
    if name in user_data.factors:
        is_number = kind.all_numbers and kind.name != "id"
    elif kind.name == "id" or (kind.name == "date" and not kind.usable):  # by --features
        is_number = kind.all_numbers
    else:
        return kind.name
    return "number" if is_number else "category"
