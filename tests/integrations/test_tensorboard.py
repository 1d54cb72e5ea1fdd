"""The example of a plain loop with a logger, read back from its real event files."""

import itertools
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray
from torch.optim.optimizer import register_optimizer_step_post_hook

import gradgap

from oracles import seed_all, snapshot

EXAMPLE = Path(__file__).parents[2] / "examples" / "with_tensorboard.py"
STEPS = [0, 10, 20, 30, 40, 50, 60, 63]


def run_example(out, *, steps=63, interrupt_after=None):
    """The state that it ends in. Ctrl-C comes after so many of this attempt's updates."""
    taken = itertools.count(1)

    def interrupt(*_):
        if next(taken) == interrupt_after:
            raise KeyboardInterrupt

    seed_all()
    earlier = set(out.glob("events.*"))
    arguments = ["example", "--steps", str(steps), "--out", str(out)]
    try:
        with (
            register_optimizer_step_post_hook(interrupt),
            mock.patch.object(sys, "argv", arguments),
        ):
            names = runpy.run_path(str(EXAMPLE), run_name="__main__")
    finally:
        # TensorBoard reads files in the order of their names, which tell the time only in seconds.
        (events,) = set(out.glob("events.*")) - earlier
        events.rename(out / f"events.out.tfevents.{len(earlier)}")
    # A resumed attempt that has nothing left to do has no gradients.
    names["optimizer"].zero_grad()
    return snapshot(names["model"], names["optimizer"])


def shown(out):
    """Tag → (step, value), as TensorBoard's server reads them."""
    events = EventAccumulator(str(out), size_guidance={"tensors": 0}).Reload()
    return {
        tag: [(event.step, make_ndarray(event.tensor_proto).item()) for event in points]
        for tag in events.Tags()["tensors"]
        if (points := events.Tensors(tag))
    }


def assert_shows_the_run(out, steps):
    probes, expected = gradgap.load(out).probes, {}
    assert [probe.step for probe in probes] == steps
    for probe in probes:
        for name, value in probe.scalars().items():
            expected.setdefault(f"gradgap/{name}", []).append((probe.step, np.float32(value)))
    assert shown(out) == expected
    assert [step for step, _ in expected["gradgap/loss_held_out"]] == steps


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    out = tmp_path_factory.mktemp("uninterrupted")
    return out, run_example(out)


def test_every_probe_reaches_the_event_file(uninterrupted):
    out, _ = uninterrupted
    assert_shows_the_run(out, STEPS)
    assert gradgap.load(out).verdict == "systematic"


def test_training_ends_as_it_does_without_gradgap(uninterrupted, tmp_path):
    absent = mock.MagicMock(**{"step.return_value": None, "run.probes": [None]})
    with mock.patch.object(gradgap, "Monitor", return_value=absent):
        assert run_example(tmp_path) == uninterrupted[1]
    assert shown(tmp_path) == {}


@pytest.mark.parametrize(
    "interrupts",
    [[14], [44], [62], [44, 37]],
    ids=["before any checkpoint", "checkpoint between probes", "checkpoint at a probe", "twice"],
)
def test_a_resumed_run_equals_an_uninterrupted_one(interrupts, uninterrupted, tmp_path):
    for updates in interrupts:
        with pytest.raises(KeyboardInterrupt):
            run_example(tmp_path, interrupt_after=updates)
    assert run_example(tmp_path) == uninterrupted[1]
    assert_shows_the_run(tmp_path, STEPS)
    assert gradgap.load(tmp_path).probes == gradgap.load(uninterrupted[0]).probes


def test_a_finished_run_can_be_extended_and_started_again(uninterrupted, tmp_path):
    run_example(tmp_path, steps=33)
    for _ in range(2):
        assert run_example(tmp_path) == uninterrupted[1]
        assert_shows_the_run(tmp_path, sorted([*STEPS, 33]))
