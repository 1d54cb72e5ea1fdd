import os

import pytest
import torch
from hypothesis import settings

import calibration

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def fashion_dir():
    if not (calibration.DATA / "train-images-idx3-ubyte.gz").is_file():
        reason = "needs Fashion-MNIST: apt-get install dataset-fashion-mnist"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return calibration.DATA
