"""What the user asked for, as typed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gradgap._errors import GradgapError

RULES = ("automatic", "cyclic", "mcd", "random")
CLASSIFICATION, REGRESSION, SEQUENCE = TASKS = ("classification", "regression", "sequence")


@dataclass(frozen=True)
class Options:
    """Each field is the flag of that name. A sequence holds a flag that was repeated."""

    data: Path
    held_out: Path | None = None
    target: str | None = None
    factors: Sequence[str] = ()
    hold_out: Sequence[str] = ()
    rule: str | None = None
    share: float | None = None
    cluster: str | None = None
    seed: int = 0

    task: str | None = None
    source: str | None = None
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    image_dir: Path | None = None

    header: bool | None = None
    columns: str | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    missing: str | None = None

    def __post_init__(self) -> None:
        for flag, value, known in [
            ("--rule", self.rule, RULES),
            ("--task", self.task, TASKS),
            ("--decimal", self.decimal, (".", ",")),
        ]:
            if value is not None and value not in known:
                choices = ", ".join(map(repr, known))
                raise GradgapError(f"{flag} cannot be {value!r}. Choose from {choices}.")
        ways = {"--held-out": self.held_out, "--hold-out": self.hold_out, "--rule": self.rule}
        if len(given := [flag for flag, value in ways.items() if value]) > 1:
            raise GradgapError(
                f"{given[0]} and {given[1]} each say which rows to hold out. Pass only one."
            )
        if self.share is not None and (self.held_out or self.hold_out):
            raise GradgapError(
                f"{given[0]} says which rows to hold out, so --share has no effect. Leave it out."
            )
        if self.share is not None and not 0 < self.share < 1:
            raise GradgapError(f"--share is {self.share:g}. Pass a part of 1, such as 0.2 for 20%.")
