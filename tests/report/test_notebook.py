"""What a notebook shows, through IPython's own formatter and a real kernel."""

import base64
import dataclasses
import io
import os
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import numpy as np
import pytest
import torch
from IPython.core.formatters import DisplayFormatter
from matplotlib import rcParams, style
from nbclient import NotebookClient
from PIL import Image

import gradgap
from gradgap import Estimate
from gradgap._runs import Record, Run, load
from gradgap._runs.reader import read

import samples

SVG = "{http://www.w3.org/2000/svg}"


class Shown(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.text = html, [], ""
        self.feed(html)
        self.images = [attributes for tag, attributes in self.tags if tag == "img"]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def image(self, media_type):
        (image,) = self.images
        assert image["alt"]
        head, data = image["src"].split(",")
        assert head == f"data:{media_type};base64"
        return base64.b64decode(data)

    def pixels(self):
        return np.asarray(Image.open(io.BytesIO(self.image("image/png"))))


def show(value):
    return Shown(DisplayFormatter().format(value)[0]["text/html"])


class Gauge:
    """A Measurement's figure, read off against its own axis."""

    def __init__(self, measurement):
        self.svg = ElementTree.fromstring(show(measurement).image("image/svg+xml"))
        self.labels = {text.text: text for text in self.svg.iter(f"{SVG}text")}

    def cosine_at(self, x):
        left, right = (float(self.labels[tick].get("x")) for tick in ("−1", "1"))
        return 2 * (float(x) - left) / (right - left) - 1

    def row(self, name):
        """Its dots, the ends of its bars, and its words."""
        y = self.labels[name].get("y")
        dots = [dot.get("cx") for dot in self.svg.iter(f"{SVG}circle") if dot.get("cy") == y]
        paths = [path.get("d").split("M")[1] for path in self.svg.iter(f"{SVG}path")]
        ends = [x for path in paths if f" {y}H" in path for x in path.split(f" {y}H")]
        words = [text.text for text in self.svg.iter(f"{SVG}text") if text.get("y") == y]
        return [*map(self.cosine_at, dots)], [*map(self.cosine_at, ends)], words[1:]


@pytest.fixture
def result():
    return gradgap.measure(samples.network(), samples.loss_fn, **samples.data_sets())


def test_a_measurement_shows_both_cosines_where_they_lie(result):
    cosine, control = Estimate(-0.4, -1.0, 0.1, True), Estimate(0.9, 0.75, 0.95, True)
    sampled = dataclasses.replace(result, cosine=cosine, control_cosine=control)
    gauge = Gauge(sampled)
    assert gauge.row("held-out") == (pytest.approx([-0.4]), pytest.approx([-1.0, 0.1]), [])
    assert gauge.row("control") == (pytest.approx([0.9]), pytest.approx([0.75, 0.95]), [])
    assert any("95%" in label for label in gauge.labels)
    shown = show(sampled)
    assert f"held-out {cosine}, control {control}" in shown.images[0]["alt"]
    assert f"cosine, held-out{cosine}" in shown.text


def test_exact_cosines_claim_no_interval(result):
    gauge = Gauge(result)
    assert gauge.row("held-out") == (pytest.approx([result.cosine.value], abs=1e-3), [], [])
    assert not any("95%" in label for label in gauge.labels)


@pytest.mark.parametrize(
    ("control", "words"),
    [
        (Estimate(0.9, -1, 1, False, 2048), "not resolved (try samples=2048)"),
        (Estimate(0.9, -1, 1, False), "not resolved"),
        (Estimate(None, -1, 1, False), "not resolved"),
        (None, "no control"),
    ],
)
def test_a_cosine_that_is_not_known_gets_words_and_no_dot(result, control, words):
    gauge = Gauge(dataclasses.replace(result, control_cosine=control))
    assert gauge.row("control") == ([], [], [words])


@pytest.mark.filterwarnings("ignore::gradgap.GradgapWarning")
def test_where_no_probe_succeeded_the_cause_is_shown_and_nothing_is_drawn():
    run = samples.monitored(steps=2, probe_loss=lambda m, b: samples.loss_fn(m, b) * torch.nan)
    for shown in (show(run), show(run.probes[0])):
        assert run.probes[0].failure in shown.text
        assert shown.images == []
    assert "no probe has succeeded" in show(Run(run._header, [], None)).text


def test_a_run_shows_its_table_and_the_figure_of_plot_whatever_the_notebooks_style():
    run, plotted = samples.monitored(), io.BytesIO()
    run.plot().savefig(plotted, format="png", dpi=100)
    with style.context(["dark_background", {"savefig.transparent": True}]):
        shown = show(run)
        assert rcParams["savefig.transparent"]
    assert np.array_equal(shown.pixels(), np.asarray(Image.open(plotted)))
    assert shown.pixels()[0, 0].tolist() == [255, 255, 255, 255]
    assert f"cosine, held-out{run.cosine}" in shown.text
    summary, _ = shown.html.split("<details>")
    assert "At step 6, the loss is" in summary
    assert "cosine" not in summary


def test_a_long_run_stays_small(tmp_path):
    samples.monitored(steps=9, out=tmp_path, samples=32)
    header, records = read(tmp_path)
    drawn = np.random.default_rng(0).integers(len(records), size=2000)
    long = [
        Record(dataclasses.replace(records[i].measurement, step=step), records[i].evidence)
        for step, i in enumerate(drawn)
    ]
    shown = show(Run(header, long, None))
    assert "2,000 probes" in shown.text
    assert len(shown.images) == 1
    assert len(shown.html) < 400_000


@pytest.mark.parametrize("kind", ["measurement", "run"])
def test_users_text_stays_text_in_tags_that_an_untrusted_notebook_keeps(kind, tmp_path):
    samples.monitored(steps=0, out=tmp_path)
    header, (record,) = read(tmp_path)
    note = '<b title="x">from $5 to $6</b> & <svg>'
    probe = dataclasses.replace(record.measurement, notes=(note,))
    shown = show(Run(header, [Record(probe, record.evidence)], None) if kind == "run" else probe)
    assert note in shown.text
    tags = {"div", "p", "strong", "img", "table", "tr", "th", "td", "small", "details", "summary"}
    assert {tag for tag, _ in shown.tags} == tags
    assert "mathjax_ignore" in shown.tags[0][1]["class"].split()


@pytest.mark.filterwarnings("ignore::gradgap.GradgapWarning")
def test_a_runs_table_has_the_optimizer_that_it_gained_on_a_resume(tmp_path):
    model, data = samples.network(), samples.data_sets()
    gradgap.Monitor(model, samples.loss_fn, **data, out=tmp_path).close()
    assert "optimizer_gap" not in load(tmp_path).to_frame()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    gradgap.Monitor(
        model, samples.loss_fn, **data, optimizer=optimizer, out=tmp_path, resume_step=5
    ).close()
    run = load(tmp_path)
    before, after = run.to_frame()["optimizer_gap"]
    assert np.isnan(before)
    assert after == run.probes[1].optimizer.gap


def test_a_real_kernel_shows_each_once_and_leaves_pyplot_alone(tmp_path, monkeypatch):
    run = samples.monitored(out=tmp_path / "run")
    for name in ("JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    # The kernel's specification may name plain "python".
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    sources = [
        "import sys, gradgap; run = gradgap.load('run'); run",
        "run.probes[-1]",
        "'matplotlib.pyplot' in sys.modules",
    ]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, sources)])
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    (of_run,), (of_probe,), (pyplot,) = (
        [output.data for output in cell.outputs if output.output_type != "stream"]
        for cell in notebook.cells
    )
    assert Shown(of_run["text/html"]).text == show(run).text
    assert np.array_equal(Shown(of_run["text/html"]).pixels(), show(run).pixels())
    assert of_probe["text/html"] == show(run.probes[-1]).html
    assert pyplot["text/plain"] == "False"
