"""The pages in Debian's Chromium, opened as files."""

import base64
import io
import os
import re
import shutil
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms
from playwright.sync_api import sync_playwright
from ranked import ODD_NAMES, UNDEFINED, named, scored_run, stored

import gradgap
from gradgap._report import figures
from gradgap._report.diagnosis import diagnosis_page
from gradgap._report.page import page
from gradgap._report.result_page import Gallery, ShownRow
from gradgap._report.thumbnail import thumbnail
from gradgap._results.overview import Overview
from gradgap._results.verdict import Outcome

TESTS = Path(__file__).parents[1]
PHONE, DESKTOP = 390, 1200
SMALLEST_TEXT = 11.5
"""In pixels."""

# What lies outside the window, unless it is in a table that is meant to scroll.
STICKING_OUT = """[...document.querySelectorAll("body *")]
    .filter(each => !each.parentElement.closest(".scroll"))
    .filter(each => each.getBoundingClientRect().right > innerWidth)
    .map(each => each.outerHTML.slice(0, 80))"""
FONT_SIZES = """[...document.querySelectorAll("body *")]
    .filter(each => [...each.childNodes].some(node => node.nodeType == 3 && node.data.trim()))
    .map(each => parseFloat(getComputedStyle(each).fontSize))"""
# A chart needs a picture, a bar or a dot.
EMPTY_CHARTS = """[...document.querySelectorAll("figure")]
    .filter(each => each.querySelector("svg, .track"))
    .filter(each => ![...each.querySelectorAll("svg g, .track div")]
        .some(mark => mark.getBoundingClientRect().width > 1))
    .map(each => each.outerHTML.slice(0, 80))"""
IMAGES = "[...document.images].map(each => [each.src, each.width, each.naturalWidth])"


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs apt-get install chromium")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium)
        yield launched
        launched.close()


@pytest.fixture
def tab(browser):
    with browser.new_context(offline=True) as context:
        yield context.new_page()


def look_at(tab, folder, subjects):
    return look_at_page(tab, folder, page(subjects))


def look_at_page(tab, folder, html):
    """All that every page must do, at both widths. Leaves the tab at a desktop's.

    Returns the text that shows before anything is unfolded.
    """
    (path := folder / "report.html").write_text(html, encoding="utf-8")
    requests, errors = [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: errors.append(message.text))
    tab.on("pageerror", errors.append)
    tab.goto(address := path.resolve().as_uri())
    shown = tab.locator("body").inner_text()
    tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for width in (PHONE, DESKTOP):
        tab.set_viewport_size({"width": width, "height": 900})
        assert tab.evaluate(STICKING_OUT) == []
        assert tab.evaluate(EMPTY_CHARTS) == []
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert min(tab.evaluate(FONT_SIZES)) >= SMALLEST_TEXT
        for source, drawn, natural in tab.evaluate(IMAGES):
            assert natural > 0
            assert "/png;" in source or smallest_text(source, drawn) >= SMALLEST_TEXT
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert errors == []
    assert tab.locator("script").count() == 0
    assert not re.search("cosine|UDDR|layer |Yes", shown)
    return shown


def smallest_text(source, width):
    """Matplotlib draws letters of 100 points, and scales each text to its size."""
    svg = base64.b64decode(source.split(",")[1]).decode()
    sizes = [100 * float(scale) for scale in re.findall(r"scale\((0\.\d+) -0\.\d+\)", svg)]
    return min(sizes) * width / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])


def test_one_run_with_a_finding_and_odd_names(tab, tmp_path):
    run, odd = stored("v1-where"), named(ODD_NAMES)
    parts = {"layers": odd.layers, "groups": odd.groups, "sources": odd.sources}
    first, last = run.overview.probes
    overview = replace(run.overview, probes=(first, replace(last, **parts)), **parts)
    shown = look_at(tab, tmp_path, [replace(run, name="a" * 200, overview=overview)])
    assert tab.locator("h2").all_inner_texts() == ["Where", "Why", "What helps"]
    assert tab.locator(".alarm").count() == 1
    assert ODD_NAMES[0] in shown


