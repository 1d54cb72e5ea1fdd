"""Gram matrices → estimates, intervals and tests. Nothing here sees a tensor."""

from gradgap._stats.conclusions import failed_measurement, measurement, overview, windows

__all__ = ["failed_measurement", "measurement", "overview", "windows"]
