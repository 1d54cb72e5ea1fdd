"""The benchmark's rivals work out what a probe does, on the same examples. Nothing is timed."""

from dataclasses import replace

import pytest

import probes
import rivals
from subjects import dense
from timing import ratio


@pytest.fixture
def probed():
    subject = replace(dense(16, "cpu", side=3), samples=32)
    monitor = subject.monitor()
    return subject, monitor.run, probes.drawn(subject, monitor, 0)


def test_the_papers_way_gives_the_plain_measurement(probed):
    subject, run, chunks = probed
    train, held_out, control = map(rivals.joined, chunks.values())
    whole = train, held_out, rivals.joined([train, held_out]), control
    found = rivals.papers_way(subject, *(rivals.cut(batch, 12) for batch in whole))
    for name in ("cosine", "uddr_train", "uddr_all"):
        assert found[name] == pytest.approx(getattr(run.probes[0].plain, name), rel=1e-4)


@pytest.mark.parametrize("engine", ["autojac", "autogram, batched", "autogram"])
def test_torchjd_gives_the_probes_gram_matrix(probed, engine):
    subject, run, chunks = probed
    gram = rivals.torchjd_engines(subject)[engine]()([c for part in chunks.values() for c in part])
    expected = run._evidence[0].gram / 4**2  # of sums over 4 rows
    assert gram.detach().numpy() == pytest.approx(expected, abs=1e-5 * expected.max())


def test_a_ratio_is_of_medians_and_its_spread_of_rounds():
    assert ratio([2, 9, 4], [1, 3, 8]) == "1.33 [0.50, 3.00]"
