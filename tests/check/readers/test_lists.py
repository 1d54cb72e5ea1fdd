import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradgap import GradgapError
from gradgap._check.readers.lists import listed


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


@given(st.lists(st.text("a1,='\" *", min_size=1), min_size=1))
def test_any_name_can_be_typed_in_double_quotes(names):
    assert listed(",".join('"' + name.replace('"', '""') + '"' for name in names)) == names
