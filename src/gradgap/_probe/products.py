"""Takes the inner products of the pieces' gradients, and adds them up to those of chunks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import nn

from gradgap._errors import NotFinite
from gradgap._evidence import (
    BLOCKS,
    HELD_OUT,
    TRAIN,
    Contrast,
    Evidence,
    Floats,
    Sample,
    Scores,
    Slopes,
)
from gradgap._probe.optimizers import OptimizerView
from gradgap._probe.pieces import Chunks, Piece, SamplingPlan, Use, cut_into_pieces
from gradgap._probe.slopes import slopes_along_updates
from gradgap._session import GramMatrix, Session, require_finite

# If a sample is expected to hold this many of the outliers that the scan has missed, the spread of
# its chunks already includes their effect.
_ENOUGH_OUTLIERS = 8


def take_products(
    session: Session,
    chunks: Chunks,
    plan: SamplingPlan,
    *,
    optimizer: OptimizerView | None = None,
    layers: Sequence[str] = (),
    stop_if_not_finite: bool = False,
) -> "Products":
    """Take the gradients of the chunks' pieces, and return their inner products and losses.

    The first data set in ``chunks`` is the one that the others are compared with. ``layers`` names
    each trainable parameter's layer, or is empty.
    """
    pieces = cut_into_pieces(chunks, plan)
    layer_names = list(dict.fromkeys(layers))
    exact = _exactly_compared(chunks, plan)
    with session.isolated() as isolated:
        # A sketch would add error to an exact result, so the summed gradient of each exact data
        # set is also kept unsketched. The optimizer's update needs unsketched gradients too.
        corrected = exact if session.is_sketched(len(pieces)) else []
        for_optimizer = [TRAIN, HELD_OUT] if optimizer else []
        kept_whole = list(dict.fromkeys(for_optimizer + corrected))
        totals = [_total_number(piece, kept_whole) for piece in pieces]
        layer_numbers = [layer_names.index(name) for name in layers]
        gram, losses = session.gradients(
            [piece.selection for piece in pieces],
            partial(GramMatrix, layers=layer_numbers, totals=totals, precise=bool(exact)),
            seed=plan.seed,
            batch_size=plan.coupled_batch,
            reference=plan.reference,
            stop_if_not_finite=stop_if_not_finite,
        )
        counts = np.array([loss.count for loss in losses], dtype=float)
        slopes = None
        if optimizer is not None and np.isfinite(gram.by_layer).all():
            slopes = _slopes(session, optimizer, isolated.parameters, gram, totals, counts)

    used = gram.reached(range(len(pieces)))
    return Products(
        chunks=chunks,
        plan=plan,
        pieces=pieces,
        losses=np.array([loss.loss for loss in losses], dtype=float),
        counts=counts,
        grams=gram.by_layer,
        layers=layer_names,
        loss_floor=session.loss_form.floor,
        sketch_length=gram.sketch_length,
        corrected={name: kept_whole.index(name) for name in corrected},
        exact_grams=gram.of_totals() if corrected else None,
        slopes=slopes,
        unused=[p for position, p in enumerate(isolated.parameters) if position not in used],
    )


def _exactly_compared(chunks: Chunks, plan: SamplingPlan) -> list[str]:
    """Return the data sets whose gradients are exact, if the first and another are among them."""
    exact = [name for name in chunks if plan.is_exact(name, chunks[name])]
    if next(iter(chunks)) in exact and len(exact) > 1:
        return exact
    return []


def _total_number(piece: Piece, kept_whole: list[str]) -> int | None:
    """Return the index of the unsketched sum that this piece is added to, if any."""
    if Use.ESTIMATE in piece.use and piece.name in kept_whole:
        return kept_whole.index(piece.name)
    return None


def _slopes(
    session: Session,
    optimizer: OptimizerView,
    parameters: Sequence[nn.Parameter],
    gram: GramMatrix,
    totals: Sequence[int | None],
    counts: Floats,
) -> Slopes | None:
    """Return the slopes of both losses along the optimizer's updates, if they are defined.

    Totals 0 and 1 of ``gram`` are the training and the held-out gradient.
    """
    sides = [[index for index, total in enumerate(totals) if total == side] for side in (0, 1)]
    side_counts = [float(counts[side].sum()) for side in sides]
    if not all(side_counts):
        return None
    reached = [gram.reached(side) for side in sides]
    slopes = slopes_along_updates(
        optimizer, parameters, gram.totals, side_counts, reached, session.ranks
    )
    return slopes if all(map(math.isfinite, slopes)) else None


@dataclass(frozen=True, eq=False)
class Products:
    """The inner products and losses of some data sets' pieces. All ranks hold the same."""

    chunks: Chunks
    plan: SamplingPlan
    pieces: Sequence[Piece]
    losses: Floats
    """Each piece's summed loss."""
    counts: Floats
    """What each piece's loss is a sum over: rows, tokens or class weights."""
    grams: Floats
    """Layers × pieces × pieces. Without named ``layers``, the model is one layer."""
    layers: Sequence[str]
    loss_floor: float
    """Below this mean loss, the gradient is mostly rounding error."""
    sketch_length: int | None
    corrected: Mapping[str, int]
    """The sketched data sets whose whole gradients were kept too, by row of ``exact_grams``."""
    exact_grams: Floats | None
    """Per layer, the inner products of the unsketched sums. ``None`` if none is ``corrected``."""
    slopes: Slopes | None
    unused: Sequence[nn.Parameter]
    """The parameters that got no gradient."""

    def evidence(self, roles: Mapping[str, str], tested: Sequence[str] = ()) -> Evidence:
        """Return the evidence about two or three of the data sets.

        ``roles`` maps ``TRAIN``, ``HELD_OUT`` and perhaps ``CONTROL`` to the data sets that play
        those roles: a group can stand for the held-out data, or a source for the training data.
        ``tested`` names the two data sets of the permutation test, the control last, or is empty.
        """
        names = list(roles.values())
        self._require_finite([*names, *tested])
        samples = {role: self._sample(name) for role, name in roles.items()}
        grams = self._grams_of(np.vstack([self._estimate_weights(name) for name in names]))
        if self.exact_grams is not None:
            counts = {
                position: sample.counts
                for position, sample in enumerate(samples.values())
                if names[position] in self.corrected
            }
            totals = [self.corrected.get(name, 0) for name in names]
            for gram, exact in zip(grams, self.exact_grams, strict=True):
                _correct_sketched(gram, counts, exact[np.ix_(totals, totals)])
        return Evidence(
            samples,
            _symmetric(grams.sum(axis=0)),
            self._contrast(tested) if tested else None,
            self.slopes,
            self.sketch_length,
            self._by_layer(grams),
        )

    def scores(self, name: str) -> Scores:
        """Return the losses of a tested data set's chunks, as they were drawn."""
        weights = self._chunk_weights(name, Use.DROP)
        losses = _weighted_sums(weights, self.losses)
        counts = _weighted_sums(weights, self.counts)
        return Scores(losses, counts, self._sizes(weights))

    def why_unreliable(self, name: str) -> str | None:
        """Return why a data set's chunks cannot show the error of its gradient, with the fix."""
        weights = self._chunk_weights(name, Use.ESTIMATE)
        counts = _weighted_sums(weights, self.counts)
        if abs(_weighted_sums(weights, self.losses).sum()) < self.loss_floor * counts.sum():
            return (
                f"The loss on {name} is under {self.loss_floor:.0e}, so much of its gradient is "
                "rounding error, and no cosine is given. Measure a copy of the model in a wider "
                "type, such as model.double()."
            )
        if self._may_miss_outliers(name, weights, counts):
            return (
                f"A few rare rows of {name} dominate its gradient, and it is too large to find "
                "them all, so no cosine is given. Look for bad values there, or raise samples."
            )
        return None

    def _require_finite(self, names: Sequence[str]) -> None:
        own = [index for index, piece in enumerate(self.pieces) if piece.name in names]
        for index in own:
            require_finite(self.losses[index], self.pieces[index].name)
        squares = self.grams.diagonal(axis1=1, axis2=2).sum(axis=0)
        for index in own:
            if not math.isfinite(squares[index]):
                name = self.pieces[index].name
                raise NotFinite(f"The gradient on {name} is not finite (NaN or infinite).")

    def _chunk_weights(self, name: str, use: Use) -> Floats:
        """Return the matrix, chunks × pieces, that adds up one data set's pieces to its chunks."""
        weights = np.zeros((BLOCKS, len(self.pieces)))
        for column, piece in enumerate(self.pieces):
            if piece.name == name and use in piece.use:
                weights[piece.chunk, column] = 1
        return weights

    def _estimate_weights(self, name: str) -> Floats:
        """Return the matrix, chunks × pieces, that gives the chunks which the estimates use.

        The spread of those chunks must show the error of their mean. Plain sums of pieces do so,
        unless a random loss was computed twice on a share f of the rows. Differences between rows
        then cause an error only for the 1 − f that were not drawn, but the loss's noise does for
        all. So each chunk's deviation from the mean shrinks by √(1 − f), and gets √f of the
        difference of its two repetitions, which is noise alone.
        """
        weights = self._chunk_weights(name, Use.ESTIMATE)
        if not self.plan.is_repeated(name, self.chunks[name]):
            return weights
        share = self.plan.drawn_share(name, self.chunks[name])
        counts = _weighted_sums(weights, self.counts)
        mean = weights.sum(axis=0) / counts.sum()
        expected = np.outer(counts, mean)
        differences = weights * [-1 if piece.is_repeat else 1 for piece in self.pieces]
        noise = differences - np.outer(_weighted_sums(differences, self.counts), mean)
        noise -= np.outer(counts / counts.sum(), noise.sum(axis=0))
        mixed: Floats = expected + (1 - share) ** 0.5 * (weights - expected) + share**0.5 * noise
        return mixed

    def _grams_of(self, weights: Floats) -> Floats:
        """Return, per layer, the Gram matrix of the sums of pieces that ``weights`` describes."""
        used = weights.any(axis=0)  # only the pieces in use, since another's NaN would spread
        grams: Floats = weights[:, used] @ self.grams[:, used][:, :, used] @ weights[:, used].T
        return grams

    def _sizes(self, weights: Floats) -> Floats:
        sizes: Floats = weights @ [piece.size for piece in self.pieces]
        return sizes

    def _by_layer(self, grams: Floats) -> dict[str, Floats]:
        return dict(zip(self.layers, _symmetric(grams), strict=False))

    def _sample(self, name: str) -> Sample:
        chunks = self.chunks[name]
        data = self.plan.data[name]
        weights = self._chunk_weights(name, Use.ESTIMATE)
        counts = _weighted_sums(weights, self.counts)
        if not counts.any():
            raise NotFinite(
                f"Every count that loss_fn returned on {name} is 0, so its mean loss is undefined."
            )
        if self.plan.coupled_batch is None:
            drawn = np.array([len(chunk.rows) for chunk in chunks], dtype=float)
        else:
            drawn = self._sizes(weights)
        return Sample(
            rows=len(data),
            drawn=drawn,
            counts=counts,
            loss_sums=_weighted_sums(weights, self.losses),
            complete=data.complete,
            random=self.plan.is_random(name, chunks),
            reliable=self.why_unreliable(name) is None,
        )

    def _may_miss_outliers(self, name: str, weights: Floats, counts: Floats) -> bool:
        """Return whether outliers in the unscanned rows could outweigh the chunks' spread."""
        known = self.plan.outliers.get(name)
        if known is None or known.scanned_share == 1 or not len(known.rows):
            return False
        unknown_per_known = 1 / known.scanned_share - 1
        share = self.plan.drawn_share(name, self.chunks[name])
        if unknown_per_known * len(known.rows) * share >= _ENOUGH_OUTLIERS:
            return False
        of_outliers = weights * [piece.is_outliers for piece in self.pieces]
        ordinary = weights - of_outliers
        deviations = ordinary - np.outer(counts / counts.sum(), ordinary.sum(axis=0))
        missed = unknown_per_known**2 * self._grams_of(of_outliers).sum()
        return bool(missed > np.trace(self._grams_of(deviations).sum(axis=0)))

    def _contrast(self, names: Sequence[str]) -> Contrast:
        weights = np.vstack([self._chunk_weights(name, Use.TEST) for name in names])
        losses = _weighted_sums(weights, self.losses)
        counts = _weighted_sums(weights, self.counts)
        # A chunk with no token takes the mean of all, which favours no side.
        overall_mean = losses.sum() / counts.sum() if counts.any() else 0.0
        means = np.full(len(weights), overall_mean)
        np.divide(losses, counts, out=means, where=counts > 0)
        # A repeated chunk's pieces have half the weight. The test takes only the first repetition,
        # so it doubles them again.
        factors = [2 if self.plan.is_repeated(name, self.chunks[name]) else 1 for name in names]
        grams = self._grams_of(weights * np.repeat(factors, BLOCKS)[:, None])
        rows = BLOCKS * self.chunks[names[0]][0].tested
        return Contrast(_symmetric(grams.sum(axis=0)), means, rows, self._by_layer(grams))


