"""The multilayer perceptron."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from zoo.layers import Dropout, MemberMean, Members
from zoo.networks.base import Network


@keras.saving.register_keras_serializable("zoo")
class MLP(Network):
    """Dense layers with ReLU, each followed by dropout, then the logits.

    Args:
        hidden: The width of each hidden layer.
        dropout: The fraction of hidden units that each training step leaves out.
        outputs: The number of classes, or 1 for a regression.
        activation: The name of the Keras activation that follows each hidden layer.
        members: If more than 1, the size of an ensemble that shares the dense layers. It suits tables.
        **kwargs: The arguments of `Network`, such as the initializers.
    """

    def __init__(
        self,
        hidden: Sequence[int] = (256, 256),
        dropout: float = 0.0,
        outputs: int = 10,
        activation: str = "relu",
        members: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.stack = [keras.layers.Flatten(name="flatten")]  # (N, 28, 28) -> (N, 784)
        if members > 1:
            self.stack.append(Members(members, name="members"))
        for index, units in enumerate(hidden, 1):
            self.stack += [
                keras.layers.Dense(units, activation=activation, name=f"hidden_{index}", **self.initializers),
                Dropout(dropout, name=f"dropout_{index}"),
            ]
        if members > 1:
            self.stack.append(MemberMean(members, name="member_mean"))
        self.head = keras.layers.Dense(outputs, name="output", **self.initializers)

    def call(self, x: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        x = self.preprocess(x)
        for layer in self.stack:
            x = layer(x, training=training)
        return self.head(x)
