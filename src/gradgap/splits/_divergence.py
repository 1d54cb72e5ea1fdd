"""Measures how far two sets of rows differ, as defined by Keysers et al. (2020).

*Atoms* are the building blocks of a row: its levels, or its tokens. *Compounds* are the ways in
which they are combined: pairs of levels, or n-grams.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gradgap._errors import GradgapError, warn
from gradgap.splits._factors import MAX_LEVELS, EncodedColumn, combine_columns
from gradgap.splits._input import Encoded, check_usable_rows, read_columns, read_sequences
from gradgap.splits._labels import MISSING, Integers
from gradgap.splits._sequences import Sequences
from gradgap.splits._wording import quote, quote_list

# The exponent of the training frequency. For compounds it is small, because whether training has
# one at all matters more than how often.
ATOM_ALPHA = 0.5
COMPOUND_ALPHA = 0.1


@dataclass(frozen=True)
class Divergence:
    """How far two sets of rows differ in their atoms, and in their compounds.

    Each runs from 0 (the same frequencies) to 1 (nothing shared), or is None if undefined.
    """

    atom: float | None
    compound: float | None


def divergence(train: Any, held_out: Any, *, factors: Any = None) -> Divergence:
    """Measure the atom and compound divergence between two data sets (Keysers et al., 2020).

    With p the training and q the held-out frequencies::

        atom     = 1 − Σ p^0.5·q^0.5     over levels, or tokens
        compound = 1 − Σ p^0.1·q^0.9     over pairs of levels, or n-grams

    >>> divergence((["red", "blue"], ["cat", "dog"]), (["red", "blue"], ["dog", "cat"]))
    Divergence(atom=0.0, compound=1.0)
    """
    if isinstance(train, Sequences) != isinstance(held_out, Sequences):
        raise GradgapError("Only one of the two sets is sequences. Give both in the same form.")

    # The two sets are encoded as one, so that they share their codes.
    encoded: Encoded
    if isinstance(train, Sequences):
        encoded = read_sequences(_concatenate_sequences(train, held_out), factors)
        n_train = len(train.source)
    else:
        train_columns, n_train = read_columns(train, factors)
        held_out_columns, n_held_out = read_columns(held_out, factors)
        columns = _concatenate_columns(train_columns, held_out_columns)
        encoded = combine_columns(columns, n_train + n_held_out)
    notes = check_usable_rows(encoded)

    boundary = np.count_nonzero(encoded.usable[:n_train])
    train_counts = _count_patterns(encoded, slice(None, boundary), "training")
    held_out_counts = _count_patterns(encoded, slice(boundary, None), "held-out")
    for note in notes:
        warn(note)
    return divergence_of_counts(encoded, train_counts, held_out_counts)


def _concatenate_sequences(train: Sequences, held_out: Sequences) -> Sequences:
    if (train.target is None) != (held_out.target is None):
        raise GradgapError("Only one of the two sets has targets. Give both theirs, or neither.")
    if train.target is None:
        return Sequences(train.source + held_out.source)
    return Sequences(train.source + held_out.source, train.target + held_out.target)


def _concatenate_columns(
    train: dict[Any, EncodedColumn], held_out: dict[Any, EncodedColumn]
) -> dict[Any, EncodedColumn]:
    if not train:
        raise GradgapError("Divergence is measured on factors. Name at least one.")
    if train.keys() != held_out.keys():
        raise GradgapError(
            f"The training set has the factors {quote_list(list(train))}, and the held-out set "
            f"has {quote_list(list(held_out)) or 'none'}. Give both the same ones."
        )
    return {name: _concatenate_column(name, train[name], held_out[name]) for name in train}


def _concatenate_column(name: Any, first: EncodedColumn, second: EncodedColumn) -> EncodedColumn:
    levels = list(dict.fromkeys(first.levels + second.levels))
    if len(levels) > MAX_LEVELS:
        raise GradgapError(
            f"The factor {quote(name)} has {len(levels):,} levels in the two sets, "
            f"and the limit is {MAX_LEVELS:,}. Group its levels first."
        )
    code_of_level = {level: code for code, level in enumerate(levels)}
    # The extra last entry is the one that a code of MISSING looks up.
    new_code = np.array([code_of_level[level] for level in second.levels] + [MISSING])
    return EncodedColumn(np.concatenate([first.codes, new_code[second.codes]]), levels)


def _count_patterns(encoded: Encoded, rows: slice, name: str) -> Integers:
    patterns = encoded.pattern_of_row[rows]
    if not len(patterns):
        raise GradgapError(f"The {name} set has no usable rows, so nothing can be compared.")
    return np.bincount(patterns, minlength=len(encoded.pattern_sizes))


def divergence_of_counts(encoded: Encoded, train: Integers, held_out: Integers) -> Divergence:
    """Measure both divergences from the number of training and held-out rows of each pattern."""
    return Divergence(
        atom=chernoff_divergence(encoded.atoms(), train, held_out, ATOM_ALPHA),
        compound=chernoff_divergence(encoded.compounds(), train, held_out, COMPOUND_ALPHA),
    )


def chernoff_divergence(
    blocks: Iterable[csr_array], train: Integers, held_out: Integers, alpha: float
) -> float | None:
    """Return 1 − Σ p^α·q^(1−α), or ``None`` if either set has nothing to count.

    ``blocks`` are matrices of patterns by atoms, or by compounds. ``train`` and ``held_out`` are
    each pattern's number of rows.
    """
    overlap = 0.0
    train_total = 0.0
    held_out_total = 0.0
    for block in blocks:
        p = train @ block
        q = held_out @ block
        overlap += np.sum(p**alpha * q ** (1 - alpha))
        train_total += p.sum()
        held_out_total += q.sum()
    if not train_total or not held_out_total:
        return None
    coefficient = overlap / (train_total**alpha * held_out_total ** (1 - alpha))
    # Rounding makes equal frequencies give exactly 0.
    return max(0.0, round(float(1 - coefficient), 12))