def _weighted_sums(weights: Floats, values: Floats) -> Floats:
    used = weights.any(axis=0)  # only the pieces in use, since another's NaN would spread
    sums: Floats = weights[:, used] @ values[used]
    return sums


def _symmetric(grams: Floats) -> Floats:
    """Return the matrices made exactly symmetric, with no negative number on the diagonal.

    A run stores only the upper triangle, so that is the half which is mirrored.
    """
    upper = np.triu(grams, 1)
    symmetric: Floats = upper + upper.swapaxes(-1, -2)
    diagonal = np.arange(grams.shape[-1])
    symmetric[..., diagonal, diagonal] = np.maximum(grams[..., diagonal, diagonal], 0)
    return symmetric


def _correct_sketched(gram: Floats, counts: Mapping[int, Floats], exact: Floats) -> None:
    """Change a sketched Gram matrix so that whole data sets have their ``exact`` inner products.

    ``counts`` gives the chunks' counts of each such data set, by its position in ``gram``. Each
    data set's sketches are scaled to the right length, which keeps every square positive. What is
    then left between two data sets is spread over their pairs of chunks.
    """
    parts = {side: slice(side * BLOCKS, (side + 1) * BLOCKS) for side in counts}
    for side, part in parts.items():
        sketched = gram[part, part].sum()
        if sketched > 0 and exact[side, side] > 0:
            scale = np.sqrt(exact[side, side] / sketched)
            gram[part] *= scale
            gram[:, part] *= scale
    shares = {side: own / own.sum() for side, own in counts.items()}
    for side, part in parts.items():
        for other, other_part in parts.items():
            if side != other:
                missing = exact[side, other] - gram[part, other_part].sum()
                gram[part, other_part] += missing * np.outer(shares[side], shares[other])
