"""The metrics of a user's network, wherever a run reports them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import events

import zoo
from zoo import runs
from zoo.runs import figures

X = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
Y = (X[:, 0] + X[:, 1] * X[:, 2] > 0).astype(int)


def test_precision_auc_and_an_l2_penalty_are_reported_as_keras_computes_them():
    def build_model():
        head = keras.layers.Dense(1, "sigmoid", kernel_regularizer=keras.regularizers.L2(0.5), name="head")
        model = keras.Sequential([keras.Input((4,)), head])
        metrics = [keras.metrics.Precision(name="precision"), keras.metrics.AUC(name="auc")]
        model.compile(keras.optimizers.SGD(0.0), "binary_crossentropy", metrics=metrics)
        return model

    # Nothing is learned, so each whole epoch has the metrics of the training split.
    run = zoo.train(build_model, data=(X, Y), steps=15, batch_size=26, report_every=5, verbose=False)
    history, kernel = runs.read_history(run.path), run.network.get_weights()[0]
    train = zoo.data.split(zoo.data.read((X, Y)), seed=0).train
    probabilities = run.network(train.x)
    assert len(history) == 3
    for name, metric in (("precision", keras.metrics.Precision()), ("auc", keras.metrics.AUC())):
        assert [row[name] for row in history] == pytest.approx([float(metric(train.y, probabilities))] * 3)
        assert all(0 < row[f"val_{name}"] < 1 for row in history)
    assert 0 < run.metrics["test"]["precision"] < 1
    for prefix in ("", "val_"):
        penalties = [row[f"{prefix}objective"] - row[f"{prefix}loss"] for row in history]
        assert penalties == pytest.approx([0.5 * np.sum(kernel**2)] * 3, rel=1e-4)


def test_the_history_has_each_scalar_that_a_callback_adds_to_the_logs():
    scalars = {"python": 1, "numpy": np.float32(2), "array": np.array(3.0), "tensor": tf.constant(4.0)}
    others = {"text": "five", "vector": tf.ones(2), "ragged": [1, [2]], "nothing": None}
    callback = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(scalars | others))
    run = zoo.train("softmax", data=(X, Y), steps=2, callbacks=[callback], verbose=False)
    (row,) = runs.read_history(run.path)
    assert [row[name] for name in scalars] == [1, 2, 3, 4]
    assert not row.keys() & others.keys()


class LabelCounter(keras.Model):
    """Tracks the fraction of positive labels in both steps, and the batch size in `train_step` alone."""

    def __init__(self, outputs=2):
        super().__init__()
        self.body = keras.Sequential([keras.layers.Dense(3, name="first"), keras.layers.Dense(outputs, name="second")])
        self.positives, self.batch_size = keras.metrics.Mean(name="positives"), keras.metrics.Mean(name="batch_size")

    def call(self, x):
        return self.body(x)

    def train_step(self, data):
        self.positives.update_state(data[1])
        self.batch_size.update_state(tf.shape(data[1])[0])
        return super().train_step(data)

    def test_step(self, data):
        self.positives.update_state(data[1])
        return super().test_step(data)


def test_a_metric_of_a_users_step_is_reported_everywhere(capsys):
    run = zoo.train(LabelCounter, data=(X, Y), steps=10, batch_size=26, report_every=5)
    dataset, history = zoo.data.split(zoo.data.read((X, Y)), seed=0), runs.read_history(run.path)
    expected = {split: getattr(dataset, split).y.mean() for split in ("train", "validation", "test")}

    assert f"batch_size 26, positives {expected['train']:.4g}" in capsys.readouterr().err
    for row in history:
        actual = (row["positives"], row["val_positives"], row["batch_size"])
        assert actual == pytest.approx((expected["train"], expected["validation"], 26))
        assert "val_batch_size" not in row
    titles = [axes.get_title() for axes in figures.learning_curves(history, 5).axes]
    assert titles == ["loss", "accuracy", "batch_size", "positives"]
    for split, fraction in expected.items():
        values = [value for tag, _, _, value in events(run.path / split) if tag == "positives"]
        assert values == pytest.approx([fraction] * (1 if split == "test" else 2))
    assert run.metrics["test"]["positives"] == pytest.approx(expected["test"])
    assert run.metrics["last_report"] == {"batch_size": 26}
    histogram_tags = {tag for tag, _, plugin, _ in events(run.path / "train") if plugin == "histograms"}
    assert len(histogram_tags) == 4  # each weight of the nested model has its own


def test_a_run_of_under_one_epoch_has_a_validation_curve(digits_file):
    options = {"steps": 16, "batch_size": 25, "report_every": 2, "validate": "epoch", "calibrate": False}
    run = zoo.train("softmax", data=digits_file, verbose=False, **options)
    rows = [row for row in runs.read_history(run.path) if "val_accuracy" in row]
    assert [row["step"] for row in rows] == [4, 8, 12, 16]
    assert rows[0]["val_loss"] > rows[2]["val_loss"] > rows[3]["val_loss"]
    assert rows[3]["val_accuracy"] == pytest.approx(run.metrics["validation"]["accuracy"])
