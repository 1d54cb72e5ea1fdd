"""The parts that every study consists of, and helpers to summarise its seeds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Numbers = dict[str, Any]
"""Results as strict JSON. One seed's are saved as they are, so their keys must not change."""

OnProgress = Callable[[float], None]
"""A callback that receives the share of the work that is done, from 0 to 1."""


@dataclass(frozen=True)
class Findings:
    """The summary of all of a study's seeds."""

    table: Sequence[Sequence[str]]
    """The heading, and then the rows."""
    remarks: Sequence[str]
    """Whole sentences, computed from the results."""
    numbers: Numbers
    """The same summary, for programs to read."""


@dataclass(frozen=True)
class Study:
    """An experiment that is run once per seed, and then summarised over its seeds.

    Its functions must be defined at a module's top level, so that other processes can run them.
    """

    settings: Mapping[str, Any]
    """A frozen dataclass for each preset, ``quick`` and ``paper``. ``--set`` changes its fields."""
    load: Callable[[Path | None], Any]
    """``load(data_dir)`` returns the data, which all seeds share and must not change."""
    run: Callable[[Any, int, Any, OnProgress], Numbers]
    """``run(setting, seed, data, on_progress)`` returns one seed's results.

    It is called on one CPU thread, with torch seeded by ``seed``.
    """
    findings: Callable[[Sequence[Numbers]], Findings]
    """``findings(seeds)`` summarises the results of all seeds."""
    draw: Callable[[Sequence[Numbers]], "Figure"]
    """``draw(seeds)`` plots the results of all seeds."""


def no_data(_data_dir: Path | None) -> None:
    """Load nothing, for a study that generates its own data."""


def rounded(value: float | None, digits: int = 4) -> float | None:
    """Round to significant digits, which keeps a seed's file small.

    >>> rounded(0.000123456), rounded(None)
    (0.0001235, None)
    """
    if value is None:
        return None
    return float(f"{value:.{digits}g}")


def pluck(records: Iterable[Numbers], key: str) -> list[Any]:
    """Return each record's value for this key.

    >>> pluck([{"loss": 0.5}, {"loss": 0.7}], "loss")
    [0.5, 0.7]
    """
    return [record[key] for record in records]


def gather(seeds: Iterable[Numbers], key: str) -> list[Any]:
    """Join the lists that the seeds hold under this key.

    >>> gather([{"losses": [1, 2]}, {"losses": [3]}], "losses")
    [1, 2, 3]
    """
    return [item for seed in seeds for item in seed[key]]


def spread(values: Iterable[float | None], form: str = ".2f", *, if_none: str = "-") -> str:
    """Format the mean and, of several values, the standard deviation. ``None`` is skipped.

    >>> spread([0.5, 0.7], ".0%"), spread([0.5, None]), spread([None])
    ('60% ± 14%', '0.50', '-')
    """
    defined = [value for value in values if value is not None]
    if not defined:
        return if_none
    mean = format(fmean(defined), form)
    if len(defined) == 1:
        return mean
    return f"{mean} ± {stdev(defined):{form}}"


def mean_of_defined(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are not ``None``, or ``None`` if there are none."""
    defined = [value for value in values if value is not None]
    if not defined:
        return None
    return fmean(defined)
