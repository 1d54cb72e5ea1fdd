"""Opening stored runs: a sample of every format version, and files that are damaged."""

import codecs
import json
import math
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gradgap
from gradgap import GradgapError
from gradgap._runs import format
from gradgap._stats.pooling import pool

STORED = Path(__file__).parent / "stored"
HEADER = (STORED / "v1" / "run.json").read_bytes()
LOG = (STORED / "v1" / "probes.jsonl").read_bytes()
LINES = LOG.splitlines(keepends=True)
WHERE = (STORED / "v1-where" / "probes.jsonl").read_bytes()
OPTIMIZER = (STORED / "v1-optimizer" / "probes.jsonl").read_bytes().splitlines()
V2 = (STORED / "v2" / "probes.jsonl").read_bytes().splitlines(keepends=True)


def folder_with(folder, header=HEADER, log=LOG):
    (folder / "run.json").write_bytes(header)
    (folder / "probes.jsonl").write_bytes(log)
    return folder


def test_each_format_version_has_a_sample():
    assert {path.name.split("-")[0] for path in STORED.iterdir()} == {
        f"v{version}" for version in range(1, format.VERSION + 1)
    }


def assert_holds(found, stored):
    """Everything that was stored is there, but for what an unresolved estimate once showed."""
    if not isinstance(stored, dict):
        assert found == (pytest.approx(stored) if isinstance(stored, float) else stored)
    elif "resolved" in stored and not (stored["resolved"] and found["resolved"]):
        assert (found["value"], found["resolved"]) == (None, False)
        assert not stored["resolved"] or stored["high"] - stored["low"] > 1
    else:
        for key in stored.keys() - {"evidence"}:
            assert_holds(found[key], stored[key])


@pytest.mark.parametrize("folder", sorted(STORED.iterdir()), ids=lambda folder: folder.name)
def test_every_sample_opens_whole_and_is_saved_as_the_same_run(folder, tmp_path):
    run = gradgap.load(folder)
    lines = (folder / "probes.jsonl").read_bytes().splitlines()
    for probe, line in zip(run.probes, lines, strict=True):
        assert_holds(probe.to_dict(), json.loads(line))
    copy = gradgap.load(run.save(tmp_path / "copy"))
    assert copy == run
    assert (copy.to_dict(), str(copy)) == (run.to_dict(), str(run))
    assert json.loads((tmp_path / "copy" / "run.json").read_text())["format_version"] == 2


def test_version_1_gets_a_drop_from_its_stored_losses():
    run = gradgap.load(STORED / "v1-where")
    last = run.probes[-1]
    assert run.drop.value == pytest.approx(last.losses["held_out"] - last.losses["control"])
    far = run.groups["far"]
    assert far.drop.value == pytest.approx(far.loss - last.losses["control"])


def test_the_results_of_version_1_are_computed_again(tmp_path):
    line = json.loads(WHERE.splitlines()[-1])
    line["sources"]["clean"]["effect"] = "harms"
    line["cosine"] |= {"low": -0.9, "high": 1.0}
    run = gradgap.load(folder_with(tmp_path, log=json.dumps(line).encode()))
    assert run.probes == gradgap.load(STORED / "v1-where").probes[-1:]


def test_train_mode_of_version_1_is_random(tmp_path):
    line = json.dumps(json.loads(LINES[0]) | {"mode": "train"}).encode()
    (evidence,) = gradgap.load(folder_with(tmp_path, log=line))._evidence
    assert all(sample.random for sample in evidence.samples.values())


def test_version_1_is_pooled_without_step_0():
    run = gradgap.load(STORED / "v1")
    assert [probe.failure is None for probe in run.probes] == [True, True, False, True]
    assert (run.verdict, run.fired) == ("systematic", ("direction",))
    assert run.p_value == pytest.approx(12 / 12870)
    assert (run.cosine.value, run.control_cosine.value) == pytest.approx((0.5987222, 0.9237586))


def test_a_run_stored_without_an_optimizer_shows_none():
    run = gradgap.load(STORED / "v1")
    assert {probe.optimizer for probe in run.probes} == {None}
    assert "optimizer" not in f"{run.details()} {list(run.to_frame())} {run.probes[0].scalars()}"


def test_version_1_with_an_optimizer_opens_whole():
    run = gradgap.load(STORED / "v1-optimizer")
    stored = [json.loads(line)["optimizer"] for line in OPTIMIZER]
    assert [probe.to_dict()["optimizer"] for probe in run.probes] == stored
    warming, failed, last = (probe.optimizer for probe in run.probes)
    assert (warming.gap, warming.condition, failed, last.condition) == (None, None, None, 1)
    assert run.to_frame()["optimizer_gap"].isna().tolist() == [True, True, False]


def test_version_1_after_a_resume_opens_without_what_was_superseded():
    run = gradgap.load(STORED / "v1-resumed")
    assert [probe.step for probe in run.probes] == [0, 1]


