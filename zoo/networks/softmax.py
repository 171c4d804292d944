"""Softmax regression: the smallest classifier there is."""

from typing import Any

import keras
import tensorflow as tf

from zoo.networks.base import Network


@keras.saving.register_keras_serializable("zoo")
class Softmax(Network):
    """One dense layer from the pixels to the logits. The softmax itself is part of the loss.

    Args:
        outputs: The number of classes, or 1 for a linear regression.
        **kwargs: The arguments of `Network`, such as the initializers.
    """

    def __init__(self, outputs: int = 10, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.flatten = keras.layers.Flatten(name="flatten")
        self.head = keras.layers.Dense(outputs, name="output", **self.initializers)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self.head(self.flatten(self.preprocess(x)))  # (N, 28, 28) -> (N, 784) -> (N, outputs)
