"""The inner products of some data sets' pieces → the evidence about two or three of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from gradgap._evidence import BLOCKS, Contrast, Evidence, Floats, Sample, Slopes
from gradgap._probe.failures import NotFinite
from gradgap._probe.pieces import Piece
from gradgap._probe.rows import Rows
from gradgap._probe.sampling import Chunk
from gradgap._probe.sums.totals import made_exact


@dataclass(frozen=True, eq=False)
class Collected:
    """All ranks hold the same, so they draw the same evidence from it, or the same error."""

    data: Mapping[str, Rows]
    chunks: Mapping[str, list[Chunk]]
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
        chosen = [i for i, piece in enumerate(self.pieces) if piece.name in names]
        adding = np.zeros((BLOCKS * len(names), len(chosen)))
        for column, piece in enumerate(self.pieces[i] for i in chosen):
            chunk = BLOCKS * names.index(piece.name) + piece.chunk % BLOCKS
            adding[chunk, column] = piece.estimated
        samples = {
            role: self._sample(name, part @ self.counts[chosen], part @ self.losses[chosen])
            for (role, name), part in zip(roles.items(), np.split(adding, len(names)), strict=True)
        }
        grams = adding @ self.grams[:, chosen][:, :, chosen] @ adding.T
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

    def _sample(self, name: str, counts: Floats, losses: Floats) -> Sample:
        if not counts.any():
            raise NotFinite(
                f"Every count that loss_fn returned on {name} is 0, so its mean loss is undefined."
            )
        drawn = np.array([len(chunk.rows) for chunk in self.chunks[name]], dtype=float)
        return Sample(len(self.data[name]), drawn, counts, losses, self.data[name].complete)

    def _contrast(self, names: Sequence[str]) -> Contrast:
        pieces = self.pieces
        tested = sorted(
            (i for i, piece in enumerate(pieces) if piece.tested and piece.name in names),
            key=lambda i: (names.index(pieces[i].name), pieces[i].chunk),
        )
        losses, counts = self.losses[tested], self.counts[tested]
        # A chunk with no token takes the mean of all, which favours no side.
        means = np.full(len(tested), losses.sum() / counts.sum() if counts.any() else 0.0)
        np.divide(losses, counts, out=means, where=counts > 0)
        gram = self.grams[:, tested][:, :, tested].sum(axis=0)
        return Contrast(_mirrored(gram), means, BLOCKS * len(pieces[tested[0]].rows))


def require_finite(loss: float, name: str) -> None:
    if not np.isfinite(loss):
        raise NotFinite(f"The loss on {name} is {loss}, which is not finite.")


def _mirrored(gram: Floats) -> Floats:
    """So that the stored half gives back the same matrix bit for bit. No square is negative."""
    upper = np.triu(gram, 1)
    mirrored: Floats = upper + upper.T + np.diag(np.maximum(np.diag(gram), 0))
    return mirrored
