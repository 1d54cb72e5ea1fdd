"""CFQ: questions and their SPARQL queries, from any of four layouts of files."""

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
_ALIGNED_FILES = (
    "train/train_encode.txt",
    "train/train_decode.txt",
    "test/test_encode.txt",
    "test/test_decode.txt",
)


def read(data_dir: Path | None, split: str) -> Pairs:
    """Read the train and test parts of one split. If its files are absent, download them."""
    if split not in SPLITS:
        raise GradgapError(f"CFQ has no split {split!r}. Choose from {', '.join(SPLITS)}.")
    folders = list(locate.folders(data_dir))
    # The table comes last because it may hold only a part of the split.
    for read_layout in (_read_archive, _read_unpacked, _read_aligned, _read_table):
        for folder in folders:
            pairs = read_layout(folder, split)
            if pairs is not None:
                return pairs

    # Half of the unpacked release is damaged data, and no reason for a download.
    for folder in filter(_is_named_cfq, folders):
        split_file = locate.find(folder, f"splits/{split}.json")
        if split_file is not None:
            locate.require(folder, "dataset.json", split_file)
    advice = (
        "Download https://storage.googleapis.com/cfq_dataset/cfq1.1.tar.gz and pass its folder as "
        f"--data-dir. It is read as it is, or unpacked: cfq/dataset.json, cfq/splits/{split}.json."
    )
    archive = download.fetch(URL, SHA256, "cfq", partial(locate.missing, "CFQ", data_dir, advice))
    return cfq_release.from_archive(archive, split)


def _read_archive(folder: Path, split: str) -> Pairs | None:
    archives = locate.find_each([folder], _ARCHIVES)
    if not archives:
        return None
    return cfq_release.from_archive(archives[0], split)


def _read_unpacked(folder: Path, split: str) -> Pairs | None:
    dataset = locate.find(folder, "dataset.json")
    if dataset is None:
        return None
    split_name = f"splits/{split}.json"
    # Many data sets have a dataset.json.
    if not _is_named_cfq(folder) and locate.find(folder, split_name) is None:
        return None
    return cfq_release.from_unpacked(dataset, locate.require(folder, split_name, dataset))


def _read_aligned(folder: Path, split: str) -> Pairs | None:
    if folder.name != split:
        folder = folder / split
    paths = locate.find_all([folder], _ALIGNED_FILES)
    if paths is None:
        return None
    train = cfq_text.read_aligned(paths[0], paths[1])
    test = cfq_text.read_aligned(paths[2], paths[3])
    return Pairs(train, test, complete=True)


def _read_table(folder: Path, split: str) -> Pairs | None:
    table = locate.find(folder, cfq_text.TABLE)
    if table is None:
        return None
    wanted = cfq_text.read_split(locate.require(folder, f"splits/{split}.json", table))
    # A table must have all of MCD1. That tells one that is partial by design from one cut short.
    mcd1_file = locate.find(folder, "splits/mcd1.json")
    required = {} if mcd1_file is None else cfq_text.read_split(mcd1_file)
    return cfq_text.from_table(table, wanted, required)


def _is_named_cfq(folder: Path) -> bool:
    return folder.absolute().name.lower().startswith("cfq")
