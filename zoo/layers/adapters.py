"""The layers around a network in a saved model. They adapt raw inputs to the network, and its outputs to the task."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

_MIN_PROBABILITY = 1e-30  # keeps the logarithm finite where a softmax underflows
_MIN_COMPLEMENT = 1e-7  # the resolution of 1 - p in float32


@keras.saving.register_keras_serializable("zoo")
class FeatureScaling(keras.layers.Layer):
    """Computes (x - mean) / scale for each feature. Keras's `Normalization` fails for a scale under 1e-7."""

    def build(self, input_shape: Any) -> None:
        self.mean = self.add_weight(input_shape[1:], "zeros", trainable=False, name="mean")
        self.scale = self.add_weight(input_shape[1:], "ones", trainable=False, name="scale")

    def set_statistics(self, mean: np.ndarray, scale: np.ndarray) -> None:
        if not self.built:
            self.build((None, len(mean)))
        self.set_weights([mean, scale])

    def call(self, features: Any) -> Any:
        return (features - self.mean) / self.scale

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape


@keras.saving.register_keras_serializable("zoo")
class ChannelConversion(keras.layers.Layer):
    """Converts grayscale images to RGB if `channel_count` is 3, and RGB images to grayscale if it is 1."""

    def __init__(self, channel_count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channel_count = channel_count

    def call(self, images: Any) -> Any:
        if self.channel_count == 3:
            return ops.concatenate([images] * 3, axis=-1)
        return ops.matmul(images, np.array([[0.299], [0.587], [0.114]], np.float32))  # ITU-R 601, as in Pillow

    def compute_output_shape(self, input_shape: Any) -> Any:
        return (*input_shape[:-1], self.channel_count)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"channel_count": self.channel_count}


@keras.saving.register_keras_serializable("zoo")
class OutputScaling(keras.layers.Layer):
    """The last layer of a saved model. It returns `scale * x + offset`, where x is the logits or the value.

    For a classifier, `scale` is 1 / temperature. For a regression, `scale` and `offset` restore the target's units.

    Args:
        activation: How a classifier's outputs are encoded: "linear", "softmax" or "sigmoid". None for a regression.
        slopes: Of a linear trend in the network's input `features`, which is added to x.
    """

    def __init__(self, activation: str | None = None, slopes: Sequence[float] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation, self.slopes = activation, tuple(slopes)
        self.scale = self.add_weight((), "ones", trainable=False, name="scale")
        self.offset = self.add_weight((), "zeros", trainable=False, name="offset")

    def call(self, outputs: Any, features: Any = None) -> Any:
        values = convert_to_logits(outputs, self.activation) if self.activation else _add_output_axis(outputs)
        if self.slopes:
            values += ops.matmul(features, np.array(self.slopes, np.float32)[:, None])
        return values * self.scale + self.offset

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"activation": self.activation, "slopes": self.slopes}


def convert_to_logits(outputs: Any, activation: str) -> Any:
    """Return a logit for each class, given a classifier's outputs. A single output is that of class 1 of two."""
    logits = outputs = _add_output_axis(outputs)
    if activation != "linear":
        logits = ops.log(ops.maximum(outputs, _MIN_PROBABILITY))
    if activation == "sigmoid":
        logits -= ops.log(ops.maximum(1 - outputs, _MIN_COMPLEMENT))
    if logits.shape[-1] == 1:  # (N, 1) -> (N, 2)
        logits = ops.concatenate([ops.zeros_like(logits), logits], axis=-1)
    return logits


def _add_output_axis(outputs: Any) -> Any:
    return ops.expand_dims(outputs, -1) if len(outputs.shape) == 1 else outputs
