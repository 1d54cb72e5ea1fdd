import gzip

import pytest

from gradgap._paper.data import scan
from gradgap._paper.data.locate import MissingData
from gradgap._paper.data.pairs import Pairs

LINE = "IN: jump twice OUT: I_JUMP I_JUMP\n"
SIZES = {"simple": (16_728, 4182), "addprim_jump": (14_670, 7706), "length": (16_990, 3920)}


@pytest.mark.parametrize("split", scan.SPLITS)
def test_the_real_splits_have_their_published_sizes(split, shared_data):
    pairs = scan.read(shared_data, split)
    assert (len(pairs.train), len(pairs.test)) == SIZES.get(split, (8365, 1045))


@pytest.mark.parametrize("split", SIZES)
def test_the_real_files_pass_the_downloads_checksums(split, shared_data, server, write):
    for path in shared_data.glob(f"scan/*/*_{split}.txt.gz"):
        write(server.folder / path.parent.name / path.stem, gzip.decompress(path.read_bytes()))
    pairs = scan.read(None, split)
    assert (len(pairs.train), len(pairs.test)) == SIZES[split]


@pytest.mark.parametrize("pointed_at", ["", "SCAN-master", "SCAN-master/length_split"])
def test_repeats_are_kept_and_spaces_made_single(pointed_at, data, write):
    write(data / "SCAN-master/length_split/tasks_train_length.txt.gz", LINE * 2)
    write(data / "SCAN-master/length_split/tasks_test_length.txt", "IN:  run\tOUT: I_RUN ")
    expected = Pairs([("jump twice", "I_JUMP I_JUMP")] * 2, [("run", "I_RUN")], complete=True)
    assert scan.read(data / pointed_at, "length") == expected


@pytest.mark.parametrize("line", ["IN: run", "IN: run OUT:", "IN: OUT: I_RUN", LINE[:-1] + LINE])
def test_a_damaged_line_is_named(line, data, write, refusal):
    write(data / "tasks_train_mcd1.txt", LINE)
    path = write(data / "tasks_test_mcd1.txt", LINE + line)
    assert refusal(scan.read, data, "mcd1").startswith(f"{path}, line 2,")


def test_a_missing_or_empty_part_is_named(data, write, refusal):
    write(data / "tasks_train_mcd1.txt", LINE)
    assert "tasks_test_mcd1.txt is missing" in refusal(scan.read, data, "mcd1")
    write(data / "tasks_test_mcd1.txt", "\n")
    assert "tasks_test_mcd1.txt is empty" in refusal(scan.read, data, "mcd1")


def test_the_mcd_splits_are_a_manual_download(data, server):
    with pytest.raises(MissingData, match=r"SegwangKim/SCAN.*mcd_split/tasks_train_mcd2"):
        scan.read(data, "mcd2")
    assert server.requests == []


def test_an_unknown_split_lists_the_known(refusal):
    assert "addprim_jump" in refusal(scan.read, None, "jump")
