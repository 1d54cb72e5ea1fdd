"""Find out whether a PyTorch model is worse on other data, where, why, and what helps."""

import random as _random
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from gradgap._errors import GradgapError, GradgapWarning
from gradgap._version import __version__

if _TYPE_CHECKING:
    from gradgap import implicit_bias, splits, theory
    from gradgap._check import check
    from gradgap._datasets import Batches, Clustered
    from gradgap._diagnose import diagnose
    from gradgap._monitor import Monitor, measure
    from gradgap._remedies.mixer import Mixer
    from gradgap._remedies.structure import check_structure
    from gradgap._results import Estimate, Measurement
    from gradgap._results.diagnosis import Diagnosis
    from gradgap._runs import Run, load
    from gradgap._session import Sum

__all__ = [
    "Batches",
    "Clustered",
    "Diagnosis",
    "Estimate",
    "GradgapError",
    "GradgapWarning",
    "Measurement",
    "Mixer",
    "Monitor",
    "Run",
    "Sum",
    "__version__",
    "check",
    "check_structure",
    "diagnose",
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
    "Diagnosis": "_results.diagnosis",
    "Estimate": "_results",
    "Measurement": "_results",
    "Mixer": "_remedies.mixer",
    "Monitor": "_monitor",
    "Run": "_runs",
    "Sum": "_session",
    "check": "_check",
    "check_structure": "_remedies.structure",
    "diagnose": "_diagnose",
    "load": "_runs",
    "measure": "_monitor",
}


def __getattr__(name: str) -> object:
    if name in ("implicit_bias", "splits", "theory"):
        return _import(name)
    if name in _HOMES:
        return getattr(_import(_HOMES[name]), name)
    raise AttributeError(f"module 'gradgap' has no attribute {name!r}")


def _import(module: str) -> object:
    """Import a module in the middle of a user's program. Some libraries draw numbers on import."""
    state = _random.getstate()
    try:
        return _import_module(f"gradgap.{module}")
    finally:
        _random.setstate(state)


def __dir__() -> list[str]:
    return sorted(__all__)
