"""Each network and layer keeps the contracts of its stock Keras equivalent."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from zoo import layers
from zoo.networks import CNN, MLP, Compact, Network, Quadratic, Softmax

SHAPE = (22, 22, 1)
NETWORKS = {
    Softmax: {},
    MLP: {"hidden": [8], "dropout": 0.1},
    CNN: {"filters": [2], "hidden": [8]},
    Compact: {"filters": [2, 3], "hidden": [8]},
    Quadratic: {"outputs": 10},
}
X = np.random.default_rng(0).random((4, *SHAPE), np.float32)


@pytest.fixture(params=NETWORKS, ids=lambda network_class: network_class.__name__)
def create_network(request):
    def build_network(**options):
        model = request.param(**NETWORKS[request.param], **options)
        model.build((None, *SHAPE))
        return model

    return build_network


def create_stock_model(model):
    """Return a functional model of Keras's own layers, with the same settings and weights."""

    def create_stock_layer(layer):
        return getattr(keras.layers, type(layer).__name__).from_config(layer.get_config())

    stock = keras.models.clone_model(keras.Model(model.inputs, model.outputs), clone_function=create_stock_layer)
    stock.set_weights(model.get_weights())
    return stock


def reload_model(model):
    model.save("model.keras")
    return keras.saving.load_model("model.keras")


def describe_layers(model):
    inner_layers = [layer for layer in model.layers if not isinstance(layer, keras.layers.InputLayer)]
    return {
        layer.name: (layer.trainable, layer.dtype_policy.name, [w.dtype for w in layer.weights])
        for layer in inner_layers
    }


@pytest.mark.filterwarnings("ignore:.*quantiz")
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda model: None, id="as built"),
        pytest.param(lambda model: model.quantize("int8", verbose=False), id="quantized"),
        pytest.param(lambda model: setattr(model.get_layer("output"), "trainable", False), id="one layer frozen"),
        pytest.param(lambda model: setattr(model, "trainable", False), id="frozen"),
        pytest.param(lambda model: model.get_layer("output").enable_lora(2), id="LoRA"),
    ],
)
def test_a_change_acts_as_on_a_stock_model_and_survives_saving(create_network, change):
    network = create_network()
    stock = create_stock_model(network)
    change(network), change(stock)
    for model in (network, reload_model(network)):
        assert describe_layers(model) == describe_layers(stock)
        assert len(model.trainable_weights) == len(stock.trainable_weights)
        np.testing.assert_allclose(model(X), stock(X), atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "inner_dtype", "output_dtype"), [("mixed_bfloat16", "bfloat16", "float32"), ("float64",) * 3]
)
def test_dtype_reaches_the_layers_and_survives_saving(create_network, dtype, inner_dtype, output_dtype):
    model = reload_model(create_network(dtype=dtype))
    assert {layer.compute_dtype for layer in model.layers if layer is not model.head} == {inner_dtype}
    assert model(X, training=True).dtype == output_dtype
    assert {weight.dtype for weight in model.weights} == {output_dtype}


def test_trainable_reaches_the_layers(create_network):
    assert create_network(trainable=False).trainable_weights == []


def test_any_layers_output_makes_a_model(create_network):
    model = create_network()
    layer = model.layers[-2]
    features = keras.Model(model.inputs, layer.output)(X)
    np.testing.assert_allclose(model.head(features), model(X), atol=1e-6)


def test_a_clone_has_the_same_layers_and_weights_of_its_own(create_network):
    model = create_network(kernel_initializer="he_normal", dtype="float64")
    clone = keras.models.clone_model(model)
    clone.build((None, *SHAPE))
    assert describe_layers(clone) == describe_layers(model)
    assert isinstance(clone.head.kernel_initializer, keras.initializers.HeNormal)
    assert not np.array_equal(clone.head.kernel, model.head.kernel)


def test_a_subclass_that_uses_tensorflows_own_operations_builds_and_saves():
    @keras.saving.register_keras_serializable("tests")
    class Squaring(Network):
        def __init__(self, units=3):
            super().__init__()
            self.head = keras.layers.Dense(units)

        def call(self, x):
            return self.head(tf.square(x))

    model = Squaring(5)
    np.testing.assert_array_equal(model(X), reload_model(model)(X))
    assert model(X).shape[-1] == 5


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("BatchNormalization", {"renorm": True}, (6, 5)),
        ("BatchNormalization", {"dtype": "float64"}, (6, 5)),
        ("BatchNormalization", {"dtype": "float16"}, (6, 5)),
        ("BatchNormalization", {"dtype": "mixed_float16"}, (6, 5)),
        ("BatchNormalization", {"axis": 1, "center": False}, (6, 5, 2)),
        ("BatchNormalization", {"trainable": False}, (6, 5)),
        ("BatchNormalization", {}, (6, 4, 5)),
        ("Dense", {"units": 1024, "dtype": "float64"}, (2, 1024)),
        ("Dense", {"units": 1024, "lora_rank": 2, "activity_regularizer": "l2"}, (2, 1024)),
        ("Conv2D", {"filters": 32, "kernel_size": 5, "padding": "same", "lora_rank": 2}, (8, 14, 14, 32)),
        ("Conv2D", {"filters": 32, "kernel_size": 5, "groups": 2}, (8, 14, 14, 32)),
        ("Dropout", {"rate": 0.5, "noise_shape": (6, 1), "seed": 1}, (6, 5)),
        ("Dropout", {"rate": 1.0}, (6, 5)),
    ],
    ids=str,
)
def test_a_layer_trains_like_the_stock_layer(name, arguments, shape):
    x = np.random.default_rng(0).normal(1, 2, shape).astype(np.float32)
    layer, stock = (getattr(module, name)(name="layer", **arguments) for module in (layers, keras.layers))
    layer.build(shape), stock.build(shape)
    layer.set_weights(stock.get_weights())
    for _ in range(2):  # renorm corrects by the first call's statistics
        actual, expected = layer(x, training=True), stock(x, training=True)
    assert (actual.dtype, layer.get_config()) == (expected.dtype, stock.get_config())
    for actual_value, expected_value in zip(
        [actual, *layer.losses, *layer.weights], [expected, *stock.losses, *stock.weights], strict=True
    ):
        np.testing.assert_allclose(actual_value, expected_value, atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize("layer", [lambda: layers.Dropout(0.5), lambda: layers.Dense(2), layers.BatchNormalization])
def test_a_layer_passes_on_a_mask(layer):
    words = keras.layers.Embedding(5, 3, mask_zero=True)(np.array([[1, 2, 0]]))
    assert layer()(words, training=True)._keras_mask.numpy().tolist() == [[True, True, False]]
