"""Holm's correction over groups, and the order of sources."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradgap._evidence import Contrast, Member
from gradgap._stats import permutation, where

import samples


def with_groups(shifts, rng):
    """All groups are tested against the same rows of the control."""
    train, control = rng.normal(1, size=(2, 8, 4, 5))
    groups = {}
    for k, shift in enumerate(shifts):
        own = rng.normal(1, size=(8, 4, 5)) + shift * np.array([1, -1, 1, -1, 0])
        sums = np.concatenate([own, control]).sum(axis=1)
        drawn = {"train": train, "held_out": own}
        evidence = samples.evidence_of(drawn, dict.fromkeys(drawn, 1000))
        contrast = Contrast(sums @ sums.T, 10 + sums[:, 4], 32)
        groups[str(k)] = Member(1000, replace(evidence, contrast=contrast))
    return replace(evidence, groups=groups)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8), st.floats(0.001, 0.999))
def test_corrected_p_values_reject_what_holms_procedure_rejects(values, level):
    rejected = set()
    for done, place in enumerate(np.argsort(values)):
        if values[place] * (len(values) - done) > level:
            break
        rejected.add(place)
    corrected = where.holm(dict(enumerate(values)))
    assert {place for place, (p, _) in corrected.items() if p <= level} == rejected


def test_a_group_that_would_fire_alone_is_not_flagged_among_many():
    rng, alone, together = np.random.default_rng(0), 0, 0
    for _ in range(25):
        evidence = with_groups([0] * 9 + [3], rng)
        null = where.groups([evidence])
        shifted = null.pop("9")
        assert (shifted.verdict, shifted.fired[0]) == ("systematic", "direction")
        contrasts = [member.evidence.contrast for member in evidence.groups.values()][:9]
        alone += any(permutation.outcome([contrast]).fired for contrast in contrasts)
        together += any(group.fired for group in null.values())
    assert together <= 3 < alone


def test_sources_are_ranked_and_named_by_their_intervals():
    rng = np.random.default_rng(0)
    held_out, sources = rng.normal([1, 0], size=(8, 30, 2)), {"tiny": Member(3, too_small=True)}
    for name, mean in {"against": [-1, 0], "across": [0, 1], "with": [1, 0]}.items():
        drawn = {"train": rng.normal(mean, size=(8, 30, 2)), "held_out": held_out}
        evidence = samples.evidence_of(drawn, dict.fromkeys(drawn, 10_000))
        sources[name] = Member(10_000, evidence)
    found = where.sources([replace(evidence, sources=sources)])
    assert [(name, source.effect) for name, source in found.items()] == [
        ("with", "helps"),
        ("across", "unclear"),
        ("against", "harms"),
        ("tiny", "too_small"),
    ]
    assert found["against"].cosine.value == pytest.approx(-1, abs=0.05)
