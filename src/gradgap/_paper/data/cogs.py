"""COGS: sentences, their logical forms, and the case that each one tests."""

from pathlib import Path

from gradgap._files import streams
from gradgap._paper.data import locate, text_files

PARTS = ("train", "dev", "gen")

Example = tuple[str, str, str]
"""The sentence, its logical form and its case."""


def read(data_dir: Path | None) -> dict[str, list[Example]]:
    """Each of ``PARTS``. The development part is drawn like the training part."""
    # Many data sets have a train.tsv, so the folder is known by its gen.tsv.
    places = (folder for folder in locate.folders(data_dir) if locate.find(folder, "gen.tsv"))
    if paths := locate.together(places, [f"{part}.tsv" for part in PARTS]):
        return dict(zip(PARTS, map(_examples, paths), strict=True))
    raise locate.missing(
        "COGS",
        data_dir,
        "Clone https://github.com/najoungkim/COGS and pass its folder as --data-dir. The files "
        "are train.tsv, dev.tsv and gen.tsv, gzipped or not.",
    )


def _examples(path: Path) -> list[Example]:
    examples = []
    for number, line in text_files.lines(path):
        cells = text_files.cells(line, "\t")
        if len(cells) != 3 or not all(cells) or not _in_order(*cells):
            problem = f"is not a sentence, a logical form and a case: {streams.excerpt(line)}"
            raise streams.damaged(path, problem, number)
        examples.append((cells[0], cells[1], cells[2]))
    if not examples:
        raise streams.damaged(path, "is empty")
    return examples


def _in_order(sentence: str, form: str, case: str) -> bool:
    """Only a form has brackets, and a bare name is its own form. A header is neither."""
    return ("(" in form or form == sentence) and "(" not in sentence and " " not in case
