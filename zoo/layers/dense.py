"""A dense layer with a quicker gradient for a large kernel and a small batch."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from zoo.layers.device import on_onednn

_LARGE_KERNEL = 1 << 20


@keras.saving.register_keras_serializable("zoo")
class Dense(keras.layers.Dense):
    """The stock gradient for the input transposes the kernel. This one transposes the batch, which is far smaller."""

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        is_matrix = isinstance(inputs, tf.Tensor) and inputs.shape.rank == 2
        is_large = is_matrix and inputs.shape[1] * self.units >= _LARGE_KERNEL
        is_small_batch = (inputs.shape[0] or 0) <= 128
        if not (training and is_large and is_small_batch and self.compute_dtype == "float32" and on_onednn()):
            return super().call(inputs)
        outputs = _multiply_matrices(inputs, tf.convert_to_tensor(self.kernel))
        return self.activation(outputs + self.bias if self.use_bias else outputs)

    def quantize(self, mode: str | None = None, type_check: bool = True, config: Any = None) -> None:
        # Keras passes over a subclass, which might compute something else. This one does not.
        super().quantize(mode, type_check=type_check and type(self) is not Dense, config=config)


@tf.custom_gradient
def _multiply_matrices(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tuple[tf.Tensor, tf.Tensor]]]:
    def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.transpose(kernel @ tf.transpose(upstream)), tf.matmul(x, upstream, transpose_a=True)

    return x @ kernel, compute_gradients
