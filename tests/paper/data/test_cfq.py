import gzip
import hashlib
import io
import json
import tarfile

import pytest

from gradgap._paper.data import cfq, cfq_release, cfq_text
from gradgap._paper.data.locate import MissingData

QUESTION, QUERY = "questionPatternModEntities", "sparqlPatternModEntities"
SPLITS = {"mcd1": ([0, 1, 2], [4]), "mcd2": ([5, 1], [0, 3])}


def shipped(i):
    return {
        "question": "Did [Ann]'s écrivain marry",
        QUESTION: f"Did M{i}'s writer, marry",
        "ruleTree": {"subTree": [{QUESTION: "not this one", "ruleId": 2**70}]},
        QUERY: f"SELECT count(*) WHERE {{\nM{i} ns:film.a/ns:film.b ns:m.02zsn .\n?x0 ^ns:c M0\n}}",
    }


def tokenized(i):
    query = f"SELECT count ( * ) WHERE {{ M{i} film.a/ns:film.b m_02zsn . ?x0 ^ns:c M0 }}"
    return f"Did M{i} ' s writer , marry", query


DATASET = json.dumps([shipped(i) for i in range(6)], indent=1, ensure_ascii=False)
SPLIT_FILES = {
    f"cfq/splits/{name}.json": json.dumps({"trainIdxs": train, "devIdxs": [3], "testIdxs": test})
    for name, (train, test) in SPLITS.items()
}
RELEASE = {"cfq/dataset.json": DATASET, **SPLIT_FILES}


def tar(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def table(indices):
    return "".join("{}\t{}\t{}\n".format(i, *tokenized(i)) for i in indices)


def assert_reads(data_dir, split):
    pairs, (train, test) = cfq.read(data_dir, split), SPLITS[split]
    assert sorted(pairs.train) == [tokenized(i) for i in sorted(train)]
    assert sorted(pairs.test) == [tokenized(i) for i in sorted(test)]
    assert pairs.complete


@pytest.fixture
def unpacked(data, write):
    for name, text in RELEASE.items():
        write(data / name, text)
    return data / "cfq"


@pytest.mark.parametrize(
    ("split", "expected"), [("mcd2", (80_908, 9741, False)), ("mcd3", (71_801, 7920, False))]
)
def test_the_real_partial_splits_say_so(split, expected, shared_data):
    pairs = cfq.read(shared_data, split)
    assert (len(pairs.train), len(pairs.test), pairs.complete) == expected


def test_the_real_table_gives_the_real_aligned_files_in_their_order(shared_data, data):
    for name in ["examples_by_index.tsv.gz", "splits"]:
        (data / name).symlink_to(shared_data / "cfq" / name)
    pairs = cfq.read(shared_data, "mcd1")
    assert (len(pairs.train), len(pairs.test), pairs.complete) == (95_743, 11_968, True)
    assert cfq.read(data, "mcd1") == pairs


@pytest.mark.parametrize("name", ["cfq1.1.tar.gz", "cfq1.1.tar", "downloads/cfq.tar.gz"])
@pytest.mark.parametrize("order", [list, reversed])
def test_one_pass_over_the_archive_serves_every_split(name, order, data, write, monkeypatch):
    write(data / name, tar(dict(order(RELEASE.items())) | {"cfq/._dataset.json": "litter"}))
    assert_reads(data, "mcd1")
    monkeypatch.delattr(tarfile, "open")
    assert_reads(data, "mcd2")


def test_no_member_of_the_archive_reaches_the_disk(data, write, tmp_path):
    write(data / "cfq.tar", tar(RELEASE | {"../outside": "x"}))
    cfq.read(data, "mcd1")
    assert [*tmp_path.rglob("dataset.json"), *tmp_path.rglob("outside")] == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_unpacked_release_comes_before_a_partial_table(encoding, unpacked, data, write):
    for name, text in RELEASE.items():
        write(data / name, text.replace("\n", "\r\n").encode(encoding))
    write(data / "examples_by_index.tsv", table([1]))
    assert_reads(data, "mcd2")
    assert_reads(unpacked, "mcd2")


def test_the_archive_is_downloaded(server, write, monkeypatch):
    archive = write(server.folder / "cfq.tar.gz", tar(RELEASE))
    monkeypatch.setattr(cfq, "SHA256", hashlib.sha256(archive.read_bytes()).hexdigest())
    assert_reads(None, "mcd1")


def test_another_data_sets_json_does_not_count_as_cfq(data, write):
    write(data / "coco" / "dataset.json", "{}")
    with pytest.raises(MissingData, match=r"cfq1\.1\.tar\.gz.*splits/mcd1\.json"):
        cfq.read(data, "mcd1")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (gzip.compress(tar(RELEASE))[:-40], "cut short"),
        (gzip.compress(tar(RELEASE))[:-8] + bytes(8), "CRC"),
        (tar(RELEASE)[:1000], "cut short"),
        (b"<html>Sign in</html>", "not a tar archive"),
        (tar(SPLIT_FILES), "has no dataset.json"),
        (tar({"cfq/dataset.json": DATASET}), "has no splits/mcd1.json"),
    ],
    ids=["cut gzip", "wrong crc", "cut tar", "web page", "no examples", "no split"],
)
def test_a_damaged_archive_is_named(content, problem, data, refusal):
    (data / "cfq1.1.tar.gz").write_bytes(content)
    message = refusal(cfq.read, data, "mcd1")
    assert str(data / "cfq1.1.tar.gz") in message
    assert problem in message


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("dataset.json", "", "is not valid JSON"),
        ("dataset.json", DATASET[:-50], "is not valid JSON after 5 examples"),
        ("dataset.json", DATASET * 2, "is not valid JSON"),
        ("dataset.json", '[{"a": 1e99999999999999999999}]', "is not valid JSON"),
        ("dataset.json", DATASET.replace("marry", r"\u0000"), "has a malformed question"),
        ("dataset.json", '[{"a":' + "9" * 5000 + "}]", "has a number of 2,000 digits"),
        ("dataset.json", "{}", "is not one array of objects"),
        ("dataset.json", "[[]]", "is not one array of objects"),
        ("dataset.json", json.dumps([shipped(0), {}]), f"has no '{QUESTION}' in example 1"),
        ("dataset.json", json.dumps([shipped(0)]), "has 1 examples, but the split asks for"),
        ("dataset.json", '[{"a":' + "[" * 100_000, "is nested more than 500"),
        ("dataset.json", '[{"a":"' + "x" * 300_000, "has an example of more than"),
        ("splits/mcd1.json", "[" * 100_000, "is not valid JSON"),
        ("splits/mcd1.json", " " * 300_000, "is larger than"),
        ("splits/mcd1.json", '{"trainIdxs": [0]}', "has no list of indices under 'testIdxs'"),
        ("splits/mcd1.json", '{"trainIdxs": [-1]}', "has -1 in 'trainIdxs'"),
    ],
    ids=lambda text: text[:16],
)
def test_damaged_json_is_named(name, content, problem, unpacked, write, refusal, monkeypatch):
    monkeypatch.setattr(cfq_release, "MAX_EXAMPLE_BYTES", 200_000)
    monkeypatch.setattr(cfq_text, "MAX_SPLIT_BYTES", 200_000)
    path = write(unpacked / name, content)
    assert refusal(cfq.read, unpacked, "mcd1").startswith(f"{path} {problem}")


