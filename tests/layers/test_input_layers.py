import keras
import numpy as np
import pytest

import zoo
from zoo import layers
from zoo.losses import SmoothedCrossentropy
from zoo.networks import MLP


def adapt_layer(layer, x):
    layer.adapt(x)
    return layer


def create_rows(count=500):
    """Return a number, and a feature of two values."""
    rng = np.random.default_rng(0)
    return np.column_stack([rng.normal(size=count), rng.integers(2, size=count)]).astype(np.float32)


@pytest.mark.parametrize(("offset", "contrast"), [(0.0, 1.0), (0.9, 0.05), (0.0, 0.05)])
def test_centering_is_invariant_to_brightness_and_contrast(offset, contrast):
    images = np.random.default_rng(0).random((40, 5, 5, 3), np.float32)
    expected = (images - images.mean(axis=0)) / (images - images.mean(axis=0)).std()
    changed = offset + contrast * images
    np.testing.assert_allclose(adapt_layer(layers.Centering(), changed)(changed), expected, atol=1e-4)


def test_centering_maps_identical_images_to_zero():
    images = np.ones((3, 2, 2, 1), np.float32)
    assert not np.any(adapt_layer(layers.Centering(), images)(images))


@pytest.mark.parametrize(
    ("name", "shape"), [("compact", (28, 28)), ("mlp", (28, 28)), ("mlp", (784,)), ("softmax", (784,))]
)
def test_a_centred_model_takes_images_without_their_channel(mnist, name, shape):
    model, x = zoo.load(name), mnist.test.x[:28] / np.float32(255)
    np.testing.assert_allclose(model(x.reshape(-1, *shape)), model(x), atol=1e-4)


def test_only_outliers_are_filtered():
    x = np.array([[-50, 0.5, 1e9, -np.inf]], np.float32)
    np.testing.assert_array_equal(layers.StrayFilter()(x), [[-50, 0.5, 0, 0]])


def test_the_soft_clip_bends_towards_its_limit():
    x = np.array([[0, 0.01, 4, -1e30]], np.float32)
    np.testing.assert_allclose(layers.SoftClip(3)(x), [[0, 0.01, 2.4, -3]], rtol=1e-4)


def test_each_quantile_bin_of_a_number_gets_a_centred_ramp():
    x = create_rows(501)
    edges = np.quantile(x[:, 0], [0, 0.25, 0.5, 0.75, 1])
    ramps = np.column_stack([np.interp(x[:, 0], edges[i : i + 2], [0, 0.5]) for i in range(4)])
    expected = np.column_stack([x, ramps - ramps.mean(axis=0)])
    np.testing.assert_allclose(adapt_layer(layers.PiecewiseLinear(4), x)(x), expected, atol=1e-3)


def test_a_few_rows_get_no_bins():
    x = create_rows(30)
    np.testing.assert_array_equal(adapt_layer(layers.PiecewiseLinear(), x)(x), x)


def test_an_ensemble_predicts_the_mean_of_the_members_that_alternate_in_training():
    keras.utils.set_random_seed(0)
    model, x = MLP((8,), outputs=3, members=4), np.tile(create_rows(2), 20)
    member_outputs = np.stack([model(x, training=True) for _ in range(4)])
    assert not np.allclose(member_outputs[0], member_outputs[1])
    np.testing.assert_allclose(model(x), member_outputs.mean(axis=0), atol=1e-6)


def test_input_layers_are_saved_with_a_network(tmp_path):
    x = create_rows()
    preprocessing = [layers.StrayFilter(9), layers.SoftClip(2), adapt_layer(layers.PiecewiseLinear(), x)]
    model = MLP((8,), outputs=1, members=4, preprocessing=preprocessing)
    expected = model(5 * x)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(5 * x), expected)


def test_class_weights_multiply_each_examples_loss():
    labels, logits = np.array([0, 1, 1]), create_rows(3)
    plain = keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)
    loss = SmoothedCrossentropy.from_config(SmoothedCrossentropy(0, [3, 0.5], reduction=None).get_config())
    np.testing.assert_allclose(loss(labels, logits), plain * [3, 0.5, 0.5], rtol=1e-5)