def test_one_probe_without_a_finding_has_no_answer_no_curve_and_no_alarm(tab, tmp_path):
    overview = replace(scored_run("direction"), cosine=UNDEFINED, control_cosine=UNDEFINED)
    assert "no clear drop" in look_at(tab, tmp_path, [replace(stored("v1"), overview=overview)])
    assert tab.locator("h2, img, svg, .alarm").count() == 0
    assert "#d55e00" not in tab.locator("body").inner_html().lower()


def test_runs_lie_side_by_side_though_one_is_old_and_one_has_only_failed(tab, tmp_path):
    old = stored("v1")
    probes = tuple(probe for probe in old.overview.probes if probe.failure)
    failed = replace(old, name="東" * 90, overview=Overview(probes, Outcome(None), UNDEFINED, None))
    look_at(tab, tmp_path, [stored("v1-where"), old, failed])
    boxes = [each.bounding_box() for each in tab.locator("article").all()]
    assert (len({box["y"] for box in boxes}), len({box["x"] for box in boxes})) == (1, 3)
    assert tab.locator("article").last.locator("figure").count() == 0


def test_a_diagnosis_shows_images_texts_and_lines_of_a_table(tab, tmp_path):
    contents = diagnosis_page(gradgap.load(TESTS / "runs/stored_diagnoses/v1"), "a" * 200)
    image = thumbnail(np.zeros((8, 8, 3), np.uint8))
    galleries = [
        Gallery("Where", "images", (ShownRow("a/" * 50, "7", image=image),) * 8),
        Gallery("Why", "texts", (ShownRow("row 1", ODD_NAMES[0], "x" * 400),)),
        Gallery("Why", "lines", (ShownRow("line 2", cells=("y" * 300,) * 12),), ("c",) * 12),
    ]
    look_at_page(tab, tmp_path, replace(contents, galleries=tuple(galleries)).html())
    assert tab.locator("h2").all_inner_texts() == ["Where", "Why", "What helps"]
    assert (tab.locator("img").count(), tab.locator(".gains circle").count()) == (9, 8)


def test_the_colours_of_each_panel_stay_apart_for_the_colour_blind(tab, tmp_path):
    """Chromium simulates each vision. A distance of 2 in CIELAB can just be seen."""
    panels = [
        {line.get_color() for line in axes.get_legend().get_lines()} | {"#FFFFFF"}
        for axes in figures.figure(stored("v1-where")).axes
    ]
    confused = {
        "protanopia": ("#D04020", "#608020"),
        "deuteranopia": ("#D04020", "#608020"),
        "tritanopia": ("#00A0A0", "#00A0D0"),
    }
    colours = sorted(set().union(*confused.values(), *panels))
    swatches = "".join(f'<div style="height: 10px; background: {c}"></div>' for c in colours)
    (path := tmp_path / "colours.html").write_text(f'<body style="margin: 0">{swatches}')
    tab.goto(path.as_uri())

    def distances():
        clip = {"x": 0, "y": 0, "width": 10, "height": 10 * len(colours)}
        image = Image.open(io.BytesIO(tab.screenshot(clip=clip))).convert("RGB")
        profiles = map(ImageCms.createProfile, ("sRGB", "LAB"))
        lab = ImageCms.profileToProfile(image, *profiles, outputMode="LAB")
        seen = {c: np.array(lab.getpixel((5, 10 * i + 5)), float) for i, c in enumerate(colours)}
        return lambda a, b: np.linalg.norm((seen[a] - seen[b]) * [100 / 255, 1, 1])

    usual = distances()
    session = tab.context.new_cdp_session(tab)
    for vision, pair in confused.items():
        session.send("Emulation.setEmulatedVisionDeficiency", {"type": vision})
        apart = distances()
        assert apart(*pair) < 20 < usual(*pair), f"{vision} must confuse this pair"
        for panel in panels:
            assert all(apart(*two) > 20 for two in combinations(panel, 2)), vision
