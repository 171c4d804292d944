import json
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from helpers import contents, create_plan, events, weights

import zoo
from zoo import runs
from zoo.recipes import recipe
from zoo.system import hardware
from zoo.training import model_factory, recording


def train_network(network, **options):
    return zoo.train(network, verbose=False, **options)


def test_a_run_completes_its_directory_and_scores_every_test_example(trained, network):
    run = trained(network)
    plots = (
        ["fitted_curve.png"]
        if network == "quadratic"
        else ["confusion_matrix.png", "worst_mistakes.png", "first_layer.png", "training_examples.png"]
    )
    expected = {
        "recipe.toml",
        "history.csv",
        "metrics.json",
        "model.keras",
        "train",
        "validation",
        "learning_curves.png",
    }
    names = {path.name for path in run.path.iterdir()}
    assert names >= expected | set(plots)
    assert "checkpoint.npz" not in names
    assert json.loads((run.path / "metrics.json").read_text()) == run.metrics
    assert (run.metrics["format"], run.metrics["steps"]) == (runs.FORMAT, 40)
    assert run.metrics["test"]["examples"] == (1000 if network == "quadratic" else 301)


def test_the_saved_model_is_float32_and_gets_the_runs_metrics_from_keras_itself(trained, mnist):
    run = trained("compact")
    model = keras.saving.load_model(run.path / "model.keras")
    assert {layer.compute_dtype for layer in model.get_layer("compact").layers} == {"float32"}
    loss, accuracy = model.evaluate(mnist.train.x[600:901] / 255, mnist.train.y[600:901], verbose=0)
    assert (loss, accuracy) == pytest.approx((run.metrics["test"]["loss"], run.metrics["test"]["accuracy"]), rel=1e-4)
    assert accuracy > 0.8


@pytest.mark.slow
def test_a_runs_recipe_repeats_it_and_another_seed_does_not(trained):
    first = trained("compact")
    again, other = (train_network("compact", recipe=first.path / "recipe.toml", seed=seed) for seed in (None, 1))
    assert all(map(np.array_equal, weights(first.path), weights(again.path), strict=True))
    assert other.metrics["test"]["loss"] != again.metrics["test"]["loss"] == first.metrics["test"]["loss"]
    assert again.path != other.path
    assert again.path.parent == Path("logs/compact")


@pytest.mark.parametrize(
    ("network", "recipe", "metric", "low", "high"),
    [
        ("softmax", "tutorial", "accuracy", 0.86, 0.895),
        pytest.param("mlp", "tutorial", "accuracy", 0.95, 0.972, marks=pytest.mark.slow),
        ("quadratic", "tutorial", "mse", 0.002, 0.008),
        pytest.param("quadratic", "default", "mse", 0.002, 0.0035, marks=pytest.mark.slow),
        pytest.param("mlp", "default", "accuracy", 0.985, 1, marks=pytest.mark.slow),
        pytest.param("compact", "default", "accuracy", 0.987, 1, marks=pytest.mark.slow),
    ],
)
def test_the_quick_recipes_reach_their_expected_scores(network, recipe, metric, low, high):
    assert low <= train_network(network, recipe=recipe).metrics["test"][metric] <= high


def test_the_test_split_chooses_nothing(mnist):
    x, y = mnist.train.x[:400], mnist.train.y[:400]
    tests = [(x[300:], y[300:]), (255 - x[300:], y[300:][::-1])]
    first, second = (
        train_network("softmax", data=((x[:300], y[:300]), test), epochs=5, early_stopping=2) for test in tests
    )
    assert all(map(np.array_equal, first.model.get_weights(), second.model.get_weights(), strict=True))


def test_early_stopping_restores_the_weights_with_the_lowest_validation_loss():
    rng = np.random.default_rng(0)
    noise = (rng.normal(size=(200, 20)), rng.integers(0, 2, 200))
    run = train_network("mlp", data=noise, epochs=200, early_stopping=3, schedule="constant", calibrate=False)
    losses = [row["val_loss"] for row in runs.read_history(run.path)]
    assert len(losses) == np.argmin(losses) + 4 < 200
    assert run.metrics["validation"]["loss"] == pytest.approx(min(losses))


def test_a_regression_predicts_in_the_targets_own_units():
    x = np.random.default_rng(0).normal(50, 10, size=(300, 2))
    run = train_network("softmax", data=(x, 1000 * x[:, 0] - 7e4))
    assert run.metrics["test"]["r2"] > 0.999
    assert run.metrics["baseline"]["mae"] > 5000
    assert zoo.predict(run.path, np.array([[60, 40]]))[0]["value"] == pytest.approx(-1e4, rel=0.02)
    assert runs.read_history(run.path)[-1]["val_mae"] == pytest.approx(run.metrics["validation"]["mae"], abs=0.1)


