"""The result that every rule returns."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradgap._errors import counted
from gradgap._report.text import printable
from gradgap.splits._wording import format_combination

_MAX_LISTED = 10


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """A division of the rows into train, control and held-out parts.

    The four arrays hold sorted row positions, and every row is in exactly one of them.
    """

    train: NDArray[np.intp]
    control: NDArray[np.intp]
    """A random sample of the rows that would otherwise be trained on."""
    held_out: NDArray[np.intp]
    left_out: NDArray[np.intp]
    """The rows that no part can take. The notes say why."""
    rule: str
    """The name of the function that made the split."""
    combinations: tuple[dict[Any, Any], ...]
    """The combinations that have held-out rows, and none in train or control."""
    atom_divergence: float | None
    compound_divergence: float | None
    """Both compare the training rows with the held-out rows, and are None where undefined."""
    notes: tuple[str, ...]
    """Why rows were left out, what training lacks, and which request could not be met."""

    def to_dict(self) -> dict[str, Any]:
        """Return the split as strict JSON, with each part's size in place of its positions."""
        return {
            "rule": self.rule,
            "train_rows": len(self.train),
            "control_rows": len(self.control),
            "held_out_rows": len(self.held_out),
            "left_out_rows": len(self.left_out),
            "combinations": [_combination_as_json(levels) for levels in self.combinations],
            "atom_divergence": self.atom_divergence,
            "compound_divergence": self.compound_divergence,
            "notes": list(self.notes),
        }

    def __str__(self) -> str:
        lines = self._table()
        if self.combinations:
            lines += ["", *self._combination_list()]
        if self.notes:
            lines += ["", *self.notes]
        return "\n".join(map(printable, lines))

    def __repr__(self) -> str:
        return (
            f"Split({self.rule}: {len(self.train):,} train, {len(self.control):,} control, "
            f"{len(self.held_out):,} held-out, {len(self.left_out):,} left out)"
        )

    def _table(self) -> list[str]:
        sizes = {
            "train": len(self.train),
            "control": len(self.control),
            "held-out": len(self.held_out),
        }
        if len(self.left_out):
            sizes["left out"] = len(self.left_out)
        total = sum(sizes.values())
        cells = {name: f"{size:,} ({size / total:.1%})" for name, size in sizes.items()}
        cells["atom divergence"] = _format_divergence(self.atom_divergence)
        cells["compound divergence"] = _format_divergence(self.compound_divergence)
        heading = f"Split of {total:,} rows ({self.rule.replace('_', ' ')})"
        return [heading] + [f"  {name:<19}  {cell}" for name, cell in cells.items()]

    def _combination_list(self) -> list[str]:
        lines = [f"{counted(len(self.combinations), 'combination')} held out:"]
        lines += [f"  {format_combination(levels)}" for levels in self.combinations[:_MAX_LISTED]]
        if len(self.combinations) > _MAX_LISTED:
            lines.append(f"  and {len(self.combinations) - _MAX_LISTED:,} more")
        return lines


def _format_divergence(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:.3f}"


def _combination_as_json(levels: dict[Any, Any]) -> dict[str, object]:
    return {str(factor): _level_as_json(level) for factor, level in levels.items()}


def _level_as_json(level: object) -> object:
    if isinstance(level, str | int):
        return level
    if isinstance(level, float) and math.isfinite(level):
        return level
    return str(level)
