import gc
import math
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from gradgap import _cli
from gradgap._paper.data import fashion
from gradgap._report import progress

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """No test downloads data or touches gradgap's cache, nor does a process that it starts."""
    cache = tempfile.mkdtemp(prefix="gradgap-cache-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ.update(GRADGAP_OFFLINE="1", GRADGAP_CACHE=cache)
    if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def _frozen_heap():
    """Imports leave millions of objects, which every garbage collection would else visit."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _no_probe_progress(monkeypatch):
    """What a test prints must not depend on how slow the machine is."""
    monkeypatch.setattr(progress, "_SECONDS_OF_SILENCE", math.inf)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gradgap", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            _cli.main()
        return stopped.value.code, *capsys.readouterr()

    return run


def _needs(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def fashion_dir():
    if not (fashion.DEBIAN / "train-images-idx3-ubyte.gz").is_file():
        _needs("Fashion-MNIST: apt-get install dataset-fashion-mnist")
    return fashion.DEBIAN


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not all((folder / name).is_dir() for name in ("cfq", "cogs", "scan", "tables")):
        _needs("CFQ, COGS, SCAN and three tables in ../shared/data, as the README says")
    return folder


@pytest.fixture(scope="session")
def distilgpt2():
    """The name of a pretrained language model, once it is in Hugging Face's cache."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    try:
        AutoTokenizer.from_pretrained(name)
        AutoModelForCausalLM.from_pretrained(name)
    except OSError:
        _needs(f"{name} from the Hugging Face hub")
    return name
