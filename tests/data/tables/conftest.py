import pytest

from zoo.data import read, split


@pytest.fixture
def load_dataset():
    return lambda source, **options: split(read(source, **options), seed=0)
