"""The flags of ``gradgap check`` and ``gradgap split``."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gradgap._errors import GradgapError

if TYPE_CHECKING:
    from pandas import DataFrame

RULES = ("automatic", "cyclic", "mcd", "random")

CLASSIFICATION = "classification"
REGRESSION = "regression"
SEQUENCE = "sequence"
TASKS = (CLASSIFICATION, REGRESSION, SEQUENCE)


@dataclass(frozen=True, eq=False)
class Options:
    """The flags as the user typed them. A flag that may be repeated is a sequence."""

    data: "Path | DataFrame"
    held_out: "Path | DataFrame | None" = None
    target: str | None = None
    factors: Sequence[str] = ()
    hold_out: Sequence[str] = ()
    each: Sequence[str] = ()
    rule: str | None = None
    share: float | None = None
    cluster: str | None = None
    seed: int = 0

    task: str | None = None
    source: str | None = None
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    image_dir: Path | None = None
    metric: str | None = None
    steps: int | None = None
    repeats: int | None = None
    samples: int | None = None

    header: bool | None = None
    header_row: int | None = None
    columns: str | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    missing: str | None = None

    def __post_init__(self) -> None:
        _check_choice("--rule", self.rule, RULES)
        _check_choice("--task", self.task, TASKS)
        _check_choice("--decimal", self.decimal, (".", ","))
        if self.header is False and self.header_row is not None:
            raise GradgapError("--header-row and --no-header contradict each other. Pass only one.")
        has_held_out = self.held_out is not None
        flags = {
            "--held-out": has_held_out,
            "--hold-out": self.hold_out,
            "--each": self.each,
            "--rule": self.rule,
        }
        given = [flag for flag, value in flags.items() if value]
        if len(given) > 1:
            raise GradgapError(
                f"{given[0]} and {given[1]} each say which rows to hold out. Pass only one."
            )
        if self.share is None:
            return
        if has_held_out or self.hold_out or self.each:
            raise GradgapError(
                f"{given[0]} says which rows to hold out, so --share has no effect. Leave it out."
            )
        if not 0 < self.share < 1:
            raise GradgapError(f"--share is {self.share:g}. Pass a part of 1, such as 0.2 for 20%.")


def _check_choice(flag: str, value: str | None, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        listed = ", ".join(map(repr, choices))
        raise GradgapError(f"{flag} cannot be {value!r}. Choose from {listed}.")
