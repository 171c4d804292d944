import json
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import polars as pl
import pytest
from PIL import Image

import zoo
from zoo import cli, runs
from zoo.data import Schema
from zoo.recipes import recipe
from zoo.runs import scores


def test_evaluate_reproduces_the_runs_test_metrics(trained, network):
    run = trained(network)
    metrics = zoo.evaluate(run.path)
    assert {name: metrics[name] for name in run.metrics["test"]} == run.metrics["test"]
    assert metrics["interval"][0] < metrics[scores.headline(metrics)] < metrics["interval"][1]


def test_metrics_per_class_and_the_interval_match_a_manual_calculation():
    y, labels = np.repeat([0, 0, 1], [50, 19, 31]), np.repeat([0, 1, 1], [50, 19, 31])
    logits, schema = np.eye(3)[labels], Schema(kind="table", shape=(1,), classes=("a", "b", "c"))
    matrix = scores.confusion_matrix(logits, y)
    assert matrix.tolist() == [[50, 19, 0], [0, 31, 0], [0, 0, 0]]
    rates = [(row["precision"], row["recall"]) for row in scores.per_class(logits, y, schema.classes)]
    assert rates == [(1.0, 50 / 69), (31 / 50, 1.0), (None, None)]
    assert scores.interval(logits, y, schema) == pytest.approx((0.7222, 0.8749), abs=1e-4)  # Wilson's for 81 of 100


def test_evaluate_never_scores_what_the_model_learned_from(trained, digits_file, mnist):
    run = trained("softmax")
    assert zoo.evaluate(run.path, (mnist.train.x[:450], mnist.train.y[:450]))["examples"] == 47
    assert zoo.evaluate(run.path, shutil.copy(digits_file, "moved.npz"))["loss"] == run.metrics["test"]["loss"]


def test_data_that_does_not_fit_the_model_is_refused(trained):
    with pytest.raises(zoo.InputError, match="28x28"):
        zoo.evaluate(trained("softmax").path, (np.zeros((20, 9, 9), np.uint8), np.arange(20) % 10))


def test_a_run_whose_model_holds_code_is_refused_without_executing_it(trained):
    directory = Path(shutil.copytree(trained("softmax").path, "sent"))
    keras.Sequential(
        [keras.Input((1,)), keras.layers.Lambda(lambda x: __import__("os").makedirs("ran", exist_ok=True) or x, (1,))]
    ).save(directory / "model.keras")
    shutil.rmtree("ran", ignore_errors=True)
    with zipfile.ZipFile(directory / "model.keras") as archive:
        assert "__lambda__" in json.dumps(json.loads(archive.read("config.json")))
    with pytest.raises(zoo.InputError, match="is unsafe"):
        zoo.load(directory)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("name", "recipe_name"), [("compact", "handwriting"), ("mlp", "default"), ("softmax", "default")]
)
def test_the_shipped_weights_are_small_and_match_the_current_recipe_and_their_metrics(name, recipe_name):
    directory = runs.SHIPPED / name
    assert sum(path.stat().st_size for path in directory.iterdir()) < 3_000_000
    overrides = {"precision": "auto"}
    assert runs.read_manifest(directory).recipe.changed(**overrides) == recipe.load(name, recipe_name).changed(
        **overrides
    )
    assert zoo.evaluate(name)["accuracy"] == pytest.approx(runs.read_metrics(directory)["test"]["accuracy"], abs=1e-4)


def test_a_frame_is_matched_by_its_column_names_and_a_float32_copy_is_recognized_as_training_data():
    x = np.random.default_rng(0).normal(5, 1, size=(200, 2))
    frame, y = pl.DataFrame({"a": x[:, 0], "b": x[:, 1]}), x[:, 0] - x[:, 1]
    run = zoo.train("softmax", data=(frame, y), steps=50, verbose=False)
    assert zoo.predict(run, frame["b", "a"]) == zoo.predict(run, frame)
    assert zoo.evaluate(run, (x.astype(np.float32), y))["examples"] == run.metrics["test"]["examples"]


def test_balanced_accuracy_and_auc_match_a_manual_calculation():
    y, margins = np.array([0, 0, 0, 0, 1, 1]), np.array([-3, -2, -1, 1, 1, 2])
    metrics = scores.score(np.c_[0 * margins, margins], y, Schema(kind="table", shape=(1,), classes=("a", "b")))
    assert (metrics["balanced_accuracy"], metrics["auc"]) == ((3 / 4 + 1) / 2, 7.5 / 8)


def test_a_model_that_does_not_beat_the_baseline_is_reported(capsys):
    Path("flat.csv").write_text("a,y\n" + "1,no\n1,no\n1,no\n1,yes\n" * 20)
    for command in ("train softmax --data flat.csv --run-dir run", "evaluate run"):
        assert cli.main(command.split()) == 0
        assert "does not beat always guessing 'no'" in capsys.readouterr().out


def test_a_fraction_that_would_do_nothing_is_refused():
    with pytest.raises(zoo.InputError, match="mnist brings its own validation split"):
        zoo.train("softmax", validation_fraction=0.3, verbose=False)


def test_very_many_classes_are_scored_without_a_confusion_matrix():
    run = zoo.train(
        "softmax", data=(np.arange(2200.0), np.arange(2200) % 1100), task="classification", steps=1, verbose=False
    )
    metrics = zoo.evaluate(run, (np.arange(5.0) + 0.5, np.arange(5)))
    assert len(metrics["classes"]) == 1100 and "confusion_matrix" not in metrics


def test_photos_of_digits_are_redrawn_for_evaluation(mnist):
    for index, (image, label) in enumerate(zip(*mnist.test.take(np.arange(10)), strict=True)):
        Path(f"scans/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(255 - image[..., 0]).resize((90, 90)).save(f"scans/{label}/{index}.png")
    assert zoo.evaluate("compact", "scans")["accuracy"] >= 0.9
