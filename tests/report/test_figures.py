import io

import numpy as np
import pytest
import torch

import gradgap
from gradgap._runs import subject

import samples


def lines(axes):
    return {line.get_label(): line for line in axes.lines}


def test_the_curves_are_the_runs_numbers():
    run = samples.monitored(steps=11, **samples.data_sets(900, 700, 500))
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
    run = samples.monitored(steps=11, samples="all")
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
    assert isinstance(run, gradgap.Run)
    image = io.BytesIO()
    run.plot().savefig(image, format="png", dpi=40)
    assert image.getvalue().startswith(b"\x89PNG")
