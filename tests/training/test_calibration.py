from pathlib import Path

import keras
import numpy as np
import pytest

import zoo
from zoo import cli
from zoo.data import Schema
from zoo.inference import formats
from zoo.runs import scores
from zoo.training import calibration

SUBCLASS = """
class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.link, self.last = layers.Dense(10), layers.Dense(10)

    def call(self, x, training=False):
        x = {ops}.reshape(x, (-1, 784))
        return {logits}
"""
LINKED, CHAINED = "self.link(x) + self.last(x)", "self.last(self.link(x))"
FUNCTIONAL = """
def build_network():
    inputs = keras.Input((28, 28, 1))
    return keras.Model(inputs, layers.BatchNormalization(momentum=0.5)(layers.Dense(10)(layers.Flatten()(inputs))))
"""
SEQUENTIAL = "def build_network():\n    return keras.Sequential([layers.Flatten(), layers.Dense(10, 'tanh')])"
pytestmark = pytest.mark.filterwarnings("ignore::zoo.ZooWarning")


def compute_softmax(logits):
    powers = np.exp(logits - np.max(logits, axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def get_probabilities(predictions):
    return np.array([list(prediction["probabilities"].values()) for prediction in predictions])


@pytest.mark.parametrize("sharpness", [0.3, 1, 20])
def test_the_temperature_undoes_a_known_sharpening_in_spite_of_an_outlier(sharpness):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (20_000, 5))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)  # drawn with the softmax's probabilities
    logits[0] = -1e9 * np.eye(5)[y[0]]
    assert calibration.fit_temperature(sharpness * logits, y) == pytest.approx(sharpness, rel=0.03)


def test_eight_correct_predictions_out_of_eight_give_a_confidence_of_nine_in_ten():
    y = np.arange(8) % 2
    assert calibration.fit_temperature(30 * np.eye(2)[y], y) == pytest.approx(30 / np.log(9), rel=1e-4)


def test_a_model_that_is_always_wrong_becomes_unsure_and_keeps_its_labels():
    y = np.arange(8) % 2
    assert 0.5 < compute_softmax(np.eye(2) / calibration.fit_temperature(np.eye(2)[1 - y], y))[0, 0] < 0.51


def test_the_calibration_error_matches_a_manual_calculation():
    probabilities = np.repeat([0.9, 0.92, 0.55], [5, 5, 10])  # the first two share a bin
    y = np.repeat([0, 1, 0, 1], [7, 3, 8, 2])
    metrics = scores.score(
        np.log(np.c_[probabilities, 1 - probabilities]), y, Schema(kind="table", shape=(1,), classes=("a", "b"))
    )
    assert metrics["calibration_error"] == pytest.approx((0.91 - 0.7) / 2 + (0.8 - 0.55) / 2)


@pytest.mark.parametrize(
    ("code", "filename"),
    [
        pytest.param(None, "model.keras", id="mlp"),
        pytest.param(
            SUBCLASS.format(ops="keras.ops", logits=CHAINED), "model.keras", id="chained", marks=pytest.mark.slow
        ),
        pytest.param(
            SUBCLASS.format(ops="keras.ops", logits=LINKED), "model.keras", id="linked", marks=pytest.mark.slow
        ),
        pytest.param(
            SUBCLASS.format(ops="tf", logits=CHAINED),
            "model.weights.h5",
            id="chained, own code",
            marks=pytest.mark.slow,
        ),
        pytest.param(SUBCLASS.format(ops="tf", logits=LINKED), "model.weights.h5", id="linked, own code"),
        pytest.param(FUNCTIONAL, "model.keras", id="batch norm last", marks=pytest.mark.slow),
        pytest.param(SEQUENTIAL, "model.keras", id="tanh last", marks=pytest.mark.slow),
    ],
)
def test_the_temperature_is_in_every_copy_of_the_model_and_never_in_the_network(code, filename, digits_file):
    Path("mine.py").write_text(f"import keras\nimport tensorflow as tf\nfrom keras import layers\n{code}")
    network, options = "mine.py" if code else "mlp", {"data": digits_file, "steps": 20, "verbose": False}
    uncalibrated, run = zoo.train(network, calibrate=False, **options), zoo.train(network, **options)
    assert "temperature" not in uncalibrated.metrics
    assert all(map(np.array_equal, run.network.get_weights(), uncalibrated.network.get_weights(), strict=True))
    assert (run.path / filename).exists()

    x, y = np.load(digits_file)["x_val"] / np.float32(255), np.load(digits_file)["y_val"]
    logits = uncalibrated.model(x).numpy()
    expected = compute_softmax(logits / run.metrics["temperature"])
    assert expected.max(axis=1).mean() == pytest.approx(((logits.argmax(axis=1) == y).sum() + 1) / 102, abs=1e-4)
    zoo.export(run, "litert", "exported.tflite")
    for actual in (
        compute_softmax(run.model(x).numpy()),
        compute_softmax(zoo.load(run).predict(x, verbose=0)),
        get_probabilities(zoo.predict(run, x)),
        formats.open_litert(Path("exported.tflite"))(x),
    ):
        assert actual == pytest.approx(expected, abs=1e-4)
    assert run.metrics["validation"]["loss"] == pytest.approx(-np.log(expected[np.arange(100), y]).mean(), rel=1e-4)
    assert zoo.evaluate(run)["loss"] == pytest.approx(run.metrics["test"]["loss"], rel=1e-5)

    tuned = [
        zoo.train(network, start_from=start, steps=2, verbose=False).model(x).numpy() for start in (uncalibrated, run)
    ]
    assert tuned[1] == pytest.approx(tuned[0], abs=1e-2)


@pytest.mark.slow
def test_a_table_model_that_has_memorized_noise_is_unsure():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1000, 6)), rng.choice(["a", "b"], 1000)

    def build_network(outputs):
        return keras.Sequential([keras.layers.Dense(200, "relu"), keras.layers.Dense(outputs, "softplus")])

    options = {"data": (x, y), "steps": 600, "learning_rate": 0.03, "early_stopping": 0, "verbose": False}
    options["validation_fraction"] = 0.6
    runs = zoo.train(build_network, calibrate=False, **options), zoo.train(build_network, **options)
    before, after = (zoo.predict(run, x) for run in runs)
    assert np.mean([prediction["unsure"] for prediction in before]) < 0.2
    assert np.mean([prediction["unsure"] for prediction in after]) > 0.9
    assert [prediction["label"] for prediction in after] == [prediction["label"] for prediction in before]


def test_a_regression_has_no_temperature(trained):
    assert "temperature" not in trained("quadratic").metrics


def test_the_shipped_mlp_is_calibrated_and_evaluate_reports_the_error(capsys):
    error = zoo.evaluate("mlp")["calibration_error"]
    assert error < 0.005
    assert cli.main(["evaluate", "mlp"]) == 0
    assert f"calibration error {error:.2%}" in capsys.readouterr().out
