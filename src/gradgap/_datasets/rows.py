"""A data set as gradgap sees it: numbered rows, any of which can be made into a batch."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Subset, TensorDataset, default_collate
from torch.utils.data._utils.collate import collate_tensor_fn, default_collate_fn_map

from gradgap._errors import GradgapError, describe
from gradgap._evidence import Floats
from gradgap._options import BATCH_SIZE
from gradgap._trees import ARRAYS, map_leaves, private_copy

Indices = NDArray[np.intp]

NUMERIC_KINDS = "biufc"
"""The kinds of NumPy dtype that hold numbers: boolean, signed, unsigned, float and complex."""

# index_select lacks kernels for some of the rarer dtypes.
_COMMON_DTYPES = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.bfloat16, torch.float16, torch.float32, torch.float64),
}


@dataclass(frozen=True, eq=False)
class Examples:
    """Some rows of a map-style dataset or a list, which are loaded one by one and collated."""

    dataset: Any
    indices: Indices
    """Each row's index in the dataset."""
    collate: Callable[[list[Any]], Any] = default_collate
    buckets: Indices | None = None
    """Each row's bucket: a set of rows that the batch sampler batches only with each other."""

    def __len__(self) -> int:
        return len(self.indices)

    def batch(self, rows: Indices) -> Any:
        """Return a batch of these rows, which shares no memory with the user's data."""
        if self.collate is not default_collate:
            # The user's collate function may write into its examples, or hand them on as they are.
            return self.collate(private_copy(self._load(rows)))
        batch = _batch_of_tensor_dataset(self.dataset, self.indices[rows])
        if batch is None:
            return default_collate(self._load(rows))
        return batch

    def fixed(self, rows: Indices) -> "Examples":
        """Return these rows loaded once, so that a random transform gives the same ones each time.

        A ``__getitems__`` may give a whole batch, which cannot be cut up. Such rows are not kept.
        """
        examples = self._load(rows)
        buckets = None if self.buckets is None else self.buckets[rows]
        if isinstance(examples, list) and len(examples) == len(rows):
            return Examples(examples, np.arange(len(rows)), self.collate, buckets)
        return Examples(self.dataset, self.indices[rows], self.collate, buckets)

    def _load(self, rows: Indices) -> Any:
        indices = self.indices[rows].tolist()
        if getattr(self.dataset, "__getitems__", None):
            return self.dataset.__getitems__(indices)
        return [self.dataset[index] for index in indices]


@dataclass(frozen=True, eq=False)
class Columns:
    """Rows in the shape of one large batch: a tree of tensors, arrays and lists of one length."""

    tree: Any
    length: int
    streamed: bool = False
    """Whether they were read off a stream, whose random transforms have been applied once."""
    totals: dict[int, Any] = field(default_factory=dict)
    """The columns of which a batch holds only the sum, such as its count of tokens.

    Each key is a position among the leaves. Its value is one such sum, in the user's own type.
    """

    def __len__(self) -> int:
        return self.length

    def batch(self, rows: Indices) -> Any:
        """Return a batch of these rows, which shares no memory with the user's data."""
        positions = itertools.count()

        def take(column: Any) -> Any:
            example_total = self.totals.get(next(positions))
            if example_total is None:
                return _take_rows(column, rows)
            return _in_type_of(example_total, int(column[rows].sum()))

        return map_leaves(take, self.tree)


Part = Examples | Columns
"""Consecutive rows of a data set that are stored and batched in one way."""


@dataclass(frozen=True, eq=False)
class Rows:
    """A data set, as numbered rows. A row is one example.

    The rows of its parts are numbered end to end, and no batch mixes two parts.
    """

    parts: tuple[Part, ...]
    batch_size: int | None = None
    """The size of the user's own batches, where that is known."""
    clusters: list[Any] | None = None
    """An id per row. Rows with the same id are not independent, and so stay in one block."""
    order: Indices | None = None
    """Each row's position in the data as the user passed it, if that differs."""
    weights: Floats | None = None
    """How often a sampler draws each row, unless all are alike. Above 0, with a mean of 1."""
    complete: bool = True
    """False if these rows are only the start of a stream."""
    loaded_from: Examples | None = None
    """The map-style dataset behind these rows, if they are batches read off a DataLoader."""
    notes: tuple[str, ...] = ()
    """What the user should know about the way in which the data was read."""
    members: dict[str, "Rows"] = field(default_factory=dict)
    """The named data sets that this one is made of, in order, if it was given as a dict."""

    def __len__(self) -> int:
        return sum(len(part) for part in self.parts)

    def batches(self, rows: Indices, batch_size: int) -> Iterator[tuple[Part, Indices]]:
        """Cut ``rows`` into the fewest batches, of even size, that mix no parts or buckets.

        Yields each batch's part, and its rows in that part's own numbering.
        """
        start = 0
        for part in self.parts:
            stop = start + len(part)
            own = rows
            if len(self.parts) > 1:
                own = rows[(rows >= start) & (rows < stop)] - start
            for bucket in _split_by_bucket(part, own):
                if len(bucket) <= batch_size:
                    yield part, bucket
                    continue
                for batch in np.array_split(bucket, math.ceil(len(bucket) / batch_size)):
                    yield part, batch
            start = stop

    def training_batch(self, size: int, generator: np.random.Generator) -> tuple[Part, Indices]:
        """Draw one batch of up to ``size`` rows, as training would draw it.

        Its part and bucket are chosen by their share of the draws. Rows with weights may repeat.
        """
        buckets, cumulative_weights = self._buckets
        (chosen,) = _draw_by_weight(cumulative_weights, 1, generator)
        bucket = buckets[chosen]
        if bucket.cumulative_weights is None:
            rows = generator.choice(bucket.rows, min(size, len(bucket.rows)), replace=False)
        else:
            rows = bucket.rows[_draw_by_weight(bucket.cumulative_weights, size, generator)]
        return bucket.part, rows

    @cached_property
    def _buckets(self) -> tuple[list["_Bucket"], Floats]:
        """The buckets of all parts, and the running sum of the buckets' weights."""
        buckets = []
        totals = []
        start = 0
        for part in self.parts:
            for rows in _split_by_bucket(part, np.arange(len(part))):
                if self.weights is None:
                    buckets.append(_Bucket(part, rows, None))
                    totals.append(len(rows))
                else:
                    cumulative = np.cumsum(self.weights[start + rows])
                    buckets.append(_Bucket(part, rows, cumulative))
                    totals.append(cumulative[-1])
            start += len(part)
        return buckets, np.cumsum(totals, dtype=float)


