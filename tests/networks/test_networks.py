import keras
import numpy as np
import pytest
import tensorflow as tf

from zoo.models.construction import get_network_class
from zoo.networks import CNN, MLP, Compact, Quadratic, Softmax
from zoo.recipes import catalog


def create_examples(network, count=37):
    rng = np.random.default_rng(0)
    if "images" in catalog.entry(network).accepts:
        return rng.random((count, 28, 28, 1), np.float32), rng.integers(0, 10, count)
    return rng.random((count, 1), np.float32), rng.random(count, np.float32)


def compile_model(model, y, optimizer="adam"):
    is_classification = y.dtype.kind == "i"
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True) if is_classification else "mse"
    model.compile(optimizer, loss, weighted_metrics=["accuracy" if is_classification else "mae"])
    return model


@pytest.mark.parametrize(
    ("network_class", "shape", "count"),
    [(Softmax, (28, 28), 7_850), (MLP, (28, 28), 269_322), (CNN, (28, 28), 3_274_634), (Quadratic, (1,), 31)],
)
def test_has_the_tutorials_number_of_parameters(network_class, shape, count):
    model = network_class()
    model.build((None, *shape))
    assert model.count_params() == count


def test_steps_give_the_weights_and_loss_of_stock_keras(network):
    x, y = create_examples(network)
    sample_weights = np.linspace(0.5, 2, len(y), dtype=np.float32)

    class Stock(get_network_class(network)):
        train_step, test_step = keras.Model.train_step, keras.Model.test_step

    results = []
    for network_class in (get_network_class(network), Stock):
        keras.utils.set_random_seed(1)
        model = compile_model(network_class(), y, keras.optimizers.SGD(0.01, momentum=0.9))
        fitted = model.fit(x, y, 16, 2, sample_weight=sample_weights, validation_split=0.2, shuffle=False, verbose=0)
        results.append((fitted.history, model.get_weights()))
    (history, weights), (stock_history, stock_weights) = results
    assert history == stock_history
    assert history["loss"][0] != history["loss"][1]
    for actual, expected in zip(weights, stock_weights, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_survives_saving_with_its_arguments(network, tmp_path, capsys):
    x, y = create_examples(network, 8)[0], np.arange(8)
    model = get_network_class(network)(outputs=12, kernel_initializer=keras.initializers.HeNormal())
    compile_model(model, y, "rmsprop").fit(x, y, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(x), model(x))
    assert loaded(x).shape == (8, 12)
    loaded.summary()
    summary = capsys.readouterr().out
    assert "(None, 12)" in summary
    assert "?" not in summary


def test_every_weight_gets_a_gradient(network):
    x, _ = create_examples(network, 8)
    model = get_network_class(network)()
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(x, training=True) ** 2)
    assert all(np.any(gradient) for gradient in tape.gradient(loss, model.trainable_weights))


@pytest.mark.parametrize("network_class", [Softmax, MLP, CNN, Compact])
@pytest.mark.parametrize("shape", [(28, 28), (8, 8, 1), (32, 32, 3), (9, 45, 3)])
def test_takes_its_input_shape_from_the_data(network_class, shape):
    assert network_class()(np.zeros((2, *shape), np.float32), training=True).shape == (2, 10)


def test_logs_the_gradient_norm_on_request():
    x, y = np.array([[1.0, 2.0]], np.float32), np.array([3.0], np.float32)
    model = compile_model(Softmax(outputs=1, kernel_initializer="zeros", log_gradient_norm=True), y)
    history = model.fit(x, y, validation_data=(x, y), verbose=0).history
    assert history["gradient_norm"] == pytest.approx([np.linalg.norm([-6, -12, -6])])
    assert "val_gradient_norm" not in history


def test_layers_of_one_size_start_differently():
    model = MLP(hidden=(8, 8, 8), kernel_initializer=keras.initializers.RandomNormal())
    model.build((None, 8))
    assert not np.array_equal(model.get_layer("hidden_1").kernel, model.get_layer("hidden_2").kernel)
