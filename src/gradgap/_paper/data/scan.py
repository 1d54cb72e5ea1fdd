"""SCAN: commands and their action sequences."""

from functools import partial
from pathlib import Path

from gradgap._errors import GradgapError
from gradgap._files import streams
from gradgap._paper.data import download, locate, text_files
from gradgap._paper.data.pairs import Pairs

_FOLDERS = {
    "simple": "simple_split",
    "addprim_jump": "add_prim_split",
    "length": "length_split",
    "mcd1": "mcd_split",
    "mcd2": "mcd_split",
    "mcd3": "mcd_split",
}
SPLITS = tuple(_FOLDERS)

URL = "https://raw.githubusercontent.com/brendenlake/SCAN/c4b756cbc010d75c912f16c42c8f15dc6b7e6c8f/"
SHA256 = {
    "simple": (
        "941bb8a088c5f53ceff12fde902dc008933cf0c4203cc672c47b5f79d73262dd",
        "1fe1c8f5a19d0dc40e41bab94278f45f66f3dc415a978bd29855a23440610fc6",
    ),
    "addprim_jump": (
        "e3c78485692e028eed4205e1b8b3fd0e785ef2c12d45b5b89204dadf5b239e23",
        "8147ae2651422c701162e174d9d66158daa57858a26b30317ac61797118ac7a5",
    ),
    "length": (
        "b034212dc7cf87ce62f3a067dd6ad49c4d5cd18d51d615d13825516bcb1ebbc2",
        "0760752ed34a75116ae11dcc1ee17526b7500060da1366540730fa24894d7db3",
    ),
}
"""The checksums of the train and the test file, for the splits that can be downloaded."""


def read(data_dir: Path | None, split: str) -> Pairs:
    """Read one split, in the order of its files and with their repeated lines."""
    if split not in SPLITS:
        raise GradgapError(f"SCAN has no split {split!r}. Choose from {', '.join(SPLITS)}.")
    train, test = map(_examples, _locate(data_dir, split))
    return Pairs(train, test, complete=True)


def _locate(data_dir: Path | None, split: str) -> list[Path]:
    names = [f"tasks_{part}_{split}.txt" for part in ("train", "test")]
    paths = locate.find_all(locate.folders(data_dir), names)
    if paths is not None:
        return paths
    owner = "brendenlake" if split in SHA256 else "SegwangKim"
    advice = (
        f"Clone https://github.com/{owner}/SCAN and pass its folder as --data-dir. The files are "
        f"{_FOLDERS[split]}/{names[0]} and {names[1]}, gzipped or not, "
        "with lines like 'IN: jump twice OUT: I_JUMP I_JUMP'."
    )
    absent = partial(locate.missing, f"SCAN's {split} split", data_dir, advice)
    if split not in SHA256:
        raise absent()
    return [
        download.fetch(f"{URL}{_FOLDERS[split]}/{name}", sha256, "scan", absent)
        for name, sha256 in zip(names, SHA256[split], strict=True)
    ]


def _examples(path: Path) -> list[tuple[str, str]]:
    examples = []
    for number, line in text_files.lines(path):
        command, _, actions = " ".join(line.split()).partition(" OUT: ")
        if not command.startswith("IN: ") or not actions or "IN: " in actions:
            problem = f"is not of the form 'IN: command OUT: actions': {streams.excerpt(line)}"
            raise streams.damaged(path, problem, number)
        examples.append((command.removeprefix("IN: "), actions))
    if not examples:
        raise streams.damaged(path, "is empty")
    return examples