def test_version_1_with_sketches_opens_whole_and_pools_their_error():
    run = gradgap.load(STORED / "v1-sketch")
    assert [probe.sketch for probe in run.probes] == [2**15] * 2
    assert 2**15 < pool(run._evidence).sketch <= 2**16
    assert {probe.sketch for probe in gradgap.load(STORED / "v1").probes} == {None}


def test_version_1_with_layers_groups_and_sources_opens_whole():
    run = gradgap.load(STORED / "v1-where")
    verdicts = {name: group.verdict for name, group in run.groups.items()}
    assert verdicts == {"far": "systematic", "near": "not_detected", "few": "too_small"}
    cosines = {name: source.cosine.value for name, source in run.sources.items()}
    assert cosines == pytest.approx({n: s.cosine.value for n, s in run.probes[-1].sources.items()})
    assert sum(layer.share for layer in run.layers.values()) == pytest.approx(1)


def test_a_table_has_a_row_per_probe_and_layer_group_or_source():
    run = gradgap.load(STORED / "v1-where")
    for of in ("layers", "groups", "sources"):
        lows = run.to_frame(of=of).set_index(["step", "name"])["cosine_low"].to_dict()
        parts = ((p.step, *part) for p in run.probes for part in getattr(p, of).items())
        assert lows == {(step, name): part.cosine.low for step, name, part in parts}
    assert set(run.to_frame(of="groups").query("name == 'few'")["p_value"].isna()) == {True}
    with pytest.raises(GradgapError, match="Pass 'probes', 'layers'"):
        run.to_frame(of="layer")


def test_a_run_stored_without_layers_groups_or_sources_has_none():
    run = gradgap.load(STORED / "v1")
    assert not any((one.layers or one.groups or one.sources) for one in (run, *run.probes))


def edited(line, field, value):
    """The line with one field replaced. ``field`` is a path such as "cosine.low"."""
    tree = record = json.loads(line)
    *parents, last = (int(key) if key.isdigit() else key for key in field.split("."))
    for key in parents:
        tree = tree[key]
    tree[last] = value
    return json.dumps(record).encode() + b"\n"


@pytest.mark.parametrize(
    ("line", "field", "values"),
    [
        (LINES[0], "sketch", [0, -1, 1.5, "32768", 10**400]),
        (LINES[0], "evidence.data_sets", [None, {}]),
        (WHERE.splitlines()[0], "groups.far", [None, []]),
        (OPTIMIZER[-1], "optimizer.condition", [4, "1", True]),
        (OPTIMIZER[-1], "optimizer.uddr_all", [None]),
        (V2[0], "step", [True, "7", 0.5]),
        (V2[0], "cosine.low", [True, "0.5", "nan"]),
        (V2[0], "verdict", ["fine", 0]),
        (V2[0], "rate", [1, "true"]),
        (V2[0], "notes", ["one note"]),
        (V2[0], "evidence.gram", ["AAAA", "not base64", 0]),
        (V2[0], "evidence.data_sets.0.counts", [[1] * 7, [True] * 8, [[1]] * 8, ["inf"] * 8]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_value_is_refused_with_its_line_and_field(line, field, values, tmp_path):
    for value in values:
        with pytest.raises(GradgapError, match=rf'Line 1 of .*probes\.jsonl.* its "{field}'):
            gradgap.load(folder_with(tmp_path, log=edited(line, field, value)))


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("p_value", math.nan, "it holds NaN"),
        ("plain", None, "did not fail"),
        ("cosine", {"low": 0}, 'it has no "cosine.value"'),
        ("rows", {"train": 90}, "are not of train, held_out, control"),
        ("evidence.data_sets.0.drawn", [10**6] * 7 + [0], "of train are impossible"),
        ("evidence.data_sets.1.name", "test", '"data_sets" are not'),
        ("evidence.gram", json.loads(V2[0])["evidence"]["test"]["gram"], "has the wrong size"),
        ("losses.\x1b[2J", None, r'"losses.\u001b[2J"'),
    ],
    ids=range(8),
)
def test_a_line_that_does_not_add_up_is_refused_with_its_cause(field, value, cause, tmp_path):
    with pytest.raises(GradgapError, match=re.escape(cause)):
        gradgap.load(folder_with(tmp_path, log=edited(V2[0], field, value)))


def test_whole_numbers_that_a_json_tool_wrote_as_floats_read_the_same(tmp_path):
    lines = [json.dumps(json.loads(line, parse_int=float)).encode() + b"\n" for line in V2]
    run = gradgap.load(folder_with(tmp_path, log=b"".join(lines)))
    assert json.dumps(run.probes[-1].to_dict()) == json.dumps(
        gradgap.load(STORED / "v2").probes[-1].to_dict()
    )


def test_a_log_cut_at_any_byte_gives_the_probes_before_the_cut(tmp_path):
    whole = gradgap.load(STORED / "v1").probes
    ends = [sum(map(len, LINES[: count + 1])) for count in range(len(LINES))]
    for cut in [*range(0, len(LOG), 1999), *(end + d for end in ends for d in (-2, -1, 0, 1))]:
        run = gradgap.load(folder_with(tmp_path, log=LOG[:cut]))
        assert run.probes == whole[: sum(end - 1 <= cut for end in ends)]
        assert ("Systematic" in run.details()) == bool(run.probes and not run.probes[-1].failure)


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.decode().encode("utf-16"),
        lambda data: data.rstrip(),
        lambda data: b"\n" + data.replace(b"\n", b" \n\n"),
    ],
)
def test_a_run_saved_again_by_an_editor_reads_the_same(resave, tmp_path):
    run = gradgap.load(folder_with(tmp_path, resave(HEADER), resave(LOG)))
    assert run == gradgap.load(STORED / "v1")


