"""An ensemble inside one network, after BatchEnsemble (Wen and others, 2020) and TabM (Gorishniy and others, 2025).

The members share all the layers between `Members` and `MemberMean`, and differ only in how they scale the input.
"""

from typing import Any

import keras
import numpy as np
from keras import ops


@keras.saving.register_keras_serializable("zoo")
class Members(keras.layers.Layer):
    """Gives each of `count` members its own view of the features, by factors that start as random signs.

    In training the members take turns at the examples, so that a step costs no more than a single network's, and any
    loss suits. Otherwise each member gets every example.
    """

    def __init__(self, count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.count = count
        self.seed_generator = keras.random.SeedGenerator()

    def build(self, input_shape: Any) -> None:
        self.factors = self.add_weight((self.count, input_shape[-1]), _sample_signs, name="factors")

    def call(self, x: Any, training: bool = False) -> Any:
        if not training:  # (N, features) -> (N × count, features)
            return ops.reshape(ops.expand_dims(x, 1) * self.factors, (-1, x.shape[-1]))
        # The first member advances with each step, or a batch smaller than `count` would leave some members untrained.
        step = ops.cast(self.seed_generator.next()[1], "int32")
        member_indices = (ops.arange(ops.shape(x)[0], dtype="int32") + step) % self.count
        identity = ops.cast(np.eye(self.count, dtype="float32"), self.compute_dtype)
        return x * ops.matmul(ops.take(identity, member_indices, axis=0), self.factors)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return None, input_shape[-1]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"count": self.count}


@keras.saving.register_keras_serializable("zoo")
class MemberMean(keras.layers.Layer):
    """Averages what the `count` members made of each example. In training there is only one."""

    def __init__(self, count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.count = count

    def call(self, x: Any, training: bool = False) -> Any:
        return x if training else ops.mean(ops.reshape(x, (-1, self.count, x.shape[-1])), axis=1)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return None, input_shape[-1]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"count": self.count}


def _sample_signs(shape: tuple[int, ...], dtype: str | None = None) -> Any:
    return ops.sign(keras.initializers.RandomNormal()(shape, dtype))
