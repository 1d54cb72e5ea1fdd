"""Amazon reviews (2018): a random sample of short reviews, labelled by category and rating."""

import heapq
import json
import random
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gradgap._errors import GradgapError, describe
from gradgap._files import streams
from gradgap._paper.data import cache, locate, text_files

CATEGORIES = (
    "Books",
    "Clothing_Shoes_and_Jewelry",
    "Home_and_Kitchen",
    "Electronics",
    "Movies_and_TV",
)
MAX_TOKENS = 100
MAX_CHARACTERS = 10_000  # bounds the tokenizer's time on a review without spaces

_Tokenize = Callable[[str], list[str]]


def read(data_dir: Path | None, per_category: int = 100_000) -> tuple[list[str], NDArray[np.int64]]:
    """Read a sample of reviews, each as tokens joined by spaces, and their labels.

    The labels are (category, rating − 1), with the shape [N, 2]. Each category gives a uniform
    sample of ``per_category`` of its reviews of 1 to 100 tokens, or all if it has fewer.
    """
    if per_category < 1:
        raise GradgapError(f"per_category is {per_category}. It must be at least 1.")
    paths = _locate(data_dir)
    tokenize, version = _tokenizer()
    texts = []
    labels = []
    for category, path in enumerate(paths):
        for text, rating in _cached_sample(path, category, per_category, tokenize, version):
            texts.append(text)
            labels.append((category, rating - 1))
    return texts, np.array(labels, np.int64)


def _locate(data_dir: Path | None) -> list[Path]:
    names = [f"{category}_5.json" for category in CATEGORIES]
    paths = locate.find_all(locate.folders(data_dir), names)
    if paths is not None:
        return paths
    files = ", ".join(f"{name}.gz" for name in names)
    advice = (
        "Download the 5-core files by hand from https://nijianmo.github.io/amazon/index.html and "
        f"pass their folder as --data-dir: {files}. "
        "Each has one JSON object a line, with 'overall' and 'reviewText'."
    )
    raise locate.missing("The Amazon review data (2018)", data_dir, advice)


def _tokenizer() -> tuple[_Tokenize, str]:
    """Return the tokenizer, and its version for the cache."""
    try:
        import nltk
    except ImportError:
        raise GradgapError(
            "Reading Amazon reviews needs NLTK. Install it with: pip install 'gradgap[paper]'"
        ) from None
    # nltk.word_tokenize does the same with a trained Punkt model, which would need a download.
    sentences = nltk.PunktSentenceTokenizer()
    words = nltk.NLTKWordTokenizer()

    def tokenize(text: str) -> list[str]:
        return [word for sentence in sentences.tokenize(text) for word in words.tokenize(sentence)]

    return tokenize, f"NLTK {nltk.__version__}"


def _cached_sample(
    path: Path, category: int, size: int, tokenize: _Tokenize, version: str
) -> list[tuple[str, int]]:
    def build(folder: Path) -> None:
        with (folder / "sample.json").open("w", encoding="utf-8") as file:
            json.dump(_sample(path, seed=category, size=size, tokenize=tokenize), file)

    name = f"amazon-{CATEGORIES[category]}-{size}"
    sample = cache.entry(name, path, [path], build, made_with=version) / "sample.json"
    try:
        return [(text, rating) for text, rating in json.loads(sample.read_bytes())]
    except ValueError:
        raise GradgapError(f"{sample} is damaged. Delete it, and it is made again.") from None


def _sample(path: Path, seed: int, size: int, tokenize: _Tokenize) -> list[tuple[str, int]]:
    """Draw ``size`` short reviews uniformly, without holding or tokenizing the whole file.

    Every line gets a random key, and the short reviews with the largest keys are the sample. One
    pass over the file keeps twice as many candidates as are needed, and only those are tokenized.
    If too few of them turn out to be short, the next pass goes on below the last key.
    """
    sample: list[tuple[str, int]] = []
    key_limit = 1.0
    count = 2 * size + 100
    while True:
        candidates = _candidates(path, seed, key_limit, count)
        for _, text, rating in candidates:
            # JSON can hold half of a surrogate pair, which could not be written to a file later.
            tokens = tokenize(text.encode(errors="replace").decode())
            if len(tokens) <= MAX_TOKENS:
                sample.append((" ".join(tokens), rating))
                if len(sample) == size:
                    return sample
        if len(candidates) < count:
            break
        key_limit = candidates[-1][0]
    if not sample:
        raise streams.damaged(path, f"has no 'reviewText' of 1 to {MAX_TOKENS} tokens")
    return sample


def _candidates(
    path: Path, seed: int, key_limit: float, count: int
) -> list[tuple[float, str, int]]:
    """Return the ``count`` reviews of few words with the largest keys under ``key_limit``.

    Each is (key, text, rating), and the largest key comes first.
    """
    rng = random.Random(seed)
    heap: list[tuple[float, str, int]] = []
    for number, line in text_files.lines(path):
        if line[0] != "{" or line[-1] != "}":
            problem = f"is not one whole JSON object: {streams.excerpt(line)}"
            raise streams.damaged(path, problem, number)
        key = rng.random()
        is_full = len(heap) == count
        if key >= key_limit or (is_full and key < heap[0][0]):
            continue
        text, rating = _review(line, path, number)
        if len(text) > MAX_CHARACTERS or not 0 < len(text.split()) <= MAX_TOKENS:
            continue
        if is_full:
            heapq.heapreplace(heap, (key, text, rating))
        else:
            heapq.heappush(heap, (key, text, rating))
    return sorted(heap, reverse=True)


def _review(line: str, path: Path, number: int) -> tuple[str, int]:
    try:
        review = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise streams.damaged(path, f"is not valid JSON ({describe(error)})", number) from None
    text = review.get("reviewText")
    rating = review.get("overall")
    if isinstance(rating, bool) or rating not in (1, 2, 3, 4, 5):
        problem = f"has {streams.excerpt(rating)} for 'overall', not a number from 1.0 to 5.0"
        raise streams.damaged(path, problem, number)
    if not isinstance(text, str | None):
        problem = f"has {streams.excerpt(text)} for 'reviewText', not a string"
        raise streams.damaged(path, problem, number)
    return text or "", int(rating)
