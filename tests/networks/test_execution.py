"""`fit` and `evaluate` of a `Network` equal those of a stock model that is compiled with the same arguments."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from zoo import losses
from zoo.networks import MLP, Network, Softmax
from zoo.networks import stacked_steps as stacked_steps_module

pytestmark = pytest.mark.filterwarnings("ignore:Your input ran out of data")
X = np.random.default_rng(0).random((103, 6), np.float32)
Y = np.arange(103) % 3
SAMPLE_WEIGHTS = np.linspace(0.5, 2, 103, dtype=np.float32)


def create_models(**compile_arguments):
    """Return a network and a model of stock layers, with the same weights and the same arguments to `compile`."""
    keras.utils.set_random_seed(0)
    network = MLP(hidden=[5], outputs=3)
    network.build((None, 6))
    stock = keras.Sequential([keras.Input((6,)), keras.layers.Dense(5, "relu"), keras.layers.Dense(3)])
    stock.set_weights(network.get_weights())
    for model in (network, stock):
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.SGD(0.1), loss, weighted_metrics=["accuracy"], **compile_arguments)
    return network, stock


class HookRecorder(keras.callbacks.Callback):
    """Records each hook's name, index and optimizer step in `calls`, and its logs in `logs`."""

    def __init__(self):
        super().__init__()
        self.calls, self.logs = [], []

    def record_call(self, hook, index, logs):
        self.calls.append((hook, index, int(self.model.optimizer.iterations)))
        self.logs.append(dict(logs or {}))

    def on_train_batch_begin(self, batch, logs=None):
        self.record_call("train_batch_begin", batch, logs)

    def on_train_batch_end(self, batch, logs=None):
        self.record_call("train_batch_end", batch, logs)

    def on_test_batch_end(self, batch, logs=None):
        self.record_call("test_batch_end", batch, logs)

    def on_epoch_end(self, epoch, logs=None):
        self.record_call("epoch_end", epoch, logs)


def assert_same_training(network, stock, create_fit_arguments):
    actual, expected = HookRecorder(), HookRecorder()
    for model, recorder in ((network, actual), (stock, expected)):
        model.fit(**{"epochs": 3, "shuffle": False, "verbose": 0, "callbacks": [recorder]} | create_fit_arguments())
    assert int(network.optimizer.iterations) == int(stock.optimizer.iterations) > 0
    assert actual.calls == expected.calls
    assert actual.logs == [pytest.approx(logs, rel=1e-5) for logs in expected.logs]
    assert network.history.history == {
        name: pytest.approx(values, rel=1e-5) for name, values in stock.history.history.items()
    }
    for actual_weights, expected_weights in zip(network.get_weights(), stock.get_weights(), strict=True):
        np.testing.assert_allclose(actual_weights, expected_weights, atol=1e-5)


@pytest.mark.parametrize("length", ["finite", "repeated", "unknown", "exhausted"])
@pytest.mark.parametrize(("jit_compile", "has_short_batch"), [(True, False), (True, True), (False, True)])
def test_fit_equals_stock_keras_for_sampled_arguments(length, jit_compile, has_short_batch, monkeypatch):
    rng = random.Random(f"{length} {jit_compile} {has_short_batch}")
    steps_per_execution, batch_size = rng.randint(2 if jit_compile else 1, 7), rng.randint(4, 12)
    batch_count = rng.randint(3, 8)
    example_count = batch_count * batch_size + (rng.randint(1, 3) if has_short_batch else 0)
    arrays = tuple(array[:example_count] for array in (X, Y, SAMPLE_WEIGHTS)[: rng.choice([2, 3])])
    batches = tf.data.Dataset.from_tensor_slices(arrays).batch(batch_size, drop_remainder=not has_short_batch)
    fit_arguments = {
        "finite": {"x": batches},
        "repeated": {"x": batches.repeat(), "steps_per_epoch": rng.randint(2, 12)},
        "unknown": {"x": batches.filter(lambda *batch: True)},
        "exhausted": {"x": batches, "steps_per_epoch": batch_count - 1},
    }[length]
    # Small stacks make one execution span several XLA calls.
    monkeypatch.setattr(stacked_steps_module, "_MAX_STACK_BYTES", 36 * batch_size * rng.choice([1, 3, 100]))

    network, stock = create_models(steps_per_execution=steps_per_execution, jit_compile=jit_compile)
    assert_same_training(network, stock, lambda: fit_arguments)
    stack_function = getattr(network.train_function, "_run_stack", None)
    has_stacked = stack_function is not None and stack_function.experimental_get_tracing_count() > 0
    assert has_stacked == (jit_compile and not has_short_batch)


