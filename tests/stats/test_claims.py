"""What a probe or a run may claim, on gradients and scores that are made up."""

import json
from dataclasses import replace

import numpy as np
import pytest

from gradgap import _stats
from gradgap._evidence import CONTROL, HELD_OUT, TRAIN, Contrast, Member, Scores
from gradgap._report.page import page
from gradgap._report.run_summary import run_summary
from gradgap._runs import Record, Run, decode_record, encode_record, new_header, subject
from gradgap._stats import estimates, where
from gradgap._stats.pooling import pool

from samples import draw, evidence_of

FAULT = "The control repeats training rows. Take them out."


def right(count, of):
    ones = np.ones(of)
    return Scores((np.arange(of) < count).astype(float), ones, ones, rate=True)


def probe(seed, held_out=(1, 0, 0, 0), noise=1.0, rows=1000, **more):
    """Training and the control pull along the first axis. A layer is two parameters."""
    rng = np.random.default_rng(seed)
    means = {TRAIN: (1, 0, 0, 0), HELD_OUT: held_out, CONTROL: (1, 0, 0, 0)}
    drawn = {name: rng.normal(mean, noise, (8, 8, 4)) for name, mean in means.items()}
    return replace(with_layers(drawn, dict.fromkeys(drawn, rows), 2), **more)


def with_layers(drawn, rows, width):
    def part(columns):
        return evidence_of({name: each[..., columns] for name, each in drawn.items()}, rows)

    starts = range(0, drawn[TRAIN].shape[-1], width)
    layers = {str(start): part(slice(start, start + width)).gram for start in starts}
    whole, tested = part(slice(None)), {name: gram[8:, 8:] for name, gram in layers.items()}
    contrast = Contrast(whole.gram[8:, 8:], np.ones(16), 64, tested)
    return replace(whole, contrast=contrast, layers=layers)


def with_flags(evidence, name, **flags):
    sample = replace(evidence.samples[name], **flags)
    return replace(evidence, samples=evidence.samples | {name: sample})


def measured(evidence, step=0):
    return _stats.measurement(evidence, step=step, mode="auto", notes=())


def run_of(*probes, **settings):
    """A probe for each step from 0. ``None`` is one that failed."""
    rows = dict.fromkeys((TRAIN, HELD_OUT, CONTROL), 1000)
    about = {"mode": "auto", "notes": (), "rows": rows}
    records = [
        Record(_stats.failed_measurement("The loss is nan.", step=step, **about), None)
        if evidence is None
        else Record(measured(evidence, step), evidence)
        for step, evidence in enumerate(probes)
    ]
    return Run(new_header({"every": 1} | settings), records, None)


def accuracy(held_out, control=870):
    scores = {HELD_OUT: right(held_out, 1000), CONTROL: right(control, 1000)}
    return {"scores": scores, "metric": "correct"}


def test_every_view_of_a_run_leads_with_the_drop_of_its_latest_weights():
    run = run_of(probe(0, **accuracy(100, 100)), probe(1, **accuracy(350)))
    assert (run.drop, run.metric) == (run.probes[-1].drop, "correct")
    assert run.drop.value == run.to_dict()["drop"]["value"] == pytest.approx(0.52)
    assert run.probes[-1].scalars()["metric_held_out"] == 0.35
    lead = 'the metric "correct" is 35.0% on the held-out data and 87.0% on the control: a drop'
    assert " ".join(str(run).split()).startswith(f"At step 1, {lead} of 52.0 points [48")
    text = page([subject(run)])
    assert text.index("a drop of 52.0 points") < text.index("What helps") < text.index("<details")


def test_step_0_stands_apart_once_there_are_later_probes():
    untrained, later = probe(0, (-1, 0, 0, 0), 0.1), [probe(1), probe(2)]
    run = run_of(untrained, *later)
    assert run.cosine == estimates.cosines(pool(later))[0]
    assert run.layers == where.layers(later)
    assert run.before_training.cosine.high < -0.9
    assert "BEFORE TRAINING" in run.details()
    assert run_of(untrained).cosine.high < -0.9


