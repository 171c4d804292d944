"""What the user compiled is used, and an explicit setting overrides it."""

import keras
import numpy as np
import pytest

import zoo
from zoo import runs

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 4)).astype(np.float32)
LABELS, VALUES = X.argmax(axis=1), 100 * X[:, 0] + 500


def build_classifier():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4, kernel_initializer="zeros", use_bias=False)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, name="compiled_loss")
    top_3 = keras.metrics.SparseTopKCategoricalAccuracy(3, name="top_3")
    model.compile(keras.optimizers.SGD(0.5, clipnorm=0.01), loss, metrics=[top_3])
    return model


def train(network, y=LABELS, **options):
    return zoo.train(network, data=(X, y), **{"steps": 1, "calibrate": False} | options)


def read_summary(capsys):
    return " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    ("options", "update_norm", "note"),
    [
        ({}, 0.5 * 0.01, "uses its compiled SGD(learning_rate=0.5, clipnorm=0.01);"),
        ({"learning_rate": 2}, 2 * 0.01, "overridden by learning_rate=2"),
        ({"clipnorm": 0.1}, 0.5 * 0.1, "overridden by clipnorm=0.1"),
        # Adam's first step moves each of the 16 weights by the learning rate.
        (
            {"optimizer": "adam", "learning_rate": 0.1, "schedule": "constant"},
            4 * 0.1,
            "its compiled SGD is replaced by the recipe's adam",
        ),
    ],
)
def test_the_first_update_follows_the_compiled_optimizer_and_its_overrides(options, update_norm, note, capsys):
    run = train(build_classifier, **options)
    assert np.linalg.norm(run.network.get_weights()[0]) == pytest.approx(update_norm, rel=1e-3)
    summary = read_summary(capsys)
    assert note in summary
    assert "minimizes its compiled loss compiled_loss" in summary
    assert "from_logits" not in summary


def test_a_compiled_metric_is_in_the_history_and_in_the_test_scores():
    np.savez("data.npz", x_train=X[:60], y_train=LABELS[:60], x_test=X[60:], y_test=rng.permutation(LABELS[60:]))
    run = zoo.train(build_classifier, data="data.npz", steps=3, verbose=False)
    assert {"top_3", "val_top_3"} <= runs.read_history(run.path)[-1].keys()
    least_likely = np.argmin(run.model(X[60:]), axis=1)
    assert run.metrics["test"]["top_3"] == pytest.approx(np.mean(least_likely != np.load("data.npz")["y_test"]))


def test_the_loss_setting_replaces_a_compiled_loss(capsys):
    run = train(build_classifier, loss="categorical_hinge")
    assert "its compiled loss compiled_loss is replaced" in read_summary(capsys)
    row = runs.read_history(run.path)[0]
    assert (row["objective"], row["loss"]) == pytest.approx((1, np.log(4)))  # both for logits of zero


def test_a_loss_that_takes_logits_for_probabilities_is_named_in_the_summary(capsys):
    model = keras.Sequential([keras.layers.Dense(4)])
    model.compile("adam", "sparse_categorical_crossentropy")
    train(model)
    assert "needs from_logits=True" in read_summary(capsys)


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "statistic"), [("mse", np.mean), ("mae", np.median)])
def test_the_loss_setting_decides_what_a_regression_learns(loss, statistic):
    x, y = np.random.default_rng(0).normal(size=(2000, 1)), np.random.default_rng(1).exponential(10, 2000)
    options = {"steps": 300, "learning_rate": 0.05, "weight_decay": 0, "early_stopping": 0, "verbose": False}
    run = zoo.train("softmax", data=(x, y), loss=loss, **options)
    assert float(run.model(np.zeros((1, 1)))[0, 0]) == pytest.approx(statistic(y), abs=0.6)  # they are 3 apart


@pytest.mark.parametrize(
    ("y", "loss", "message"), [(LABELS, "hubber", "Did you mean 'huber'"), (VALUES, "hinge", "needs classes")]
)
def test_an_unsuitable_loss_is_refused(y, loss, message):
    with pytest.raises(zoo.InputError, match=message):
        train("softmax", y, loss=loss)


def test_clipnorm_limits_the_update_of_a_zoo_network():
    sgd = {"optimizer": "sgd", "learning_rate": 1, "schedule": "constant", "weight_decay": 0}
    run = train("softmax", weights="zeros", clipnorm=0.001, **sgd)
    assert np.linalg.norm(run.network.head.kernel) == pytest.approx(0.001, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("early_stopping", "restore_best_weights"), [(0, True), (3, False)])
def test_restore_best_weights_is_independent_of_early_stopping(early_stopping, restore_best_weights):
    noise = np.random.default_rng(1).integers(4, size=len(X))
    options = {"steps": 60, "report_every": 5, "learning_rate": 0.03, "schedule": "constant", "verbose": False}
    run = train("mlp", noise, early_stopping=early_stopping, restore_best_weights=restore_best_weights, **options)
    losses = [row["val_loss"] for row in runs.read_history(run.path) if "val_loss" in row]
    assert losses[-1] > 1.01 * min(losses)
    assert (run.metrics["steps"] < 60) == bool(early_stopping)
    expected = min(losses) if restore_best_weights else losses[-1]
    assert run.metrics["validation"]["loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("y", "class_weights"), [(VALUES, "none"), ((X[:, 0] > 1).astype(int), "balanced")])
def test_model_checkpoint_saves_the_whole_model(y, class_weights):
    callbacks = [keras.callbacks.ModelCheckpoint("checkpoint.keras")]
    options = {"steps": 4, "early_stopping": 0, "class_weights": class_weights, "verbose": False}
    run = train("softmax", y, callbacks=callbacks, **options)
    np.testing.assert_allclose(keras.saving.load_model("checkpoint.keras")(X), run.model(X), rtol=1e-5)
    np.testing.assert_allclose(zoo.load("checkpoint.keras")(X), run.model(X), rtol=1e-5)
