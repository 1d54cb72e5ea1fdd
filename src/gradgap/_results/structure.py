"""The result of ``check_structure``."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gradgap._results.strict_json import encode

LIMIT = 1.25
"""The largest ratio at which inputs count as seen."""


@dataclass(frozen=True)
class ModuleResult:
    """Whether one module's held-out inputs are like those that it got in training."""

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
    """Whether a model meets the requirement that its parameters are applied to seen inputs only."""

    meets: bool
    """True only if no module breaks the requirement, and none is left unjudged."""
    breaking: tuple[str, ...]
    """The modules that apply parameters to unseen inputs."""
    unjudged: tuple[str, ...]
    """The modules on which the answer depends, and whose inputs could not be judged."""
    modules: Mapping[str, ModuleResult]
    """By name, as in ``named_modules``. The model itself is ``""``."""
    rows: Mapping[str, int]
    """How many were drawn from each data set."""
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return every field, ready for strict JSON: an infinite ratio is ``"inf"``."""
        return dict(encode(self))

    def __str__(self) -> str:
        from gradgap._report.structure import structure_text

        return structure_text(self)

    def __repr__(self) -> str:
        from gradgap._report.structure import structure_repr

        return structure_repr(self)

    def _repr_html_(self) -> str:
        from gradgap._report.structure import structure_html

        return structure_html(self)
