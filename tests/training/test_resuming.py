import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import ROOT, contents, events, finish, listening, start, wait_for, weights

import zoo
from zoo import runs
from zoo.errors import Interrupted
from zoo.runs import checkpoints, model_files
from zoo.system import files
from zoo.system.progress import ProgressReporter
from zoo.training import compilation, runner
from zoo.training.options import parse_options

FREQUENT_CHECKPOINTS = "from zoo.runs import checkpoints; checkpoints.INTERVAL_SECONDS = 0.05"
NOISE = (np.random.default_rng(0).normal(size=(200, 20)), np.random.default_rng(1).integers(0, 2, 200))
RECIPE = """
filters = [4, 8]
hidden = [16]
dropout = 0.3
steps = 1500
batch_size = 32
report_every = 7
early_stopping = 40
[distortion]
shift = 2
scale = 0.1
"""


@pytest.fixture(scope="module")
def uninterrupted(digits_file, tmp_path_factory):
    """A run with dropout, batch norm, distortion, a schedule and early stopping, whose reports fall in mid-epoch."""
    directory = tmp_path_factory.mktemp("uninterrupted")
    (directory / "recipe.toml").write_text(RECIPE)
    return zoo.train(
        "compact", recipe=directory / "recipe.toml", data=digits_file, run_dir=directory / "run", verbose=False
    )


@pytest.fixture
def interrupted():
    return shutil.copytree(ROOT / "tests/stored/format-1/interrupted", "interrupted") and Path("interrupted")


def assert_identical_runs(actual, expected):
    assert all(map(np.array_equal, weights(actual.path), weights(expected.path), strict=True))
    assert (actual.path / "history.csv").read_text() == (expected.path / "history.csv").read_text()
    assert actual.metrics["test"] == expected.metrics["test"]
    for split in ("train", "validation"):
        actual_events, expected_events = (
            [event for event in events(run.path / split) if event[1]] for run in (actual, expected)
        )
        assert actual_events == expected_events != []
    assert not (actual.path / "checkpoint.npz").exists()


class Interrupter(ProgressReporter):
    def __init__(self, step):
        self.step = step

    def update_progress(self, completed, total, status):
        if completed == self.step:
            signal.raise_signal(signal.SIGINT)


def train_until(step, network=None, **options):
    with pytest.raises(Interrupted):
        runner.train(parse_options(network, options), Interrupter(step))
    assert checkpoints.read_checkpoint(Path("run/checkpoint.npz")).progress.step == step


def build_averaged_model(outputs):
    model = keras.Sequential([keras.layers.Dense(8, "relu"), keras.layers.Dropout(0.3), keras.layers.Dense(outputs)])
    model.compile(keras.optimizers.Adam(0.01, use_ema=True, ema_momentum=0.8))
    return model


@pytest.mark.parametrize(
    "network", ["mlp", pytest.param(build_averaged_model, marks=pytest.mark.slow)], ids=["mlp", "EMA"]
)
def test_resuming_inside_a_report_interval_is_exact(network, monkeypatch):
    monkeypatch.setattr(compilation, "choose_steps_per_execution", lambda *arguments: 2)
    options = {"data": NOISE, "steps": 21, "batch_size": 32, "report_every": 6, "early_stopping": 0}
    expected = zoo.train(network, verbose=False, **options)
    train_until(8, network, run_dir="run", **options)
    resumed = zoo.train(None if network == "mlp" else network, resume="run", data=NOISE, verbose=False)
    assert [row["step"] for row in runs.read_history(resumed.path)] == [6, 12, 18, 21]
    assert_identical_runs(resumed, expected)


def test_resuming_keeps_the_best_weights_and_the_wait_of_early_stopping(monkeypatch):
    monkeypatch.setattr(compilation, "choose_steps_per_execution", lambda *arguments: 2)
    options = {"data": NOISE, "steps": 600, "report_every": 4, "early_stopping": 3, "schedule": "constant"}
    expected = zoo.train("mlp", verbose=False, **options)
    best_step = expected.metrics["best_step"]
    assert expected.metrics["steps"] == best_step + 12
    train_until(best_step + 6, "mlp", run_dir="run", **options)
    resumed = zoo.train(resume="run", data=NOISE, verbose=False)
    assert resumed.metrics["best_step"] == best_step
    assert_identical_runs(resumed, expected)


def test_a_saved_model_that_differs_keeps_the_checkpoint_and_resuming_finishes(monkeypatch):
    def save_corrupted_model(model, *arguments):
        model.set_weights([array + 1 for array in model.get_weights()])
        save_model(model, *arguments)

    save_model, options = model_files.save_model, {"steps": 6, "report_every": 3, "verbose": False}
    with monkeypatch.context() as patch, pytest.raises(zoo.RunError, match=r"outputs differ.*checkpoint is kept"):
        patch.setattr(model_files, "save_model", save_corrupted_model)
        zoo.train("quadratic", run_dir="run", **options)
    assert checkpoints.read_checkpoint(Path("run/checkpoint.npz")).progress.step == 6
    assert zoo.list_runs("run")[0]["status"] == "interrupted"
    assert_identical_runs(zoo.train(resume="run", verbose=False), zoo.train("quadratic", **options))


