"""The data sets of one call: read together, with the batch size and the notes that they share."""

from collections.abc import Iterable, Mapping
from typing import Any

from gradgap._datasets.forms import as_rows
from gradgap._datasets.overlap import MISLED, overlap_notes
from gradgap._datasets.rows import Rows
from gradgap._datasets.sampling import derived_seed
from gradgap._evidence import CONTROL
from gradgap._options import BATCH_SIZE


def read_data_sets(given: Mapping[str, Any], seed: int) -> dict[str, Rows]:
    """A control of ``None`` is left out."""
    return {
        name: as_rows(data, name, derived_seed(seed, name, "stream"))
        for name, data in given.items()
        if name != CONTROL or data is not None
    }


def default_batch_size(data: Iterable[Rows]) -> int:
    """The smallest of the user's own, since that is known to fit in memory."""
    return min((rows.batch_size for rows in data if rows.batch_size), default=BATCH_SIZE)


def data_notes(data: Mapping[str, Rows], misled: str = MISLED) -> list[str]:
    """``misled`` names the results that rows in two data sets would spoil."""
    return [*(note for rows in data.values() for note in rows.notes), *overlap_notes(data, misled)]
