"""An input layer that takes away what all the images have in common."""

from typing import Any

import keras
import numpy as np
from keras import ops


@keras.saving.register_keras_serializable("zoo")
class Centering(keras.layers.Layer):
    """Subtracts the mean image, and divides by the spread of all the pixels about it. Call `adapt` first.

    Pale, dark and flat pictures then look alike to the network. Keras's `Normalization` would give each pixel a
    spread of its own, which blows up a pixel that seldom changes.
    """

    def build(self, input_shape: Any) -> None:
        self.mean = self.add_weight(input_shape[1:], "zeros", trainable=False, name="mean")
        self.spread = self.add_weight((), "ones", trainable=False, name="spread")

    def adapt(self, images: np.ndarray) -> None:
        """Measure an array of training images, given as the model will get them."""
        if not self.built:
            self.build(images.shape)
        mean = images.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.set_weights([mean, np.array((images - mean).std() or 1.0)])

    def call(self, images: Any) -> Any:
        shape = tuple(images.shape[1:])  # Keras's own MNIST comes without an axis of channels.
        mean = self.mean if shape == tuple(self.mean.shape) or None in shape else ops.reshape(self.mean, shape)
        return (images - mean) * ops.reciprocal(self.spread)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape
