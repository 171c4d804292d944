"""A plan's call of `fit`: its arithmetic, its history, and the user's callbacks."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import create_plan

import zoo
from zoo import datasets, runs
from zoo.networks import Softmax
from zoo.runs.checkpoints import Progress
from zoo.training import compilation, model_factory, pipelines
from zoo.training.callbacks import create_core_callbacks
from zoo.training.fit import fit_network


def fit_plan(plan):
    """Return the trained network and its history."""
    network, progress = model_factory.build_network(plan), Progress()
    compilation.compile_network(network, plan)
    fit_network(network, plan, create_core_callbacks(plan, progress), range(plan.step_count), plan.validation_freq)
    return network, progress.history


@pytest.mark.parametrize(
    ("network", "use_xla", "options"),
    [
        *(("mlp", xla, {"learning_rate": 0.001, "weight_decay": 0.1, "label_smoothing": 0.1}) for xla in (False, True)),
        ("softmax", False, {"optimizer": "sgd", "learning_rate": 0.05, "class_weights": {"3": 5}}),
        ("softmax", True, {"optimizer": "sgd", "learning_rate": 0.001, "loss_reduction": "sum"}),
        # With zero biases, a blank pixel sits on the ReLU's corner, where rounding decides the gradient.
        (
            "cnn",
            False,
            {"optimizer": "sgd", "learning_rate": 0.01, "dropout": 0.0, "hidden": [16], "biases": "constant:0.1"},
        ),
    ],
)
def test_a_plan_gives_the_weights_and_loss_of_stock_keras(digits_file, monkeypatch, network, options, use_xla):
    monkeypatch.setattr(compilation, "should_use_xla", lambda *arguments: use_xla)
    shared_options = {
        "epochs": 1,
        "min_steps": 0,
        "distortion": {},
        "betas": (0.9, 0.999),
        "weight_decay": 0.0,
        "batch_size": 50,
        "schedule": "constant",
        "precision": "float32",
        "report_every": 1000,
    }
    plan = create_plan(network, data=digits_file, epsilon=1e-5, **shared_options | options)
    recipe, (trained, (row,)) = plan.recipe, fit_plan(plan)

    untrained = model_factory.build_network(plan)
    stock = keras.Model(untrained.input, untrained.output)
    optimizer = keras.optimizers.SGD(recipe.learning_rate)
    if recipe.optimizer == "adam":
        optimizer = keras.optimizers.Adam(recipe.learning_rate, epsilon=1e-5, weight_decay=0.1)
    reduction = "sum" if recipe.loss_reduction == "sum" else "sum_over_batch_size"
    loss = keras.losses.CategoricalCrossentropy(True, recipe.label_smoothing, reduction=reduction)
    crossentropy = keras.metrics.CategoricalCrossentropy(from_logits=True)
    stock.compile(optimizer, loss, metrics=["accuracy"], weighted_metrics=[crossentropy])
    batches = datasets.shuffled(plan.dataset.train.x, np.eye(10, dtype=np.float32)[plan.dataset.train.y], 50)
    class_weight = plan.class_weights and dict(enumerate(plan.class_weights))
    history = stock.fit(batches, class_weight=class_weight, shuffle=False, verbose=0).history

    for actual, expected in zip(trained.get_weights(), stock.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=3e-4)
    assert row["loss"] == pytest.approx(history["categorical_crossentropy"][0], rel=1e-4)
    assert row["accuracy"] == pytest.approx(history["accuracy"][0], abs=0.003)


@pytest.mark.parametrize("use_xla", [False, True])
def test_the_step_runs_in_xla_exactly_if_that_was_chosen(use_xla, monkeypatch):
    """Only XLA ignores an assertion, and it needs no process-wide flag."""

    def train_step(self, data):
        tf.debugging.assert_less(data[0], -1e9, "not compiled")
        return original_step(self, data)

    original_step, environment = Softmax.train_step, dict(os.environ)
    monkeypatch.setattr(Softmax, "train_step", train_step)
    monkeypatch.setattr(compilation, "should_use_xla", lambda *arguments: use_xla)
    plan = create_plan("softmax", data="quadratic", steps=4, report_every=4)
    if use_xla:
        assert int(fit_plan(plan)[0].optimizer.iterations) == 4
    else:
        with pytest.raises(tf.errors.InvalidArgumentError, match="not compiled"):
            fit_plan(plan)
    assert dict(os.environ) == environment


@pytest.mark.parametrize(
    ("network", "steps", "expected"), [("mlp", 2000, True), ("compact", 2000, False), ("mlp", 10, False)]
)
def test_xla_is_chosen_for_long_runs_of_dense_layers(digits_file, network, steps, expected, monkeypatch):
    monkeypatch.setattr(compilation, "on_onednn", lambda: True)
    plan = create_plan(network, data=digits_file, steps=steps)
    compiled = model_factory.build_network(plan)
    compilation.compile_network(compiled, plan)
    assert compiled.jit_compile == expected


@pytest.mark.parametrize(
    ("network", "interval", "expected"),
    [("mlp", 220, 220), ("mlp", 1100, 220), ("mlp", 367, 367), ("mlp", 734, 367), ("mlp", 4231, 1), ("cnn", 367, 1)],
)
def test_steps_per_execution_divides_the_interval_and_stays_affordable(digits_file, network, interval, expected):
    plan = create_plan(network, data=digits_file, batch_size=100, steps=10_000, report_every=interval)
    assert compilation.choose_steps_per_execution(model_factory.build_network(plan), plan) == expected


@pytest.mark.parametrize("use_xla", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_steps_per_execution_changes_only_the_speed(digits_file, use_xla, monkeypatch):
    # The last interval is shorter than an execution, and each epoch ends with a padded batch.
    plan = create_plan("mlp", data=digits_file, hidden=[8], dropout=0.2, steps=27, batch_size=50, report_every=12)
    monkeypatch.setattr(compilation, "should_use_xla", lambda *arguments: use_xla)
    network, history = fit_plan(plan)
    monkeypatch.setattr(compilation, "choose_steps_per_execution", lambda *arguments: 1)
    expected_network, expected_history = fit_plan(plan)

    tolerance = 1e-5 if use_xla else 0  # XLA fuses the operations of a loop differently
    assert (network.steps_per_execution, expected_network.steps_per_execution) == (12, 1)
    assert [row["step"] for row in history] == [12, 24, 27]
    assert int(network.optimizer.iterations) == 27
    assert history == [pytest.approx(row, rel=tolerance, abs=0) for row in expected_history]
    for actual, expected in zip(network.get_weights(), expected_network.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("create_callback", "expected"),
    [
        (lambda: keras.callbacks.EarlyStopping("loss"), False),
        (lambda: keras.callbacks.ModelCheckpoint("model.keras"), False),
        (lambda: keras.callbacks.ModelCheckpoint("model.keras", save_freq=5), True),
        (lambda: keras.callbacks.TensorBoard("logs"), False),
        (lambda: keras.callbacks.TensorBoard("logs", update_freq=2), True),
        (lambda: keras.callbacks.LambdaCallback(on_epoch_end=print), False),
        (lambda: keras.callbacks.LambdaCallback(on_train_batch_end=print), True),
    ],
)
def test_only_a_callback_that_acts_on_batches_needs_single_steps(create_callback, expected):
    assert compilation.has_batch_hooks(create_callback()) == expected


def test_rows_are_evenly_spaced_and_validate_as_requested(digits_file):
    options = {"steps": 26, "batch_size": 50, "report_every": 6, "validate": "epoch", "log_gradient_norm": True}
    _, history = fit_plan(create_plan("softmax", data=digits_file, **options))
    assert [(row["step"], row["epoch"]) for row in history] == [(6, 1), (12, 2), (18, 2), (24, 3), (26, 3)]
    assert [row["step"] for row in history if "val_loss" in row] == [12, 18, 26]
    assert all(row["gradient_norm"] > 0 for row in history)


def test_a_row_has_the_mean_loss_of_its_examples_across_epochs(digits_file):
    options = {"steps": 20, "batch_size": 50, "learning_rate": 1e-30, "schedule": "constant"}  # nothing is learned
    plan = create_plan("softmax", data=digits_file, report_every=7, **options)
    network, history = fit_plan(plan)
    batches = datasets.repeated(*plan.dataset.train, 50).take(20)
    losses = [keras.losses.sparse_categorical_crossentropy(y, network(x), from_logits=True) for x, y in batches]
    expected = [np.concatenate(losses[start : start + 7]).mean() for start in (0, 7, 14)]
    assert [row["loss"] for row in history] == pytest.approx(expected, rel=1e-5)
    assert all("val_loss" in row for row in history)


def test_validation_batches_are_balanced_if_no_size_divides_the_split(digits_file, mnist):
    plan = create_plan("softmax", data=digits_file)
    split = mnist.test.take(np.arange(257))
    batches, _ = pipelines.create_scoring_dataset(plan, model_factory.build_network(plan), split)
    assert [len(y) for _, y in batches] == [129, 128]


def train_with_callback(digits_file, callback, **options):
    settings = {"epochs": 30, "batch_size": 50, "schedule": "constant", "learning_rate": 0.03, "hidden": [64]} | options
    run = zoo.train("mlp", data=digits_file, callbacks=[callback], label_smoothing=0, verbose=False, **settings)
    return run, runs.read_history(run.path)


def test_keras_early_stopping_ends_a_run_with_its_best_weights(digits_file):
    stopping = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
    run, history = train_with_callback(digits_file, stopping, report_every=1000, calibrate=False)
    assert run.metrics["steps"] == history[-1]["step"] == 9 * (stopping.stopped_epoch + 1) < 270
    assert run.metrics["validation"]["loss"] == pytest.approx(stopping.best, rel=1e-4)


@pytest.mark.slow
def test_keras_model_checkpoint_saves_the_most_accurate_epoch(digits_file, mnist):
    saver = keras.callbacks.ModelCheckpoint("best.keras", monitor="val_accuracy", save_best_only=True)
    _, history = train_with_callback(digits_file, saver, epochs=3, schedule="one-cycle", class_weights="balanced")
    x, y = mnist.train.x[500:600] / 255, mnist.train.y[500:600]
    metrics = keras.saving.load_model("best.keras").evaluate(x, y, verbose=0, return_dict=True)
    assert metrics["accuracy"] == pytest.approx(max(row["val_accuracy"] for row in history))


def test_keras_reduces_a_constant_rate_on_a_plateau(digits_file):
    _, history = train_with_callback(digits_file, keras.callbacks.ReduceLROnPlateau(patience=1, min_delta=9), epochs=4)
    assert [row["learning_rate"] for row in history] == pytest.approx([0.03, 0.03, 0.003, 0.0003])


def test_a_users_callback_sees_real_epochs_and_every_batch_and_changes_nothing(digits_file):
    class Recorder(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            calls.append(batch)

        def on_epoch_end(self, epoch, logs):
            calls.append((epoch, sorted(logs)))

    calls, names = [], ["accuracy", "crossentropy", "loss", "val_accuracy", "val_crossentropy", "val_loss"]
    run, _ = train_with_callback(digits_file, Recorder(), epochs=2)
    assert calls == [*range(9), (0, names), *range(9), (1, names)]
    expected_run, _ = train_with_callback(digits_file, keras.callbacks.Callback(), epochs=2)
    assert run.metrics["test"] == expected_run.metrics["test"]
    with pytest.raises(zoo.InputError, match="Keras callbacks"):
        train_with_callback(digits_file, print)
