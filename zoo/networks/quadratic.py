"""The small regression network that fits y = x² - 0.5."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from zoo.networks.base import Network


@keras.saving.register_keras_serializable("zoo")
class Quadratic(Network):
    """A few ReLU units and a linear output: a piecewise-linear function, with one knot for each unit.

    Args:
        hidden: The width of each hidden layer.
        outputs: 1 for a regression, or the number of classes.
        activation: The name of the Keras activation that follows each hidden layer.
        **kwargs: The arguments of `Network`, such as the initializers.
    """

    def __init__(
        self, hidden: Sequence[int] = (10,), outputs: int = 1, activation: str = "relu", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.stack = [
            keras.layers.Dense(units, activation=activation, name=f"hidden_{index}", **self.initializers)
            for index, units in enumerate(hidden, 1)
        ]
        self.head = keras.layers.Dense(outputs, name="output", **self.initializers)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        if len(x.shape) == 1:
            x = keras.ops.expand_dims(x, -1)  # (N,) -> (N, 1)
        x = self.preprocess(x)
        for layer in self.stack:
            x = layer(x)
        return self.head(x)
