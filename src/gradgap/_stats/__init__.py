"""The statistics: estimates, intervals and tests, computed from a probe's ``Evidence``.

Nothing here sees a model or a tensor. Start reading at ``conclusions``. As in ``theory``, g is the
mean gradient of the training data, h is that of another data set, and ``gg``, ``gh`` and ``hh``
are their inner products. docs/research/methods.md explains the methods.
"""

from gradgap._stats.conclusions import failed_measurement, measurement, overview, windows
from gradgap._stats.drop import is_settled

__all__ = ["failed_measurement", "is_settled", "measurement", "overview", "windows"]
