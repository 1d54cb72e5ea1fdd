"""Whether a row is like the rows below it, which tells data from names and units."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import mean

_NUMBER = re.compile(r"[-+−]?[$€£]?(?:\d[\d., \xa0']*|[.,]\d+)(?:[eE][-+]?\d+)? ?[%€]?")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}(?:[ T]\d.*)?|\d{1,2}:\d\d(?::[\d.]+)?")
_YEAR = re.compile(r"(?:18|19|20|21)\d\d")
_NO_UNIT = re.compile(r"|:?[-–—]+:?|\[.*\]|\(.*\)")
_GAP = re.compile(r"(?i)|na|n/a|nan|null|none|missing|unknown|-?inf|[?.]|[-–—]+|#.*[!?]|#n/a")
_PAIR_NAMES = {"source", "target", "input", "output", "question", "answer", "text", "sentence"}


def kind(cell: str) -> str:
    if _GAP.fullmatch(cell):
        return "gap"
    return "date" if _DATE.fullmatch(cell) else "number" if _NUMBER.fullmatch(cell) else "word"


class Likeness:
    """One row, compared column by column with the rows below it."""

    def __init__(self, row: Sequence[str], below: Sequence[Sequence[str]]) -> None:
        # Joined files repeat their header, but only now and then.
        if row not in below[:1] and below.count(row) <= max(1, len(below) // 50):
            below = [other for other in below if other != row]
        self.row = row
        self.columns = [[r[i] for r in below if i < len(r) and r[i]] for i in range(len(row))]
        self.kinds = [kind(cell) for cell in row]
        self.usual = [_usual_kind(column) for column in self.columns]
        self.measures = [i for i, usual in enumerate(self.usual) if usual in ("number", "date")]

    def is_names(self) -> bool:
        """Words stand above numbers."""
        return bool(self._unlike()) and not self.is_data()

    def is_data(self) -> bool:
        """Numbers stand above numbers, or values recur in their own columns."""
        alike = [i for i in self.measures if self.kinds[i] == self.usual[i]]
        if self._are_labels([i for i in alike if self.kinds[i] == "number"]):
            alike = []
        recurring = self.recurring()
        if not alike and len(recurring) <= len(self.strangers()):
            return False
        return len(alike) + len(recurring) > 3 * len(self._unlike())

    def recurring(self) -> list[int]:
        """The places of the words that are also further down in their column."""
        words = (i for i, usual in enumerate(self.usual) if usual == "word")
        return [i for i in words if self.row[i] in self.columns[i]]

    def strangers(self) -> list[int]:
        """The places of the words that are not among their column's few values."""
        words = (i for i, usual in enumerate(self.usual) if usual == "word" and self.row[i])
        return [i for i in words if self.row[i] not in (c := self.columns[i]) and _is_closed(c)]

    def is_pair(self) -> bool:
        """The first two columns hold sequences of tokens, and so does this row."""
        if len(self.row) < 2 or self._unlike() or not all(self.columns[:2]):
            return False
        if self.usual[:2] != ["word", "word"] or {c.lower() for c in self.row[:2]} & _PAIR_NAMES:
            return False
        tokens = [[cell.split() for cell in column] for column in self.columns[:2]]
        lengths = [mean(map(len, column)) for column in tokens]
        if min(lengths) < 1.5 or (len(self.row) > 2 and mean(lengths) < 3):
            return False
        if 2 * len(set(self.columns[0])) < len(self.columns[0]):  # levels, not sentences
            return False
        alike = list(map(_is_sequence_among, self.row, tokens))
        # COGS pairs a few single words with their logical forms.
        return all(alike) or (alike[1] and len(self.row[1].split()) > 5)

    def is_second_header(self) -> bool:
        """Units or further names: no numbers, and words or dashes where the numbers are."""
        marked = [i for i in self.measures if self.row[i]]
        if not marked or {"number", "date"} & set(self.kinds):
            return False
        if any(self.row[i] in self.columns[i] for i in marked):
            return False
        if any(self.kinds[i] == "gap" and not _NO_UNIT.fullmatch(self.row[i]) for i in marked):
            return False
        measures = set(self.measures)
        rest = [i for i, cell in enumerate(self.row) if i not in measures]
        filled = [i for i in rest if not _NO_UNIT.fullmatch(self.row[i])]
        if any(self.row[i] in self.columns[i] for i in filled):
            return False
        return not filled or len(self._unlike()) == len(measures) > 1

    def _unlike(self) -> list[int]:
        return [i for i in self.measures if self.kinds[i] not in ("gap", self.usual[i])]

    def _are_labels(self, places: list[int]) -> bool:
        """Whether these numbers name their columns: years, positions or even steps."""
        texts = [self.row[i] for i in places]
        if not texts or not all(text.isdecimal() and len(text) < 10 for text in texts):
            return False
        numbers = list(map(int, texts))
        steps = {after - before for before, after in pairwise(numbers)}
        below = [cell for i in places for cell in self.columns[i]]
        if all(map(_YEAR.fullmatch, texts)) and 0 not in steps:
            return 2 * sum(bool(_YEAR.fullmatch(cell)) for cell in below) <= len(below)
        if len(numbers) == 1:
            return numbers == [0] and sum(map(bool, self.row)) == 1
        if len(steps) > 1 or 0 in steps:
            return False
        is_counting = numbers[:2] == [0, 1] or len(numbers) > 4
        return is_counting or (numbers[:2] == [1, 2] and not all(map(str.isdecimal, below)))


def _usual_kind(column: Sequence[str]) -> str:
    kinds = [found for cell in column[:200] if (found := kind(cell)) != "gap"]
    if not kinds:
        return "gap"
    # A row of units may be among them.
    allowed = max(len(kinds) // 10, len(kinds) > 2 and kinds[0] == "word")
    return next((k for k in ("number", "date") if len(kinds) - kinds.count(k) <= allowed), "word")


def _is_closed(column: Sequence[str]) -> bool:
    """So few values appear only once that one more row would hardly bring a new one."""
    return 10 * list(Counter(column).values()).count(1) <= len(column)


def _is_sequence_among(cell: str, column: list[list[str]]) -> bool:
    """Made of the column's own few tokens, or as long as its sentences."""
    tokens, known = cell.split(), {token for other in column for token in other}
    if tokens and known.issuperset(tokens) and (len(known) <= 100 or len(tokens) > 2):
        return True
    if cell.endswith("?") and not any(other[-1].endswith("?") for other in column):
        return False  # a survey's question above its answers
    is_sentence = len(tokens) > 3 or cell.endswith((".", "!", "?"))
    return is_sentence and len(tokens) <= 2 * max(map(len, column)) and len(known) > 2