def test_zeros_that_a_power_cut_left_at_the_end_are_skipped(tmp_path):
    assert gradgap.load(folder_with(tmp_path, log=LOG + bytes(4096))) == gradgap.load(STORED / "v1")


def test_either_file_names_its_run():
    for name in ("run.json", "probes.jsonl"):
        assert gradgap.load(str(STORED / "v1" / name)) == gradgap.load(STORED / "v1")


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (b'{"format": "gradgap-run", "format_version": 7}', "of version 7.*Upgrade gradgap"),
        (b'{"format": "gradgap-run", "format_version": "1"}', "format_version"),
        (b'{"format": "gradgap-run", "format_version": 1}', 'no "settings"'),
        (b'{"experiment": "of another tool"}', "not the header of a gradgap run"),
        (b"[]", "not the header"),
        (HEADER.replace(b'"seed": 0', b'"seed": NaN'), "not strict JSON"),
        (HEADER.replace(b'"seed": 0', b'"seed": 1e999'), "not strict JSON"),
        (HEADER.replace(b'"seed": 0', b'"seed": ' + b"[" * 600 + b"]" * 600), "settings.seed"),
        (b"", "not strict JSON"),
        (b"\x80\x04pickle", "not strict JSON"),
        (b"[" * 100_000, "not strict JSON"),
        (b" " * 2**24, "over 8 MiB"),
    ],
    ids=range(12),
)
def test_a_bad_header_is_refused(header, message, tmp_path):
    with pytest.raises(GradgapError, match=message):
        gradgap.load(folder_with(tmp_path, header))


@pytest.mark.parametrize(
    "line",
    [b"garbage\n", b"{}\n", b"[" * 100_000 + b"\n", b"x" * 2**24, LINES[0], b"\xff\n"],
    ids=range(6),
)
def test_damage_inside_the_log_is_named_by_line(line, tmp_path):
    with pytest.raises(GradgapError, match=r"Line 2 of .*probes\.jsonl.*delete that line"):
        gradgap.load(folder_with(tmp_path, log=LINES[0] + line + LINES[1]))


WRONG_VALUES = [None, -1, 0, 10**400, 0.5, True, "nan", "inf", "", "AAAA", [], {}, [0] * 8]


def places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from places(value)


@pytest.mark.parametrize("lines", [LINES, WHERE.splitlines(True), V2], ids=["v1", "where", "v2"])
@settings(max_examples=40)
@given(st.data(), st.sampled_from(WRONG_VALUES))
def test_any_edited_field_is_refused_or_shown_but_never_crashes(
    tmp_path_factory, lines, data, value
):
    record = json.loads(lines[-1])
    tree, key = data.draw(st.sampled_from(list(places(record))))
    tree[key] = value
    log = b"".join(lines[:-1]) + json.dumps(record).encode() + b"\n"
    try:
        run = gradgap.load(folder_with(tmp_path_factory.mktemp("edited"), log=log))
    except GradgapError as error:
        assert f"Line {len(lines)}" in str(error)  # noqa: PT017 (either outcome is right)
    else:
        assert json.loads(json.dumps(run.to_dict(), allow_nan=False))["probes"] == len(lines)


def test_a_folder_that_is_no_run_says_what_it_is(tmp_path):
    shutil.copytree(STORED / "v1", tmp_path / "runs" / "baseline")
    (tmp_path / "notes.txt").touch()
    (tmp_path / "half").mkdir()
    (tmp_path / "half" / "run.json").write_bytes(HEADER)
    for name, message in [
        ("missing", "does not exist"),
        ("notes.txt", "is a file"),
        ("runs", "runs inside it: .*baseline"),
        ("half", r"Cannot read .*probes\.jsonl"),
    ]:
        with pytest.raises(GradgapError, match=message):
            gradgap.load(tmp_path / name)
    with pytest.raises(GradgapError, match="path is None"):
        gradgap.load(None)


def test_version_2_opens_with_its_metric_and_its_flags():
    run = gradgap.load(STORED / "v2")
    last = run.probes[-1]
    assert (run.metric, last.rate, last.mode) == ("correct", True, "auto")
    assert run.drop.value == pytest.approx(last.scores["control"] - last.scores["held_out"])
    assert [name for name, group in run.groups.items() if group.worse] == ["far"]
    assert all(sample.random for sample in run._evidence[-1].samples.values())
    assert set(run._evidence[-1].contrast.layers) == set(run.layers)
