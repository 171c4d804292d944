"""Find the linear trends of a table's regression.

Beyond the range of its training data, an MLP's output levels off or takes an arbitrary slope. So the network learns
what a linear trend leaves over, and the saved model adds the trend, which continues.
"""

import math

import numpy as np

from zoo.data import Dataset, NumberColumn

_MAX_ROW_COUNT, _MAX_CONTROL_COUNT, _MAX_TREND_COUNT = 5000, 200, 8
_MIN_EXPLAINED_FRACTION = 0.2  # of the variance that the other features leave
_MAX_DEVIATIONS = 6  # a slope through a long tail says little about what lies beyond it
_MIN_VALUE_COUNT = 10
_BLOCK_COUNT, _MIN_T_STATISTIC = 8, 4


def fit_trend(dataset: Dataset) -> dict[int, float]:
    """Return a slope for each feature that forward selection picks, in standardized units."""
    schema, stride = dataset.schema, len(dataset.train.y) // _MAX_ROW_COUNT + 1
    x, y = (array[::stride].astype(np.float64) for array in dataset.train)
    y = (y - schema.target_mean) / schema.target_scale
    is_unbounded = [
        isinstance(column, NumberColumn) and column.name in schema.input_format.ranges for column in schema.columns
    ]
    is_candidate = np.repeat(is_unbounded, [column.width for column in schema.columns])
    is_candidate &= np.count_nonzero(np.diff(np.sort(x, axis=0), axis=0), axis=0) >= _MIN_VALUE_COUNT
    controls = np.column_stack([np.ones(len(y)), x[:, ~is_candidate][:, : min(_MAX_CONTROL_COUNT, len(y) // 4)]])
    candidates = np.flatnonzero(is_candidate & (np.abs(x).max(axis=0) <= _MAX_DEVIATIONS))
    if not len(candidates):
        return {}
    min_fraction = max(_MIN_EXPLAINED_FRACTION, (10 + 4 * math.log(len(candidates))) / len(y))  # beyond chance
    columns = np.column_stack([y, x[:, candidates]])
    residuals = columns - controls @ np.linalg.lstsq(controls, columns)[0]
    selected: list[int] = []
    while len(selected) < _MAX_TREND_COUNT:
        variances = np.square(residuals).mean(axis=0)
        is_independent = variances[1:] > 0.05  # a feature that others determine has no slope of its own
        fractions = np.square(residuals[:, 0] @ residuals[:, 1:] / len(y)) / (variances[0] * variances[1:] + 1e-12)
        best = int(np.argmax(fractions * is_independent))
        if fractions[best] * is_independent[best] < min_fraction:
            break
        selected.append(int(candidates[best]))
        direction = residuals[:, best + 1].copy()
        residuals -= np.outer(direction, direction @ residuals) / (direction @ direction)
    design = np.column_stack([x[:, selected], controls])
    coefficients = np.linalg.lstsq(design, y)[0]
    errors = y - design @ coefficients
    return {
        index: float(f"{slope:.6g}")
        for index, slope in zip(selected, coefficients, strict=False)
        if _is_steady(x[:, index], errors + slope * x[:, index])
    }


def _is_steady(x: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether the slope is alike along the whole range. A random walk correlates with time too, but wanders."""
    blocks = np.array_split(np.argsort(x, kind="stable"), _BLOCK_COUNT)
    x_steps, y_steps = (np.diff([values[block].mean() for block in blocks]) for values in (x, y))
    slopes = y_steps[x_steps > 1e-6] / x_steps[x_steps > 1e-6]
    return len(slopes) > 2 and bool(abs(slopes.mean()) > _MIN_T_STATISTIC * slopes.std(ddof=1) / math.sqrt(len(slopes)))
