"""Runs that version 0.2.0 stored. expected.json holds what that version predicted for the first four examples."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tensorflow as tf
from helpers import ROOT

import zoo
from zoo.inference import formats

STORED = ROOT / "tests/stored/format-2"
EXPECTED = json.loads((STORED / "expected.json").read_text())
# For each run: its data, and the file of its network if that is a user's.
RUNS = {
    "tutorial": ("images.npz", None),
    "image-classifier": ("images.npz", None),
    "table-regression": ("table.csv", None),
    "search/best": ("table.csv", None),
    "user-classifier": ("images.npz", "stock_layers.py"),
    "user-regression": ("table.csv", "stock_layers.py"),
    "code-classifier": ("images.npz", "custom_code.py"),
    "code-regression": ("table.csv", "custom_code.py"),
    "code-reshaped": ("images.npz", "declared_input.py"),
}
QUICK_RUNS = ("image-classifier", "table-regression", "code-regression")
RUN_PARAMETERS = [pytest.param(run, marks=[] if run in QUICK_RUNS else [pytest.mark.slow]) for run in RUNS]
NO_UPDATE = {"steps": 1, "learning_rate": 1e-30, "weight_decay": 0, "freeze": True, "precision": "float32"}
pytestmark = pytest.mark.filterwarnings("ignore::zoo.ZooWarning")


@pytest.fixture(autouse=True)
def copy_stored_runs(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


def read_json(path):
    return json.loads(Path(path).read_text())


def read_examples(run):
    return pl.read_csv("table.csv")[:4] if RUNS[run][0] == "table.csv" else np.load("images.npz")["x"][:4]


def encode_examples(run, description):
    """Prepare the model's inputs as a program would that follows data.json or an export's description."""
    examples = read_examples(run)
    if isinstance(examples, np.ndarray):
        return examples.reshape(4, 8, 8, 1) / np.float32(255)
    features = []
    for column in description["columns"]:
        cells = examples[column["name"]].to_numpy()
        if "categories" in column:
            features += [cells == category for category in column["categories"]]
        else:
            features.append((cells - column["mean"]) / column["scale"])
    return np.float32(np.column_stack(features))


def compute_predictions(model, run, network):
    rows = zoo.predict(model, read_examples(run), network=network)
    return [[row["value"]] if "value" in row else list(row["probabilities"].values()) for row in rows]


def assert_predictions(actual, run):
    np.testing.assert_allclose(actual, EXPECTED["predictions"][run], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("run", RUN_PARAMETERS)
def test_a_run_evaluates_to_its_stored_metrics_and_predicts_the_same(run):
    network, expected = RUNS[run][1], read_json(f"{run}/metrics.json")["test"]
    metrics = zoo.evaluate(run, network=network)
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert_predictions(compute_predictions(run, run, network), run)


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS)
def test_a_run_exports_to_every_format(run):
    for format_name, (_, open_runtime) in formats.FORMATS.items():
        if format_name == "keras" and run.startswith("code-"):  # their `tf` operations are no stock layers
            with pytest.raises(zoo.InputError, match="cannot express"):
                zoo.export(run, "keras", "keras.keras", network=RUNS[run][1])
            continue
        report = zoo.export(run, format_name, f"{format_name}.keras", network=RUNS[run][1])
        inputs = encode_examples(run, read_json(report["contract"]))
        assert_predictions(open_runtime(Path(report["output"]))(inputs), run)


@pytest.mark.parametrize("run", [item for item in RUN_PARAMETERS if item.values != ("code-reshaped",)])
def test_a_run_is_a_starting_point_with_unchanged_outputs(run):
    network, temperature = RUNS[run][1], read_json(f"{run}/metrics.json").get("temperature", 1)
    continued = zoo.train(network, start_from=run, calibrate=False, verbose=False, **NO_UPDATE)
    outputs = continued.model(encode_examples(run, read_json(continued.path / "data.json")))
    assert_predictions(outputs if RUNS[run][0] == "table.csv" else tf.nn.softmax(outputs / temperature), run)


def test_fine_tuning_restores_a_hidden_sigmoid_that_was_removed_and_warns_of_it():
    with pytest.warns(zoo.ZooWarning, match="activation=sigmoid, but its weights were trained with linear"):
        continued = zoo.train("declared_input.py", start_from="code-reshaped", verbose=False, **NO_UPDATE)
    stored_weights = zoo.load("code-reshaped", network="declared_input.py").get_weights()
    np.testing.assert_array_equal(continued.network.get_weights()[0], stored_weights[0])


@pytest.mark.parametrize("run", RUNS)
def test_the_network_of_a_run_has_neither_the_temperature_nor_the_targets_units(run):
    finished, schema = zoo.train(RUNS[run][1], resume=run, verbose=False), read_json(f"{run}/data.json")
    outputs = finished.network(encode_examples(run, schema))
    if schema["classes"]:
        assert_predictions(tf.nn.softmax(outputs / finished.metrics.get("temperature", 1)), run)
    else:
        assert_predictions(outputs * schema["target_scale"] + schema["target_mean"], run)


@pytest.mark.parametrize(("run", "network"), [("interrupted", None), ("interrupted-user", "stock_layers.py")])
def test_an_unfinished_run_ends_like_an_uninterrupted_one(run, network):
    finished = zoo.train(network, resume=run, verbose=False)
    assert finished.metrics["steps"] == 50
    assert finished.metrics["test"]["loss"] == pytest.approx(EXPECTED["test_loss"][run], rel=1e-3)
    assert zoo.evaluate(run)["loss"] == pytest.approx(finished.metrics["test"]["loss"], rel=1e-5)


@pytest.mark.slow
def test_a_search_opens_as_it_is_and_takes_more_trials():
    stored = read_json("search/search.json")
    opened = zoo.tune(resume="search", verbose=False)
    assert (opened.best["trial"], read_json("search/search.json")) == (stored["winner"], stored)
    extended = zoo.tune(resume="search", trials=len(stored["trials"]), jobs=1, verbose=False)
    trials = sorted(extended.trials, key=lambda trial: trial["trial"])
    assert [trial["hyperparameters"] for trial in trials[:-1]] == [
        trial["hyperparameters"] for trial in sorted(stored["trials"], key=lambda trial: trial["trial"])
    ]
    assert extended.best["score"] <= opened.best["score"]
