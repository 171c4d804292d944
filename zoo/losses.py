"""Cross-entropy with label smoothing for integer labels, and adapters for the other losses that Keras has by name."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from zoo.layers.adapters import convert_to_logits


@keras.saving.register_keras_serializable("zoo")
class SmoothedCrossentropy(keras.losses.Loss):
    """The cross-entropy between a classifier's outputs and integer labels.

    A label that is out of range raises an error. XLA and GPUs cannot raise one, so there its loss is NaN.

    Args:
        label_smoothing: The fraction of each label's probability that is spread evenly over all classes.
        class_weights: The factor of an example's loss, for each class in order.
        activation: How the outputs are encoded: "linear" for logits, "softmax" or "sigmoid".
        **kwargs: The arguments of any Keras loss, such as `reduction`.
    """

    def __init__(
        self,
        label_smoothing: float = 0.0,
        class_weights: Sequence[float] | None = None,
        activation: str = "linear",
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"name": "smoothed_crossentropy"} | kwargs)
        self.label_smoothing, self.activation = label_smoothing, activation
        self.class_weights = None if class_weights is None else tuple(map(float, class_weights))

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        logits, labels = convert_to_logits(y_pred, self.activation), convert_to_labels(y_true)
        class_count = logits.shape[-1]
        off_value = self.label_smoothing / class_count
        targets = tf.one_hot(labels, class_count, 1 - self.label_smoothing + off_value, off_value, dtype=logits.dtype)
        weights = tf.gather(tf.constant(self.class_weights or [1.0] * class_count, logits.dtype), labels)
        weights = tf.where((labels >= 0) & (labels < class_count), weights, tf.constant(float("nan"), logits.dtype))
        return weights * self.compute_example_losses(targets, logits)

    def compute_example_losses(self, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        # TensorFlow's fused cross-entropy has no deterministic GPU kernel.
        return -tf.reduce_sum(targets * tf.nn.log_softmax(logits), axis=-1)

    def get_config(self) -> dict[str, Any]:
        names = ("label_smoothing", "class_weights", "activation")
        return super().get_config() | {name: getattr(self, name) for name in names}


@keras.saving.register_keras_serializable("zoo")
class OneHotLoss(SmoothedCrossentropy):
    """Applies a Keras loss to one-hot labels and probabilities or, for a hinge loss, logits.

    Args:
        loss: The name of the Keras loss, such as "categorical_focal_crossentropy".
        **kwargs: The arguments of `SmoothedCrossentropy`.
    """

    def __init__(self, loss: str, **kwargs: Any) -> None:
        kwargs.setdefault("name", "one_hot_loss")
        super().__init__(**kwargs)
        self.loss = loss

    def compute_example_losses(self, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return keras.losses.get(self.loss)(targets, logits if "hinge" in self.loss else tf.nn.softmax(logits))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"loss": self.loss}


@keras.saving.register_keras_serializable("zoo")
class RegressionLoss(keras.losses.Loss):
    """The Keras loss of that name, with the `reduction` that its function lacks, for one value per example."""

    def __init__(self, loss: str, **kwargs: Any) -> None:
        super().__init__(**{"name": "regression_loss"} | kwargs)
        self.loss = loss

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        return keras.losses.get(self.loss)(tf.reshape(y_true, (-1, 1)), tf.reshape(y_pred, (-1, 1)))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"loss": self.loss}


def convert_to_labels(y_true: tf.Tensor) -> tf.Tensor:
    """Return class indices of shape (N,), given indices of shape (N,) or (N, 1), or one-hot rows."""
    if len(y_true.shape) == 2 and (y_true.shape[1] or 1) > 1:
        return tf.argmax(y_true, axis=1, output_type=tf.int32)
    return tf.cast(tf.reshape(y_true, [-1]), tf.int32)
