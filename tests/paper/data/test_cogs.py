import pytest

from gradgap._paper.data import cogs

EXAMPLE = ("Ava ran .", "run . agent ( x _ 1 , Ava )", "in_distribution")


@pytest.fixture
def folder(data, write):
    for part in cogs.PARTS:
        write(data / f"{part}.tsv", "\t".join(EXAMPLE))
    return data


def test_the_real_parts_have_their_published_sizes(shared_data):
    assert [len(part) for part in cogs.read(shared_data).values()] == [24_155, 3000, 21_000]


def test_the_quotes_that_a_spreadsheet_puts_around_commas_are_dropped(folder, write):
    write(folder / "gen.tsv", '{}\t"{}"\t{}\r\n'.format(*EXAMPLE))
    assert cogs.read(folder)["gen"] == [EXAMPLE]


@pytest.mark.parametrize(
    "cells",
    [("sentence", "form", "case"), EXAMPLE[::-1], (EXAMPLE[1], EXAMPLE[0], EXAMPLE[2])],
    ids=["a header", "the case first", "the form first"],
)
def test_a_line_of_three_other_cells_is_named(cells, folder, write, refusal):
    path = write(folder / "gen.tsv", "\t".join(cells))
    assert refusal(cogs.read, folder).startswith(f"{path}, line 1, is not a sentence")
