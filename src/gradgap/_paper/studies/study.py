"""What a study is. The catalogue names a module for each, which holds it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Numbers = dict[str, Any]
"""What one seed gave, as strict JSON."""

Report = Callable[[float], None]
"""Is told the share of the work that is done."""


@dataclass(frozen=True)
class Findings:
    """What all seeds show together."""

    table: Sequence[Sequence[str]]
    """The heading, and then the rows."""
    remarks: Sequence[str]
    """Whole sentences, worked out from the numbers."""
    numbers: Numbers
    """The same for programs."""


@dataclass(frozen=True)
class Study:
    """Its functions are defined at a module's top level, so that other processes can run them."""

    settings: Mapping[str, Any]
    """Per preset, a frozen dataclass of numbers and words. ``--set`` changes its fields."""
    load: Callable[[Path | None], Any]
    """``load(data_dir)`` gives the data, which all seeds share and must not change."""
    run: Callable[[Any, int, Any, Report], Numbers]
    """``run(setting, seed, data, report)``, on one CPU thread, with torch seeded by ``seed``."""
    findings: Callable[[Sequence[Numbers]], Findings]
    draw: Callable[[Sequence[Numbers]], "Figure"]


def rounded(value: float | None, digits: int = 4) -> float | None:
    """To significant digits, which keeps a seed's file small.

    >>> rounded(0.000123456), rounded(None)
    (0.0001235, None)
    """
    return None if value is None else float(f"{value:.{digits}g}")


def spread(values: Sequence[float], form: str = ".2f") -> str:
    """The mean and, of several values, the standard deviation.

    >>> spread([0.5, 0.7], ".0%"), spread([0.5])
    ('60% ± 14%', '0.50')
    """
    mean = format(fmean(values), form)
    return f"{mean} ± {stdev(values):{form}}" if len(values) > 1 else mean
