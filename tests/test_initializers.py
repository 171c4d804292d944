import keras
import numpy as np

from zoo.initializers import Whitening


def test_whitened_filters_answer_without_correlation_and_in_opposite_pairs(mnist):
    images = (mnist.train.x[:300] / 255 - 0.13).astype(np.float32)
    layer = keras.layers.Conv2D(8, 5, kernel_initializer=Whitening(images, epsilon=1e-6))
    answers = layer(images).numpy().reshape(-1, 8)
    np.testing.assert_allclose(answers[:, :4].T @ answers[:, :4] / len(answers), np.eye(4), atol=0.06)
    np.testing.assert_allclose(answers[:, 4:], -answers[:, :4], atol=1e-5)
    assert keras.layers.Conv2D.from_config(layer.get_config())(images).shape == (300, 24, 24, 8)


def test_filters_beyond_twice_a_patchs_size_start_at_random():
    kernel = Whitening(np.random.default_rng(0).normal(size=(5, 9, 9, 1)))((2, 2, 1, 11)).numpy().reshape(4, 11)
    assert np.isfinite(kernel).all()
    assert len(np.unique(np.abs(kernel), axis=1).T) == 4 + 3
