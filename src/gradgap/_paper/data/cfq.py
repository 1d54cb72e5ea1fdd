"""CFQ: questions and their SPARQL queries, from whichever layout is at hand."""

from functools import partial
from pathlib import Path

from gradgap._errors import GradgapError
from gradgap._paper.data import cfq_release, cfq_text, download, locate
from gradgap._paper.data.pairs import Pairs

SPLITS = ("mcd1", "mcd2", "mcd3")
# The address and checksum that TensorFlow Datasets uses.
URL = "https://storage.googleapis.com/cfq_dataset/cfq.tar.gz"
SHA256 = "979d719271eae12611643b89151f639d94092800e7e71f2d23a754c43f3eb1ba"

_ARCHIVES = ("cfq1.1.tar", "cfq1.1.tgz", "cfq.tar", "cfq.tgz")


def read(data_dir: Path | None, split: str) -> Pairs:
    """The train and test parts of one split."""
    if split not in SPLITS:
        raise GradgapError(f"CFQ has no split {split!r}. Choose from {', '.join(SPLITS)}.")
    folders = list(locate.folders(data_dir))
    # The table comes last because it may hold only a part of the split.
    for layout in (_archive, _unpacked, _aligned, _table):
        for folder in folders:
            if pairs := layout(folder, split):
                return pairs
    for folder in filter(_is_named_cfq, folders):
        if split_file := locate.find(folder, f"splits/{split}.json"):
            locate.require(folder, "dataset.json", split_file)
    advice = (
        "Download https://storage.googleapis.com/cfq_dataset/cfq1.1.tar.gz and pass its folder as "
        f"--data-dir. It is read as it is, or unpacked: cfq/dataset.json, cfq/splits/{split}.json."
    )
    archive = download.fetch(URL, SHA256, "cfq", partial(locate.missing, "CFQ", data_dir, advice))
    return cfq_release.from_archive(archive, split)


def _archive(folder: Path, split: str) -> Pairs | None:
    for name in _ARCHIVES:
        if archive := locate.find(folder, name):
            return cfq_release.from_archive(archive, split)
    return None


def _unpacked(folder: Path, split: str) -> Pairs | None:
    # Many data sets have a dataset.json.
    dataset, name = locate.find(folder, "dataset.json"), f"splits/{split}.json"
    if dataset and (_is_named_cfq(folder) or locate.find(folder, name)):
        return cfq_release.from_unpacked(dataset, locate.require(folder, name, dataset))
    return None


def _aligned(folder: Path, split: str) -> Pairs | None:
    names = [f"{p}/{p}_{side}.txt" for p in cfq_text.PARTS for side in ("encode", "decode")]
    if paths := locate.together([folder if folder.name == split else folder / split], names):
        return Pairs(cfq_text.aligned(*paths[:2]), cfq_text.aligned(*paths[2:]), complete=True)
    return None


def _table(folder: Path, split: str) -> Pairs | None:
    if not (table := locate.find(folder, cfq_text.TABLE)):
        return None
    wanted = cfq_text.indices(locate.require(folder, f"splits/{split}.json", table))
    # The table has all of MCD1, which tells one that is partial by design from one cut short.
    mcd1 = locate.find(folder, "splits/mcd1.json")
    return cfq_text.from_table(table, wanted, promised=cfq_text.indices(mcd1) if mcd1 else None)


def _is_named_cfq(folder: Path) -> bool:
    return folder.absolute().name.lower().startswith("cfq")
