"""The default recipes on low-contrast images, outliers, imbalanced classes and small tables."""

import json
import shutil

import keras
import numpy as np
import pytest

import zoo
from zoo.data import Schema
from zoo.inference import formats
from zoo.models.spec import get_scoring_batch_size
from zoo.runs import checkpoints


@pytest.fixture
def train(tmp_path):
    return lambda network, x, y, **options: zoo.train(
        network, data=(x, y), run_dir=tmp_path / "run", verbose=False, **options
    )


@pytest.mark.slow
@pytest.mark.parametrize("network", ["softmax", "mlp", "cnn", "compact"])
def test_low_contrast_images_are_learned(train, network):
    rng, y = np.random.default_rng(0), np.arange(200) % 4
    x = 240 + 3 * rng.normal(size=(4, 12, 12))[y] + rng.normal(size=(200, 12, 12))
    run = train(network, x.astype(np.uint8), y, steps=30)
    assert run.metrics["test"]["accuracy"] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("network", ["softmax", "mlp", "quadratic"])
def test_an_outlier_does_not_affect_training(train, network):
    x = np.random.default_rng(0).normal(size=(400, 3))
    y = x @ [3.0, 2.0, 0.1]
    x[::100, 2] = 1e9
    run = train(network, x, y)
    assert run.metrics["test"]["r2"] > 0.95
    assert run.model(np.array([[1, 0, 0]], np.float32)).numpy().item() == pytest.approx(3, abs=0.7)


@pytest.mark.slow
def test_a_small_noisy_table_gives_low_confidence(train):
    rng = np.random.default_rng(0)
    run = train("mlp", rng.normal(size=(300, 10)), rng.integers(2, size=300))
    assert run.metrics["test"]["loss"] < 0.8  # chance is 0.69


@pytest.mark.slow
@pytest.mark.parametrize(("weights", "probability"), [("none", 0.1), ("balanced", 0.5), ({"1": 81}, 0.9)])
def test_class_weights_move_the_probabilities(train, weights, probability):
    x, y = np.random.default_rng(0).normal(size=(1000, 2)), (np.arange(1000) % 10 == 0).astype(int)
    logits = train("softmax", x, y, class_weights=weights).model(np.zeros((1, 2), np.float32)).numpy()[0]
    assert np.exp(logits[1]) / np.exp(logits).sum() == pytest.approx(probability, abs=0.06)


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        (np.arange(60) % 2, {"7": 2}, "class in class_weights '7'"),
        (np.arange(60) % 2, {"1": -2}, "class_weights.* cannot be"),
        (np.linspace(0, 1, 60), "balanced", "no classes to weigh"),
    ],
)
def test_wrong_class_weights_are_refused(train, y, weights, message):
    with pytest.raises(zoo.InputError, match=message):
        train("mlp", np.random.default_rng(0).normal(size=(60, 2)), y, class_weights=weights)


class Crash(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        if self.model.optimizer.iterations == 25:
            raise ZeroDivisionError


@pytest.mark.slow
def test_a_tables_run_resumes_bit_for_bit(train, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    x = np.random.default_rng(0).normal(size=(300, 3))
    y, options = np.sin(x).sum(axis=1), {"steps": 40, "batch_size": 50}
    uninterrupted = zoo.train("mlp", data=(x, y), run_dir=tmp_path / "uninterrupted", verbose=False, **options)
    with pytest.raises(ZeroDivisionError):
        train("mlp", x, y, callbacks=[Crash()], **options)
    assert checkpoints.read_checkpoint(tmp_path / "run/checkpoint.npz").progress.step > 0
    resumed = zoo.train(resume=tmp_path / "run", data=(x, y), verbose=False)
    assert all(map(np.array_equal, resumed.model.get_weights(), uninterrupted.model.get_weights(), strict=False))


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    """A regression of `x @ [1, 100, 0]`, on columns of different means and scales."""
    x = np.random.default_rng(0).normal([500, 2, 0], [100, 1, 1], (300, 3))
    return zoo.train("mlp", data=(x, x @ [1, 100, 0]), steps=150, run_dir=tmp_path_factory.mktemp("run"), verbose=False)


@pytest.mark.parametrize("format_name", formats.FORMATS)
def test_a_table_model_and_its_exports_take_raw_rows(table_run, tmp_path, format_name):
    rows, path = np.float32([[450, 1.5, 0], [600, 2.5, 1e9]]), tmp_path / "exported.keras"
    np.testing.assert_allclose(table_run.model(rows), [[600], [850]], rtol=0.05)
    report = zoo.export(table_run, format_name, path)
    np.testing.assert_allclose(formats.FORMATS[format_name][1](path)(rows), table_run.model(rows), rtol=1e-5)
    for description_path in (tmp_path / report["contract"], table_run.path / "data.json"):
        columns = json.loads(description_path.read_text())["columns"]
        assert [(column["mean"], column["scale"]) for column in columns] == [(0, 1)] * 3


def test_fine_tuning_a_table_model_keeps_its_bins(train, tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 3))
    first = zoo.train("mlp", data=(x, x.sum(axis=1)), steps=10, run_dir=tmp_path / "first", verbose=False)
    second = train("mlp", x[:200], x[:200].sum(axis=1), start_from=first.path, steps=1, learning_rate=1e-9)
    np.testing.assert_allclose(second.model(x[:5]), first.model(x[:5]), atol=1e-4)


@pytest.mark.slow
def test_fine_tuning_a_table_model_seeds_dropout_from_the_seed_alone(train, tmp_path):
    x = np.random.default_rng(0).normal(size=(100, 3))
    first = zoo.train("mlp", data=(x, x.sum(axis=1)), steps=1, run_dir=tmp_path / "first", verbose=False)
    second = train("mlp", x, x.sum(axis=1), start_from=first.path, steps=1)
    seeds = [run.network.get_layer("dropout_1").seed_generator.state.numpy()[0] for run in (first, second)]
    assert seeds[0] == seeds[1]


@pytest.mark.slow
def test_fine_tuning_a_table_model_resumes_without_that_model(train, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    x = np.random.default_rng(0).normal(size=(900, 3))
    y = np.sin(x).sum(axis=1)
    first = zoo.train("mlp", data=(x[:600], y[:600]), steps=10, run_dir=tmp_path / "first", verbose=False)
    x, y, options = x[600:], y[600:], {"start_from": first.path, "steps": 40, "batch_size": 50}
    uninterrupted = zoo.train("mlp", data=(x, y), run_dir=tmp_path / "uninterrupted", verbose=False, **options)
    with pytest.raises(ZeroDivisionError):
        train("mlp", x, y, callbacks=[Crash()], **options)
    shutil.rmtree(first.path)
    resumed = zoo.train(resume=tmp_path / "run", data=(x, y), verbose=False)
    assert all(map(np.array_equal, resumed.model.get_weights(), uninterrupted.model.get_weights(), strict=False))
    np.testing.assert_array_equal(zoo.load(resumed.path)(x), uninterrupted.model(x))


@pytest.mark.slow
def test_a_table_too_small_for_bins_is_learned(train):
    x = np.random.default_rng(0).normal(size=(50, 2))
    assert train("mlp", x, x.sum(axis=1)).metrics["test"]["r2"] > 0.85  # on ten test rows


def test_many_classes_are_scored_in_small_batches():
    schema = Schema(kind="table", shape=(2,), classes=tuple(map(str, range(10_000))))
    assert get_scoring_batch_size(schema) * 10_000 <= 1_000_000
