"""COGS: sentences, their logical forms, and the case that each one tests."""

from pathlib import Path

from gradgap._files import streams
from gradgap._paper.data import locate, text_files

PARTS = ("train", "dev", "gen")

Example = tuple[str, str, str]
"""The sentence, its logical form and its case."""


def read(data_dir: Path | None) -> dict[str, list[Example]]:
    """Read the examples of each of ``PARTS``. "dev" is drawn like "train", and "gen" is not."""
    # Many data sets have a train.tsv, so the folder is recognised by its gen.tsv.
    places = (folder for folder in locate.folders(data_dir) if locate.find(folder, "gen.tsv"))
    paths = locate.find_all(places, [f"{part}.tsv" for part in PARTS])
    if paths is None:
        advice = (
            "Clone https://github.com/najoungkim/COGS and pass its folder as --data-dir. The files "
            "are train.tsv, dev.tsv and gen.tsv, gzipped or not."
        )
        raise locate.missing("COGS", data_dir, advice)
    return {part: _examples(path) for part, path in zip(PARTS, paths, strict=True)}


def _examples(path: Path) -> list[Example]:
    examples = []
    for number, line in text_files.lines(path):
        cells = text_files.cells(line, "\t")
        if len(cells) != 3 or not all(cells) or not _looks_like_example(*cells):
            problem = f"is not a sentence, a logical form and a case: {streams.excerpt(line)}"
            raise streams.damaged(path, problem, number)
        examples.append((cells[0], cells[1], cells[2]))
    if not examples:
        raise streams.damaged(path, "is empty")
    return examples


def _looks_like_example(sentence: str, form: str, case: str) -> bool:
    """Test the cells' shapes, which rules out a header and columns in another order."""
    # Every logical form has brackets, except that of a bare name, which is the name itself.
    is_form = "(" in form or form == sentence
    return is_form and "(" not in sentence and " " not in case
