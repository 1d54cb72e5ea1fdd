"""Several runs on shared axes, and series that differ by more than colour."""

from dataclasses import replace
from pathlib import Path

import pytest

import gradgap
from gradgap._report import figures
from gradgap._runs import subject

STORED = Path(__file__).parents[1] / "runs" / "stored"


@pytest.mark.parametrize("factor", [3, 500])
def test_runs_that_are_compared_share_every_axis(factor):
    first, other = (subject(gradgap.load(STORED / name)) for name in ("v1", "v1-where"))
    probes = tuple(
        replace(p, step=9 * p.step, losses={n: factor * loss for n, loss in p.losses.items()})
        for p in other.overview.probes
    )
    other = replace(other, overview=replace(other.overview, probes=probes))

    def scales(run, among):
        panels = figures.figure(run, among=among).axes
        return [(axes.get_xlim(), axes.get_ylim(), axes.get_yscale()) for axes in panels]

    assert scales(first, [first, other]) == scales(other, [first, other]) != scales(first, [])
    bottom, top = scales(first, [first, other])[2][1]
    assert all(bottom < loss < top for p in probes for loss in p.losses.values())


def test_each_colour_of_a_panel_has_its_own_dashes_and_marks():
    for axes in figures.figure(subject(gradgap.load(STORED / "v1-where"))).axes:
        series = [line for line in axes.lines if line.get_color() not in ("#BBBBBB", "#888888")]
        assert len({line.get_color() for line in series}) > 1
        for look in ("get_linestyle", "get_marker"):
            pairs = {(getattr(line, look)(), line.get_color()) for line in series}
            shapes = [shape for shape, _ in pairs if shape not in ("", "None")]
            assert len(shapes) == len(set(shapes))


def test_bars_start_at_zero_on_an_axis_that_holds_their_reach():
    def places(amounts, **options):
        return [(bar.start, bar.length) for bar in bars("", amounts, str, **options).bars]

    assert places({"a": 1, "b": 2}, reach=[4]) == [(0, 25), (0, 50)]
    assert places({"a": -1, "b": 3}) == [(0, 25), (25, 75)]
    assert places({"a": 0}) == [(0, 0)]
