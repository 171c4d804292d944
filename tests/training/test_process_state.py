"""`zoo.train` seeds its own randomness, and leaves the caller's as it was."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import config

import zoo

pytestmark = pytest.mark.filterwarnings("ignore:.*needs its own code")
X = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)


class Noisy(keras.Model):
    def __init__(self, outputs=1):
        super().__init__()
        self.head = keras.layers.Dense(outputs)

    def call(self, x, training=False):
        return self.head(tf.nn.dropout(x, 0.3) if training else x)


def train_network(network, **options):
    return zoo.train(network, data=(X, X.sum(axis=1)), steps=4, report_every=4, verbose=False, **options)


def draw_random_numbers():
    tensors = (tf.random.uniform(()), tf.random.uniform((), seed=3), keras.random.uniform(()))
    return [random.random(), np.random.random(), *map(float, tensors)]


def test_the_callers_random_sequences_continue():
    keras.utils.set_random_seed(7)
    expected = [draw_random_numbers(), draw_random_numbers()]
    keras.utils.set_random_seed(7)
    first = draw_random_numbers()
    train_network(Noisy)
    assert [first, draw_random_numbers()] == expected


@pytest.mark.parametrize("eager", [False, True])
def test_a_seed_repeats_a_network_that_uses_tensorflows_dropout(eager):
    first, second = (train_network(Noisy, seed=0, eager=eager).network.get_weights() for _ in range(2))
    assert all(map(np.array_equal, first, second, strict=True))


def test_determinism_on_a_gpu_ends_with_the_call(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda device_type=None: ["GPU"])
    tf.random.set_seed(None)  # with determinism on, an unseeded random operation raises an error
    states, optimizer_options = [], tf.config.optimizer.get_experimental_options()
    recorder = keras.callbacks.LambdaCallback(on_train_end=lambda _: states.append(config.is_op_determinism_enabled()))
    train_network(Noisy, callbacks=[recorder])
    assert [*states, config.is_op_determinism_enabled()] == [True, False]
    assert sorted(tf.data.Dataset.range(3).shuffle(3).as_numpy_iterator()) == [0, 1, 2]
    assert tf.random.normal((2,)).shape == (2,)
    assert tf.config.optimizer.get_experimental_options() == optimizer_options
