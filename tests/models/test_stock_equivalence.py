"""Stock Keras is the oracle: `zoo.train` and a plain `fit` on the same batches end with the same weights."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import zoo
from zoo import datasets
from zoo.inference import formats

pytestmark = pytest.mark.filterwarnings("ignore::zoo.ZooWarning")

STEP_COUNT, BATCH_SIZE, TRAIN_SIZE = 7, 16, 40  # each epoch ends in a short batch
SPLITS = {"train": slice(TRAIN_SIZE), "val": slice(TRAIN_SIZE, 55), "test": slice(55, None)}
rng = np.random.default_rng(0)
IMAGES, ROWS = rng.integers(0, 256, (70, 6, 6, 1), np.uint8), rng.normal([50, 0, -3], [10, 1, 2], (70, 3))
DATA = {
    "images": (IMAGES, np.arange(70) % 3),
    "binary": (ROWS, (ROWS[:, 1] > 0.5).astype(int)),
    "regression": (ROWS, ROWS @ [3, 5, 1]),
}


def compile_model(model, loss=None, optimizer=None, **arguments):
    loss = loss or keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer or keras.optimizers.SGD(0.1, momentum=0.9), loss, **arguments)
    return model


def build_sequential(input_shape, *stack):
    return keras.Sequential([keras.Input(input_shape), *stack])


def build_hidden_sigmoid():
    return compile_model(build_sequential((36,), layers.Dense(5, "sigmoid"), layers.Dense(3)))


def build_one_hot_softmax():
    model = build_sequential((6, 6), layers.Flatten(), layers.Dense(3), layers.Softmax())
    return compile_model(model, "categorical_crossentropy", keras.optimizers.RMSprop(0.01), metrics=["accuracy"])


def build_rescaled_convolution():
    stack = [layers.Rescaling(1 / 255), layers.Conv2D(2, 3, use_bias=False), layers.BatchNormalization(), layers.ReLU()]
    stack += [layers.Flatten(), layers.Dropout(0.3, seed=1), layers.Dense(3, kernel_regularizer="l2")]
    return compile_model(build_sequential((6, 6, 1), *stack), optimizer=keras.optimizers.SGD(0.1, clipnorm=0.05))


def build_shared_layer():
    shared, inputs = layers.Dense(4, "tanh"), keras.Input((6, 6, 1))
    features = layers.Dense(4)(layers.Flatten()(inputs - 0.5))
    outputs = layers.Dense(3)(shared(build_sequential((4,), shared)(features)) + features)
    return compile_model(keras.Model([inputs], [outputs]))


def build_frozen_backbone():
    backbone = build_sequential((6, 6, 1), layers.Conv2D(2, 3), layers.BatchNormalization(), layers.Flatten())
    backbone.trainable = False
    inputs = keras.Input((6, 6, 1))
    return compile_model(keras.Model(inputs, layers.Dense(3)(backbone(inputs, training=False))))


def build_recurrent():
    schedule = keras.optimizers.schedules.ExponentialDecay(0.02, 2, 0.5)
    model = build_sequential((6, 6), layers.GRU(3, unroll=True), layers.Dense(3, "softmax"))
    return compile_model(model, "sparse_categorical_crossentropy", keras.optimizers.Adam(schedule, amsgrad=True))


def build_python_functions():
    stack = [layers.Lambda(lambda x: tf.square(x)), layers.Dense(4, lambda x: x * tf.sigmoid(x))]
    model = build_sequential((36,), *stack, layers.Dense(3, tf.nn.softmax))
    return compile_model(model, "sparse_categorical_crossentropy")


def build_one_sigmoid():
    model = build_sequential((3,), layers.Dense(4, "relu"), layers.Dense(1, "sigmoid"))
    return compile_model(model, "binary_crossentropy", metrics=[keras.metrics.Precision()])


def build_adapted_normalization():
    """The model has no `Input`, so it is unbuilt, although its layers have weights."""
    normalization, head = layers.Normalization(), layers.Dense(1)
    normalization.adapt(ROWS)
    head.build((None, 3))
    return compile_model(keras.Sequential([normalization, head]), "mae")


def build_custom_loss():
    def compute_relative_error(y_true, y_pred):
        return tf.abs(1 - tf.reshape(y_pred, [-1]) / tf.reshape(y_true, [-1]))

    return compile_model(build_sequential((3,), layers.Dense(1)), compute_relative_error)


class Linear(keras.Layer):
    def __init__(self, units):
        super().__init__()
        self.units = units

    def build(self, input_shape):
        self.kernel = self.add_weight((input_shape[-1], self.units))

    def call(self, x):
        return keras.ops.matmul(x, self.kernel)


class Subclass(keras.Model):
    def __init__(self, width, has_custom_layer=False):
        super().__init__()
        self.stack = [
            layers.Flatten(),
            (Linear if has_custom_layer else layers.Dense)(width),
            layers.Dense(3, "softmax"),
        ]

    def call(self, x):
        for layer in self.stack:
            x = layer(x)
        return x


class CustomStep(Subclass):
    def train_step(self, data):
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            loss = keras.losses.SparseCategoricalCrossentropy()(y, self(x, training=True), sample_weight)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


class Wrapper(keras.Model):
    """Keras derives no config for it, and no attribute has an argument's name."""

    def __init__(self, backbone, rate=0.0):
        super().__init__()
        self.parts = {"body": backbone, "dropout": layers.Dropout(rate, seed=2)}
        self.gain = self.add_weight((), "ones")

    def call(self, x, training=False):
        return self.gain * self.parts["body"](self.parts["dropout"](x, training=training))


