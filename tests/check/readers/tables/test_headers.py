import pytest

from gradgap._check.readers.tables import read
from gradgap._errors import GradgapError

PAIRS = "jump\tI_JUMP\nwalk twice\tI_WALK I_WALK\njump left\tI_TURN_LEFT I_JUMP\n"


@pytest.mark.parametrize(
    "content",
    [
        "39,State,77\n50,Self,83\n38,Private,21\n",
        "1,2,3\n4,5,6\n7,8,9\n",
        "1,5;2,5\n3,5;4,5\n",
        "?,0.5\n2,0.7\n3,0.1\n",
        "red,round\nred,square\nblue,round\n",
        "Oslo,place\nthe,word\nthe,word\nRome,place\nLima,place\nBern,place\n",
        "2019,a\n2020,b\n2021,c\n",
        "2020-01-01,a\n2020-01-02,b\n",
        "country,2020\nChad,15\nPeru,16\n",
    ],
)
def test_a_first_row_of_data_is_not_taken_for_a_header(rejection, table, content):
    message = rejection(content)
    assert all(part in message for part in ("no header", "--no-header", "--columns", "--header"))
    assert len(table(content, header=True)) == content.count("\n") - 1


@pytest.mark.parametrize(
    "content",
    [
        "2019,2020\n15,17\n16,19\n",
        "0,1,2\n1,0,2\n0,0,1\n",
        "id,400,405,410\n1,5,6,7\n2,8,9,3\n",
        "How did you like it?,What would you change?\nI liked it a lot,Nothing at all really\n",
        "colour,shape\nred,round\nblue,square\n",
        "question,answer\nwhat question is it,an answer it is\nis it so,it is so\n",
        "source,target\n" + PAIRS.replace("\t", ","),
        "input text,output text\nthe cat sat down,le chat est assis\nwe ran home,nous courions\n",
    ],
)
def test_a_header_is_known_even_if_it_holds_numbers(table, content):
    found = table(content)
    assert (",".join(found.names), found.notes) == (content.split("\n")[0], ())


def test_a_first_row_that_the_next_one_repeats_is_data(rejection):
    assert "no header" in rejection("cat,indoor\ncat,indoor\ndog,outdoor\n")


def test_flags_settle_the_header_and_the_names(table, rejection, cells):
    content = "a,b,\nc,d,\n"
    assert cells(table(content, header=False)) == {"column1": ["a", "c"], "column2": ["b", "d"]}
    assert cells(table(content, columns=("x", "y"))) == {"x": ["a", "c"], "y": ["b", "d"]}
    assert cells(table(content, columns=("x", "y"), header=True)) == {"x": ["c"], "y": ["d"]}
    assert cells(table(content, columns=("x", "y", "z")))["z"] == [None, None]
    assert "has 2 columns, but --columns gives 1" in rejection(content, columns=("x",))
    assert "gives 1 different name" in rejection(content, columns=("x", "x"))


def test_without_a_header_a_sparse_first_row_is_data(table):
    assert len(table("1,,\n2,b,3\n4,c,5\n", header=False)) == 3


def test_pairs_of_sequences_need_no_header(table, cells):
    found = table(PAIRS, "pairs.tsv")
    assert cells(found)["source"] == ["jump", "walk twice", "jump left"]
    assert found.names == ("source", "target")
    assert "without a header" in found.notes[0]


def test_a_frequent_first_pair_is_not_taken_for_a_repeated_header(table):
    others = "walk twice\tI_WALK I_WALK\nrun left\tI_TURN_LEFT I_RUN\nrun twice\tI_RUN I_RUN\n"
    found = table("jump\tI_JUMP\n" + others + "jump\tI_JUMP\n" * 2)
    assert (found.names, len(found)) == (("source", "target"), 6)


def test_cogs_is_read_as_it_is_and_adult_asks_for_names(shared_data):
    for name, rows in [("train", 24_155), ("dev", 3_000), ("test", 3_000), ("gen", 21_000)]:
        found = read(shared_data / "cogs" / f"{name}.tsv.gz")
        assert (found.names, len(found)) == (("source", "target", "column3"), rows)
    with pytest.raises(GradgapError, match="seems to have no header"):
        read(shared_data / "tables" / "adult.data.gz")


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (",a,b\n0,x,1\n1,y,2\n", ("Unnamed: 0", "a", "b")),
        ('"a","b"\n"1","x",1\n"2","y",2\n', ("Unnamed: 0", "a", "b")),
        ("a,,c\nx,y,z\nu,v,w\n", ("a", "Unnamed: 1", "c")),
        ("a,a,a.1,a\n1,2,3,4\n5,6,7,8\n", ("a", "a.2", "a.1", "a.3")),
        (
            "id,size,,mass\n,long,wide,\nx,1,2,3\ny,4,5,6\n",
            ("id", "size long", "size wide", "mass"),
        ),
        ("a,a\nmin,max\n1,2\n3,4\n", ("a min", "a max")),
        ("Exported:,today\na,b\nx,1\ny,2\n", ("a", "b")),
        ("Source,lab\n\na,b\nx,1\ny,2\n", ("a", "b")),
    ],
)
def test_every_column_gets_its_own_name_with_a_note(table, content, names):
    found = table(content)
    assert (found.names, len(found)) == (names, 2)
    assert found.notes


@pytest.mark.parametrize(
    "content",
    [
        "a,b\nNA,NA\n1,2\n3,4\n",
        "a,b\nx,unknown\ny,2\nz,4\n",
        "a,b\nx,not measured\ny,2\nz,4\n",
        "firm,b\nShell,1\nBP,2\nTotal,7\n",
        "part,b\nTotal,1\nhalf,2\nTotal,3\n",
    ],
)
def test_a_row_that_only_resembles_units_or_totals_stays(table, content):
    assert len(table(content)) == 3


def test_the_user_can_name_the_row_of_the_header(table, rejection):
    content = "Birds, Oslo, 2020\n\nname,city,mass\nAnn,Oslo,1\nBo,Rome,2\n"
    assert "--header-row" in rejection(content)
    found = table(content, header_row=3)
    assert (found.names, found.numbers.tolist()) == (("name", "city", "mass"), [4, 5])
    assert "--header-row is 2, but that line" in rejection(content, header_row=2)


def test_totals_are_known_by_their_sum(table):
    assert len(table("firm;b\nShell;1,5\nBP;2\nTotal;3,5\n")) == 2


@pytest.mark.parametrize("content", ["", "\n \n", ",,\n", '"",""\n', "\ufeff", "a,b\n", "sep=;\n"])
def test_a_file_without_rows_says_so(rejection, content):
    assert "no rows" in rejection(content)
