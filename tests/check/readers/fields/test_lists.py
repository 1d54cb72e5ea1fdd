import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradgap import GradgapError
from gradgap._check.readers.fields import combination, listed

LEVELS = {
    "Species": ["Adelie Penguin", "Gentoo"],
    "Island": ["Dream", "Biscoe", "O'Brien's", "'90s"],
    "Stage": ["Adult, 1 Egg Stage", "Adult, 2 Egg Stage", "Chick"],
    "income": ["<=50K", ">50K"],
    "Dose, mg": ["1.5", "10"],
    "=1+1": ["<script>", "a=b"],
}
EGG = {"Stage": "Adult, 1 Egg Stage", "Island": "Dream"}


def parsed(typed):
    return combination(typed, list(LEVELS), LEVELS.__getitem__)


@pytest.mark.parametrize(
    ("typed", "parts"),
    [
        ("a, b ,c", ["a", "b", "c"]),
        ("\"a, b\", 'c,d',“e,f”", ["a, b", "c,d", "e,f"]),
        ("O'Brien,D'Arcy", ["O'Brien", "D'Arcy"]),
        ("'90s,'80s", ["'90s", "'80s"]),
        ('\'it\'s, so\',"a ""b"""', ["it's, so", 'a "b"']),
        ("dose, MG,a", ["dose, MG", "a"]),
        ("a,b", ["a", "b"]),
        ('""', [""]),
    ],
)
def test_commas_separate_unless_quoted_or_in_a_known_name(typed, parts):
    assert listed(typed, ["Dose, mg", "a", "b", "a,b"]) == parts


@pytest.mark.parametrize("typed", ["", "a,", ",a", "a, ,b"])
def test_an_empty_part_of_a_list_is_refused(typed):
    with pytest.raises(GradgapError, match=r"empty part.*a,b,c"):
        listed(typed)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ('Stage="Adult, 1 Egg Stage",Island=Dream', EGG),
        (" 'Stage' = 'Adult, 1 Egg Stage' , Island = Dream ", EGG),
        ("Stage=Adult, 1 Egg Stage,Island=Dream", EGG),
        ("Island=Dream,Stage=Adult, 1", EGG),
        ("Island=O'Brien's,income=<=50K", {"Island": "O'Brien's", "income": "<=50K"}),
        ("Island='90s", {"Island": "'90s"}),
        ("Dose, mg=1,5,Island=Dream", {"Dose, mg": "1.5", "Island": "Dream"}),
        ("=1+1=a=b", {"=1+1": "a=b"}),
        ('"=1+1"=<script>', {"=1+1": "<script>"}),
    ],
)
def test_a_combination_is_read_as_people_type_it(typed, expected):
    assert parsed(typed)[0] == expected


def test_each_name_that_was_typed_otherwise_is_reported():
    differed = parsed("species=Adelie,Island='Dream'")[1]
    assert differed == [("species", "Species"), ("Adelie", "Adelie Penguin")]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("Island=Dream,island=Biscoe", "'Island' twice.*like --hold-out"),
        ("Island", "no = in 'Island'.*like Species="),
        ("Island=Dream,Biscoe", "no = in 'Biscoe'"),
        ("Adelie,Island=Dream", "no = in 'Adelie'"),
        ("Island=Dream,", "empty part.*like Species="),
        ("Island=Dream,,Species=Gentoo", "empty part"),
        ("", "empty part"),
        ("Island=", "no level for 'Island'"),
        ("=Dream", "no column before"),
        ("Ilsand=Dream", "Did you mean 'Island'"),
        ("Island=Dream,Species=Adelei", "level of .?Species.*Did you mean 'Adelie Penguin'"),
        ("Stage=Adult", "more than one level"),
        ("Island=Dream," * 1000, "more than 200 parts"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_in_a_combination_is_named(typed, message):
    with pytest.raises(GradgapError, match=message):
        parsed(typed)


@given(st.dictionaries(st.text("a1,='\" *", min_size=1), st.text("b2,='\" ["), min_size=1))
def test_any_name_can_be_typed_in_double_quotes(chosen):
    def quote(text):
        return '"' + text.replace('"', '""') + '"'

    typed = ",".join(f"{quote(name)}={quote(level)}" for name, level in chosen.items())
    assert combination(typed, list(chosen), lambda name: [chosen[name]]) == (chosen, [])
    assert listed(",".join(map(quote, chosen))) == list(chosen)


@given(st.lists(st.sampled_from([*",=\"' 1", "Island", "Dream", "Stage", "Adult"])).map("".join))
def test_anything_typed_gives_a_combination_or_our_error(typed):
    with contextlib.suppress(GradgapError):
        assert all(level in LEVELS[name] for name, level in parsed(typed)[0].items())