def test_a_checkpoint_keeps_metrics_that_are_not_finite():
    progress = checkpoints.Progress(step=1, history=[{"step": 1, "ratio": np.nan, "limit": np.inf}])
    checkpoints.write_checkpoint(Path("checkpoint.npz"), checkpoints.Checkpoint(progress))
    np.testing.assert_equal(checkpoints.read_checkpoint(Path("checkpoint.npz")).progress.history, progress.history)


def get_checkpoint_time():
    path = Path("run/checkpoint.npz")
    return path.stat().st_mtime_ns if path.exists() else 0


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals")
def test_a_run_that_is_stopped_repeatedly_equals_an_uninterrupted_one(uninterrupted):
    rng = random.Random(5)
    process = start("train", "compact", "--recipe", uninterrupted.path / "recipe.toml", "--run-dir", "run")
    wait_for(Path("run/run.json").exists, process)
    process.kill()  # before the first step
    process.communicate()

    for signal_number, status in (
        (signal.SIGKILL, -9),
        (signal.SIGINT, 130),
        (signal.SIGKILL, -9),
        (signal.SIGTERM, 143),
    ):
        before = get_checkpoint_time()
        process = start("train", "--resume", "run", before=FREQUENT_CHECKPOINTS)
        wait_for(lambda before=before: get_checkpoint_time() != before, process)
        assert zoo.list_runs("run")[0]["status"] == "running"
        assert listening(process) == []
        time.sleep(rng.uniform(0, 0.2))
        process.send_signal(signal_number)
        _, errors = finish(process, status)
        assert ("train --resume run" in errors) == (signal_number != signal.SIGKILL)
        assert zoo.list_runs("run")[0]["status"] == "interrupted"

    resumed = zoo.train(resume="run", verbose=False)
    assert_identical_runs(resumed, uninterrupted)


def test_resuming_a_finished_run_says_so_and_changes_nothing(trained, capsys):
    run = trained("quadratic")
    before = contents(run.path)
    assert zoo.train(resume=run.path).metrics == run.metrics
    assert "already finished" in capsys.readouterr().err
    assert contents(run.path) == before


def replace_bytes(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[300] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: replace_bytes(run / "recipe.toml", b"seed = 0", b"seed = 1"), "other settings.*seed"),
        (lambda run: replace_bytes(run / "run.json", b'"format": 1', b'"format": 99'), "format 99"),
        (lambda run: replace_bytes(run / "run.json", b'"fingerprint": "', b'"fingerprint": "0'), "has changed"),
        (lambda run: flip_bit(run / "checkpoint.npz"), "checkpoint.npz is damaged"),
        (lambda run: os.truncate(run / "checkpoint.npz", 1000), "checkpoint.npz is damaged"),
        (lambda run: np.savez(run / "checkpoint.npz", progress=np.array([print], object)), "allow_pickle"),
        (lambda run: (run / "link").symlink_to(Path.cwd()), "holds a link"),
    ],
)
def test_resuming_is_refused_with_the_cause_and_changes_nothing(interrupted, damage, message):
    damage(interrupted)
    before = contents(interrupted)
    with pytest.raises(zoo.InputError, match=message):
        zoo.train(resume=interrupted, verbose=False)
    assert {path: content for path, content in contents(interrupted).items() if path.name != ".lock"} == before


def test_resuming_with_changed_data_is_refused(mnist):
    x, y = mnist.train.x[:100], mnist.train.y[:100]
    zoo.train("softmax", data=(x, y), steps=2, run_dir="run", verbose=False)
    Path("run/metrics.json").unlink()
    for options, message in (
        ({"data": (x, y[::-1])}, "has changed"),
        ({}, "data=\\(x, y\\)"),
        ({"epochs": 3}, "--epochs"),
    ):
        with pytest.raises(zoo.InputError, match=message):
            zoo.train(resume="run", verbose=False, **options)
    assert zoo.train(resume="run", data=(x, y), verbose=False).metrics["steps"] == 2


@pytest.mark.slow
def test_two_processes_cannot_write_one_run(interrupted):
    with runs.lock_directory(interrupted, require_empty=False):
        assert "in use by another process" in finish(start("train", "--resume", interrupted), 2)[1]


def test_a_full_disk_leaves_the_last_good_file(monkeypatch):
    files.write_json(Path("metrics.json"), {"good": True})

    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(zoo.RunError, match="No space left"):
        files.write_json(Path("metrics.json"), {"good": False})
    assert [json.loads(content) for content in contents(".").values()] == [{"good": True}]


def test_runs_stored_in_format_1_open_and_finish(interrupted):
    finished = ROOT / "tests/stored/format-1/finished"
    stored = json.loads((finished / "metrics.json").read_text())
    assert zoo.evaluate(finished)["loss"] == pytest.approx(stored["test"]["loss"], rel=1e-4)
    assert [row["status"] for row in zoo.list_runs(finished.parent)][:2] == ["done", "interrupted"]
    earlier = runs.read_history(interrupted)
    resumed = zoo.train(resume=interrupted, verbose=False)
    assert runs.read_history(interrupted)[: len(earlier)] == earlier
    # Both were the same run. Another CPU rounds differently, so only the same machine gives the same bits.
    assert resumed.metrics["test"]["loss"] == pytest.approx(stored["test"]["loss"], rel=0.01)
