"""One probe of a run, as it is held in memory."""

import pickle
from dataclasses import dataclass

from gradgap._evidence import Evidence
from gradgap._results import Measurement


@dataclass(frozen=True)
class Record:
    """One probe: its result, and the evidence that pooling needs (``None`` if it failed)."""

    measurement: Measurement
    evidence: Evidence | None


class Packed:
    """A record for a Monitor to keep, with the evidence in one piece of memory.

    Its arrays would be dozens of tiny allocations. Left between the large ones of training, each
    can stop a freed block from being used again, and the process then grows by megabytes.
    """

    def __init__(self, record: Record) -> None:
        self.measurement = record.measurement
        self._evidence = pickle.dumps(record.evidence, protocol=4)  # never stored, or read in

    @property
    def evidence(self) -> Evidence | None:
        evidence: Evidence | None = pickle.loads(self._evidence)
        return evidence
