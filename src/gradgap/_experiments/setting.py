"""How an experiment trains and measures, and how a user changes that."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from gradgap._errors import GradgapError


@dataclass(frozen=True)
class Setting:
    """The defaults are the paper's, where it states one (appendix B.2)."""

    samples: int
    """Rows per data set and probe."""
    layers: int | None
    """``None`` for a model of fixed depth."""
    steps: int = 2000
    minutes: float | None = None
    """Training ends after this long, even if steps are left."""
    batch_size: int = 256
    optimizer: str = "adam"
    learning_rate: float = 0.001
    every: int = 1
    mode: Literal["eval", "train"] = "eval"
    scored: int = 5000
    """The most rows per data set on which accuracy is counted."""
    twin: bool = False
    """Whether to train a second model on all of the data, for Figure 1."""
    threads: int = 1
    """Sums are rounded differently on other thread counts, so this is part of the setting."""

    @property
    def rows_per_step(self) -> float:
        """The rows that a step trains on, plus its share of a probe's three samples."""
        return self.batch_size + 3 * self.samples / self.every

    def differences(self, other: "Setting", *, essential: bool = False) -> dict[str, Any]:
        """Our values, where the other's differ. ``essential`` leaves out those that do not change
        what a probe at a given step finds."""
        ignored = ("steps", "minutes", "every", "scored", "twin", "threads") if essential else ()
        return {
            name: value
            for name, value in asdict(self).items()
            if value != getattr(other, name) and name not in ignored
        }


_Parser = tuple[Callable[[str], Any], str]


def _whole(least: int, most: int = 10**9) -> _Parser:
    def parse(text: str) -> int | None:
        return int(text) if least <= int(text) <= most else None

    return parse, f"a whole number from {least} to {most:,}"


def _one_of(**choices: Any) -> _Parser:
    return lambda text: choices.get(text.lower()), " or ".join(choices)


def _positive(text: str) -> float | None:
    return float(text) if 0 < float(text) < math.inf else None


_PARSERS: dict[str, _Parser] = {
    "steps": _whole(1),
    "minutes": (_positive, "a number above 0"),
    "batch_size": _whole(2, 2**16),
    "optimizer": _one_of(adam="adam", adamw="adamw", sgd="sgd", momentum="momentum"),
    "learning_rate": (_positive, "a number above 0"),
    "every": _whole(1),
    "samples": _whole(8),
    "mode": _one_of(eval="eval", train="train"),
    "layers": _whole(1, 100),
    "scored": _whole(1),
    "twin": _one_of(true=True, false=False),
    "threads": _whole(1, 1024),
}


def stored_setting(fields: Mapping[str, Any]) -> Setting:
    """From a summary. Raises ``ValueError`` or ``KeyError`` for what ``--set`` would refuse."""
    values = dict(fields)
    for name, value in fields.items():
        if value is not None or name not in ("layers", "minutes"):
            # Some JSON tools write 128 as 128.0.
            values[name] = _PARSERS[name][0](str(value).removesuffix(".0"))
            if values[name] is None:
                raise ValueError(f"its {name} is not {_PARSERS[name][1]}")
    return Setting(**values)


def spelled_value(value: Any) -> str:
    """A stored value, as ``--set`` takes it.

    >>> spelled_value([0.5, 1]), spelled_value(None)
    ('0.5,1', 'None')
    """
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def spelled(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={spelled_value(value)}" for name, value in values.items())


def parted(assignment: str) -> tuple[str, str]:
    """A setting's name, and the text of its value."""
    name, _, text = assignment.partition("=")
    return name.strip().replace("-", "_"), text.strip()


def parse_changes(assignments: Sequence[str]) -> dict[str, Any]:
    """What ``--set`` was given, as fields of a ``Setting``.

    >>> parse_changes(["every=10", "learning-rate=1e-2"])
    {'every': 10, 'learning_rate': 0.01}
    """
    changes = {}
    for assignment in assignments:
        name, text = parted(assignment)
        if name not in _PARSERS:
            raise GradgapError(
                f"--set {assignment} names no setting. Pass NAME=VALUE, where NAME is one of "
                f"{', '.join(_PARSERS)}."
            )
        parse, expected = _PARSERS[name]
        try:
            changes[name] = parse(text)
        except ValueError:
            changes[name] = None
        if changes[name] is None:
            raise GradgapError(f"--set gives {name} the value {text!r}. Pass {expected}.")
    return changes
