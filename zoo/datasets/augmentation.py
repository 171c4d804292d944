"""Augmentation: random changes to training images that leave their class as it is."""

from dataclasses import dataclass

import tensorflow as tf

from zoo.datasets.pipelines import convert_to_float


@dataclass(frozen=True)
class RandomJitter:
    """Moves a `share` of the batches, each as a whole, by up to one pixel. That costs no more than a copy."""

    share: float = 0.7

    def __call__(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        height, width, channels = images.shape[1:]
        moves = [(down * width + right) * channels for down in (-1, 0, 1) for right in (-1, 0, 1)]
        draw = tf.random.stateless_uniform((), seed) / self.share  # from 1 on, the batch stays
        move = tf.gather([*moves, 0], tf.cast(tf.minimum(draw, 1) * len(moves), tf.int32))
        # In an image laid out as one row, a move is a roll. What leaves at one edge comes in at the other.
        rolled = tf.roll(tf.reshape(images, (-1, height * width * channels)), move, axis=1)
        return tf.ensure_shape(tf.reshape(rolled, (-1, height, width, channels)), images.shape)


@dataclass(frozen=True)
class RandomAffine:
    """Stretches, shears and moves each image by its own amounts, up to these limits.

    Args:
        scale: As a fraction of the size, along each axis.
        shear: As a slope, along each axis.
        shift: In pixels.
        flip: Whether to mirror half of the images, left to right.
    """

    scale: float = 0.0
    shear: float = 0.0
    shift: float = 0.0
    flip: bool = False

    def __call__(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Return the changed (N, height, width, channels). The same `seed`, of two numbers, gives the same changes."""
        height, width = images.shape[1:3]
        noise = tf.random.stateless_uniform((tf.shape(images)[0], 7), seed, -1, 1)
        # Each row maps an output pixel to the input pixel that it shows, both measured from the image's centre.
        limits = tf.constant([self.scale, self.shear, self.shift, self.shear, self.scale, self.shift], tf.float32)
        maps = tf.reshape(noise[:, :6] * limits, (-1, 2, 3)) + tf.eye(2, 3)
        if self.flip:
            maps *= tf.where(noise[:, 6, None, None] < 0, tf.constant([-1, 1, 1], tf.float32), 1.0)
        centre_x, centre_y = (width - 1) / 2, (height - 1) / 2
        from_corner = tf.constant([[1, 0, -centre_x], [0, 1, -centre_y], [0, 0, 1]], tf.float32)
        maps = maps @ from_corner + tf.constant([[0, 0, centre_x], [0, 0, centre_y]], tf.float32)
        changed = tf.raw_ops.ImageProjectiveTransformV3(
            images=convert_to_float(images),
            transforms=tf.pad(tf.reshape(maps, (-1, 6)), ((0, 0), (0, 2))),
            output_shape=(height, width),
            fill_value=0.0,
            interpolation="BILINEAR",
            fill_mode="NEAREST",  # the border's own colour, so that light paper stays light
        )
        return tf.ensure_shape(changed, images.shape)
