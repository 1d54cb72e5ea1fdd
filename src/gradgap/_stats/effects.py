"""Which training sources work against the held-out data by more than chance.

A small step on a source changes the held-out loss by the inner product of their gradients. Once a
model has converged, that is negative for about half of all random sets of training rows. So a
source is judged beside the other training rows, and all rows count as samples of a population.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gradgap._evidence import BLOCKS, HELD_OUT, TRAIN, Evidence, Floats, Member
from gradgap._stats.means import TAIL, Mean, alike_in_spread, reach
from gradgap._stats.pooling import is_reliable


class Effect(NamedTuple):
    negative: bool
    """Whether the source's inner product with the held-out gradient is clearly below 0."""
    stands_out: bool
    """Whether it is clearly below the other sources', corrected for the number of sources."""


class _Product(NamedTuple):
    """An inner product of two mean gradients, and what each block adds to its error."""

    terms: Floats
    """The value, a term per block of the training rows, and one per block of the held-out rows."""
    drawn: float
    """The training rows that it is from."""


def effects(probes: Sequence[Mapping[str, Member]]) -> dict[str, Effect]:
    """For one probe or a run. Probes reuse rows, so each block's terms are added up over them."""
    pairs: dict[str, list[tuple[_Product, _Product]]] = defaultdict(list)
    for members in probes:
        for name, pair in _beside_the_others(members).items():
            pairs[name].append(pair)
    found = {}
    for name, both in pairs.items():
        own, others = zip(*both, strict=True)
        found[name] = _effect(_added(own), _added(others), len(pairs))
    return found


def _effect(own: _Product, others: _Product, sources: int) -> Effect:
    mine, theirs = _over_training_rows(own), _over_training_rows(others)
    negative = mine.value + reach([mine, _over_held_out_rows(own.terms)], TAIL) < 0
    noises = [*alike_in_spread(mine, theirs), _over_held_out_rows(own.terms - others.terms)]
    return Effect(negative, mine.value - theirs.value + reach(noises, TAIL / sources) < 0)


def _beside_the_others(members: Mapping[str, Member]) -> dict[str, tuple[_Product, _Product]]:
    """Per source of one probe, its product and that of all other sources, weighted by their rows.

    All are on one scale, which makes each probe of a run count about the same.
    """
    measured = {n: m.evidence for n, m in members.items() if m.evidence and is_reliable(m.evidence)}
    if len(measured) < 2:
        return {}
    scale = sum(map(_size, measured.values())) or 1.0
    terms = np.array([_terms(evidence) for evidence in measured.values()]) / scale
    drawn = np.array([evidence.samples[TRAIN].drawn.sum() for evidence in measured.values()])
    rows = np.array([float(members[name].rows) for name in measured])
    found = {}
    for place, name in enumerate(measured):
        weights = np.where(np.arange(len(rows)) == place, 0, rows)
        weights /= weights.sum()
        others = _Product(weights @ terms, float(1 / (weights**2 / drawn).sum()))
        found[name] = _Product(terms[place], float(drawn[place])), others
    return found


def _terms(evidence: Evidence) -> Floats:
    first, second = evidence.samples[TRAIN].counts, evidence.samples[HELD_OUT].counts
    products = evidence.between(TRAIN, HELD_OUT) / first.sum() / second.sum()
    value = products.sum()
    own = products.sum(axis=1) - value * first / first.sum()
    held_out = products.sum(axis=0) - value * second / second.sum()
    return np.concatenate([[value], own, held_out])


def _size(evidence: Evidence) -> float:
    """The product of the two sides' typical lengths of a gradient."""
    return math.prod(
        math.sqrt(np.trace(evidence.between(name, name)) / evidence.samples[name].counts.sum())
        for name in (TRAIN, HELD_OUT)
    )


def _added(products: Sequence[_Product]) -> _Product:
    terms, drawn = zip(*products, strict=True)
    return _Product(np.sum(terms, axis=0), sum(drawn))


def _over_training_rows(product: _Product) -> Mean:
    error = _error(product.terms[1 : 1 + BLOCKS])
    return Mean(float(product.terms[0]), error, BLOCKS - 1, product.drawn)


def _over_held_out_rows(terms: Floats) -> Mean:
    return Mean(float(terms[0]), _error(terms[1 + BLOCKS :]), BLOCKS - 1, rows=math.nan)


def _error(terms: Floats) -> float:
    return float(np.hypot.reduce(terms)) * math.sqrt(BLOCKS / (BLOCKS - 1))
