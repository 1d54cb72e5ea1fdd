"""What ``gradgap check`` measures on its model: groups, sources and the blind spot."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gradgap
import gradgap.implicit_bias
from gradgap._check import check, training
from gradgap._check.monitoring import Monitoring

CARS = ("check", "cars.csv", "--target", "price", "--factors", "make,region")
BRIEF = ("--steps", 1, "--repeats", 1, "--samples", 16)


def record_calls(monkeypatch, owner, name):
    """Returns a list that gets the arguments, the keywords and the result of each call."""
    calls = []
    function = getattr(owner, name)

    def recording(*arguments, **keywords):
        returned = function(*arguments, **keywords)
        calls.append((arguments, keywords, returned))
        return returned

    monkeypatch.setattr(owner, name, recording)
    return calls


def test_planted_causes_are_named_in_every_output(command, monkeypatch):
    def six_probes(data, train_rows):
        return replace(training.default_budget(data, train_rows), probes=6, blind_spot_rows=8)

    monkeypatch.setattr(check, "default_budget", six_probes)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.choice([*"pqr"], 1800), "b": rng.choice([*"uvw"], 1800)})
    table["x"] = rng.normal(size=1800)
    pair = table.a + table.b
    # The held-out pu has a steeper slope, which only qw shares. That of rv is reversed.
    slope = pair.map({"pu": 3, "qw": 3, "rv": -1}).fillna(1)
    table.assign(y=slope * table.x + rng.normal(size=1800)).to_csv("t.csv", index=False)
    flags = ["--target", "y", "--hold-out", "a=p,b=u", "--hold-out", "a=q,b=v"]
    flags += ["--steps", 12, "--repeats", 1, "--samples", 512, "--out", "here"]
    status, output, _ = command("check", "t.csv", *flags)

    assert status == 0
    run = gradgap.load("here")
    assert [name for name, group in run.groups.items() if "loss" in group.fired] == ["a=p,b=u"]
    assert run.groups["a=p,b=u"].rows == (pair == "pu").sum()
    assert len(run.sources) == 7
    assert (list(run.sources)[-1], run.sources["a=r,b=v"].effect) == ("a=r,b=v", "harms")
    assert run.sources["a=q,b=w"].effect == "helps"
    assert [probe.step for probe in run.probes] == [0, 2, 4, 6, 8, 10, 12]
    assert [probe.step for probe in run.probes if probe.groups and probe.sources] == [4, 8, 12]

    stored = json.loads(Path("here/check.json").read_text())
    page = Path("here/report.html").read_text(encoding="utf-8")
    _, shown, _ = command("show", "here")
    for kind in ("layers", "groups", "sources"):
        assert stored[kind] == run.to_dict()[kind] != {}
        for name in stored[kind]:
            assert all(name in text for text in (output, page, shown))
    written = {"check.json", "probes.jsonl", "report.html", "run.json"}
    assert {path.name for path in Path("here").iterdir()} == written


@pytest.mark.usefixtures("few_probes")
def test_clusters_reach_the_halves_and_every_monitor(result, cars, monkeypatch):
    def assert_clustered_by_owner(data, rows):
        assert pd.factorize(data.ids)[0].tolist() == pd.factorize(cars.owner[rows])[0].tolist()

    monitors = record_calls(monkeypatch, gradgap, "Monitor")
    attached = record_calls(monkeypatch, Monitoring, "attach")
    flags = ("--target", "price", "--factors", "make", "--rule", "random", "--cluster", "owner")
    result("check", "cars.csv", *flags, *BRIEF)

    [((monitoring, _), _, _)] = attached
    partition = monitoring.partition
    assert not set(cars.owner[partition.added]) & set(cars.owner[partition.scored])
    main, groups, sources = (keywords for _, keywords, _ in monitors)
    assert_clustered_by_owner(main["held_out"], partition.held_out)
    assert_clustered_by_owner(main["control"], partition.control)
    for data in (groups["held_out"], sources["train"]):
        rows = np.concatenate([loader.dataset for loader in data.data.values()])
        assert_clustered_by_owner(data, rows)


@pytest.mark.usefixtures("few_probes")
def test_groups_and_sources_change_neither_the_scores_nor_the_run(result, cars, request):
    flags = ("check", "cars.csv", "--target", "price", "--factors", "make", "--rule", "random")
    found = result(*flags, *BRIEF, "--steps", 2)
    request.getfixturevalue("no_groups")
    plain = result(*flags, *BRIEF, "--steps", 2)
    assert found["groups"] != plain["groups"] == {}
    assert found["sources"] != plain["sources"] == {}
    for key in ("scores", "p_value", "cosine", "control_cosine", "layers"):
        assert found[key] == plain[key]


@pytest.mark.usefixtures("few_probes")
def test_a_single_group_and_a_single_source_have_the_runs_own_result(result, cars):
    cars[cars.make != "Citroën"].to_csv("cars.csv", index=False)
    found = result("check", "cars.csv", "--target", "price", "--hold-out", "make=Fiat", *BRIEF)
    (group,) = found["groups"].values()
    (source,) = found["sources"].values()
    assert (group["verdict"], group["p_value"]) == (found["verdict"], found["p_value"])
    assert group["cosine"] == pytest.approx(found["cosine"])
    assert source["cosine"] == pytest.approx(found["cosine"])


@pytest.mark.usefixtures("few_probes", "small_lstm")
def test_sequences_have_groups_by_a_named_column(result, orders):
    orders["case"] = orders.source.str.split().str[0]
    unseen = orders.case.isin(["jump", "run"])
    orders[~unseen].to_csv("train.tsv", sep="\t", index=False)
    orders[unseen].to_csv("test.tsv", sep="\t", index=False)
    found = result("check", "train.tsv", "--held-out", "test.tsv", "--factors", "case", *BRIEF)
    assert set(found["groups"]) == {"case=jump", "case=run"}
    assert set(found["sources"]) == {"case=look", "case=walk"}


@pytest.mark.usefixtures("no_groups")
def test_the_blind_spot_is_that_of_the_first_model_and_is_shown(command, cars, monkeypatch):
    trainings = record_calls(monkeypatch, training, "_train")
    measured = record_calls(monkeypatch, Monitoring, "blind_spot")
    cars[:100].to_csv("cars.csv", index=False)
    status, output, _ = command(*CARS, "--steps", 6, "--repeats", 2, "--out", "here")
    [((monitoring, model), _, _)] = measured
    models = [returned for _, _, returned in trainings]
    assert (status, len(models), models.index(model)) == (0, 4, 0)

    def gradient(rows):
        loss = monitoring.pipeline.loss_fn(model, monitoring.pipeline.batch(rows))
        parts = torch.autograd.grad(loss, model.parameters())
        return torch.cat([part.flatten() for part in parts]).double().numpy()

    found = json.loads(Path("here/check.json").read_text())["blind_spot"]
    span = np.stack([gradient([row]) for row in monitoring.partition.train], axis=1)
    smaller = min(("held_out", "control"), key=found["rows"].get)  # the larger one is sampled
    outside = gradient(getattr(monitoring.partition, smaller))
    outside /= np.linalg.norm(outside)
    outside -= span @ np.linalg.lstsq(span, outside, rcond=None)[0]
    assert found[smaller] == pytest.approx(outside @ outside, rel=0.05)
    for text in (output, Path("here/report.html").read_text(encoding="utf-8")):
        words = " ".join(text.split())
        assert f"{found['held_out']:.1%} of the held-out gradient lies outside" in words
        assert f"against {found['control']:.1%} of the control" in words
        assert "not tested" in words


@pytest.mark.usefixtures("no_groups")
def test_a_blind_spot_that_fails_changes_no_other_number(result, cars, monkeypatch):
    def fail(*_, **__):
        raise MemoryError("<no room>")

    found = result(*CARS, *BRIEF, "--repeats", 2)
    monkeypatch.setattr(gradgap.implicit_bias, "blind_spot", fail)
    failed = result(*CARS, *BRIEF, "--repeats", 2)
    differing = {key for key in found if found[key] != failed[key]}
    assert differing == {"blind_spot", "notes", "run", "page"}
    assert failed["blind_spot"] is None
    assert failed["notes"][-1].endswith("could not be measured: MemoryError: <no room>")
    assert "MemoryError: &lt;no room&gt;" in Path(failed["page"]).read_text(encoding="utf-8")
