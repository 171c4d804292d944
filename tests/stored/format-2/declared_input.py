import keras
import tensorflow as tf


def build_network(outputs):
    inputs = keras.Input((64,))
    hidden = keras.layers.Lambda(lambda x: tf.square(x))(keras.layers.Dense(4, activation="sigmoid")(inputs))
    return keras.Model(inputs, keras.layers.Dense(outputs)(hidden))
