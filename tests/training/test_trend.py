import numpy as np
import pytest

from zoo import data
from zoo.training.trend import fit_trend


def fit_slopes(x, y):
    """Return the slopes in the data's units."""
    dataset = data.split(data.read((x, y)), seed=0)
    columns, scale = dataset.schema.columns, dataset.schema.target_scale
    return {index: slope * scale / columns[index].scale for index, slope in fit_trend(dataset).items()}


def test_only_strong_linear_relations_are_trends():
    x = np.random.default_rng(0).uniform(-1, 1, (500, 4))
    y = 3 * x[:, 0] - 2 * x[:, 1] + np.cos(3 * x[:, 2]) + np.random.default_rng(1).normal(0, 0.1, 500)
    assert fit_slopes(x, y) == pytest.approx({0: 3, 1: -2}, abs=0.15)


@pytest.mark.parametrize("seed", range(10))
def test_a_random_walk_has_no_trend(seed):
    assert fit_slopes(np.arange(500.0), np.random.default_rng(seed).normal(size=500).cumsum()) == {}
