"""A convolutional network designed to reach a good accuracy in little time."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from zoo.layers import BatchNormalization, Conv2D, Dense, Dropout
from zoo.networks.base import Network, add_channel_axis

_MIN_SIDE = 22  # the convolutions have no padding, and would use up a smaller image


@keras.saving.register_keras_serializable("zoo")
class Compact(Network):
    """A strided convolution shrinks the image at once, and batch norm lets the rest learn at a very high rate.

    Args:
        filters: The number of filters of each convolution. The first is 6×6, the others 3×3; the last two are pooled.
        hidden: The width of each dense layer.
        dropout: The fraction of dense units that each training step leaves out.
        outputs: The number of classes.
        activation: The name of the Keras activation that follows each hidden layer.
        **kwargs: The arguments of `Network`, such as the initializers.
    """

    def __init__(
        self,
        filters: Sequence[int] = (32, 64),
        hidden: Sequence[int] = (256,),
        dropout: float = 0.0,
        outputs: int = 10,
        activation: str = "relu",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.stack = []
        if not self.preprocessing:  # then by MNIST's figures
            self.stack.append(keras.layers.Rescaling(1 / 0.31, offset=-0.13 / 0.31, name="standardise"))
        normalised = {"use_bias": False, **self.initializers}  # batch norm has a bias of its own
        for index, count in enumerate(filters, 1):  # 28×28 -> 12×12, pooled to 6×6 -> 4×4, pooled to 2×2
            if index == 1:
                self.stack.append(Conv2D(count, 6, strides=2, name="conv_1", **self.initializers))
            else:
                padding = "valid" if index == len(filters) else "same"
                self.stack.append(Conv2D(count, 3, padding=padding, name=f"conv_{index}", **normalised))
            if index >= len(filters) - 1:
                self.stack.append(keras.layers.MaxPooling2D(padding="same", name=f"pool_{index}"))
            if index > 1:
                self.stack.append(BatchNormalization(momentum=0.8, name=f"norm_{index}"))
            self.stack.append(keras.layers.Activation(activation, name=f"{activation}_{index}"))
        self.stack.append(keras.layers.Flatten(name="flatten"))
        for index, units in enumerate(hidden, 1):
            self.stack += [
                Dense(units, name=f"hidden_{index}", **normalised),
                BatchNormalization(momentum=0.8, name=f"hidden_norm_{index}"),
                keras.layers.Activation(activation, name=f"hidden_{activation}_{index}"),
                Dropout(dropout, name=f"dropout_{index}"),
            ]
        self.head = keras.layers.Dense(outputs, name="output", **self.initializers)

    def call(self, images: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        x = add_channel_axis(self.preprocess(images))
        if min(x.shape[1:3]) < _MIN_SIDE:
            x = keras.ops.image.resize(x, [side * math.ceil(_MIN_SIDE / side) for side in x.shape[1:3]])
        for layer in self.stack:
            x = layer(x, training=training)
        return self.head(x)
