"""An input layer that lets a network follow sharp turns in a table's numbers, as a decision tree can."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

_ROWS_PER_BIN = 25  # narrower bins would learn single rows by heart
_MOST_RAMPS = 512  # in all, so that a wide table stays quick
_HEIGHT = 0.5  # of a ramp. Low ones leave the broad trend to the feature itself
_DECIMALS = 4  # of an edge, so that no ramp is as narrow as a rounding error


@keras.saving.register_keras_serializable("zoo")
class PiecewiseLinear(keras.layers.Layer):
    """Cuts each standardised feature at its quantiles, and appends a ramp for each bin, which rises across it.

    This is the encoding of Gorishniy and others (2022). Call `adapt` first.

    Args:
        bins: The most bins for one feature. Few rows, or very many features, get fewer.
        columns: The feature that each ramp reads. `adapt` chooses them, and passes over features of two values.
    """

    def __init__(self, bins: int = 48, columns: Sequence[int] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.bins, self.columns = bins, tuple(columns)

    def build(self, input_shape: Any) -> None:
        if not self.columns:
            return
        self.start, self.slope, self.mean = (
            self.add_weight((len(self.columns),), "zeros", trainable=False, name=name)
            for name in ("start", "slope", "mean")
        )

    def adapt(self, x: np.ndarray) -> None:
        """Choose the bins from an array of training rows. They decide the output's width, so this works only once."""
        if self.built:
            raise ValueError(f"{self.name} has its bins already. Adapt a new layer, before its first use.")
        numbers = [column for column in range(x.shape[1]) if len(np.unique(x[:, column])) > 2]
        bins = min(self.bins, len(x) // _ROWS_PER_BIN, _MOST_RAMPS // max(len(numbers), 1))
        columns, starts, widths = list[int](), list[float](), list[float]()
        for column in numbers:
            edges = np.unique(np.quantile(x[:, column], np.linspace(0, 1, bins + 1), method="nearest").round(_DECIMALS))
            if len(edges) > 2:
                columns += [column] * (len(edges) - 1)
                starts += list(edges[:-1])
                widths += list(np.diff(edges))
        self.columns = tuple(columns)
        self.build(x.shape)
        if columns:
            features = np.ascontiguousarray(x.T)  # Ramp by ramp, each stays in the cache.
            ramps = zip(columns, starts, widths, strict=True)
            means = [
                np.clip((features[column] - start) / width, 0, 1).mean(dtype=np.float64)
                for column, start, width in ramps
            ]
            self.set_weights([np.array(starts), 1 / np.array(widths), np.array(means)])

    def call(self, x: Any) -> Any:
        if not self.columns:
            return x
        values = ops.take(x, np.array(self.columns, np.int32), axis=1)  # (N, features) -> (N, ramps)
        ramps = ops.clip((values - self.start) * self.slope, 0, 1)
        return ops.concatenate([x, (ramps - self.mean) * _HEIGHT], axis=1)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape[0], input_shape[1] + len(self.columns)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"bins": self.bins, "columns": self.columns}
