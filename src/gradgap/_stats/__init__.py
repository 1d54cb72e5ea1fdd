"""Gram matrices and scores → estimates, intervals and tests. Nothing here sees a tensor."""

from gradgap._stats.conclusions import failed_measurement, measurement, overview, windows
from gradgap._stats.drop import is_settled

__all__ = ["failed_measurement", "is_settled", "measurement", "overview", "windows"]
