"""A slow probe's progress beside the trainers' own bars, with a pseudo-terminal for each rank."""

import os
import re
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from integrations import test_lightning as lightning
from integrations import test_transformers as transformers
from lightning.pytorch.callbacks import RichProgressBar, TQDMProgressBar
from lightning.pytorch.plugins.environments import TorchElasticEnvironment

from gradgap._report import progress

from ranks import on_ranks

termios = pytest.importorskip("termios")

COLUMNS = 200


@contextmanager
def terminal():
    """Send all output to a pseudo-terminal. Yields a future of the text that it has received."""
    reading_end, writing_end = os.openpty()
    termios.tcsetwinsize(writing_end, (50, COLUMNS))

    def read_all():
        received = b""
        with suppress(OSError):  # Linux raises at the end
            while chunk := os.read(reading_end, 4096):
                received += chunk
        return received.decode()

    with ThreadPoolExecutor() as pool, os.fdopen(writing_end, "w", encoding="utf-8") as stream:
        sys.stdout = sys.stderr = stream
        try:
            yield pool.submit(read_all)
        finally:
            sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__


def screen(text):
    """The lines that a terminal shows in the end."""
    lines, row, column = [""] * 1000, 0, 0
    for token in re.findall(r"\x1b\[[\d;?]*[a-zA-Z]|.", text, re.DOTALL):
        if token == "\r":
            column = 0
        elif token == "\n":
            row += 1
        elif token in ("\x1b[A", "\x1b[1A"):
            row -= 1
        elif token == "\x1b[2K":
            lines[row] = ""
        elif len(token) == 1:
            if column == COLUMNS:
                row, column = row + 1, 0
            lines[row] = lines[row][:column].ljust(column) + token + lines[row][column + 1 :]
            column += 1
    return [line.rstrip() for line in lines if line.strip()]


def train_on_a_rank(bar, folder):
    os.chdir(folder)
    os.environ.update(TERM="xterm", COLUMNS=str(COLUMNS))
    warnings.simplefilter("ignore")
    progress._SECONDS_OF_SILENCE = progress._SECONDS_BETWEEN_LINES = 0
    with terminal() as received:
        if bar == "transformers":
            trainer = transformers.PLAIN.trainer(folder, disable_tqdm=False)
            transformers.PLAIN.watch(trainer, every=2)
            trainer.train()
        else:
            data = lightning.data_sets()
            trainer = lightning.trainer_of(
                lightning.callback_of(data, every=2),
                {"tqdm": TQDMProgressBar, "rich": RichProgressBar}[bar](),
                enable_progress_bar=True,
                max_epochs=1,
                strategy="ddp",
                devices=2,
                plugins=TorchElasticEnvironment(),
            )
            trainer.fit(lightning.Classifier(), lightning.loader_of(data["train"]))
    return received.result()


@pytest.mark.parametrize("bar", ["tqdm", "rich", "transformers"])
def test_the_first_rank_shows_progress_and_leaves_the_trainers_bar_whole(bar, tmp_path):
    first, second = on_ranks(train_on_a_rank, bar, tmp_path)
    assert "gradgap: Probing step 2" in first
    assert "gradgap: " not in second

    shown = screen(first)
    (trainers_bar,) = (line for line in shown if re.search(r"\b\d/3\b", line))
    assert "3/3" in trainers_bar
    ours = [line for line in shown if re.search(r"gradgap: |\d rows", line)]
    if bar == "rich":  # which prints whole lines above its bar
        whole_line = r"gradgap: [\w ]+: \d+ of \d+ rows(, [\d:]+ left)?"
        assert all(re.fullmatch(whole_line, line) for line in ours)
    else:
        assert ours == []
