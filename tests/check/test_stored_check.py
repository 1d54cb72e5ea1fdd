"""``show`` and ``report`` on the folder that ``check`` wrote."""

import json
import shutil
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

import gradgap

STORED = Path(__file__).parents[1] / "runs" / "stored"
WHOLE = (STORED / "v1-check" / "check.json").read_text()
WORDS = ("finding", "headline", "reason", "advice")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED / "v1-check", tmp_path / "here")


def changed(**changes):
    return json.dumps(json.loads(WHOLE) | changes)


def test_a_stored_check_of_version_1_gives_its_finding_beside_the_whole_run(result, folder):
    expected = {key: json.loads(WHOLE)[key] for key in WORDS} | gradgap.load(folder).to_dict()
    assert result("show", folder) == expected
    assert expected["finding"] == "too_few_rows"


def test_a_stored_check_of_version_2_opens_whole(command, result):
    folder = STORED.with_name("stored_checks") / "v2"
    stored = json.loads((folder / "check.json").read_text("utf-8"))
    shown = result("show", folder)
    own_keys = {"format", "format_version", "run_created", "shown"}
    assert all(shown[key] == stored[key] for key in stored.keys() - own_keys)
    page = Path(result("report", folder)["page"]).read_text(encoding="utf-8")
    assert stored["shown"]["page"]["galleries"][0]["rows"][0]["name"] in page
    assert stored["shifts"][0]["column"] in command("show", folder)[1]


def test_a_time_that_a_json_tool_wrote_in_another_zone_still_names_the_run(result, folder):
    created = datetime.fromisoformat(json.loads(WHOLE)["run_created"])
    elsewhere = created.astimezone(timezone(timedelta(hours=5, minutes=30)))
    (folder / "check.json").write_text(changed(run_created=elsewhere.isoformat()))
    assert result("show", folder)["finding"] == "too_few_rows"


def test_a_report_gives_the_finding_of_the_check_alone(result, folder):
    (folder / "check.json").write_text(changed(reason="<b>Why</b>"))
    found = result("report", folder, STORED / "v1")
    assert ["finding" in run for run in found["runs"]] == [True, False]
    page = Path(found["page"]).read_text(encoding="utf-8")
    assert page.count("too few rows to tell. &lt;b&gt;Why") == 1


@pytest.mark.parametrize(
    "text", [changed(run_created="2001-01-01T00:00:00+00:00"), '{"mine": 1}', "[]"], ids=range(3)
)
def test_the_file_of_another_run_or_program_is_ignored(result, folder, text):
    (folder / "check.json").write_text(text)
    assert result("show", folder) == gradgap.load(folder).to_dict()


@pytest.mark.parametrize(
    "text",
    [
        WHOLE[:200],
        "[" * 100_000,
        changed(finding="other"),
        changed(reason=None),
        changed(format_version=2),
        changed(format_version=2, shown={"page": 1}),
    ],
    ids=range(6),
)
def test_a_damaged_file_is_named_and_the_run_still_opens(result, folder, text):
    (folder / "check.json").write_text(text)
    found = result("show", folder)
    assert "finding" not in found
    assert "check.json is left out" in found["notes"][0]
    assert found["cosine"] == gradgap.load(folder).to_dict()["cosine"]


def test_a_file_of_a_newer_version_asks_for_an_upgrade_and_the_run_still_opens(result, folder):
    (folder / "check.json").write_text(changed(format_version=3))
    found = result("show", folder)
    assert "finding" not in found
    assert "check.json is from a newer gradgap" in found["notes"][0]


def test_the_page_says_that_a_finding_is_left_out(result, folder):
    (folder / "check.json").write_text(WHOLE[:200])
    assert "is left out" in Path(result("report", folder)["page"]).read_text(encoding="utf-8")
