"""Batch normalization as one operation."""

from typing import Any

import keras
import tensorflow as tf

from zoo.layers.device import on_onednn


@keras.saving.register_keras_serializable("zoo")
class BatchNormalization(keras.layers.BatchNormalization):
    """Trains with TensorFlow's fused kernel, where the stock layer and its gradient take some sixty operations."""

    def call(self, inputs: tf.Tensor, training: bool | None = None, mask: Any = None) -> tf.Tensor:
        if not (training and self.trainable and mask is None and self._supports_fused_kernel(inputs)):
            return super().call(inputs, training, mask)
        channels, empty = inputs.shape[-1], tf.constant([])
        is_image = inputs.shape.rank == 4
        outputs, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
            x=inputs if is_image else tf.reshape(inputs, (1, 1, -1, channels)),
            scale=self.gamma.value,
            offset=self.beta.value,
            mean=empty,
            variance=empty,
            epsilon=self.epsilon,
        )
        # The kernel reports the variance with Bessel's correction, and Keras keeps it without.
        size = inputs.shape.num_elements() or tf.cast(tf.size(inputs), tf.float32)
        for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance * (1 - channels / size))):
            moving.assign(moving.value * self.momentum + value * (1 - self.momentum))
        return outputs if is_image else tf.reshape(outputs, tf.shape(inputs))

    def _supports_fused_kernel(self, inputs: tf.Tensor) -> bool:
        return (
            (self.axis, self.center, self.scale, self.synchronized, self.renorm) == (-1, True, True, False, False)
            and self.dtype_policy.name in ("float32", "mixed_bfloat16")
            and inputs.dtype == self.compute_dtype
            and inputs.shape[1:].is_fully_defined()
            and on_onednn()
        )
