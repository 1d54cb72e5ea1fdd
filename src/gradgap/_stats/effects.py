"""Tests which training sources work against the held-out data by more than chance.

A small step on a source changes the held-out loss by the inner product of their gradients. Once a
model has converged, that is negative for about half of all random sets of training rows. So a
source is compared with the other training rows, and all rows count as samples of a population.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gradgap._evidence import BLOCKS, HELD_OUT, TRAIN, Evidence, Floats, Member
from gradgap._stats.means import TAIL, Mean, alike_in_spread, margin, norm
from gradgap._stats.pooling import is_reliable
from gradgap._stats.products import Pair, SampleStack, stack


class Effect(NamedTuple):
    """What the tests say about a source's inner product with the held-out gradient."""

    negative: bool
    """Whether it is clearly below 0."""
    stands_out: bool
    """Whether it is clearly below the other sources', corrected for the number of sources."""


class _Product(NamedTuple):
    """The inner product of some training rows' mean gradient with the held-out one."""

    terms: Floats
    """Its value, then what each training block adds to its error, then each held-out block."""
    drawn: float
    """The number of training rows that it is from."""


def effects(probes: Sequence[Mapping[str, Member]]) -> dict[str, Effect]:
    """Test each source, given the sources of one probe or of every probe of a run.

    Probes reuse rows, so each block's terms are added up over the probes before they are squared.
    """
    own = defaultdict(list)
    others = defaultdict(list)
    for sources in probes:
        for name, (own_product, others_product) in _products(sources).items():
            own[name].append(own_product)
            others[name].append(others_product)
    return {name: _effect(_sum(own[name]), _sum(others[name]), among=len(own)) for name in own}


def _effect(own: _Product, others: _Product, *, among: int) -> Effect:
    own_mean = _over_training_rows(own)
    others_mean = _over_training_rows(others)
    own_errors = [own_mean, _over_held_out_rows(own.terms)]
    difference = own_mean.value - others_mean.value
    difference_errors = [
        *alike_in_spread(own_mean, others_mean),
        _over_held_out_rows(own.terms - others.terms),
    ]
    return Effect(
        negative=own_mean.value + margin(own_errors, TAIL) < 0,
        stands_out=difference + margin(difference_errors, TAIL / among) < 0,
    )


def _products(sources: Mapping[str, Member]) -> dict[str, tuple[_Product, _Product]]:
    """Per source of one probe, its product and that of the others, weighted by their rows."""
    measured = {
        name: source.evidence
        for name, source in sources.items()
        if source.evidence is not None and is_reliable(source.evidence)
    }
    if len(measured) < 2:
        return {}
    terms = _terms(list(measured.values()))
    drawn = np.array([evidence.samples[TRAIN].drawn.sum() for evidence in measured.values()])
    rows = np.array([float(sources[name].rows) for name in measured])

    weights = rows * (1 - np.eye(len(rows)))  # row i weighs every source but source i
    weights /= weights.sum(axis=1, keepdims=True)
    others_terms = np.einsum("ij,jk->ik", weights, terms)
    others_drawn = 1 / (weights**2 / drawn).sum(axis=1)
    return {
        name: (
            _Product(terms[index], float(drawn[index])),
            _Product(others_terms[index], float(others_drawn[index])),
        )
        for index, name in enumerate(measured)
    }


def _terms(sources: Sequence[Evidence]) -> Floats:
    """Return each source's ``_Product.terms``, scaled so that all probes count about the same."""
    pairs = stack([Pair(source, HELD_OUT) for source in sources], units=np.ones(len(sources)))
    train_count = pairs.train.counts.sum(axis=1, keepdims=True)
    held_out_count = pairs.other.counts.sum(axis=1, keepdims=True)
    products = pairs.cross / train_count[:, None] / held_out_count[:, None]
    value = products.sum(axis=(1, 2))[:, None]
    by_train_block = products.sum(axis=2) - value * pairs.train.counts / train_count
    by_held_out_block = products.sum(axis=1) - value * pairs.other.counts / held_out_count
    scale = float((_typical_norm(pairs.train) * _typical_norm(pairs.other)).sum()) or 1.0
    terms: Floats = np.hstack([value, by_train_block, by_held_out_block])
    return terms / scale


def _typical_norm(samples: SampleStack) -> Floats:
    norms: Floats = np.sqrt(samples.gram.trace(axis1=1, axis2=2) / samples.counts.sum(axis=1))
    return norms


def _sum(products: Sequence[_Product]) -> _Product:
    terms = np.array([product.terms for product in products]).sum(axis=0)
    return _Product(terms, sum(product.drawn for product in products))


def _over_training_rows(product: _Product) -> Mean:
    """Return the inner product, with the error that comes from sampling training rows."""
    error = _standard_error(product.terms[1 : 1 + BLOCKS])
    return Mean(float(product.terms[0]), error, BLOCKS - 1, product.drawn)


def _over_held_out_rows(terms: Floats) -> Mean:
    """Return the inner product, with the error that comes from sampling held-out rows."""
    error = _standard_error(terms[1 + BLOCKS :])
    return Mean(float(terms[0]), error, BLOCKS - 1, rows=math.nan)


def _standard_error(terms: Floats) -> float:
    return norm(terms) * math.sqrt(BLOCKS / (BLOCKS - 1))
