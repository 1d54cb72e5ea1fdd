"""``measure`` and ``Monitor``: the probe, the statistics and the run's folder, joined."""

from gradgap._monitor.measure import measure
from gradgap._monitor.monitor import Monitor

__all__ = ["Monitor", "measure"]
