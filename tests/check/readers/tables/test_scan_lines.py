from gradgap._check.readers.tables import read
from gradgap._paper.data import scan

LINES = "IN: jump OUT: I_JUMP\r\n\r\n IN: walk, twice  OUT: I_WALK I_WALK"


def test_lines_give_source_and_target_and_are_written_as_they_were(table, cells, written):
    found = table(LINES, "tasks.csv")
    assert cells(found) == {
        "source": ["jump", "walk, twice"],
        "target": ["I_JUMP", "I_WALK I_WALK"],
    }
    assert found.place(1) == "line 3"
    assert written(found, [1]).read_bytes() == b" IN: walk, twice  OUT: I_WALK I_WALK\r\n"


def test_a_line_of_another_form_is_named(rejection):
    for line in ("IN: run", "run OUT: I_RUN", "IN: run OUT: I_RUN IN: look OUT: I_LOOK"):
        assert "line 4, is not of the form" in rejection(f"{LINES}\n{line}")


def test_comments_and_fences_are_skipped(table):
    found = table(f"```\n# tasks\n{LINES}\n```")
    assert len(found) == 2


def test_scan_equals_what_the_experiments_read(shared_data, cells):
    found = cells(read(shared_data / "scan/add_prim_split/tasks_test_addprim_jump.txt.gz"))
    expected = scan.read(shared_data / "scan", "addprim_jump").test
    assert list(zip(found["source"], found["target"], strict=True)) == list(expected)
