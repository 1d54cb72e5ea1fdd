import warnings

import numpy as np
import pytest

from gradgap import GradgapWarning


@pytest.fixture(scope="session")
def grid():
    """Make an array of rows by factors that has every combination ``each`` times."""

    def make(*shape, each=10):
        return np.repeat(np.array(list(np.ndindex(*shape))), each, axis=0)

    return make


@pytest.fixture(scope="session")
def checked_split():
    """Run a rule that may have notes, and check what holds for every split."""

    def run(rule, *arguments, **options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", GradgapWarning)
            split = rule(*arguments, **options)
        assert tuple(str(warning.message) for warning in caught) == split.notes
        parts = split.train, split.control, split.held_out, split.left_out
        assert all((np.diff(part) > 0).all() for part in parts)
        assert np.array_equal(np.sort(np.concatenate(parts)), np.arange(sum(map(len, parts))))
        assert len(split.train) > 0
        assert len(split.held_out) > 0
        return split

    return run
