"""Sums of gradients, and their inner products.

Adding is linear and the result is a Gram matrix, and the rest of the probe knows no more than
that. So a sum could as well be a sketch, or be split by layer.
"""

import mmap
import os
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

import torch

from gradgap._errors import GradgapError
from gradgap._evidence import Floats
from gradgap._probe.ranks.team import Team
from gradgap._probe.transfers import on_host

# Columns converted to float64 at a time: few enough to stay in the processor's cache.
_COLUMNS = 4096


class Vectors:
    """``count`` running sums, each as long as the trainable parameters.

    They lie in the host's memory, where they cannot crowd training off an accelerator. In a team,
    ``owners`` gives each sum's rank, which alone adds to it. ``pool`` then leaves each rank with
    some entries of every sum.
    """

    def __init__(
        self,
        parameters: Sequence[torch.Tensor],
        count: int,
        team: Team | None = None,
        owners: Sequence[int] | None = None,
    ) -> None:
        sizes, dtype = _layout(parameters)
        self._team, self._owners = team or Team(), owners or [0] * count
        self._rows = {index: row for row, index in enumerate(self._owned(self._team.place))}
        self._starts = list(accumulate(sizes, initial=0))
        self._sums = _zeros(len(self._rows), sum(sizes), dtype)
        self._first = 0
        """The entry at which this rank's columns begin."""
        self._reached: list[set[int]] = [set() for _ in range(count)]

    def add(self, index: int, gradients: Sequence[torch.Tensor | None], weight: float) -> None:
        """Add a gradient per parameter. ``None`` is that of a parameter that went unused."""
        target = self._sums[self._rows[index]]
        found = {place: value for place, value in enumerate(gradients) if value is not None}
        self._reached[index] |= found.keys()
        for place, gradient in zip(found, on_host(found.values()), strict=True):
            # Only an embedding's kind stays sparse: torch adds others to the wrong part of a view.
            if not (gradient.is_sparse and gradient.dense_dim()):
                gradient = gradient.to_dense()
            if gradient.is_complex():
                gradient = torch.view_as_real(gradient.to_dense().resolve_conj())
            entries = target[self._starts[place] : self._starts[place + 1]].view(gradient.shape)
            entries.add_(gradient.to(entries.dtype), alpha=weight)

    def copy(self, source: int, target: int) -> None:
        self._sums[self._rows[target]] = self._sums[self._rows[source]]
        self._reached[target] = set(self._reached[source])

    def pool(self) -> None:
        """Trade whole sums for equal shares of all sums. Inner products then add over ranks."""
        team = self._team
        if team.size == 1:
            return
        owned = [self._owned(place) for place in range(team.size)]
        if len(set(team.exchange(hash((*self._starts, self._sums.element_size()))))) > 1:
            raise GradgapError(
                "The ranks train different parameters. Freeze and unfreeze alike on all of them."
            )
        reached = team.exchange([sorted(places) for places in self._reached])
        self._reached = [set(reached[owner][i]) for i, owner in enumerate(self._owners)]
        bounds = [self._starts[-1] * place // team.size for place in range(team.size + 1)]
        widths = [stop - start for start, stop in pairwise(bounds)]
        width = widths[team.place]
        shares = _zeros(len(self._owners), width, self._sums.dtype)
        for turn in range(max(map(len, owned))):
            indices = [rank[turn] for rank in owned if turn < len(rank)]
            sends = turn < len(self._sums)
            received = self._sums.new_empty(len(indices), width)
            team.all_to_all(
                received.view(-1),
                [width * (turn < len(rank)) for rank in owned],
                self._sums[turn] if sends else self._sums.new_empty(0),
                widths if sends else [0] * team.size,
            )
            shares[indices] = received
        self._sums, self._first = shares, bounds[team.place]

    def of_parameter(self, place: int) -> tuple[int, torch.Tensor]:
        """This rank's share of one parameter's entries: where it begins, and a row per sum."""
        start, stop = (max(self._starts[i] - self._first, 0) for i in (place, place + 1))
        return max(self._first - self._starts[place], 0), self._sums[:, start:stop]

    def reached(self, indices: Iterable[int]) -> set[int]:
        """The places of the parameters that gave a gradient to any of these sums."""
        return {place for index in indices for place in self._reached[index]}

    def gram(self) -> Floats:
        """All inner products, in float64: the statistics take small differences of them."""
        gram = torch.zeros(len(self._sums), len(self._sums), dtype=torch.float64, device="cpu")
        for columns in self._sums.split(_COLUMNS, dim=1):
            wide = columns.double()
            gram.addmm_(wide, wide.T)
        self._team.add_up(gram)
        # Mirrored, so that the stored half gives back the same matrix bit for bit.
        return (gram.triu() + gram.triu(1).T).numpy()

    def _owned(self, place: int) -> list[int]:
        return [index for index, owner in enumerate(self._owners) if owner == place]


def _zeros(rows: int, columns: int, dtype: torch.dtype) -> torch.Tensor:
    """Straight from the system, and back to it afterwards.

    On the heap, a block that is freed between longer-lived ones may not be used again, and the
    process then grows by one block with each probe.
    """
    if not rows * columns:
        return torch.zeros(rows, columns, dtype=dtype, device="cpu")
    memory = mmap.mmap(-1, rows * columns * dtype.itemsize, access=mmap.ACCESS_COPY)
    return torch.frombuffer(memory, dtype=dtype).view(rows, columns)


def _layout(parameters: Sequence[torch.Tensor]) -> tuple[list[int], torch.dtype]:
    """The real numbers per parameter, and a type that is float32 or better and holds them all."""
    wide = any(p.dtype in (torch.float64, torch.complex128) for p in parameters)
    sizes = [p.numel() * (2 if p.is_complex() else 1) for p in parameters]
    return sizes, torch.float64 if wide else torch.float32


def require_room(parameters: Sequence[torch.Tensor], count: int) -> None:
    """Refuse before the system runs out of memory and kills the training process."""
    sizes, dtype = _layout(parameters)
    needed = count * sum(sizes) * dtype.itemsize
    try:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):  # Windows
        return
    if needed > memory / 2:
        raise GradgapError(
            f"The chunk gradients of {sum(sizes):,} trainable parameters need "
            f"{needed / 2**30:,.1f} GiB, over half of this machine's {memory / 2**30:,.1f} GiB. "
            "Freeze part of the model, or measure on a machine with more memory."
        )