def test_one_look_at_a_model_is_not_called_before_training():
    run = run_of(probe(0, **accuracy(350)), every=None)
    assert run.before_training is None
    assert "before training" not in f"{run} {run.details()}".lower()
    assert "gradgap.diagnose" in str(run)


def test_a_run_whose_last_probe_failed_says_so_first_and_has_no_verdict():
    run = run_of(probe(0), probe(1), None)
    assert (run.verdict, run.p_value, run.drop.value) == (None, None, None)
    first = "The last probe, at step 2, failed: The loss is nan."
    assert str(run).startswith(first)
    assert run.to_dict()["summary"].startswith(first)
    assert run_summary(run._overview).answers == ()
    assert run_of(probe(0), None, probe(1)).verdict == "not_detected"


def test_an_unfit_control_is_named_in_place_of_every_claim():
    shifted = probe(0, (0, 0, 1, 0), 0.2, **accuracy(350))
    shifted = replace(shifted, groups={"all": Member(1000, shifted)})
    fit = run_of(shifted)
    assert (fit.verdict, fit.groups["all"].worse) == ("systematic", True)
    run = run_of(replace(shifted, control_fault=FAULT), shifted)
    for result in (run, run.probes[0]):
        assert (result.verdict, result.p_value, result.fired) == ("unfit_control", None, ())
        assert (result.groups["all"].verdict, result.groups["all"].worse) == (result.verdict, False)
        assert result.details().startswith(f"No verdict: the control is unfit. {FAULT}")
        assert str(result).startswith("The control is unfit")
        assert FAULT in str(result)
        assert "drop" not in str(result)


def test_a_resolved_interval_covers_at_most_half_of_its_range():
    found = [measured(probe(seed, (0.5, 0.5, 0, 0), 1.8)).cosine for seed in range(40)]
    assert 5 < sum(cosine.resolved for cosine in found) < 35
    for cosine in found:
        assert cosine.resolved == (cosine.value is not None) == (cosine.high - cosine.low <= 1)


def test_a_random_gradient_is_never_exact():
    whole = probe(0, (1, 1, 0, 0), rows=64)
    random = with_flags(whole, HELD_OUT, random=True)
    assert measured(whole).exact
    assert not measured(random).exact
    assert "exact" not in measured(random).details()
    for cosine in (measured(random).cosine, estimates.cosines(pool([whole, random]))[0]):
        assert cosine.low < measured(whole).cosine.value < cosine.high


def test_the_noise_of_a_random_gradient_does_not_lower_its_cosine():
    rng, held = np.random.default_rng(0), []
    for _ in range(100):
        rows = {name: rng.normal(0.15, 0.05, (64, 400)) for name in (TRAIN, HELD_OUT)}
        rows[HELD_OUT][:, :100] *= -1
        g, h = (each.mean(axis=0) for each in rows.values())
        noisy = {name: rng.normal(each) for name, each in rows.items()}
        evidence = with_flags(
            with_flags(draw(noisy, 64, rng), TRAIN, random=True), HELD_OUT, random=True
        )
        cosine = estimates.cosines(evidence)[0]
        truth = g @ h / np.linalg.norm(g) / np.linalg.norm(h)
        held.append(cosine.resolved and cosine.low <= truth <= cosine.high)
    assert np.mean(held) >= 0.9


def test_nothing_is_resolved_from_an_unreliable_sample_and_a_run_pools_the_others():
    doubtful = with_flags(probe(0, rows=64), TRAIN, reliable=False)
    found = measured(doubtful)
    cosines = [found.cosine, found.control_cosine, *(each.cosine for each in found.layers.values())]
    assert {each.value for each in (*cosines, found.uddr_train, found.uddr_all, found.gap)} == {
        None
    }
    assert not found.exact
    assert run_of(probe(1), probe(2), doubtful).cosine == run_of(probe(1), probe(2)).cosine


def test_the_flags_and_the_test_per_layer_are_stored():
    evidence = with_flags(
        with_flags(probe(0, **accuracy(350)), TRAIN, random=True), CONTROL, reliable=False
    )
    evidence = replace(evidence, control_fault=FAULT)
    record = Record(measured(evidence), evidence)
    read = decode_record(json.loads(encode_record(record)))
    assert read.measurement == record.measurement
    again = measured(replace(read.evidence, **accuracy(350)))
    assert again == record.measurement
    assert np.array_equal(read.evidence.contrast.layers["2"], evidence.contrast.layers["2"])