@dataclass(frozen=True, eq=False)
class _Bucket:
    """Rows of one part that may share a batch."""

    part: Part
    rows: Indices
    cumulative_weights: Floats | None


def first_row(data: Rows, part: Part) -> int:
    """Return the number that a part's first row has in the data set."""
    earlier = itertools.takewhile(lambda other: other is not part, data.parts)
    return sum(map(len, earlier))


def default_batch_size(data: Iterable[Rows]) -> int:
    """Return the smallest of the user's own batch sizes, since that is known to fit in memory."""
    return min((rows.batch_size for rows in data if rows.batch_size), default=BATCH_SIZE)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Name the data set in any error that the user's dataset or collate function raises."""
    try:
        yield
    except GradgapError:
        raise
    except Exception as error:
        raise GradgapError(
            f"Reading {name} raised {describe(error)}. Check that a plain loop can read all of "
            "it. If its examples need padding, pass a DataLoader that has your collate_fn."
        ) from error


def _draw_by_weight(cumulative: Floats, size: int, generator: np.random.Generator) -> Indices:
    """Draw positions with replacement, given the running sum of their weights."""
    points = generator.uniform(0, cumulative[-1], size)
    return np.searchsorted(cumulative[:-1], points, side="right")


def _split_by_bucket(part: Part, rows: Indices) -> list[Indices]:
    """Split some rows of a part into lists that may share a batch. None of them is empty."""
    if not len(rows):
        return []
    if not isinstance(part, Examples) or part.buckets is None:
        return [rows]
    rows = rows[np.argsort(part.buckets[rows], kind="stable")]
    boundaries = 1 + np.flatnonzero(np.diff(part.buckets[rows]))
    return np.split(rows, boundaries)


def _batch_of_tensor_dataset(dataset: Any, indices: Indices) -> list[torch.Tensor] | None:
    """Return ``default_collate([dataset[i] for i in indices])``, indexing each tensor only once.

    This serves a ``TensorDataset`` and its ``Subset``s. Wherever the result could differ from the
    plain way's, if only in its strides or its error, it returns ``None``.
    """
    while type(dataset) is Subset:
        if isinstance(dataset.indices, ARRAYS):
            indices = np.array(dataset.indices[indices].tolist())
        elif type(dataset.indices) in (list, range):
            chosen = [dataset.indices[index] for index in indices.tolist()]
            if not all(isinstance(index, int | np.integer) for index in chosen):
                return None
            indices = np.array(chosen)
        else:
            return None
        if indices.dtype.kind != "i" or indices.ndim != 1:
            return None
        dataset = dataset.dataset
    if type(dataset) is not TensorDataset or not _collates_tensors_as_shipped():
        return None
    if not all(map(_is_plain_tensor, dataset.tensors)):
        return None
    length = min(len(tensor) for tensor in dataset.tensors)
    if indices.min() < 0 or indices.max() >= length:
        return None
    index = torch.from_numpy(indices.astype(np.int64))
    return [tensor.index_select(0, index.to(tensor.device)) for tensor in dataset.tensors]


def _collates_tensors_as_shipped() -> bool:
    """Return whether the user has left alone what ``default_collate`` does with such examples."""
    rules = default_collate_fn_map
    has_rule_for_tuples = any(issubclass(tuple, kind) for kind in rules)
    return rules.get(torch.Tensor) is collate_tensor_fn and not has_rule_for_tuples


def _is_plain_tensor(value: Any) -> bool:
    if type(value) is not torch.Tensor or value.layout != torch.strided or value.is_nested:
        return False
    return value.dtype in _COMMON_DTYPES and value.is_contiguous() and not value.requires_grad


def _take_rows(column: Any, rows: Indices) -> Any:
    """Copy these rows of a column. A leaf that is no column is the same for all rows."""
    if isinstance(column, torch.Tensor) and column.ndim:
        index = torch.as_tensor(rows, device=column.device)
        if column.requires_grad:
            return column.detach().index_select(0, index).requires_grad_()
        return column.index_select(0, index)
    if isinstance(column, np.ndarray) and column.ndim:
        if column.dtype.kind not in NUMERIC_KINDS:
            return private_copy(column[rows].tolist())
        native_order = column.dtype.newbyteorder("=")
        return torch.from_numpy(np.asarray(column[rows], dtype=native_order))
    if isinstance(column, list | tuple):
        return type(column)(column[row] for row in rows)
    return private_copy(column)


def _in_type_of(example: Any, number: int) -> Any:
    if isinstance(example, torch.Tensor):
        return example.new_tensor(number)
    if isinstance(example, np.ndarray):
        return np.array(number, example.dtype)
    return type(example)(number)
