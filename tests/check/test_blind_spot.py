"""The blind spot in ``gradgap check``."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import gradgap.implicit_bias
from gradgap._check.models import twins, watching

CARS = ("check", "cars.csv", "--target", "price", "--factors", "make,region", "--steps", 6)


def test_it_is_that_of_the_trained_model_and_is_shown_everywhere(command, cars, monkeypatch):
    models, seen, trained, measure = [], [], twins._trained, watching.blind_spot
    monkeypatch.setattr(twins, "_trained", lambda *a: models.append(trained(*a)) or models[-1])
    monkeypatch.setattr(watching, "blind_spot", lambda *a: seen.append(a) or measure(*a))
    cars[:100].to_csv("cars.csv", index=False)
    status, output, _ = command(*CARS, "--repeats", 2, "--out", "here")
    ((learner, model, parts, *_),) = seen
    assert (status, len(models), models.index(model)) == (0, 4, 0)

    def gradient(rows):
        each = torch.autograd.grad(learner.loss_fn(model, learner.batch(rows)), model.parameters())
        return torch.cat([part.flatten() for part in each]).double().numpy()

    found = json.loads(Path("here/check.json").read_text())["blind_spot"]
    span = np.stack([gradient([row]) for row in parts.train], axis=1)
    whole = min(("held_out", "control"), key=found["rows"].get)  # the other one is sampled
    outside = gradient(getattr(parts, whole))
    outside /= np.linalg.norm(outside)
    outside -= span @ np.linalg.lstsq(span, outside, rcond=None)[0]
    assert found[whole] == pytest.approx(outside @ outside, rel=0.05)
    for text in (output, Path("here/report.html").read_text(encoding="utf-8")):
        words = " ".join(text.split())
        assert f"{found['held_out']:.1%} of the held-out gradient lies outside" in words
        assert f"against {found['control']:.1%} of the control" in words
        assert "not tested" in words


def test_it_changes_no_other_number_and_its_failure_loses_nothing(result, cars, monkeypatch):
    def fail(*_, **__):
        raise MemoryError("<no room>")

    flags = (*CARS, "--repeats", 2, "--samples", 16)
    found = result(*flags)
    monkeypatch.setattr(gradgap.implicit_bias, "blind_spot", fail)
    failed = result(*flags)
    assert {key for key in found if found[key] != failed[key]} == {
        "blind_spot",
        "notes",
        "run",
        "page",
    }
    assert failed["blind_spot"] is None
    assert failed["notes"][-1].endswith("could not be measured: MemoryError: <no room>")
    assert "MemoryError: &lt;no room&gt;" in Path(failed["page"]).read_text(encoding="utf-8")
