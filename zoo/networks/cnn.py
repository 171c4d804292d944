"""The convolutional network of TensorFlow's "Deep MNIST for Experts"."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from zoo.layers import Conv2D, Dense, Dropout
from zoo.networks.base import Network, add_channel_axis


@keras.saving.register_keras_serializable("zoo")
class CNN(Network):
    """5×5 convolutions that each halve the image, then dense layers with dropout, then the logits.

    Args:
        filters: The number of filters of each convolution.
        hidden: The width of each dense layer.
        dropout: The fraction of dense units that each training step leaves out.
        outputs: The number of classes.
        activation: The name of the Keras activation that follows each hidden layer.
        **kwargs: The arguments of `Network`, such as the initializers.
    """

    def __init__(
        self,
        filters: Sequence[int] = (32, 64),
        hidden: Sequence[int] = (1024,),
        dropout: float = 0.5,
        outputs: int = 10,
        activation: str = "relu",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.stack = []
        for index, count in enumerate(filters, 1):  # (N, 28, 28, 1) -> (N, 14, 14, 32) -> (N, 7, 7, 64)
            self.stack += [
                Conv2D(count, 5, padding="same", name=f"conv_{index}", **self.initializers),
                # Pooling before a ReLU gives the same result as after it, on a quarter of the values.
                keras.layers.MaxPooling2D(padding="same", name=f"pool_{index}"),
                keras.layers.Activation(activation, name=f"{activation}_{index}"),
            ]
        self.stack.append(keras.layers.Flatten(name="flatten"))  # (N, 3136)
        for index, units in enumerate(hidden, 1):
            self.stack += [
                Dense(units, activation=activation, name=f"hidden_{index}", **self.initializers),
                Dropout(dropout, name=f"dropout_{index}"),
            ]
        self.head = keras.layers.Dense(outputs, name="output", **self.initializers)

    def call(self, images: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        x = add_channel_axis(self.preprocess(images))
        for layer in self.stack:
            x = layer(x, training=training)
        return self.head(x)