@pytest.mark.slow
def test_a_small_data_set_gets_enough_steps(mnist):
    run = train_network("mlp", data=(mnist.train.x[:150], mnist.train.y[:150]))
    assert run.metrics["steps"] >= 500
    assert run.metrics["test"]["accuracy"] > 0.6


def test_divergence_stops_the_run_with_advice_and_no_result():
    with pytest.raises(zoo.RunError, match="--learning-rate"):
        train_network("quadratic", recipe="tutorial", learning_rate=1000, run_dir="run")
    assert not Path("run/metrics.json").exists()
    assert zoo.list_runs("run")[0]["status"] == "failed"


def test_a_run_that_diverges_before_its_first_report_appears_in_tensorboard():
    with pytest.raises(zoo.RunError, match="by step 50"):
        train_network("quadratic", recipe="tutorial", learning_rate=1000, report_every=50, run_dir="run")
    logged = {plugin: (tag, step, value) for tag, step, plugin, value in events("run/train")}
    assert logged.keys() == {"text", "graph", "graph_keras_model", "scalars"}
    np.testing.assert_equal(logged["scalars"], ("loss", 50, np.nan))


def test_a_diverged_run_keeps_every_finite_row_of_its_history(monkeypatch):
    monkeypatch.setattr(recording, "time", SimpleNamespace(monotonic=lambda: 0.0))  # no periodic write is due
    with pytest.raises(zoo.RunError, match="diverged"):
        train_network("quadratic", recipe="tutorial", learning_rate=5, report_every=1, run_dir="run")
    *finite_steps, _ = [step for tag, step, _, _ in events("run/train") if tag == "loss"]
    assert [row["step"] for row in runs.read_history(Path("run"))] == finite_steps
    assert len(finite_steps) > 1


def test_a_non_empty_directory_is_left_unchanged():
    Path("run").mkdir()
    Path("run/notes.txt").write_text("mine")
    with pytest.raises(zoo.InputError, match="not empty"):
        train_network("quadratic", run_dir="run")
    assert contents("run") == {Path("run/notes.txt"): b"mine"}


@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_auto_precision_needs_the_hardware_and_a_network_that_gains(monkeypatch, has_bfloat16):
    monkeypatch.setattr(hardware, "has_bfloat16", lambda: has_bfloat16)
    precisions = [
        model_factory.choose_precision(recipe.load(*name)) for name in (["cnn"], ["mlp"], ["cnn", "tutorial"])
    ]
    assert precisions == ["bfloat16" if has_bfloat16 else "float32", "float32", "float32"]
    monkeypatch.setattr(model_factory, "on_gpu", lambda: True)
    assert model_factory.choose_precision(recipe.load("cnn")) == "float32"


def test_the_run_records_its_precision(trained):
    run = trained("cnn")
    expected = "bfloat16" if hardware.has_bfloat16() else "float32"
    assert run.metrics["environment"]["precision"] == runs.read_manifest(run.path).recipe.precision == expected


@pytest.mark.slow
def test_a_small_tables_recipe_suits_other_data_too():
    Path("table.csv").write_text("size,kind\n" + "".join(f"{row % 7},{'ab'[row % 2]}\n" for row in range(60)))
    Path("mine.toml").write_text("learning_rate = 0.01")
    first = train_network("softmax", data="table.csv", target="kind", recipe="mine.toml")
    plan = create_plan("softmax", recipe=first.path / "recipe.toml", data="mnist")
    assert (first.metrics["steps"], plan.epoch_count, plan.batch_size) == (1000, 20, 128)  # as in the table recipe


def test_numpys_numbers_are_settings_like_any_other():
    run = train_network(
        "quadratic", hidden=np.int64(8), steps=np.int32(2), learning_rate=np.float32(0.5), seed=np.uint8(1)
    )
    assert (run.metrics["parameters"], run.metrics["steps"], run.metrics["seed"]) == (25, 2, 1)


@pytest.mark.slow
def test_seeds_that_are_stopped_before_the_first_has_a_directory_all_resume(monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("zoo.training.runner.Runner.start_run", raise_interrupt)
        train_network("quadratic", steps=2, seeds=3, run_dir="all")
    assert [run.metrics["seed"] for run in zoo.train(resume="all", verbose=False)] == [0, 1, 2]


def test_only_digits_in_mnists_form_get_the_default_recipe(mnist):
    x, y = mnist.train.x[:50], mnist.train.y[:50]
    names = [
        create_plan("mlp", data=data).recipe.name
        for data in ("mnist", (x, y), (255 - x, y), (x[:, ::4, ::4], y), "quadratic")
    ]
    assert names == ["default", "default", "pictures", "pictures", "table"]
