"""The metrics that every classifier reports, for any encoding of its outputs and of the labels."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from zoo.layers.adapters import convert_to_logits
from zoo.losses import convert_to_labels


class _ClassificationMetric(keras.metrics.Mean):
    """The mean of a value for each example.

    Args:
        activation: How the outputs are encoded: "linear" for logits, "softmax" or "sigmoid".
        class_weights: The factor of an example's weight in the mean, for each class in order.
        **kwargs: The arguments of any Keras metric.
    """

    def __init__(self, activation: str = "linear", class_weights: Sequence[float] | None = None, **kwargs: Any) -> None:
        super().__init__(**{"name": type(self).__name__.lower()} | kwargs)
        self.activation = activation
        self.class_weights = None if class_weights is None else tuple(map(float, class_weights))

    def update_state(self, y_true: tf.Tensor, y_pred: tf.Tensor, sample_weight: tf.Tensor | None = None) -> None:
        labels, logits = convert_to_labels(y_true), convert_to_logits(tf.cast(y_pred, self.dtype), self.activation)
        if self.class_weights:
            factors = 1.0 if sample_weight is None else tf.cast(tf.reshape(sample_weight, [-1]), self.dtype)
            sample_weight = factors * tf.gather(tf.constant(self.class_weights, self.dtype), labels)
        super().update_state(self.compute_values(labels, logits), sample_weight)

    def compute_values(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"activation": self.activation, "class_weights": self.class_weights}


@keras.saving.register_keras_serializable("zoo")
class Crossentropy(_ClassificationMetric):
    """The cross-entropy without label smoothing or regularization, by which runs can be compared."""

    def compute_values(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_sum(tf.one_hot(labels, logits.shape[-1]) * tf.nn.log_softmax(logits), axis=-1)


@keras.saving.register_keras_serializable("zoo")
class Accuracy(_ClassificationMetric):
    def __init__(self, activation: str = "linear", class_weights: Sequence[float] | None = None, **kwargs: Any) -> None:
        super().__init__(activation, class_weights, **kwargs)
        self._direction = "up"  # how Keras's callbacks and KerasTuner learn that higher is better

    def compute_values(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.argmax(logits, axis=1, output_type=tf.int32) == labels, self.dtype)
