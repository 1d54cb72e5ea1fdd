"""The inner products of some data sets' pieces → the evidence about two or three of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from gradgap._datasets.rows import Rows
from gradgap._datasets.sampling import Chunk
from gradgap._errors import NotFinite
from gradgap._evidence import BLOCKS, Contrast, Evidence, Floats, Sample, Scores, Slopes
from gradgap._probe.pieces import Design, Piece, Use
from gradgap._session.sums.totals import made_exact

# A sample that is likely to hold this many of the unknown outliers shows their effect itself.
_ENOUGH_OUTLIERS = 8


@dataclass(frozen=True, eq=False)
class Collected:
    """All ranks hold the same, so they draw the same evidence from it, or the same error."""

    data: Mapping[str, Rows]
    chunks: Mapping[str, list[Chunk]]
    design: Design
    floor: float
    """Below this mean loss, the gradient is mostly rounding error."""
    pieces: Sequence[Piece]
    losses: Floats
    counts: Floats
    grams: Floats
    """Layers × pieces × pieces. Without named ``layers``, the model is one."""
    layers: Sequence[str]
    sketch: int | None
    mended: Mapping[str, int]
    """The sketched data sets whose whole gradients were kept too, and their places in ``exact``."""
    exact: Floats | None
    slopes: Slopes | None
    unused: Sequence[nn.Parameter]
    """The parameters that got no gradient."""

    def evidence(self, roles: Mapping[str, str], tested: Sequence[str] = ()) -> Evidence:
        """``roles`` says which data set stands for the training data, and so on.

        ``tested`` names the held-out side of the test and the control, if there is one.
        """
        names = list(roles.values())
        self._require_finite([*names, *tested])
        samples = {role: self._sample(name) for role, name in roles.items()}
        grams = self._grams_of(np.vstack([self._estimating(name) for name in names]))
        known = {
            place: sample.counts
            for place, sample in enumerate(samples.values())
            if names[place] in self.mended
        }
        if self.exact is not None:
            totals = [self.mended.get(name, 0) for name in names]
            for gram, exact in zip(grams, self.exact[:, totals][:, :, totals], strict=True):
                gram[:] = made_exact(gram, known, exact)
        return Evidence(
            samples,
            _mirrored(grams.sum(axis=0)),
            self._contrast(tested) if tested else None,
            self.slopes,
            self.sketch,
            {name: _mirrored(grams[number]) for number, name in enumerate(self.layers)},
        )

    def _require_finite(self, names: Sequence[str]) -> None:
        own = [(i, piece.name) for i, piece in enumerate(self.pieces) if piece.name in names]
        for index, name in own:
            require_finite(self.losses[index], name)
        for index, name in own:
            if not np.isfinite(self.grams[:, index, index].sum()):
                raise NotFinite(f"The gradient on {name} is not finite (NaN or infinite).")

    def scores(self, name: str) -> Scores:
        """The losses of a tested data set's chunks, as they were drawn."""
        adding = self._adding(name, Use.DROP)
        rows = adding @ [len(piece.rows) for piece in self.pieces]
        return Scores(self._total(adding, self.losses), self._total(adding, self.counts), rows)

    def _adding(self, name: str, use: Use) -> Floats:
        """The matrix that adds up one data set's pieces to its chunks."""
        adding = np.zeros((BLOCKS, len(self.pieces)))
        for column, piece in enumerate(self.pieces):
            if piece.name == name and use in piece.use:
                adding[piece.chunk, column] = 1
        return adding

    def _grams_of(self, adding: Floats) -> Floats:
        # Only the pieces in use, since another's NaN would spread.
        used = adding.any(axis=0)
        grams: Floats = adding[:, used] @ self.grams[:, used][:, :, used] @ adding[:, used].T
        return grams

    def _total(self, adding: Floats, values: Floats) -> Floats:
        used = adding.any(axis=0)
        totals: Floats = adding[:, used] @ values[used]
        return totals

    def _estimating(self, name: str) -> Floats:
        """The matrix that gives chunks whose spread is the error of their mean.

        If a random loss ran twice on a share f of the rows, the rows' own spread is an error only
        for the 1 − f that were not drawn, but the noise is one for all. So each chunk's deviation
        shrinks by √(1 − f), and gets √f of the difference of its two runs, which is noise alone.
        """
        adding, chunks, data = self._adding(name, Use.ESTIMATE), self.chunks[name], self.data[name]
        if not self.design.is_repeated(name, chunks, data):
            return adding
        drawn = sum(len(chunk.rows) for chunk in chunks) / len(data)
        differences = adding * [-1 if piece.repeat else 1 for piece in self.pieces]
        counts = self._total(adding, self.counts)
        mean = adding.sum(axis=0) / counts.sum()
        expected = np.outer(counts, mean)
        noise = differences - np.outer(self._total(differences, self.counts), mean)
        noise -= np.outer(counts / counts.sum(), noise.sum(axis=0))
        mixed: Floats = expected + (1 - drawn) ** 0.5 * (adding - expected) + drawn**0.5 * noise
        return mixed

    def _sample(self, name: str) -> Sample:
        adding, chunks, data = self._adding(name, Use.ESTIMATE), self.chunks[name], self.data[name]
        counts, losses = self._total(adding, self.counts), self._total(adding, self.losses)
        if not counts.any():
            raise NotFinite(
                f"Every count that loss_fn returned on {name} is 0, so its mean loss is undefined."
            )
        drawn = np.array([len(chunk.rows) for chunk in chunks], dtype=float)
        if self.design.coupled_batch is not None:
            drawn = adding @ [len(piece.rows) for piece in self.pieces]
        random = self.design.is_random(name, chunks, data)
        return Sample(len(data), drawn, counts, losses, data.complete, random, not self.doubt(name))

    def doubt(self, name: str) -> str | None:
        """Why this data set's chunks cannot show the error of its gradient, with the fix."""
        adding = self._adding(name, Use.ESTIMATE)
        counts = self._total(adding, self.counts)
        if abs(self._total(adding, self.losses).sum()) < self.floor * counts.sum():
            return (
                f"The loss on {name} is under {self.floor:.0e}, so much of its gradient is "
                "rounding error, and no cosine is given. Measure a copy of the model in a wider "
                "type, such as model.double()."
            )
        if self._may_miss_outliers(name, adding, counts):
            return (
                f"A few rare rows of {name} dominate its gradient, and it is too large to find "
                "them all, so no cosine is given. Look for bad values there, or raise samples."
            )
        return None

    def _may_miss_outliers(self, name: str, adding: Floats, counts: Floats) -> bool:
        """Whether those in the rows that were not scanned would outweigh the chunks' spread."""
        known = self.design.outliers.get(name)
        if known is None or known.scanned == 1 or not len(known.rows):
            return False
        unknown = 1 / known.scanned - 1
        drawn = sum(len(chunk.rows) for chunk in self.chunks[name]) / len(self.data[name])
        if unknown * len(known.rows) * drawn >= _ENOUGH_OUTLIERS:
            return False
        of_outliers = adding * [piece.outliers for piece in self.pieces]
        ordinary = adding - of_outliers
        deviations = ordinary - np.outer(counts / counts.sum(), ordinary.sum(axis=0))
        missed = unknown**2 * self._grams_of(of_outliers).sum()
        return bool(missed > np.trace(self._grams_of(deviations).sum(axis=0)))

    def _contrast(self, names: Sequence[str]) -> Contrast:
        adding = np.vstack([self._adding(name, Use.TEST) for name in names])
        losses, counts = self._total(adding, self.losses), self._total(adding, self.counts)
        # A chunk with no token takes the mean of all, which favours no side.
        means = np.full(len(adding), losses.sum() / counts.sum() if counts.any() else 0.0)
        np.divide(losses, counts, out=means, where=counts > 0)
        # A side whose chunks ran twice had its pieces halved.
        halved = [self.design.is_repeated(n, self.chunks[n], self.data[n]) for n in names]
        scales = np.repeat(1 + np.array(halved), BLOCKS)
        grams = self._grams_of(adding * scales[:, None])
        layers = {name: _mirrored(grams[number]) for number, name in enumerate(self.layers)}
        rows = BLOCKS * self.chunks[names[0]][0].tested
        return Contrast(_mirrored(grams.sum(axis=0)), means, rows, layers)


def require_finite(loss: float, name: str) -> None:
    if not np.isfinite(loss):
        raise NotFinite(f"The loss on {name} is {loss}, which is not finite.")


def _mirrored(gram: Floats) -> Floats:
    """So that the stored half gives back the same matrix bit for bit. No square is negative."""
    upper = np.triu(gram, 1)
    mirrored: Floats = upper + upper.T + np.diag(np.maximum(np.diag(gram), 0))
    return mirrored
