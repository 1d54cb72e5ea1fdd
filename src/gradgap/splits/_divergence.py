"""How far two sets of rows differ in their parts, and in how the parts are combined."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gradgap._errors import GradgapError, warn
from gradgap.splits import _words as words
from gradgap.splits._factors import MAX_LEVELS, Coded, Factors, combine
from gradgap.splits._labels import Integers
from gradgap.splits._rows import left_out, read_factors, read_sequences
from gradgap.splits._sequences import Sequences, Tokens

# The exponent of the training frequency. For compounds it is small, because whether training has
# one at all matters more than how often.
ATOM, COMPOUND = 0.5, 0.1


@dataclass(frozen=True)
class Divergence:
    """Each runs from 0 (the same frequencies) to 1 (nothing shared), or is None if undefined."""

    atom: float | None
    compound: float | None


def divergence(train: Any, held_out: Any, *, factors: Any = None) -> Divergence:
    """The divergences of Keysers et al. (2020), with p the training and q the held-out frequencies.

        atom     = 1 − Σ p^0.5·q^0.5     over levels, or tokens
        compound = 1 − Σ p^0.1·q^0.9     over pairs of levels, or n-grams

    >>> divergence((["red", "blue"], ["cat", "dog"]), (["red", "blue"], ["dog", "cat"]))
    Divergence(atom=0.0, compound=1.0)
    """
    content: Factors | Tokens
    if isinstance(train, Sequences) != isinstance(held_out, Sequences):
        raise GradgapError("Only one of the two sets is sequences. Give both in the same form.")
    if isinstance(train, Sequences):
        if (train.target is None) != (held_out.target is None):
            raise GradgapError(
                "Only one of the two sets has targets. Give both theirs, or neither."
            )
        target = None if train.target is None else train.target + held_out.target
        content = read_sequences(Sequences(train.source + held_out.source, target), factors)
        rows = len(train.source)
    else:
        (first, rows), (second, more) = (read_factors(data, factors) for data in (train, held_out))
        content = combine(_join(first, second), rows + more)
    notes = left_out(content)
    parts = np.split(content.kind, [np.count_nonzero(content.usable[:rows])])
    for name, part in zip(("training", "held-out"), parts, strict=True):
        if not len(part):
            raise GradgapError(f"The {name} set has no usable rows, so nothing can be compared.")
    for note in notes:
        warn(note)
    return measure(content, *(np.bincount(part, minlength=len(content.sizes)) for part in parts))


def _join(first: Coded, second: Coded) -> Coded:
    if not first:
        raise GradgapError("Divergence is measured on factors. Name at least one.")
    if first.keys() != second.keys():
        raise GradgapError(
            f"The training set has the factors {words.some(list(first))}, and the held-out set "
            f"has {words.some(list(second)) or 'none'}. Give both the same ones."
        )
    joined: Coded = {}
    for name, (codes, levels) in first.items():
        number = {level: i for i, level in enumerate(levels)}
        more_codes, more_levels = second[name]
        renumber = np.array([number.setdefault(level, len(number)) for level in more_levels] + [-1])
        if len(number) > MAX_LEVELS:
            raise GradgapError(
                f"The factor {words.quote(name)} has {len(number):,} levels in the two sets, "
                f"and the limit is {MAX_LEVELS:,}. Group its levels first."
            )
        joined[name] = np.concatenate([codes, renumber[more_codes]]), list(number)
    return joined


def measure(content: Factors | Tokens, train: Integers, held: Integers) -> Divergence:
    """From the number of training and of held-out rows of each kind."""
    return Divergence(
        chernoff(content.atoms(), train, held, ATOM),
        chernoff(content.compounds(), train, held, COMPOUND),
    )


def chernoff(
    blocks: Iterable[csr_array], train: Integers, held: Integers, alpha: float
) -> float | None:
    shared = in_train = in_held = 0.0
    for block in blocks:
        p, q = train @ block, held @ block
        shared += np.sum(p**alpha * q ** (1 - alpha))
        in_train += p.sum()
        in_held += q.sum()
    if not (in_train and in_held):
        return None
    # Rounding makes equal frequencies give exactly 0.
    return max(0.0, round(float(1 - shared / (in_train**alpha * in_held ** (1 - alpha))), 12))
