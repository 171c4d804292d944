"""An input layer that keeps a column's long tail from swamping a table's other features."""

from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable("zoo")
class SoftClip(keras.layers.Layer):
    """Leaves standardised features nearly as they are, and bends far ones smoothly towards ± `limit`.

    The curve is RealMLP's (Holzmüller and others, 2024): x / √(1 + (x / limit)²).
    """

    def __init__(self, limit: float = 3.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.limit = limit

    def call(self, x: Any) -> Any:
        x = ops.clip(x, -100 * self.limit, 100 * self.limit)  # so that the square cannot overflow
        return x * ops.rsqrt(1 + ops.square(x / self.limit))

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"limit": self.limit}
