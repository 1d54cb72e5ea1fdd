"""Reads each form in which users give their data as numbered ``Rows``, and samples from those."""

from gradgap._datasets.batches import Batches
from gradgap._datasets.control import control_fault
from gradgap._datasets.forms import (
    Clustered,
    as_rows,
    member_lengths,
    names_data_sets,
    positions_as_passed,
    read_data_sets,
)
from gradgap._datasets.joined import join_batches, joined
from gradgap._datasets.overlap import data_notes, overlap_notes
from gradgap._datasets.rows import (
    Columns,
    Examples,
    Indices,
    Part,
    Rows,
    default_batch_size,
    first_row,
    reading,
)
from gradgap._datasets.sampling import (
    BlockCut,
    Chunk,
    ChunkSampler,
    MemberSampler,
    covers,
    derived_generator,
    derived_seed,
    fixed_sample,
    sample_rows,
)

__all__ = [
    "Batches",
    "BlockCut",
    "Chunk",
    "ChunkSampler",
    "Clustered",
    "Columns",
    "Examples",
    "Indices",
    "MemberSampler",
    "Part",
    "Rows",
    "as_rows",
    "control_fault",
    "covers",
    "data_notes",
    "default_batch_size",
    "derived_generator",
    "derived_seed",
    "first_row",
    "fixed_sample",
    "join_batches",
    "joined",
    "member_lengths",
    "names_data_sets",
    "overlap_notes",
    "positions_as_passed",
    "read_data_sets",
    "reading",
    "sample_rows",
]
