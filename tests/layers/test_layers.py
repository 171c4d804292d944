import keras
import numpy as np
import pytest
import tensorflow as tf

from zoo import layers
from zoo.system import hardware

pytestmark = pytest.mark.usefixtures("seeded")


@pytest.fixture
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture
def fast_kernels_enabled(monkeypatch):
    """Select the fast kernels on any machine. They need oneDNN for speed only, not for correctness."""
    monkeypatch.setattr(hardware, "has_onednn", lambda: True)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda device_type=None: [])


def list_op_types(layer, x, training):
    graph = tf.function(lambda x: layer(x, training=training), autograph=False).get_concrete_function(x).graph
    return {operation.type for operation in graph.get_operations()}


def compute_outputs_and_gradients(layer, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        outputs = layer(x, training=True)
    upstream = tf.random.stateless_normal(outputs.shape, (1, 2))
    return [outputs, *tape.gradient(outputs, [x, *layer.trainable_weights], upstream), *layer.get_weights()]


@pytest.mark.parametrize(
    ("name", "arguments", "shape", "op_type"),
    [
        ("Conv2D", {"filters": 64, "kernel_size": 5, "padding": "same"}, (8, 14, 14, 32), "BatchMatMulV2"),
        ("Conv2D", {"filters": 47, "kernel_size": 5, "activation": "tanh"}, (9, 11, 32, 33), "BatchMatMulV2"),
        ("Conv2D", {"filters": 64, "kernel_size": 3, "use_bias": False}, (8, 6, 6, 32), "BatchMatMulV2"),
        ("Conv2D", {"filters": 64, "kernel_size": 3, "padding": "same"}, (8, 12, 17, 48), "BatchMatMulV2"),
        ("Dense", {"units": 1024, "activation": "tanh"}, (7, 1024), "IdentityN"),
        ("BatchNormalization", {"momentum": 0.8}, (6, 3, 3, 5), "FusedBatchNormV3"),
        ("BatchNormalization", {"momentum": 0.8}, (4, 5), "FusedBatchNormV3"),
    ],
)
@pytest.mark.usefixtures("fast_kernels_enabled")
def test_fast_kernel_matches_the_stock_layer_and_runs_only_in_training(name, arguments, shape, op_type):
    x = tf.random.normal(shape) + 0.5
    layer, stock = getattr(layers, name)(**arguments), getattr(keras.layers, name)(**arguments)
    layer.build(shape), stock.build(shape)
    stock.set_weights([weights + 0.01 for weights in stock.get_weights()])
    layer.set_weights(stock.get_weights())
    for actual, expected in zip(
        compute_outputs_and_gradients(layer, x), compute_outputs_and_gradients(stock, x), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())
    assert op_type in list_op_types(layer, x, training=True) - list_op_types(stock, x, training=True)
    assert list_op_types(layer, x, training=False) == list_op_types(stock, x, training=False)


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [
        ({"strides": 2}, (8, 14, 14, 32)),
        ({}, (8, 40, 40, 32)),
        ({"padding": "valid"}, (8, 5, 5, 32)),
        ({}, (8, 14, 14, 1)),
        ({"dtype": "mixed_bfloat16"}, (8, 14, 14, 32)),
    ],
)
@pytest.mark.usefixtures("fast_kernels_enabled")
def test_other_convolutions_take_the_stock_kernel(arguments, shape):
    layer = layers.Conv2D(32, 5, **{"padding": "same"} | arguments)
    layer.build(shape)
    assert "Conv2D" in list_op_types(layer, tf.zeros(shape), training=True)


@pytest.mark.usefixtures("fast_kernels_enabled")
def test_a_gpu_takes_the_stock_kernel(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda device_type: ["a GPU"])
    layer = layers.Conv2D(32, 5, padding="same")
    layer.build((8, 14, 14, 32))
    assert "Conv2D" in list_op_types(layer, tf.zeros((8, 14, 14, 32)), training=True)


def test_a_cpu_without_onednn_takes_the_stock_kernel(monkeypatch):
    monkeypatch.setattr(hardware, "has_onednn", lambda: False)
    layer = layers.Conv2D(64, 5, padding="same")
    layer.build((8, 14, 14, 32))
    assert "Conv2D" in list_op_types(layer, tf.zeros((8, 14, 14, 32)), training=True)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_independently_at_its_rate_and_keeps_the_mean(rate):
    layer, ones = layers.Dropout(rate), tf.ones((400, 256))
    first, second = (layer(ones, training=True).numpy() for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, 1 / (1 - rate)], rtol=1e-6)
    assert (first == 0).mean() == pytest.approx(rate, abs=0.006)
    for other in (second, np.roll(first, 1, axis=0), np.roll(first, 1, axis=1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.015
    np.testing.assert_array_equal(layer(ones), ones)


def test_dropout_passes_the_gradient_through_its_mask():
    outputs, gradient = compute_outputs_and_gradients(layers.Dropout(0.5), tf.ones((8, 8)))[:2]
    np.testing.assert_allclose(gradient, outputs * tf.random.stateless_normal((8, 8), (1, 2)))
