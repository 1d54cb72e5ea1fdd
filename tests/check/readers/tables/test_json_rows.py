import json

import pytest

from gradgap._check.readers.tables import json_rows, read

ROWS = [
    {"n": 1, "x": 0.1, "ok": True, "mix": 1.5, "t": {"en": " hi "}, "w": ["a", "b"], "l": [1, {}]},
    {"n": "", "x": 2, "ok": None, "mix": "1,5", "t": None, "w": [], "big": 2**70},
    {"n": 3, "x": float("nan"), "ok": False, "mix": True, "t": {"en": "e\u0301"}},
]
EXPECTED = {
    "n": ["1", None, "3"],
    "x": ["0.1", "2", None],
    "ok": ["true", None, "false"],
    "mix": ["1.5", "1,5", "true"],
    "t.en": ["hi", None, "é"],
    "w": ["a b", None, None],
    "l": ["[1, {}]", None, None],
    "big": [None, str(2**70), None],
}
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
FORMS = {
    "a.jsonl": LINES,
    "a.JSONL.gz": LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "a.txt": f"```json\n// exported\n{LINES}```",
    "a.json": json.dumps(ROWS),
    "a.json.gz": json.dumps(ROWS, indent=2),
    "indented.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("is_in_pieces", [False, True])
def test_objects_become_typed_columns(table, cells, monkeypatch, name, is_in_pieces):
    if is_in_pieces:
        monkeypatch.setattr(json_rows, "_BATCH_ROWS", 1)
    found = table(FORMS[name], name)
    assert cells(found) == EXPECTED
    assert [c.stored for c in found.columns[:5]] == [None, "numbers", None, "numbers", "strings"]


@pytest.mark.parametrize("name", FORMS)
def test_written_objects_read_back(table, cells, written, name):
    again = read(written(table(FORMS[name], name), [2, 0, 1]))
    assert cells(again) == {key: [v[2], v[0], v[1]] for key, v in EXPECTED.items()}


def test_written_objects_keep_their_characters(table, written):
    found = table('{"a":1.50}\n{ "a" : 1e2 }\n', "a.jsonl")
    assert written(found, [1]).read_text() == '{ "a" : 1e2 }\n'
    empty = written(table(FORMS["a.json"], "a.json"), [])
    assert json.loads(empty.read_text()) == []


def test_half_an_emoji_stays_as_it_is_spelt(table, cells):
    assert cells(table(r'{"\ud83d": "x\ud83d"}', "a.jsonl")) == {r"\ud83d": [r"x\ud83d"]}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"a": 1,}', "is not valid JSON"),
        ("{'a': 1}", "is not valid JSON"),
        ('{"a": 1', "is not valid JSON"),
        ('{"a": ' + "9" * 5_000 + "}", "is not valid JSON"),
        ("[1, 2]", "is not an object"),
        ('{"a.b": 1, "a": {"b": 2}}', "has two values for 'a.b'"),
        ('{"a":' * 40 + "1" + "}" * 40, "has more than 32 levels"),
        ('{"a":' + "[" * 100_000, "is not valid JSON"),
        ('{"' + "k" * 2_000 + '": {"a": 1}}', "has more than 1,000 characters in nested keys"),
    ],
    ids=range(9),
)
def test_a_bad_object_names_its_line(rejection, line, cause):
    assert f"line 4, {cause}" in rejection(LINES + line, "a.jsonl")


def test_json_that_is_not_rows_is_named(rejection):
    assert 'orient="records"' in rejection('{"a": {"0": 1, "1": 2}}', "a.json")
    assert "is not an object" in rejection("[[1, 2], [3, 4]]", "a.json")
    assert "is not an object" in rejection("[1, 2]\n[3, 4]\n", "a.jsonl")
    assert "never closes" in rejection('[{"a": 1},', "a.json")
    assert "no rows" in rejection("[]", "a.json")
