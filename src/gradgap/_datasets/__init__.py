"""The forms in which users give their data, read as numbered rows, and samples of those."""

from gradgap._datasets.control import control_fault
from gradgap._datasets.data_sets import data_notes, default_batch_size, read_data_sets
from gradgap._datasets.forms import Clustered, as_rows, names_data_sets
from gradgap._datasets.overlap import overlap_notes
from gradgap._datasets.rows import Columns, Examples, Indices, Part, Rows, reading
from gradgap._datasets.sampling import (
    Chunk,
    MemberSampler,
    Sampler,
    covers,
    derived_generator,
    derived_seed,
    drawn,
    first_row,
    fixed_sample,
)
from gradgap._datasets.streams import Batches

__all__ = [
    "Batches",
    "Chunk",
    "Clustered",
    "Columns",
    "Examples",
    "Indices",
    "MemberSampler",
    "Part",
    "Rows",
    "Sampler",
    "as_rows",
    "control_fault",
    "covers",
    "data_notes",
    "default_batch_size",
    "derived_generator",
    "derived_seed",
    "drawn",
    "first_row",
    "fixed_sample",
    "names_data_sets",
    "overlap_notes",
    "read_data_sets",
    "reading",
]
