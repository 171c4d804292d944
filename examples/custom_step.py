"""A network with a training step of its own: it learns from each image and from the nearest one that fools it.

That is the fast gradient sign method (Goodfellow and others, 2015). With --eager, `print` works inside the step.

python train.py examples/custom_step.py --set push=0.1
"""

from typing import Any

import keras
import tensorflow as tf

from zoo.networks import Network


class Adversarial(Network):
    def __init__(self, outputs: int = 10, push: float = 0.05) -> None:
        super().__init__()
        self.push = push  # how far each pixel is moved, of its range from 0 to 1
        self.flatten = keras.layers.Flatten()
        self.hidden = keras.layers.Dense(256, activation="relu")
        self.head = keras.layers.Dense(outputs)

    def call(self, images: tf.Tensor) -> tf.Tensor:
        return self.head(self.hidden(self.flatten(images)))

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        images, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            tape.watch(images)
            loss = self.compute_loss(images, labels, self(images))
        adversarial = tf.clip_by_value(images + self.push * tf.sign(tape.gradient(loss, images)), 0, 1)
        weights = None if weights is None else tf.concat([weights, weights], 0)
        return super().train_step((tf.concat([images, adversarial], 0), tf.concat([labels, labels], 0), weights))
