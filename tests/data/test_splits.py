import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo.data import read, split
from zoo.errors import InputError


def split_numbered_images(y, seed=0, fraction=0.2):
    """Split images whose one pixel is their row number."""
    x = np.arange(len(y), dtype=np.uint8).reshape(-1, 1, 1)
    return split(read((x, y)), seed=seed, validation_fraction=fraction, test_fraction=fraction)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.integers(3, 40), min_size=2, max_size=6), st.integers(0, 2**32))
def test_splits_share_no_row_and_keep_the_proportions(counts, seed):
    data = split_numbered_images(np.repeat(np.arange(len(counts)), counts), seed)
    rows = np.concatenate([part.x.ravel() for part in (data.train, data.validation, data.test)])
    assert sorted(rows) == list(range(sum(counts)))
    assert len(data.validation.y) and len(set(data.train.y)) == len(counts)
    assert np.abs(np.bincount(data.test.y, minlength=len(counts)) - 0.2 * np.array(counts)).max() < 2


def test_the_seed_decides_the_split_and_pickling_keeps_it():
    y = np.arange(50) % 2
    assert (
        pickle.loads(pickle.dumps(split_numbered_images(y))).get_fingerprint()
        == split_numbered_images(y).get_fingerprint()
    )
    assert split_numbered_images(y).get_fingerprint() != split_numbered_images(y, seed=1).get_fingerprint()


@pytest.mark.parametrize(("count", "fraction"), [(3, 0.2), (50, 0), (50, 0.5)])
def test_no_split_may_be_empty(count, fraction):
    with pytest.raises(InputError, match=r"too few|empty"):
        split_numbered_images(np.arange(count) % 2, fraction=fraction)
