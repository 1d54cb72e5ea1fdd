"""Which of the many solutions that fit does gradient descent pick, and what can it never reach?"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from gradgap.implicit_bias._bounds import (
    mutual_information_bound,
    pac_bayes_bound,
    stability_bound,
    uniform_convergence_bound,
)
from gradgap.implicit_bias._least_squares import gradient_descent, min_norm
from gradgap.implicit_bias._margin import logistic_descent, max_margin
from gradgap.implicit_bias._row_space import linear_blind_spot

if _TYPE_CHECKING:
    from gradgap.implicit_bias._blind_spot import blind_spot
    from gradgap.implicit_bias._simplicity import simplicity

__all__ = [
    "blind_spot",
    "gradient_descent",
    "linear_blind_spot",
    "logistic_descent",
    "max_margin",
    "min_norm",
    "mutual_information_bound",
    "pac_bayes_bound",
    "simplicity",
    "stability_bound",
    "uniform_convergence_bound",
]


def __getattr__(name: str) -> object:
    """Import the two functions of torch models on first use, so that the rest needs no torch."""
    if name in ("blind_spot", "simplicity"):
        return getattr(_import_module(f"{__name__}._{name}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
