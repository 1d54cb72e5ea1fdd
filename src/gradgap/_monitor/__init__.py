"""``measure`` and ``Monitor``: the probe, the statistics and the run's folder, joined."""

from gradgap._monitor.measure import measure
from gradgap._monitor.monitor import Monitor
from gradgap._monitor.recorder import ProbeOptions, Recorder

__all__ = ["Monitor", "ProbeOptions", "Recorder", "measure"]