def build_subclass(model, loss="sparse_categorical_crossentropy"):
    model(np.zeros((1, 6, 6, 1), np.float32))
    return compile_model(model, loss)


class Style(NamedTuple):
    build_model: Callable[[], keras.Model]
    data: str = "images"
    input_shape: tuple[int, ...] = (6, 6, 1)
    has_raw_inputs: bool = False  # pixels up to 255, or unscaled features
    has_raw_target: bool = False
    is_one_hot: bool = False
    activation: str = "linear"
    class_weights: tuple[float, ...] = ()
    needs_code: bool = False


STYLES = {
    "hidden sigmoid": Style(build_hidden_sigmoid, input_shape=(36,)),
    "one-hot softmax": Style(build_one_hot_softmax, input_shape=(6, 6), is_one_hot=True, activation="softmax"),
    "rescaled convolution": Style(build_rescaled_convolution, has_raw_inputs=True),
    "shared layer": Style(build_shared_layer),
    "frozen backbone": Style(build_frozen_backbone),
    "recurrent": Style(build_recurrent, input_shape=(6, 6), activation="softmax"),
    "python functions": Style(build_python_functions, input_shape=(36,), activation="softmax", needs_code=True),
    "one sigmoid": Style(build_one_sigmoid, "binary", (3,), activation="sigmoid", class_weights=(1, 4)),
    "adapted normalization": Style(build_adapted_normalization, "regression", (3,), has_raw_inputs=True),
    "custom loss": Style(build_custom_loss, "regression", (3,), has_raw_target=True),
    "custom layer": Style(
        lambda: build_subclass(Subclass(4, has_custom_layer=True)), activation="softmax", needs_code=True
    ),
    "custom step": Style(lambda: build_subclass(CustomStep(4)), activation="softmax", class_weights=(1, 2, 5)),
    "wrapper": Style(
        lambda: build_subclass(Wrapper(keras.Sequential([layers.Flatten(), layers.Dense(3)]), 0.5), loss=None),
        needs_code=True,
    ),
}
QUICK_STYLES = ("hidden sigmoid", "adapted normalization", "custom step")


def prepare_inputs(style, x):
    if not style.has_raw_inputs:
        x = x / 255 if style.data == "images" else (x - x[:TRAIN_SIZE].mean(axis=0)) / x[:TRAIN_SIZE].std(axis=0)
    return x.reshape(-1, *style.input_shape).astype(np.float32)


