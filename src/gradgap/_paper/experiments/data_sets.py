"""Builds the corpus of each data set that a recipe can name, from what the readers return.

A corpus does not depend on a run's seed. What is drawn at random here, such as an image's colour,
is drawn with a fixed seed, as if it had come in the files.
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

_IMAGE_SIDE = 64
_MAX_WORDS = 30_000

_OPENING_WORDS = {"Did": 0, "Was": 1, "Were": 2, "What": 3, "Which": 4, "Who": 4}
_ENTITY = re.compile(r"\bM\d\b")

_BLOND_SHARE = np.array([28_234 / (28_234 + 89_931), 1_749 / (1_749 + 82_685)])
"""The share of blond hair among CelebA's women and among its men."""


def load(name: str, data_dir: Path | None) -> Corpus:
    """Read the data set called ``name``. Raise ``MissingData`` if its files cannot be found."""
    return _LOADERS[name](data_dir)


def unseen_pairs(labels: Labels, levels: int) -> NDArray[np.bool_]:
    """Return, for each pair of labels, whether the paper holds it out (section 3.2).

    The pair (y1, y2) is for training if (y2 − y1) mod ``levels`` is under 5 of 10 levels, or under
    3 of 5. With two levels, as in CelebA, only (1, 1) is held out.

    >>> unseen_pairs(np.array([[4, 1], [4, 2]]), 5).tolist()
    [False, True]
    """
    if levels == 2:
        return np.asarray(labels.all(axis=1))
    offsets = (labels[:, 1] - labels[:, 0]) % levels
    return offsets >= (levels + 1) // 2


def _fashion(data_dir: Path | None, *, levels: int, side: int) -> Corpus:
    """Merge neighbouring classes down to ``levels``, and give each image a random colour."""
    images, classes = fashion.read(data_dir)
    classes = classes // (10 // levels)
    rng = np.random.default_rng(0)
    if levels == 2:  # this stands in for CelebA, and gets its imbalance
        colours = (rng.random(len(classes)) < _BLOND_SHARE[classes]).astype(np.int64)
    else:
        colours = rng.integers(levels, size=len(classes))
    labels = np.stack([classes, colours], axis=1)
    return Corpus("grey", images, labels, unseen_pairs(labels, levels), width=side, outputs=levels)


def _one_hot(_data_dir: Path | None) -> Corpus:
    """Make as many labels as Fashion-MNIST has, 7,000 of each class, without its files."""
    classes = np.arange(70_000) % 10
    colours = np.random.default_rng(0).integers(10, size=len(classes))
    labels = np.stack([classes, colours], axis=1)
    return Corpus("one_hot", labels, labels, unseen_pairs(labels, 10), width=20, outputs=10)


def _photos(data_dir: Path | None, *, reader: ModuleType, levels: int) -> Corpus:
    memory_map, labels = reader.read(data_dir)
    # Sending an np.memmap to a cluster would first copy it into memory. A plain view is not copied.
    images = np.asarray(memory_map)
    held_out = unseen_pairs(labels, levels)
    return Corpus("photos", images, labels, held_out, width=images.shape[1], outputs=levels)


def _amazon(data_dir: Path | None) -> Corpus:
    reviews, labels = amazon.read(data_dir)
    return _text_corpus(reviews, labels, length=amazon.MAX_TOKENS)


def _questions(data_dir: Path | None) -> Corpus:
    """Label MCD1's questions by their opening word, and by how many entities they name."""
    pairs = cfq.read(data_dir, "mcd1")
    questions = []
    labels = []
    for question in sorted({question for question, _ in pairs.train + pairs.test}):
        opening_word = question.partition(" ")[0]
        if opening_word in _OPENING_WORDS:
            entities = len(set(_ENTITY.findall(question)))
            entity_level = min(max(entities, 1), 5) - 1  # up to 1, 2, 3, 4, or more
            questions.append(question)
            labels.append((_OPENING_WORDS[opening_word], entity_level))
    if not questions:
        raise GradgapError("No question of CFQ opens with Did, Was or What. Pass CFQ's own files.")
    return _text_corpus(questions, np.array(labels), length=_longest(questions))


def _cfq(data_dir: Path | None, *, split: str, complete: bool = True) -> Corpus:
    """Read a split of CFQ, so that a part of it never passes for the whole, nor the reverse."""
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
    return _sequence_corpus(pairs)


def _scan(data_dir: Path | None, *, split: str) -> Corpus:
    return _sequence_corpus(scan.read(data_dir, split))


def _text_corpus(texts: Sequence[str], labels: Labels, *, length: int) -> Corpus:
    tokens, vocabulary = _encode(texts, length)
    held_out = unseen_pairs(labels, 5)
    return Corpus("text", tokens, labels, held_out, width=length, outputs=5, vocabulary=vocabulary)


def _sequence_corpus(pairs: Pairs) -> Corpus:
    # Sorting makes the results independent of which layout of files the rows came from.
    examples = sorted(pairs.train) + sorted(pairs.test)
    input_texts = [text for text, _ in examples]
    target_texts = [text for _, text in examples]
    inputs, vocabulary = _encode(input_texts, _longest(input_texts))
    targets, outputs = _encode(target_texts, _longest(target_texts) + 1)

    lengths = (targets != PAD).sum(axis=1)
    targets[np.arange(len(targets)), lengths] = END
    targets = np.pad(targets, [(0, 0), (1, 0)], constant_values=START)
    held_out = np.arange(len(inputs)) >= len(pairs.train)
    return Corpus("sequences", inputs, targets, held_out, inputs.shape[1], outputs, vocabulary)


def _longest(texts: Sequence[str]) -> int:
    return max(len(text.split()) for text in texts)


def _encode(texts: Sequence[str], length: int) -> tuple[NDArray[np.int32], int]:
    """Return padded token ids and the size of the vocabulary. The rarest words become UNKNOWN."""
    counts = Counter(word for text in texts for word in text.split())
    commonest_first = sorted(counts, key=lambda word: (-counts[word], word))
    first_id = UNKNOWN + 1
    ids = {word: number for number, word in enumerate(commonest_first[:_MAX_WORDS], first_id)}

    tokens = np.full((len(texts), length), PAD, dtype=np.int32)
    for row, text in zip(tokens, texts, strict=True):
        word_ids = [ids.get(word, UNKNOWN) for word in text.split()[:length]]
        if not word_ids:  # attention is undefined over padding alone
            word_ids = [UNKNOWN]
        row[: len(word_ids)] = word_ids
    return tokens, first_id + len(ids)


_LOADERS: dict[str, Callable[[Path | None], Corpus]] = {
    "fashion": partial(_fashion, levels=10, side=28),
    "fashion5x5": partial(_fashion, levels=5, side=_IMAGE_SIDE),
    "fashion2x2": partial(_fashion, levels=2, side=_IMAGE_SIDE),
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
    "scan-simple": partial(_scan, split="simple"),
    "scan-jump": partial(_scan, split="addprim_jump"),
}
