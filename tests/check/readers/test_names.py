import pytest

from gradgap import GradgapError
from gradgap._check.readers.names import match

SPECIES = ["Adelie Penguin (Pygoscelis adeliae)", "Gentoo penguin (Pygoscelis papua)"]


@pytest.mark.parametrize(
    ("typed", "names", "expected"),
    [
        ("a", ["A", "a", "ab"], "a"),
        ("SEX", ["Sex", "Sexual"], "Sex"),
        ("cafe\u0301", ["Café", "Cafés"], "Café"),
        ("body mass", ["Body_Mass", "Body mass (g)"], "Body_Mass"),
        ("o'brien", ["O’Brien"], "O’Brien"),
        ("adelie", SPECIES, SPECIES[0]),
        ("1.0", ["1", "10"], "1"),
        ("1,5", ["1.5", "15"], "1.5"),
        ("10", ["10 mg", "100 mg"], "10 mg"),
        ("10 MG", ["10 mg", "10 g"], "10 mg"),
        ("1 egg", ["1 Egg Stage", "2 Egg Stage"], "1 Egg Stage"),
        ("site 1", ["Site 1 (north)", "Site 10"], "Site 1 (north)"),
        ("9007199254740993.0", ["9007199254740992", "9007199254740993"], "9007199254740993"),
        ("[RED]", ["[red]", "r"], "[red]"),
    ],
)
def test_a_name_is_found_as_people_type_it(typed, names, expected):
    assert match(typed, names, "level") == expected


@pytest.mark.parametrize(
    ("typed", "names"),
    [("1", ["10", "2"]), ("1", ["1.5"]), ("-", ["-1"]), ("", ["a"]), ("*", ["a"]), ("a", [])],
)
def test_part_of_a_number_or_a_pattern_matches_nothing(typed, names):
    with pytest.raises(GradgapError, match="There is no level named"):
        match(typed, names, "level")


def test_several_matches_are_listed():
    with pytest.raises(
        GradgapError, match=r"more than one column: 'Culmen Length', 'Culmen Depth'"
    ):
        match("culmen", ["Culmen Length", "Sex", "Culmen Depth"], "column")


@pytest.mark.parametrize(("typed", "near"), [("Adelei", SPECIES[0]), ("Ilsand", "Island")])
def test_the_nearest_name_is_suggested(typed, near):
    with pytest.raises(GradgapError) as error:
        match(typed, [*SPECIES, "Island"], "column")
    assert str(error.value).endswith(f"Did you mean {near!r}?")


def test_without_a_near_name_a_few_are_listed():
    with pytest.raises(GradgapError, match=r"Choose from 'c0', .* 'c9' and 990 more"):
        match("weight", [f"c{n}" for n in range(1000)], "column")
