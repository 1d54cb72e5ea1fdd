import numpy as np
import pytest
import torch
from torch import nn

import gradgap
from gradgap import GradgapError, GradgapWarning
from gradgap._monitor import schedule

import samples
from oracles import assert_true, true_numbers


@pytest.mark.parametrize(("steps", "probed"), [(0, [0]), (6, [0, 3, 6]), (7, [0, 3, 6, 7])])
def test_it_probes_first_then_on_schedule_then_at_close_and_no_step_twice(steps, probed):
    model, data = samples.network(), samples.data_sets()
    monitor = gradgap.Monitor(model, samples.loss_fn, **data, every=3)
    returned = samples.train(model, monitor, data["train"], steps)
    monitor.close()
    monitor.close()
    probes = monitor.run.probes
    assert [probe.step for probe in probes] == probed
    assert returned == [probes[s // 3] if s % 3 == 0 else None for s in range(1, steps + 1)]
    assert_true(probes[-1], true_numbers(model, samples.loss_fn, data))
    with pytest.raises(GradgapError, match="closed"):
        monitor.step()


def test_the_first_probe_and_a_run_of_it_alone_equal_measure():
    model, data = samples.network(), samples.data_sets(900, 700, 500)
    monitor = gradgap.Monitor(model, samples.loss_fn, **data, seed=4)
    monitor.close()
    run = monitor.run
    result = gradgap.measure(model, samples.loss_fn, **data, samples=256, seed=4)
    assert run.probes == (result,)
    assert (run.verdict, run.p_value, run.fired) == (result.verdict, result.p_value, result.fired)
    assert vars(run.cosine) == pytest.approx(vars(result.cosine))
    assert result.samples == {"train": 256, "held_out": 256, "control": 256}
    assert gradgap.measure(model, samples.loss_fn, **data, samples=256, seed=5) != result


def test_a_probe_does_not_depend_on_the_schedule():
    def probes(every):
        torch.manual_seed(0)
        return samples.monitored(every=every, samples=24).probes

    assert probes(1)[::3] == probes(3)


def test_an_exception_in_the_loop_passes_through_without_a_last_probe(tmp_path):
    model, data = samples.network(), samples.data_sets()
    monitor = gradgap.Monitor(model, samples.loss_fn, **data, every=2, out=tmp_path)
    samples.train(model, monitor, data["train"], 3)
    with pytest.raises(KeyboardInterrupt), monitor:
        raise KeyboardInterrupt
    assert [probe.step for probe in gradgap.load(tmp_path).probes] == [0, 2]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(lambda loss: loss * torch.nan, "is nan"), (lambda loss: 1 / 0, "ZeroDivisionError")],
)
def test_a_failure_in_mid_run_is_recorded_and_poisons_nothing(spoil, cause, tmp_path):
    def run(every, out=None):
        torch.manual_seed(0)
        model, data, broken = samples.network(), samples.data_sets(), False

        def loss_fn(model, batch):
            loss = samples.loss_fn(model, batch)
            return spoil(loss) if broken else loss

        with gradgap.Monitor(model, loss_fn, **data, samples=32, every=every, out=out) as monitor:
            for step in range(1, 4):
                broken = step < 3
                samples.train(model, monitor, data["train"], 1)
        return monitor.run

    with pytest.warns(GradgapWarning, match=f"step 1 failed.*{cause}") as caught:
        spoiled = run(every=1, out=tmp_path)
    assert len(caught) == 1
    assert caught[0].filename == samples.__file__
    assert [probe.failure is None for probe in spoiled.probes] == [True, False, False, True]
    clean = run(every=3)
    assert (spoiled.cosine, spoiled.p_value) == (clean.cosine, clean.p_value)
    assert gradgap.load(tmp_path) == spoiled
    assert "2 of 4 probes failed" in str(spoiled)
    assert spoiled.to_frame()["cosine"].isna().tolist() == [False, True, True, False]


def test_without_a_control_there_is_no_verdict():
    run = samples.monitored(control=None)
    for result in (run, run.probes[0]):
        assert (result.verdict, result.p_value, result.fired) == ("no_control", None, ())
        assert result.control_cosine is None
        assert "Pass control=" in " ".join(str(result).split())


