"""The result of every rule."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradgap._errors import counted
from gradgap._report.text import printable
from gradgap.splits import _words as words

_LISTED = 10


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Four sorted arrays of row positions. Every row is in exactly one of them."""

    train: NDArray[np.intp]
    control: NDArray[np.intp]
    """A random sample of the rows that would otherwise be trained on."""
    held_out: NDArray[np.intp]
    left_out: NDArray[np.intp]
    """The rows that no part can take. The notes say why."""
    rule: str
    """The name of the function that made the split."""
    combinations: tuple[dict[Any, Any], ...]
    """Those that have held-out rows, and none in train or control."""
    atom_divergence: float | None
    compound_divergence: float | None
    """Both compare the training rows with the held-out rows, and are None where undefined."""
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON, with the number of rows in each part in place of their positions."""
        return {
            "rule": self.rule,
            "train_rows": len(self.train),
            "control_rows": len(self.control),
            "held_out_rows": len(self.held_out),
            "left_out_rows": len(self.left_out),
            "combinations": [
                {str(factor): _plain(level) for factor, level in levels.items()}
                for levels in self.combinations
            ],
            "atom_divergence": self.atom_divergence,
            "compound_divergence": self.compound_divergence,
            "notes": list(self.notes),
        }

    def __str__(self) -> str:
        parts = {"train": self.train, "control": self.control, "held-out": self.held_out}
        if len(self.left_out):
            parts["left out"] = self.left_out
        total = sum(map(len, parts.values()))
        table = {name: f"{len(part):,} ({len(part) / total:.1%})" for name, part in parts.items()}
        for name, value in ("atom", self.atom_divergence), ("compound", self.compound_divergence):
            table[f"{name} divergence"] = "undefined" if value is None else f"{value:.3f}"
        lines = [f"Split of {total:,} rows ({self.rule.replace('_', ' ')})"]
        lines += [f"  {name:<19}  {value}" for name, value in table.items()]
        if self.combinations:
            lines += ["", f"{counted(len(self.combinations), 'combination')} held out:"]
            lines += [f"  {words.combination(levels)}" for levels in self.combinations[:_LISTED]]
            if len(self.combinations) > _LISTED:
                lines.append(f"  and {len(self.combinations) - _LISTED:,} more")
        if self.notes:
            lines += ["", *self.notes]
        return "\n".join(map(printable, lines))

    def __repr__(self) -> str:
        return (
            f"Split({self.rule}: {len(self.train):,} train, {len(self.control):,} control, "
            f"{len(self.held_out):,} held-out, {len(self.left_out):,} left out)"
        )


def _plain(level: object) -> object:
    finite = isinstance(level, float) and math.isfinite(level)
    return level if finite or isinstance(level, str | int) else str(level)
