"""How a column has shifted. Each phrase follows the column's name."""

from collections.abc import Sequence

from gradgap._report.text import shortened

_LONGEST_LEVEL = 20


def outside_range(share: float, reach: Sequence[str], before: Sequence[str]) -> str:
    ranges = f"{' to '.join(reach)}, against {' to '.join(before)}"
    return f"is outside training's range in {_percent(share)} of the rows: {ranges}"


def unseen_levels(share: float, examples: Sequence[str]) -> str:
    named = " and ".join(map(_level, examples))
    return f"has unseen levels in {_percent(share)} of the rows, such as {named}"


def missing(share: float, before: float) -> str:
    return f"is missing in {_percent(share)} of the rows, against {_percent(before)} in training"


def constant(value: str) -> str:
    return f"is always {value}, but varies in training"


def constant_level(level: str) -> str:
    return constant(_level(level))


def values(quartiles: Sequence[str], before: Sequence[str]) -> str:
    return f"has its middle half from {' to '.join(quartiles)}, against {' to '.join(before)}"


def mean(has_risen: bool, value: str, before: str) -> str:
    return f"{'rose' if has_risen else 'fell'} from a mean of {before} to {value}"


def shares(level: str, share: float, before: float) -> str:
    return f"is {_level(level)} in {_percent(share)} of the rows, against {_percent(before)}"


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < min(share, 1 - share) < 0.1 else f"{share:.0%}"


def _level(level: str) -> str:
    return f'"{shortened(level, _LONGEST_LEVEL)}"'
