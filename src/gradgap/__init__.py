"""Compare a model's training gradient with its held-out gradient while it trains."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from gradgap._errors import GradgapError, GradgapWarning
from gradgap._version import __version__

if _TYPE_CHECKING:
    from gradgap import implicit_bias, splits, theory
    from gradgap._datasets import Batches, Clustered
    from gradgap._monitor import Monitor, measure
    from gradgap._remedies.mixer import Mixer
    from gradgap._remedies.structure import check_structure
    from gradgap._results import Estimate, Measurement
    from gradgap._runs import Run, load
    from gradgap._session import Sum

__all__ = [
    "Batches",
    "Clustered",
    "Estimate",
    "GradgapError",
    "GradgapWarning",
    "Measurement",
    "Mixer",
    "Monitor",
    "Run",
    "Sum",
    "__version__",
    "check_structure",
    "implicit_bias",
    "load",
    "measure",
    "splits",
    "theory",
]

# Imported on first use, so that reading a run does not wait for torch.
_HOMES = {
    "Batches": "_datasets",
    "Clustered": "_datasets",
    "Estimate": "_results",
    "Measurement": "_results",
    "Mixer": "_remedies.mixer",
    "Monitor": "_monitor",
    "Run": "_runs",
    "Sum": "_session",
    "check_structure": "_remedies.structure",
    "load": "_runs",
    "measure": "_monitor",
}


def __getattr__(name: str) -> object:
    if name in ("implicit_bias", "splits", "theory"):
        return _import_module(f"gradgap.{name}")
    if name in _HOMES:
        return getattr(_import_module(f"gradgap.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'gradgap' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
