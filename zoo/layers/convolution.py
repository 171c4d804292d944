"""A 3×3 or 5×5 convolution with a quarter of the multiplications, by Winograd's minimal filtering.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016), explain it. Seven outputs of a filter of
five need 35 products. Evaluate the filter and the input as polynomials at 11 points, and 11 products are enough.
"""

import functools
import math

import keras
import numpy as np
import tensorflow as tf

from zoo.layers.device import on_onednn

_LARGEST_TILE = {3: 6, 5: 7}  # in outputs along a side, for each size of filter
_TRANSFORM_COST = 50  # measured: carrying one value to the points, or back, takes as long as this many products
# With the point at infinity, these keep float32's relative error near 1e-4.
_POINTS = np.array([0, 1, -1, 2, -2, 1 / 2, -1 / 2, 4 / 3, -4 / 3, 1 / 4])


@keras.saving.register_keras_serializable("zoo")
class Conv2D(keras.layers.Conv2D):
    """Trains by Winograd where that is faster: on a CPU, in float32, with many channels of a small image."""

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not (training and self._should_use_winograd(inputs)):
            return super().call(inputs)
        outputs = compute_winograd_convolution(inputs, tf.convert_to_tensor(self.kernel), self.padding)
        return self.activation(outputs + self.bias if self.use_bias else outputs)

    def _should_use_winograd(self, inputs: tf.Tensor) -> bool:
        batch, height, width, channels = inputs.shape
        return (
            (self.strides, self.dilation_rate, self.groups, self.data_format) == ((1, 1), (1, 1), 1, "channels_last")
            and self.kernel_size in ((3, 3), (5, 5))
            and self.compute_dtype == "float32"
            and all(side in range(5, 33) for side in (height, width))
            and min(channels, self.filters) >= 32
            and (batch is None or batch >= 8)
            and _is_winograd_faster(inputs.shape, self.kernel.shape, self.padding)
            and on_onednn()
        )


def compute_winograd_convolution(images: tf.Tensor, kernel: tf.Tensor, padding: str) -> tf.Tensor:
    """Return the convolution of (N, H, W, C) images with F filters, tile by tile, as matrix products alone."""
    (_, height, width, channels), (taps, _, _, filters) = images.shape, kernel.shape
    rows, columns, tile = _compute_tiling(height, width, taps, padding)
    rows_in, rows_out = _create_axis_transforms(height, rows, tile, taps)
    columns_in, columns_out = _create_axis_transforms(width, columns, tile, taps)
    points = tile + taps - 1  # P, below

    kernel_transform = np.kron(_create_evaluation_matrix(taps, points), _create_evaluation_matrix(taps, points)).astype(
        np.float32
    )
    weights = tf.matmul(kernel_transform, tf.reshape(kernel, (taps**2, -1)))
    weights = tf.reshape(weights, (points, 1, points, channels, filters))
    x = tf.reshape(tf.transpose(images, (1, 2, 0, 3)), (height, -1))  # (H, W·N·C)
    x = tf.reshape(tf.matmul(rows_in, x), (len(rows_in), width, -1))  # (P·tiles down, W, N·C)
    shape = (points, len(rows_in) // points, points, -1, channels)
    x = tf.reshape(tf.matmul(columns_in, x), shape)  # (P, tiles down, P, tiles across·N, C)
    x = tf.reshape(tf.matmul(x, weights), (len(rows_in), len(columns_in), -1))  # (P·tiles down, P·tiles across, N·F)
    x = tf.reshape(tf.matmul(columns_out, x), (len(rows_in), -1))  # (P·tiles down, W·N·F)
    x = tf.reshape(tf.matmul(rows_out, x), (rows, columns, -1, filters))  # (H, W, N, F)
    return tf.transpose(x, (2, 0, 1, 3))


def _compute_tiling(height: int, width: int, taps: int, padding: str) -> tuple[int, int, int]:
    """Return the output's height and width, and the side of the fewest equal tiles that cover it."""
    rows, columns = (side if padding == "same" else side - taps + 1 for side in (height, width))
    longer = max(rows, columns)
    return rows, columns, math.ceil(longer / math.ceil(longer / _LARGEST_TILE[taps]))


def _is_winograd_faster(image_shape: tf.TensorShape, kernel_shape: tuple[int, ...], padding: str) -> bool:
    (_, height, width, _), (taps, _, channels, filters) = image_shape, kernel_shape
    rows, columns, tile = _compute_tiling(height, width, taps, padding)
    points = math.ceil(rows / tile) * math.ceil(columns / tile) * (tile + taps - 1) ** 2
    direct = rows * columns * taps**2 * channels * filters
    return points * (channels * filters + _TRANSFORM_COST * (channels + filters)) < direct


@functools.cache
def _create_axis_transforms(inputs: int, outputs: int, tile: int, taps: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one axis's transforms, from pixels to points and back. Cutting into tiles and padding are folded in."""
    tiles, points, margin = math.ceil(outputs / tile), tile + taps - 1, (outputs + taps - 1 - inputs) // 2
    input_transform = np.zeros((points, tiles, tiles * tile + taps - 1), np.float32)
    output_transform = np.zeros((tiles * tile, points, tiles), np.float32)
    for index, start in enumerate(range(0, outputs, tile)):
        input_transform[:, index, start : start + points] = np.linalg.inv(_create_evaluation_matrix(points, points)).T
        output_transform[start : start + tile, :, index] = _create_evaluation_matrix(tile, points).T
    return input_transform[:, :, margin : margin + inputs].reshape(-1, inputs), output_transform[:outputs].reshape(
        outputs, -1
    )


def _create_evaluation_matrix(terms: int, points: int) -> np.ndarray:
    """Return the matrix that evaluates a polynomial at the points. At infinity, its value is its top coefficient."""
    return np.vstack([np.vander(_POINTS[: points - 1], terms, increasing=True), np.eye(terms)[-1]])
