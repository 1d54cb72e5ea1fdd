"""A Mixer's present weights and its warnings, in words."""

from collections.abc import Mapping, Sequence

from gradgap._report.card import Card
from gradgap._report.text import shortened

_NAME_WIDTH = 40
_USED_UP = (
    "Steering uses up the target set: the model is fitted to it, though never trained on it. "
    "Score only on other rows."
)
TARGET_OVERLAP = (
    "The target set has rows in common with train, so a source gains weight for holding them, and "
    "not for helping on new rows. Take the target's rows out of the sources."
)


def unusable_gradient_note(step: int, source: str | None) -> str:
    """Say that an update could not use a source's gradient, or with ``None`` the target set's."""
    if source is None:
        data, consequence = "the target set", "all sources keep their weights"
    else:
        data, consequence = f"the source {source!r}", "it keeps its weight"
    return (
        f"At step {step:,}, the gradient on {data} is zero or not finite (NaN or infinite), "
        f"so {consequence}. If that lasts, check the loss on those rows. "
        "This is said once, for all sources and steps."
    )


def mixer_card(
    step: int, sizes: Mapping[str, int], weights: Sequence[float], notes: Sequence[str]
) -> Card:
    """Return a table of the sources, heaviest first. ``sizes`` has each one's number of rows."""
    weight_of = dict(zip(sizes, weights, strict=True))
    all_rows = sum(sizes.values())
    table = []
    for name in sorted(sizes, key=lambda name: -weight_of[name]):
        shares = f"{weight_of[name]:6.1%} of the draws, {sizes[name] / all_rows:6.1%} of the rows"
        table.append((shortened(name, _NAME_WIDTH), shares))
    return Card(f"The Mixer's weights at step {step:,}:", tuple(table), (_USED_UP, *notes))