def with_groups(whole, counts, control=right(1000, 1000)):  # noqa: B008 (never changed)
    members = {
        name: Member(of, replace(whole, scores={HELD_OUT: right(count, of), CONTROL: control}))
        for name, (count, of) in counts.items()
    }
    return replace(whole, groups=members, metric="correct")


def test_a_group_that_is_always_right_is_not_worse_however_it_pulls():
    turned = probe(0, (0, 0, 1, 0), 0.2)
    groups = measured(with_groups(turned, {"right": (200, 200), "wrong": (150, 200)})).groups
    assert (groups["right"].verdict, groups["right"].worse) == ("systematic", False)
    assert (groups["wrong"].drop.value, groups["wrong"].worse) == (0.25, True)


def test_a_drop_that_is_clear_alone_is_not_among_many_groups():
    control, counts = right(900, 1000), {"odd": (81, 100)}
    assert measured(with_groups(probe(0), counts, control)).groups["odd"].worse
    counts |= {str(number): (90, 100) for number in range(19)}
    odd = measured(with_groups(probe(0), counts, control)).groups["odd"]
    assert odd.drop.low > 0
    assert not odd.worse


def test_layers_that_differ_by_chance_are_not_named_though_their_cosines_are_exact():
    rng, named, apart = np.random.default_rng(0), 0, 0
    for _ in range(40):
        drawn = {name: rng.normal(0.3, 1, (8, 8, 18)) for name in (TRAIN, HELD_OUT, CONTROL)}
        layers = where.layers([with_layers(drawn, dict.fromkeys(drawn, 64), 3)]).values()
        named += any(layer.lower for layer in layers)
        apart += any(layer.difference > 0 for layer in layers)
    assert named <= 4 < 30 < apart
    drawn[HELD_OUT][..., 3:6] -= 1
    layers = where.layers([with_layers(drawn, dict.fromkeys(drawn, 64), 3)])
    assert [name for name, layer in layers.items() if layer.lower] == ["3"]


def harming(rng, probes, *, against=0.0, unlike=0.0):
    """The sources named at a minimum of the training loss, where the gradients add up to 0.

    Gradients are skewed, and small sources are drawn whole. ``unlike`` makes the sources differ
    from each other, and ``against`` turns the first against the held-out data.
    """
    sizes = {"first": 400, "large": 2000, "medium": 200, "small": 32, "tiny": 8}

    def rows(count):
        return rng.exponential(size=(count, 6)) - 1

    sources = {name: rows(size) + unlike * rng.normal(size=6) for name, size in sizes.items()}
    sources["first"][:, 0] -= against
    mean, held_out = np.concatenate([*sources.values()]).mean(axis=0), rows(400)
    held_out[:, 0] += against

    def chunks(population):
        blocks = population.reshape(8, -1, 6)  # rows are independent, so one order serves all
        return blocks[:, rng.permutation(blocks.shape[1])[:16]]

    def one_probe():
        members, anchor = {}, chunks(held_out)
        for name, size in sizes.items():
            drawn = {TRAIN: chunks(sources[name] - mean), HELD_OUT: anchor}
            own = evidence_of(drawn, {TRAIN: size, HELD_OUT: 400})
            members[name] = Member(size, own)
        return replace(own, sources=members)

    found = where.sources([one_probe() for _ in range(probes)])
    return [name for name, source in found.items() if source.effect == "harms"]


@pytest.mark.parametrize("probes", [1, 8])
@pytest.mark.parametrize("unlike", [0.0, 1.0])
def test_with_no_shift_a_source_is_rarely_said_to_harm(probes, unlike):
    rng = np.random.default_rng(0)
    assert sum(bool(harming(rng, probes, unlike=unlike)) for _ in range(60)) <= 6


@pytest.mark.parametrize("probes", [1, 8])
def test_a_source_that_works_against_the_held_out_data_is_found(probes):
    rng = np.random.default_rng(1)
    assert [harming(rng, probes, against=1.5) for _ in range(10)] == [["first"]] * 10
