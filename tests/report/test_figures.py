"""The curves of a run."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from ranked import UNRESOLVED, stored

from gradgap._report import figures
from gradgap._runs import subject

import samples


def lines(axes):
    return {line.get_label(): line for line in axes.lines}


def test_the_curves_are_the_runs_numbers():
    run = samples.monitored(steps=5, **samples.data_sets(900, 700, 500))
    cosines, efficiencies, losses = run.plot().axes
    windows = subject(run).windows
    assert [*lines(cosines)["held-out"].get_ydata()] == [w.cosine.value for w in windows]
    assert [*lines(cosines)["control"].get_ydata()] == [w.control_cosine.value for w in windows]
    band = cosines.collections[0].get_paths()[0].vertices[:, 1]
    assert set(band) == {end for w in windows for end in (w.cosine.low, w.cosine.high)}
    frame = run.to_frame()
    for axes, label, column in [
        (efficiencies, "training gradient", "plain_uddr_train"),
        (efficiencies, "gradient of all data", "plain_uddr_all"),
        (losses, "train", "loss_train"),
        (losses, "held-out", "loss_held_out"),
        (losses, "control", "loss_control"),
    ]:
        assert lines(axes)[label].get_xydata().tolist() == frame[["step", column]].values.tolist()


def test_exact_probes_are_drawn_as_they_are():
    run = samples.monitored(steps=5, samples="all")
    drawn = lines(run.plot().axes[0])["held-out"].get_xydata()
    assert drawn == pytest.approx(run.to_frame()[["step", "cosine"]].to_numpy())


def test_an_unresolved_cosine_is_marked_and_not_drawn_as_a_value():
    run = samples.monitored(steps=2, samples=8, **samples.data_sets(900, 700, 500))
    open_steps = [w.step for w in subject(run).windows if not w.control_cosine.resolved]
    drawn = lines(run.plot().axes[0])
    assert open_steps
    assert set(open_steps) <= set(drawn["not resolved"].get_xdata())
    assert all(np.isnan(y) for x, y in drawn["control"].get_xydata() if x in open_steps)


@pytest.mark.filterwarnings("ignore::gradgap.GradgapWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"steps": 0},
        {"control": None},
        {"probe_loss": lambda m, b: samples.loss_fn(m, b) * torch.nan},
        {"probe_loss": lambda m, b: samples.loss_fn(m, b) * 0},
        {"probe_loss": lambda m, b: -samples.loss_fn(m, b)},
        {"probe_loss": lambda m, b: samples.loss_fn(m, b) * (1e-30 + 1e30 * (b[0].mean() > 0.5))},
    ],
    ids=["one probe", "no control", "all failed", "zero", "negative", "huge"],
)
def test_odd_runs_can_be_drawn(options):
    run = samples.monitored(**options)
    image = io.BytesIO()
    run.plot().savefig(image, format="png", dpi=40)
    assert image.getvalue().startswith(b"\x89PNG")


@pytest.mark.parametrize("factor", [3, 500])
def test_runs_that_are_compared_share_every_axis(factor):
    first, other = (stored(name) for name in ("v1", "v1-where"))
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


def test_a_page_gets_only_the_panels_that_have_a_curve():
    run = stored("v1")
    assert set(figures.panels_with_a_curve(run)) == {"drops", "cosines", "uddr", "losses"}
    probes = run.overview.probes
    one_that_succeeded = replace(run, overview=replace(run.overview, probes=probes[1:3]))
    assert figures.panels_with_a_curve(one_that_succeeded) == {}
    unresolved = replace(
        run,
        overview=replace(run.overview, probes=[replace(p, drop=UNRESOLVED) for p in probes]),
        windows=[replace(window, cosine=UNRESOLVED) for window in run.windows],
    )
    assert set(figures.panels_with_a_curve(unresolved)) == {"uddr", "losses"}


def test_each_colour_of_a_panel_has_its_own_dashes_and_marks():
    for axes in figures.figure(stored("v1-where")).axes:
        series = [line for line in axes.lines if line.get_color() not in ("#BBBBBB", "#888888")]
        assert len({line.get_color() for line in series}) > 1
        for look in ("get_linestyle", "get_marker"):
            pairs = {(getattr(line, look)(), line.get_color()) for line in series}
            shapes = [shape for shape, _ in pairs if shape not in ("", "None")]
            assert len(shapes) == len(set(shapes))