def test_the_module_inside_a_parallel_wrapper_is_probed():
    model, data, seen = samples.network(), samples.data_sets(), set()

    def loss_fn(model, batch):
        seen.add(model)
        return samples.loss_fn(model, batch)

    gradgap.measure(nn.DataParallel(model), loss_fn, **data)
    assert seen == {model}


@pytest.mark.parametrize(("probe_cost", "step_cost"), [(1.0, 0.1), (0.01, 0.1), (1.0, 3.0)])
def test_auto_holds_the_added_time_between_2_5_and_5_percent(probe_cost, step_cost, monkeypatch):
    now, rng = 0.0, np.random.default_rng(0)
    monkeypatch.setattr(schedule, "perf_counter", lambda: now)
    auto, probing, training = schedule.Schedule(None), [], 0.0
    with auto.probing():
        now += probe_cost
    now += 1e6  # the notebook sat idle before the loop began
    for step in range(1, 10_000):
        now, training = now + step_cost, training + step_cost
        if auto.is_due(step):
            probing.append(probe_cost * rng.uniform(0.8, 1.2))
            with auto.probing():
                now += probing[-1]
        assert sum(probing) <= 0.05 * training
    assert sum(probing) >= 0.025 * training


def test_training_does_not_have_to_pay_for_the_first_probes_checks(monkeypatch):
    def loss_fn(model, batch):
        nonlocal now
        now += 1
        return samples.loss_fn(model, batch)

    now = 0
    monkeypatch.setattr(schedule, "perf_counter", lambda: now)
    options = {**samples.data_sets(), "samples": 32, "batch_size": 4}
    monitor, steps = gradgap.Monitor(samples.network(), loss_fn, **options), 0
    assert now > 24
    while monitor.step() is None:
        now, steps = now + 1, steps + 1
    assert steps == 24 / 0.04


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *[("samples", value) for value in (7, 0, 64.0, "All", True, None)],
        *[("batch_size", value) for value in (0, 1.5, "auto")],
        *[("mode", value) for value in ("test", None)],
        *[("seed", value) for value in (-1, "0", None)],
        *[("every", value) for value in (0, -5, 2.5, "epoch", None)],
        *[("out", value) for value in (3, "")],
    ],
)
def test_a_bad_option_is_named_with_its_value_and_the_fix(option, value):
    with pytest.raises(GradgapError) as caught:
        gradgap.Monitor(
            samples.network(), samples.loss_fn, **samples.data_sets(), **{option: value}
        )
    assert str(caught.value).startswith(f"{option} is {value!r}. Pass ")


def test_numpy_integers_are_whole_numbers(tmp_path):
    run = samples.monitored(samples=np.int64(16), every=np.int32(3), seed=np.uint8(1), out=tmp_path)
    assert gradgap.load(tmp_path) == run


def marked(**attributes):
    model = samples.network()
    vars(model[0].weight).update(attributes)
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.ReLU(), "no trainable parameter.*requires_grad_"),
        (samples.network().requires_grad_(False), "no trainable parameter"),
        (samples.loss_fn, "model is a function"),
        (nn.Linear(6, 3, device="meta"), "meta device"),
        (nn.LazyLinear(3), "lazy parameters.*Call the model once"),
        (type("FullyShardedDataParallel", (nn.Linear,), {})(6, 3), "sharded"),
        (type("DeepSpeedEngine", (nn.Linear,), {})(6, 3), "run by DeepSpeed"),
        (marked(ds_id=0), "sharded by DeepSpeed"),
        (marked(tensor_model_parallel=True), "tensor parallel"),
    ],
)
def test_a_model_that_cannot_be_probed_is_refused(model, message):
    with pytest.raises(GradgapError, match=message):
        gradgap.measure(model, samples.loss_fn, **samples.data_sets())


def test_a_model_too_large_for_memory_is_refused_before_anything_is_allocated():
    model = nn.ParameterList([torch.zeros(1).expand(10**12)])
    with pytest.raises(GradgapError, match=r"GiB.*Freeze part of the model"):
        gradgap.measure(model, samples.loss_fn, **samples.data_sets())
