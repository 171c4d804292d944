import keras
import tensorflow as tf


class Residual(keras.Model):
    def __init__(self, outputs):
        super().__init__()
        self.shortcut, self.last = keras.layers.Dense(outputs), keras.layers.Dense(outputs)

    def call(self, x):
        x = tf.reshape(x, (-1, x.shape[1:].num_elements()))
        return self.shortcut(x) + self.last(x)