def test_the_size_limit_is_per_example_and_not_per_file(unpacked, write, monkeypatch):
    monkeypatch.setattr(cfq_release, "MAX_EXAMPLE_BYTES", 100_000)
    write(unpacked / "dataset.json", json.dumps([shipped(i) for i in range(2000)]))
    assert_reads(unpacked, "mcd1")


@pytest.mark.parametrize("name", ["dataset.json", "splits/mcd1.json"])
def test_half_of_the_release_is_not_absent_data(name, unpacked, data, refusal):
    (unpacked / name).unlink()
    assert refusal(cfq.read, data, "mcd1").startswith(f"{unpacked / name} is missing")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (table([0, 1, 2]), " lacks 1 examples, such as number 4"),
        (table([0, 1])[:-9], ", line 2, has a query that is cut short"),
        (table([0, 1, 1]), ", line 3, repeats the index 1"),
        (table([0]).replace("\t", ","), ", line 1, is not index, question and query"),
    ],
    ids=["lines lost", "line cut", "repeat", "commas"],
)
def test_a_damaged_table_does_not_pass_as_partial(content, problem, unpacked, write, refusal):
    (unpacked / "dataset.json").unlink()
    path = write(unpacked / "examples_by_index.tsv", content)
    assert refusal(cfq.read, unpacked, "mcd2").startswith(f"{path}{problem}")


def test_a_table_with_quoted_cells_reads_alike(unpacked, write):
    (unpacked / "dataset.json").unlink()
    rows = ['"' + row.replace("\t", '"\t"') + '"' for row in table(range(6)).splitlines()]
    write(unpacked / "examples_by_index.tsv", "\n".join(rows))
    assert_reads(unpacked, "mcd2")


def test_aligned_files_of_different_lengths_are_named(data, write, refusal):
    for part in ("train", "test"):
        write(data / "mcd1" / part / f"{part}_encode.txt", "Who\nWhat\n")
        short = write(data / "mcd1" / part / f"{part}_decode.txt", "SELECT { }\n")
    write(data / "mcd1/train/train_decode.txt", "SELECT { }\n" * 2)
    assert refusal(cfq.read, data, "mcd1").startswith(f"{short} has 1 lines, but")


def test_an_unknown_split_lists_the_known(refusal):
    assert "mcd1, mcd2, mcd3" in refusal(cfq.read, None, "random")
