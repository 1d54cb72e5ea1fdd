import gc

import pytest


@pytest.fixture(autouse=True)
def _quick_collections():
    """Trainers collect garbage as they start, and would walk through all that is imported."""
    gc.freeze()
    yield
    gc.unfreeze()
