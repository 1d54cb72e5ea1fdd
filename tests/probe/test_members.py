"""Held-out groups and training sources: each is measured as if it were all of its side."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import gradgap
from gradgap import GradgapWarning
from gradgap._probe import Prober

import samples
from oracles import seed_all, sketching, snapshot, true_numbers


def measure(data, **options):
    seed_all()
    return gradgap.measure(samples.network(), samples.loss_fn, **data, **options)


@pytest.mark.parametrize("sketch", [None, 16])
@pytest.mark.parametrize("batch_size", [5, 64])
def test_each_is_exact_on_all_rows(sketch, batch_size, monkeypatch):
    monkeypatch.setattr("gradgap._probe.members._AT_A_TIME", 5)
    model, data = samples.network(), samples.named_sets()
    data["held_out"] |= {f"more {k}": samples.columns(9 + 7 * k, k / 4) for k in range(6)}
    with sketching(sketch):
        found = gradgap.measure(model, samples.loss_fn, **data, batch_size=batch_size)
    whole = data | {side: samples.joined(data[side]) for side in ("train", "held_out")}
    for side, results in [("train", found.sources), ("held_out", found.groups)]:
        assert set(results) == set(data[side])
        for name in set(results) - {"few"}:
            truth = true_numbers(model, samples.loss_fn, whole | {side: data[side][name]})
            cosine = results[name].cosine
            assert cosine.low == cosine.high == pytest.approx(truth["cosine"]), name
            assert results[name].loss == pytest.approx(truth["losses"][side])
            assert results[name].rows == len(data[side][name][0])
    *ranked, last = found.groups.values()
    assert ranked == sorted(ranked, key=lambda group: group.cosine.value)
    assert (last.verdict, last.rows, last.p_value, last.loss) == ("too_small", 5, None, None)


def test_the_headline_is_that_of_all_rows_together():
    data = samples.named_sets()
    whole = data | {side: samples.joined(data[side]) for side in ("train", "held_out")}
    named, plain = measure(data, samples=48), measure(whole, samples=48)
    of_whole = {key: value for key, value in named.scalars().items() if "/" not in key}
    assert of_whole == pytest.approx(plain.scalars())
    assert not plain.groups
    assert not plain.sources


def test_each_group_and_the_control_are_cut_alike_and_a_rare_one_gets_a_full_sample():
    numbered = {"train": (torch.arange(400.0),), "control": (torch.arange(1000.0, 1200),)}
    numbered["held_out"] = {
        "rare": (torch.arange(2000.0, 2027),),
        "big": (-torch.arange(1.0, 900),),
    }
    prober = Prober(samples.session(nn.Linear(1, 1), torch.sum, numbered), samples=64, seed=0)
    draws = [prober.members.draw(step) for step in range(60)]
    for name, cut, tested, drawn in [("rare", 3, 3, 27), ("big", 25, 8, 64)]:
        label = f"held_out[{name!r}]"
        assert sum(len(chunk.rows) for chunk in draws[0][label]) == drawn
        for side in (label, f"control, beside {label}"):
            for block in range(8):
                chunks = [draw[side][block] for draw in draws]
                assert {chunk.tested for chunk in chunks} == {tested}
                assert len({row for chunk in chunks for row in chunk.rows[:tested]}) == cut


def test_only_the_shifted_group_is_flagged_and_the_wrong_source_ranks_last(tmp_path):
    model, data = samples.network(), samples.named_sets()
    options = {"samples": 64, "every": 2, "out": tmp_path}
    with gradgap.Monitor(model, samples.loss_fn, **data, **options) as monitor:
        samples.train(model, monitor, samples.joined(data["train"]), 6)
    run, stored = monitor.run, gradgap.load(tmp_path)
    verdicts = {name: group.verdict for name, group in run.groups.items()}
    assert verdicts == {"far": "systematic", "near": "not_detected", "few": "too_small"}
    assert list(run.sources) == ["clean", "wrong"]
    assert run.sources["clean"].effect == "helps"
    assert run.groups["far"].loss == run.probes[-1].groups["far"].loss
    assert (stored, stored.to_dict()) == (run, run.to_dict())


def test_without_a_control_groups_have_cosines_and_no_verdict():
    group = measure(samples.named_sets() | {"control": None}).groups["far"]
    assert (group.verdict, group.p_value, group.cosine.resolved) == ("no_control", None, True)


def test_a_group_that_is_not_finite_spoils_no_other_result():
    x, y = samples.columns(8)
    data = samples.data_sets(held_out=20_000)
    data["held_out"] = {"bad": (x * torch.nan, y), "good": data["held_out"]}
    with pytest.warns(GradgapWarning, match=r"loss on held_out\['bad'\] is nan.*no result"):
        found = measure(data, samples=32)
    assert found.failure is None
    assert (found.groups["bad"].verdict, found.groups["bad"].cosine.value) == (None, None)
    assert found.groups["good"].p_value is not None


def test_ids_for_the_whole_dict_keep_each_groups_clusters_together():
    data = samples.data_sets()
    groups = {"one patient": samples.columns(40), "many": samples.columns(48)}
    ids = [-1] * 40 + [row // 3 for row in range(48)]
    data["held_out"] = gradgap.Clustered(groups, ids)
    prober = Prober(samples.session(samples.network(), samples.loss_fn, data), samples=None, seed=0)
    for chunk in prober.members.draw(0)["held_out['many']"]:
        assert set(np.unique(chunk.rows // 3, return_counts=True)[1]) == {3}
    assert prober.probe(0).groups["one patient"].too_small


def test_any_key_gives_a_name_of_its_own():
    keys = [1, "1", ("red", 2), "x" * 500]
    found = measure(samples.data_sets() | {"held_out": {key: samples.columns(8) for key in keys}})
    assert set(found.groups) == {"1", "1 (2)", "red, 2", "x" * 200 + "..."}


def test_too_many_groups_are_measured_together():
    data = samples.data_sets() | {"held_out": {k: samples.columns(8) for k in range(65)}}
    with pytest.warns(GradgapWarning, match="65 groups.*64 or fewer"):
        found = measure(data, samples=16)
    assert (found.groups, found.failure) == ({}, None)


def test_a_resumed_run_pools_only_the_probes_with_the_same_groups(tmp_path):
    model, data = samples.network(), samples.named_sets()
    gradgap.Monitor(model, samples.loss_fn, **data, out=tmp_path).close()
    groups = data["held_out"]
    data["held_out"] = groups | {"near": groups["far"], "far": groups["near"]}
    with gradgap.Monitor(model, samples.loss_fn, **data, out=tmp_path, resume_step=1) as monitor:
        last = monitor.step(taken=1) or monitor.run.probes[-1]
    pooled, single = monitor.run.groups["far"], last.groups["far"]
    assert pooled.cosine.value == pytest.approx(single.cosine.value)
    assert pooled.drop.value == single.drop.value
    varying = {"cosine": None, "p_value": 0, "drop": None}
    assert replace(pooled, **varying) == replace(single, **varying)


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_training_cannot_tell(mode):
    def trained(watched):
        seed_all()
        model, data = nn.Sequential(nn.Dropout(0.2), samples.network()), samples.named_sets()
        optimizer = torch.optim.Adam(model.parameters())
        monitor = watched and gradgap.Monitor(model, samples.loss_fn, **data, every=1, mode=mode)
        for _ in range(2):
            samples.loss_fn(model, data["train"]["clean"]).backward()
            optimizer.step()
            assert not monitor or monitor.step().groups["far"].loss
        return snapshot(model, optimizer)

    assert trained(True) == trained(False)


def test_small_members_under_batch_statistics_get_a_warning():
    model = nn.Sequential(nn.BatchNorm1d(6), samples.network()).double()
    with pytest.warns(GradgapWarning, match=r"train\['wrong'\] and 2 more run in batches"):
        gradgap.measure(model, samples.loss_fn, **samples.named_sets(), mode="train")


def test_a_group_that_fails_in_the_last_probe_has_no_last_loss():
    data = samples.data_sets(held_out=20_000)
    data["held_out"] = {"bad": samples.columns(8), "good": data["held_out"]}
    monitor = gradgap.Monitor(samples.network(), samples.loss_fn, **data, samples=16, every=1)
    data["held_out"]["bad"][0][:] = torch.nan
    with pytest.warns(GradgapWarning, match="no result"):
        monitor.step()
    bad = monitor.run.groups["bad"]
    assert (bad.loss, bad.p_value) == (None, monitor.run.probes[0].groups["bad"].p_value)
