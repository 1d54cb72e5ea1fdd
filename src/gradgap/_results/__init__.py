"""Results as frozen dataclasses, and the rules that decide a finding from their numbers.

All wording is in ``_report``. A result's ``__str__`` and ``_repr_html_`` import it when they are
called, so that this package loads the standard library alone.
"""

from gradgap._results.estimate import Estimate
from gradgap._results.measurement import Measurement
from gradgap._results.overview import Overview, Window
from gradgap._results.verdict import NO_CONTROL, NOT_DETECTED, SYSTEMATIC, UNFIT_CONTROL, Outcome

__all__ = [
    "NOT_DETECTED",
    "NO_CONTROL",
    "SYSTEMATIC",
    "UNFIT_CONTROL",
    "Estimate",
    "Measurement",
    "Outcome",
    "Overview",
    "Window",
]
