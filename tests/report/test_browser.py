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
from ranked import ODD_NAMES, UNDEFINED, named, stored

from gradgap._report import figures
from gradgap._report.answers import QUESTIONS
from gradgap._report.page import page
from gradgap._results.overview import Overview
from gradgap._results.verdict import Outcome

import planted

PHONE, DESKTOP = 390, 1280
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


def look_at(tab, path, runs):
    """All that every page must do, at both widths. Leaves the tab at a desktop's."""
    requests, errors = [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: errors.append(message.text))
    tab.on("pageerror", errors.append)
    tab.goto(address := path.resolve().as_uri())
    tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for width in (PHONE, DESKTOP):
        tab.set_viewport_size({"width": width, "height": 900})
        assert tab.evaluate(STICKING_OUT) == []
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert min(tab.evaluate(FONT_SIZES)) >= SMALLEST_TEXT
        for source, shown, natural in tab.evaluate(IMAGES):
            assert natural > 0
            assert smallest_text(source, shown) >= SMALLEST_TEXT
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert errors == []
    assert tab.locator("script").count() == 0
    headings = tab.locator("h2[id]").all_inner_texts()
    assert headings == [f"{number}. {text}" for number, text in enumerate(QUESTIONS, 1)]
    for part in (".answer", ".next"):
        texts = tab.locator(f"article {part}").all_inner_texts()
        assert [len(text) > 20 for text in texts] == [True] * 4 * runs


def smallest_text(source, width):
    """Matplotlib draws letters of 100 points, and scales each text to its size."""
    svg = base64.b64decode(source.split(",")[1]).decode()
    sizes = [100 * float(scale) for scale in re.findall(r"scale\((0\.\d+) -0\.\d+\)", svg)]
    return min(sizes) * width / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])


def every_answer_has_a_picture(tab):
    return all(each.locator("figure").count() for each in tab.locator("article").all())


def test_one_run_with_odd_names(tab, tmp_path):
    run, odd = stored("v1-where"), named(ODD_NAMES)
    overview = replace(run.overview, layers=odd.layers, groups=odd.groups, sources=odd.sources)
    text = page([replace(run, name="a" * 200, overview=overview)])
    (path := tmp_path / "report.html").write_text(text, encoding="utf-8")
    look_at(tab, path, runs=1)
    assert every_answer_has_a_picture(tab)
    assert ODD_NAMES[0] in tab.locator(".next").nth(2).inner_text()


def test_runs_lie_side_by_side_though_one_is_old_and_one_has_only_failed(tab, tmp_path):
    old = stored("v1")
    probes = tuple(probe for probe in old.overview.probes if probe.failure)
    failed = replace(old, name="東" * 90, overview=Overview(probes, Outcome(None), UNDEFINED, None))
    text = page([stored("v1-where"), old, failed])
    (path := tmp_path / "report.html").write_text(text, encoding="utf-8")
    look_at(tab, path, runs=3)
    for question in tab.locator(".answers").all():
        boxes = [each.bounding_box() for each in question.locator(".figures").all()]
        assert len({box["y"] for box in boxes}) == 1 < len({box["x"] for box in boxes})


def test_the_page_of_a_check(tab, command):
    planted.table("interaction", "regression", seed=50, rows=600).to_csv("t.csv", index=False)
    flags = ("--target", "y", "--factors", "site,device", "--steps", 4, "--repeats", 1)
    assert command("check", "t.csv", *flags, "--samples", 16, "--out", "here")[0] == 0
    look_at(tab, Path("here/report.html"), runs=1)
    assert every_answer_has_a_picture(tab)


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
