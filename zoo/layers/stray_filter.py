"""An input layer of the table models of formats 1 and 2. New runs keep a large value large."""

from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable("zoo")
class StrayFilter(keras.layers.Layer):
    """Replaces a standardised feature that is beyond ± `limit` by 0, its mean. All others pass unchanged.

    Clipping would either bend a linear model's line, or leave the stray row enough weight to tilt it.
    """

    def __init__(self, limit: float = 300.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.limit = limit

    def call(self, x: Any) -> Any:
        return ops.where(ops.abs(x) > self.limit, ops.zeros_like(x), x)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"limit": self.limit}
