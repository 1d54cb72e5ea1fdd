"""Files → the corpus of each data set that a recipe can name.

A corpus does not depend on a run's seed. What is drawn at random here, such as an image's colour,
is drawn once and for all, as if it had come in the files.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from gradgap._errors import GradgapError
from gradgap._paper.data import amazon, celeba, cfq, fashion, nico, scan
from gradgap._paper.data.locate import MissingData
from gradgap._paper.data.pairs import Pairs
from gradgap._paper.experiments.corpus import Corpus
from gradgap._training.colours import Labels
from gradgap._training.sequences import END, PAD, START, UNKNOWN

_SIDE = 64
_REVIEW_LENGTH = 100
_MOST_WORDS = 30_000

_OPENINGS = {"Did": 0, "Was": 1, "Were": 2, "What": 3, "Which": 4, "Who": 4}
_ENTITY = re.compile(r"\bM\d\b")

# CelebA's share of blond hair among women and among men.
_BLOND = np.array([28_234 / (28_234 + 89_931), 1_749 / (1_749 + 82_685)])


def load(name: str, data_dir: Path | None) -> Corpus:
    return _LOADERS[name](data_dir)


def unseen_pairs(labels: Labels, levels: int) -> NDArray[np.bool_]:
    """Section 3.2: (y1, y2) is for training if (y2 − y1) mod C < k, with 5 of 10 or 3 of 5.

    Of two levels each, as in CelebA, only (1, 1) is held out.

    >>> unseen_pairs(np.array([[4, 1], [4, 2]]), 5).tolist()
    [False, True]
    """
    if levels == 2:
        return np.asarray(labels.all(axis=1))
    return (labels[:, 1] - labels[:, 0]) % levels >= (levels + 1) // 2


def _fashion(data_dir: Path | None, *, levels: int, side: int) -> Corpus:
    """Neighbouring classes are merged down to ``levels``, and each image gets one colour."""
    images, classes = fashion.read(data_dir)
    groups, rng = classes // (10 // levels), np.random.default_rng(0)
    if levels == 2:
        colours = (rng.random(len(groups)) < _BLOND[groups]).astype(np.int64)
    else:
        colours = rng.integers(levels, size=len(groups))
    labels = np.stack([groups, colours], axis=1)
    return Corpus("grey", images, labels, unseen_pairs(labels, levels), side, levels)


def _one_hot(_data_dir: Path | None) -> Corpus:
    """As many labels as Fashion-MNIST has, 7,000 of each class, so its files are not needed."""
    classes = np.arange(70_000) % 10
    labels = np.stack([classes, np.random.default_rng(0).integers(10, size=len(classes))], axis=1)
    return Corpus("one_hot", labels, labels, unseen_pairs(labels, 10), 20, 10)


def _photos(data_dir: Path | None, *, reader: ModuleType, levels: int) -> Corpus:
    images, labels = reader.read(data_dir)
    return Corpus("photos", images, labels, unseen_pairs(labels, levels), _SIDE, levels)


def _amazon(data_dir: Path | None) -> Corpus:
    return _texts(*amazon.read(data_dir), length=_REVIEW_LENGTH)


def _questions(data_dir: Path | None) -> Corpus:
    """MCD1's questions by opening word, and by entities named: up to 1, 2, 3, 4, or more."""
    pairs = cfq.read(data_dir, "mcd1")
    every = {question for question, _ in (*pairs.train, *pairs.test)}
    texts = sorted(text for text in every if text.partition(" ")[0] in _OPENINGS)
    if not texts:
        raise GradgapError("No question of CFQ opens with Did, Was or What. Pass CFQ's own files.")
    labels = [
        (_OPENINGS[text.partition(" ")[0]], min(max(len(set(_ENTITY.findall(text))) - 1, 0), 4))
        for text in texts
    ]
    return _texts(texts, np.array(labels), length=max(len(text.split()) for text in texts))


def _texts(texts: Sequence[str], labels: Labels, *, length: int) -> Corpus:
    tokens, vocabulary = _encoded(texts, length)
    return Corpus("text", tokens, labels, unseen_pairs(labels, 5), length, 5, vocabulary)


def _cfq(data_dir: Path | None, *, split: str, complete: bool = True) -> Corpus:
    pairs = cfq.read(data_dir, split)
    if complete and not pairs.complete:
        raise MissingData(
            f"These CFQ files hold only part of {split.upper()}. Put cfq1.1.tar.gz, from "
            "https://github.com/google-research/google-research/tree/master/cfq, in --data-dir."
        )
    if pairs.complete and not complete:
        raise GradgapError(
            f"These CFQ files hold all of {split.upper()}, and not a part. Run cfq-{split}."
        )
    return _sequences(pairs)


def _sequences(pairs: Pairs) -> Corpus:
    # Sorted, so that the results do not depend on which files the rows came from.
    sources, targets = zip(*sorted(pairs.train), *sorted(pairs.test), strict=True)
    inputs, vocabulary = _encoded(sources, max(len(text.split()) for text in sources))
    words, outputs = _encoded(targets, max(len(text.split()) for text in targets) + 1)
    words[np.arange(len(words)), (words != PAD).sum(axis=1)] = END
    framed = np.pad(words, [(0, 0), (1, 0)], constant_values=START)
    held_out = np.arange(len(inputs)) >= len(pairs.train)
    return Corpus("sequences", inputs, framed, held_out, inputs.shape[1], outputs, vocabulary)


def _encoded(texts: Sequence[str], length: int) -> tuple[NDArray[np.int32], int]:
    """Padded token ids, and the size of the vocabulary. The rarest words share one id."""
    counts = Counter(word for text in texts for word in text.split())
    common = sorted(counts, key=lambda word: (-counts[word], word))[:_MOST_WORDS]
    ids = {word: number for number, word in enumerate(common, start=UNKNOWN + 1)}
    tokens = np.full((len(texts), length), PAD, dtype=np.int32)
    for row, text in zip(tokens, texts, strict=True):
        words = [ids.get(word, UNKNOWN) for word in text.split()[:length]] or [UNKNOWN]
        row[: len(words)] = words
    return tokens, len(ids) + UNKNOWN + 1


_LOADERS: dict[str, Callable[[Path | None], Corpus]] = {
    "fashion": partial(_fashion, levels=10, side=28),
    "fashion5x5": partial(_fashion, levels=5, side=_SIDE),
    "fashion2x2": partial(_fashion, levels=2, side=_SIDE),
    "onehot": _one_hot,
    "nico": partial(_photos, reader=nico, levels=5),
    "celeba": partial(_photos, reader=celeba, levels=2),
    "amazon": _amazon,
    "questions": _questions,
    "cfq-mcd1": partial(_cfq, split="mcd1"),
    "cfq-mcd2": partial(_cfq, split="mcd2"),
    "cfq-mcd3": partial(_cfq, split="mcd3"),
    "cfq-partial2": partial(_cfq, split="mcd2", complete=False),
    "cfq-partial3": partial(_cfq, split="mcd3", complete=False),
    "scan-simple": lambda data_dir: _sequences(scan.read(data_dir, "simple")),
    "scan-jump": lambda data_dir: _sequences(scan.read(data_dir, "addprim_jump")),
}