def get_target_scaling(style, y):
    is_scaled = style.data == "regression" and not style.has_raw_target
    return (y[:TRAIN_SIZE].mean(), y[:TRAIN_SIZE].std()) if is_scaled else (0, 1)


def fit_with_stock_keras(model, style):
    x, y = DATA[style.data]
    mean, scale = get_target_scaling(style, y)
    arrays = [prepare_inputs(style, x), np.float32(np.eye(3)[y] if style.is_one_hot else (y - mean) / scale)]
    if style.class_weights:
        sample_weights = np.float32(style.class_weights)[y]
        arrays.append(sample_weights / sample_weights[:TRAIN_SIZE].mean())
    # The zoo's pipeline supplies only the order of the examples.
    indices = np.arange(TRAIN_SIZE, dtype=np.int32)
    order = datasets.repeated(np.float32(indices[:, None]), indices, BATCH_SIZE, seed=0).take(STEP_COUNT)
    batches = order.map(lambda _, batch_indices: tuple(tf.gather(array, batch_indices) for array in arrays))
    model.fit(batches, shuffle=False, verbose=0)


def compute_stock_outputs(model, style):
    """Return the probabilities, or the values in the target's units."""
    x, y = DATA[style.data]
    outputs = np.asarray(model(prepare_inputs(style, x), training=False))
    if style.data == "regression":
        mean, scale = get_target_scaling(style, y)
        return outputs * scale + mean
    if style.activation == "sigmoid":
        return np.c_[1 - outputs, outputs]
    return outputs if style.activation == "softmax" else tf.nn.softmax(outputs).numpy()


def train_both(style):
    """Return the zoo's run, and the model that was passed to it, trained afterwards by `fit`."""
    x, y = DATA[style.data]
    arrays = {f"{key}_{name}": array[rows] for name, rows in SPLITS.items() for key, array in (("x", x), ("y", y))}
    np.savez("data.npz", **arrays)
    model = style.build_model()
    initial_weights = model.get_weights()
    options = {"steps": STEP_COUNT, "batch_size": BATCH_SIZE, "calibrate": False, "early_stopping": 0}
    class_weights = {str(index): weight for index, weight in enumerate(style.class_weights)} or None
    run = zoo.train(model, data="data.npz", class_weights=class_weights, verbose=False, **options)
    assert all(map(np.array_equal, model.get_weights(), initial_weights, strict=True))
    fit_with_stock_keras(model, style)
    assert not all(map(np.array_equal, model.get_weights(), initial_weights, strict=True))
    return run, model


def assert_same_weights(run, model):
    assert type(run.network) is type(model)
    for actual, expected in zip(run.network.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", QUICK_STYLES)
def test_training_ends_with_the_weights_of_a_plain_fit(name):
    assert_same_weights(*train_both(STYLES[name]))


@pytest.mark.slow
@pytest.mark.parametrize("name", STYLES)
def test_every_copy_of_the_model_gives_the_outputs_of_a_plain_fit(name):
    style = STYLES[name]
    run, model = train_both(style)
    assert_same_weights(run, model)
    assert (run.path / "model.weights.h5").exists() == style.needs_code

    x, is_regression = DATA[style.data][0], style.data == "regression"
    inputs = np.float32(x / 255 if style.data == "images" else x)
    outputs = {"run.model": run.model(inputs), "zoo.load": zoo.load(run).predict(inputs, verbose=0)}
    outputs = {source: values if is_regression else tf.nn.softmax(values) for source, values in outputs.items()}
    outputs["zoo.predict"] = [
        [row["value"]] if is_regression else list(row["probabilities"].values()) for row in zoo.predict(run, x)
    ]
    for format_name, (_, open_runtime) in formats.FORMATS.items():
        if format_name != "keras" or name not in ("python functions", "wrapper"):
            zoo.export(run, format_name, f"{format_name}.keras")
            outputs[format_name] = open_runtime(Path(f"{format_name}.keras"))(inputs)
    expected = compute_stock_outputs(model, style)
    for source, actual in outputs.items():
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, err_msg=source)
