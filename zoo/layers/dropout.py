"""Dropout with a cheap mask."""

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable("zoo")
class Dropout(keras.layers.Dropout):
    """Its mask is a hash of each unit's position and of the step.

    XLA fuses the hash into the neighbouring operations, while the stock random numbers can cost more than the dense
    layer before them. Each replica of a distributed model also gets a mask of its own.
    """

    _rate_variables: tuple[tf.Variable, ...] = ()

    def vary_rate(self, rate: float) -> None:
        """Set the rate through variables. A step that is traced after the first call follows the later ones."""
        constants = _compute_threshold_and_scale(rate)
        if not self._rate_variables:  # past Keras's tracking, as they are no weights to save
            self.__dict__["_rate_variables"] = tuple(tf.Variable(constant, trainable=False) for constant in constants)
        for variable, constant in zip(self._rate_variables, constants, strict=True):
            variable.assign(constant)

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        replica = tf.distribute.get_replica_context()
        is_supported = self.noise_shape is None and isinstance(inputs, tf.Tensor) and replica is not None
        if not (training and 0 < self.rate < 1 and is_supported):
            return super().call(inputs, training)
        seed, step = (tf.cast(number, tf.uint32) for number in tf.unstack(self.seed_generator.next()))
        key = _hash_bits(seed + step * 0x9E3779B1 + tf.cast(replica.replica_id_in_sync_group, tf.uint32) * 0x7FEB352D)
        positions = tf.cast(tf.reshape(tf.range(tf.size(inputs)), tf.shape(inputs)), tf.uint32)
        threshold, scale = self._rate_variables or _compute_threshold_and_scale(self.rate)
        mask = _hash_bits(positions * 0x9E3779B1 + key) >= tf.cast(threshold, tf.uint32)
        return inputs * (tf.cast(mask, inputs.dtype) * tf.cast(scale, inputs.dtype))


def _compute_threshold_and_scale(rate: float) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the lowest hash that is kept, and the factor that makes up for those that are not."""
    return tf.constant(int(rate * 2**32), tf.int64), tf.constant(1 / (1 - rate), tf.float64)


def _hash_bits(bits: tf.Tensor) -> tf.Tensor:
    """Mix 32-bit numbers so that each high bit depends on all input bits. The constants are MurmurHash3's."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * factor
    return bits