def generate_batches():
    for start, end in ((0, 9), (9, 18), (18, 20), (20, 29), (29, 60)):
        yield X[start:end], Y[start:end]


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 11

    def __getitem__(self, index):
        return X[10 * index : 10 * index + 10], Y[10 * index : 10 * index + 10]


def create_dataset():
    return tf.data.Dataset.from_tensor_slices((X, Y)).batch(10)


FIT_ARGUMENTS = {
    "arrays": lambda: {"x": X, "y": Y, "batch_size": 10, "sample_weight": SAMPLE_WEIGHTS, "validation_split": 0.2},
    "class weights": lambda: {"x": X[:100], "y": Y[:100], "batch_size": 10, "class_weight": {0: 1, 1: 3, 2: 1}},
    "validation steps": lambda: {
        "x": create_dataset(),
        "validation_data": create_dataset().repeat(),
        "validation_steps": 5,
    },
    "generator": lambda: {"x": generate_batches(), "epochs": 1},
    "PyDataset": lambda: {"x": Batches(), "initial_epoch": 1},
}


@pytest.mark.parametrize(
    ("data", "compile_arguments"),
    [
        ("arrays", {}),
        ("class weights", {"steps_per_execution": 4, "jit_compile": True}),
        ("validation steps", {"steps_per_execution": 4}),
        ("generator", {"steps_per_execution": 4, "jit_compile": True}),
        ("PyDataset", {"run_eagerly": True, "steps_per_execution": 3}),
    ],
    ids=str,
)
def test_fit_equals_stock_keras_for_each_kind_of_input(data, compile_arguments):
    assert_same_training(*create_models(**compile_arguments), FIT_ARGUMENTS[data])


@pytest.mark.parametrize("compile_arguments", [{}, {"steps_per_execution": 2, "jit_compile": True}], ids=str)
def test_an_epoch_that_is_longer_than_the_first_keeps_its_logs(compile_arguments):
    def create_fit_arguments():
        batch_counts = iter([5, 8, 3, 6] * 3)
        signature = (tf.TensorSpec((4, 6)), tf.TensorSpec((4,), tf.int32))
        dataset = tf.data.Dataset.from_generator(
            lambda: [(X[:4], Y[:4])] * next(batch_counts), output_signature=signature
        )
        return {"x": dataset, "epochs": 4}

    network, stock = create_models(**compile_arguments)
    assert_same_training(network, stock, create_fit_arguments)
    assert len(network.history.history["loss"]) == 4


def test_evaluate_and_single_batches_equal_stock_keras():
    network, stock = create_models(steps_per_execution=2)
    for call in (
        lambda model: model.evaluate(X, Y, 10, 0, SAMPLE_WEIGHTS),
        lambda model: model.evaluate(create_dataset(), steps=3, verbose=0),
        lambda model: model.train_on_batch(X, Y),
        lambda model: model.test_on_batch(X[:7], Y[:7]),
    ):
        np.testing.assert_allclose(call(network), call(stock), rtol=1e-5)


def test_network_inherits_fit_evaluate_and_compile():
    assert Network.__bases__ == (keras.Model,)
    assert all(getattr(Network, name) is getattr(keras.Model, name) for name in ("fit", "evaluate", "compile"))


