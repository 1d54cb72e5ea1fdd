"""What ``check_structure`` found, as plain values, text and HTML."""

import html
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gradgap._report.card import Card
from gradgap._report.text import printable
from gradgap._results.strict_json import encode

LIMIT = 1.25
"""The largest ratio at which inputs count as seen."""

_MOST_NAMED = 8
_HEADING = ("module", "ratio", "inputs", "requirement")
_KEY = (
    "The ratio is the median distance from a held-out input to the nearest training input, over "
    f"the same for the control. Up to {LIMIT}, the inputs count as seen."
)
_CAVEAT = (
    "The requirement is necessary, not sufficient: a model can meet it and still fail on held-out "
    "data. One that breaks this check can also score well."
)


@dataclass(frozen=True)
class Module:
    kind: str
    """The name of its class."""
    ratio: float | None
    """(held-out + ε)/(control + ε), of the median distances to the nearest training input."""
    seen: bool | None
    """``None`` if the inputs could not be compared, or if the sample cannot tell."""
    meets: bool
    note: str | None
    """Why the module is not judged, or how far to trust its ratio."""


@dataclass(frozen=True, repr=False)
class Structure:
    meets: bool
    """True only if no module breaks the requirement, and none is left unjudged."""
    breaking: tuple[str, ...]
    """The modules that apply parameters to unseen inputs."""
    unjudged: tuple[str, ...]
    """The modules on which the answer depends, and whose inputs could not be judged."""
    modules: Mapping[str, Module]
    """By name, as in ``named_modules``. The model itself is ``""``."""
    rows: Mapping[str, int]
    """How many were drawn from each data set."""
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON: an infinite ratio is ``"inf"``."""
        encoded: dict[str, Any] = encode(self)
        return encoded

    def __repr__(self) -> str:
        counts = f"{len(self.breaking)} breaking, {len(self.unjudged)} not judged"
        return f"<Structure: {'meets the requirement' if self.meets else counts}>"

    def __str__(self) -> str:
        rows = [tuple(map(printable, row)) for row in (_HEADING, *self._tree())]
        a, b, c = (max(len(row[column]) for row in rows) for column in range(3))
        tree = "\n".join(f"  {r[0]:<{a}}  {r[1]:>{b}}  {r[2]:<{c}}  {r[3]}".rstrip() for r in rows)
        return f"{tree}\n\n{self._card().text()}"

    def _repr_html_(self) -> str:
        def line(row: tuple[str, ...], tag: str) -> str:
            cells = (
                f'<{tag} style="text-align: {"right" if column == 1 else "left"}; '
                f'white-space: pre-wrap">{html.escape(printable(text))}</{tag}>'
                for column, text in enumerate(row)
            )
            return f"<tr>{''.join(cells)}</tr>"

        rows = line(_HEADING, "th") + "".join(line(row, "td") for row in self._tree())
        table = f'<table style="margin-left: 0">{rows}</table>'
        return f'<div class="tex2jax_ignore mathjax_ignore">{self._card().html()}{table}</div>'

    def _tree(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = []
        for name, module in self.modules.items():
            indent = "  " * (name.count(".") + 1) if name else ""
            label = f"{indent}{name.rpartition('.')[2] or 'model'} ({module.kind})"
            ratio = "-" if module.ratio is None else f"{module.ratio:,.2f}"
            inputs = {True: "seen", False: "unseen", None: "-"}[module.seen]
            status = self._status(name) + (f" ({module.note})" if module.note else "")
            rows.append((label, ratio, inputs, status))
        return rows

    def _status(self, name: str) -> str:
        module = self.modules[name]
        if name in self.breaking:
            return "BREAKS"
        if name in self.unjudged:
            return "NOT JUDGED"
        if module.meets:
            return "met, with no parameters of its own" if module.seen is False else "met"
        steps = name.split(".")
        above = (self.modules.get(".".join(steps[:depth])) for depth in range(len(steps)))
        covered = any(parent and parent.meets for parent in above)
        return "covered by a parent" if covered else "not met"

    def _card(self) -> Card:
        if self.meets:
            sentence = (
                "The model meets the requirement: its parts get seen inputs on held-out data."
            )
        elif self.breaking:
            sentence = (
                "The model does not meet the requirement. Parameters are applied to unseen inputs "
                f"in {_listed(self.breaking)}."
            )
        else:
            sentence = "The model is not shown to meet the requirement."
        if self.unjudged:
            sentence += f" Not judged: {_listed(self.unjudged)}."
        if any(self.modules[name].ratio is not None for name in self.unjudged):
            sentence += " The sample cannot tell. If the data has more rows, raise samples."
        return Card(sentence, (), (*self.notes, _KEY, _CAVEAT))


def _listed(names: tuple[str, ...]) -> str:
    more = len(names) - _MOST_NAMED
    shown = ", ".join(repr(name) if name else "the model itself" for name in names[:_MOST_NAMED])
    return f"{shown} and {more:,} more" if more > 0 else shown