def test_a_callback_stops_training_after_its_execution():
    network, _ = create_models(steps_per_execution=2, jit_compile=True)
    stop = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: setattr(network, "stop_training", batch == 3)
    )
    network.fit(X[:100], Y[:100], 10, epochs=3, callbacks=[stop], verbose=0)
    assert int(network.optimizer.iterations) == 4


def test_run_eagerly_passes_concrete_tensors_to_the_step():
    class SizeRecorder(MLP):
        def train_step(self, data):
            sizes.append(len(data[0].numpy()))
            return super().train_step(data)

    sizes, network = [], SizeRecorder(outputs=1)
    network.compile("sgd", "mse", run_eagerly=True)
    network.fit(X, Y, 50, verbose=0)
    assert sizes == [50, 50, 3]


def test_stacked_steps_differentiate_a_conditional():
    def fit_subclass(base_class):
        class Branching(base_class):
            def __init__(self):
                super().__init__()
                self.head = keras.layers.Dense(1, kernel_initializer="ones")

            def call(self, x):
                x = self.head(x)
                return tf.cond(tf.reduce_mean(x) > 2, lambda: tf.tanh(x * x) * x, lambda: tf.sin(2 * x) * x)

        model = Branching()
        model.compile("sgd", "mse", steps_per_execution=4, jit_compile=True)
        return model.fit(X[:100], Y[:100], 10, shuffle=False, verbose=0).history["loss"]

    assert fit_subclass(Network) == pytest.approx(fit_subclass(keras.Model), rel=1e-5)


def test_batches_of_varying_shape_are_not_stacked():
    class Summing(Network):
        def __init__(self):
            super().__init__()
            self.head = keras.layers.Dense(1, kernel_initializer="zeros")

        def call(self, inputs):
            return self.head(keras.ops.sum(inputs["words"], axis=1))

    spec = ({"words": tf.TensorSpec((None, None, 2))}, tf.TensorSpec((None,)))
    batches = [({"words": np.ones((3, length, 2))}, np.ones(3)) for length in (1, 2, 4)]
    network = Summing()
    network.compile(keras.optimizers.SGD(0.01), "mse", steps_per_execution=2, jit_compile=True)
    dataset = tf.data.Dataset.from_generator(lambda: batches, output_signature=spec)
    first_loss, second_loss = network.fit(dataset, epochs=2, shuffle=False, verbose=0).history["loss"]
    assert int(network.optimizer.iterations) == 6
    assert second_loss < first_loss < 1


@pytest.mark.parametrize(
    "loss", [keras.losses.SparseCategoricalCrossentropy(from_logits=True), losses.SmoothedCrossentropy(0.1)]
)
def test_an_out_of_range_label_raises_an_error_and_under_xla_gives_nan(loss):
    network = Softmax(outputs=2)
    network.compile("sgd", loss, jit_compile=False)
    with pytest.raises(tf.errors.InvalidArgumentError):
        network.fit(X[:100], Y[:100], 50, verbose=0)
    network.compile("sgd", loss, steps_per_execution=2, jit_compile=True)
    assert np.isnan(network.fit(X[:100], Y[:100], 50, verbose=0).history["loss"]).all()


def test_compute_loss_may_lack_the_training_argument():
    class Doubling(Softmax):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
            return 2 * super().compute_loss(x, y, y_pred, sample_weight)

    network = Doubling(outputs=3, kernel_initializer="zeros")
    network.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    assert network.fit(X, Y, len(X), verbose=0).history["loss"] == pytest.approx([2 * np.log(3)])


def test_logits_stay_float32_under_a_global_mixed_precision_policy():
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        network = MLP(hidden=[5])
        assert (network(X).dtype, network.get_layer("hidden_1").compute_dtype) == ("float32", "float16")
    finally:
        keras.mixed_precision.set_global_policy("float32")
