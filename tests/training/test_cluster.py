import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, finish, free_ports, run_json, start, wait_for, weights

import zoo
from zoo import cli, runs

pytestmark = pytest.mark.slow
FREQUENT_CHECKPOINTS = "from zoo.runs import checkpoints; checkpoints.INTERVAL_SECONDS = 0.05"


def start_workers(*commands, timeout_seconds=60, before=""):
    """Start a worker on loopback for each command, or none for a None. Return them with their addresses."""
    addresses = [f"127.0.0.1:{port}" for port in free_ports(len(commands))]
    processes = []
    for index, arguments in enumerate(commands):
        config = json.dumps({"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}})
        environment = {"TF_CONFIG": config, "ZOO_CLUSTER_TIMEOUT": str(timeout_seconds)}
        processes.append(arguments and start("train", *arguments, before=before, **environment))
    return processes, addresses


def assert_same_run(directory, expected_run, approximate_columns):
    for actual, expected in zip(weights(directory), expected_run.model.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
    histories = runs.read_history(Path(directory)), runs.read_history(expected_run.path)
    for actual, expected in zip(*histories, strict=True):
        assert actual.keys() == expected.keys()
        # Replicas pad the last validation batch, which then weighs 129 instead of 128 in this mean of batches.
        assert actual["val_objective"] == pytest.approx(expected["val_objective"], rel=1e-3)
        names = expected.keys() - {"val_objective", *approximate_columns}
        # The absolute tolerance is for metrics near zero, whose relative rounding error is large.
        assert {name: actual[name] for name in names} == pytest.approx(
            {name: expected[name] for name in names}, rel=1e-4, abs=1e-4
        )


USER_NETWORK = """
import keras

def build_model(outputs):
    dense = keras.layers.Dense(16, "tanh", kernel_regularizer=keras.regularizers.L2(0.01))
    model = keras.Sequential([keras.layers.Flatten(), dense, keras.layers.Dense(outputs)])
    {compile_call}
    return model
"""
COMPILE_CALL = "model.compile(keras.optimizers.SGD(0.05), keras.losses.SparseCategoricalCrossentropy(True))"
MLP_OPTIONS = {"hidden": [16], "epsilon": 1e-4}
# For a user's network, only several replicas pad the short batch, which then has more weight in these means.
TRAINING_MEANS = {"loss", "objective", "accuracy"}


@pytest.mark.parametrize(
    ("network", "options", "approximate_columns"),
    [
        ("mlp", MLP_OPTIONS | {"log_gradient_norm": True}, set()),
        ("mlp", MLP_OPTIONS | {"optimizer": "sgd", "loss_reduction": "sum"}, set()),
        ("mlp", MLP_OPTIONS | {"class_weights": {"3": 5, "8": 0.5}}, set()),
        ("plain.py", {"epsilon": 1e-4}, {"objective"}),
        ("compiled.py", {"class_weights": {"3": 5, "8": 0.5}}, TRAINING_MEANS),
    ],
    ids=["mean", "sum", "class weights", "user network", "compiled network with class weights"],
)
def test_workers_and_devices_match_one_process_with_an_uneven_last_batch(mnist, network, options, approximate_columns):
    Path("plain.py").write_text(USER_NETWORK.format(compile_call=""))
    Path("compiled.py").write_text(USER_NETWORK.format(compile_call=COMPILE_CALL))
    # 403 examples in batches of 67 leave a last batch of one, and neither splits evenly in two. Nor do 257 to validate.
    x, y = mnist.train
    splits = {"train": slice(403), "val": slice(500, 757), "test": slice(800, 1101)}
    np.savez(
        "digits.npz",
        **{f"{name}_{split}": array[rows] for split, rows in splits.items() for name, array in (("x", x), ("y", y))},
    )
    single = zoo.train(network, data="digits.npz", epochs=2, batch_size=67, report_every=7, verbose=False, **options)
    arguments = [network, "--recipe", single.path / "recipe.toml"]

    metrics = run_json("train", *arguments, "--devices", 2, "--run-dir", "devices")
    assert (metrics["environment"]["replicas"], metrics["test"]["examples"]) == (2, 301)
    assert_same_run("devices", single, approximate_columns)

    processes, _ = start_workers(
        [*arguments, "--json", "--run-dir", "chief"], [*arguments, "--json", "--run-dir", "other"]
    )
    first, second = (json.loads(finish(process)[0]) for process in processes)
    assert first == second
    assert (first["environment"]["replicas"], first["test"]["examples"]) == (2, 301)
    assert_same_run("chief", single, approximate_columns)
    assert not Path("other").exists()


def test_replicas_draw_different_dropout_masks():
    script = """
import zoo, numpy as np, tensorflow as tf
from zoo.training.distributed import create_local_strategy
from zoo.layers import Dropout
strategy = create_local_strategy(2)
with strategy.scope():
    layer = Dropout(0.5)
masks = tf.function(lambda: strategy.run(lambda: layer(tf.ones((1, 1000)), training=True)))()
print(np.mean(np.equal(*strategy.experimental_local_results(masks))))
"""
    agreement = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, check=True).stdout
    assert 0.4 < float(agreement) < 0.6


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals")
def test_a_dead_worker_is_named_sigterm_saves_and_the_run_ends_like_an_uninterrupted_one(digits_file):
    Path("small.toml").write_text(
        "filters = [4, 8]\nhidden = [16]\ndropout = 0.2\nreport_every = 25\nsteps = 120\nbatch_size = 32"
    )
    arguments = ["compact", "--recipe", "small.toml", "--data", digits_file, "--run-dir"]
    for process in start_workers([*arguments, "uninterrupted"], [*arguments, "uninterrupted"])[0]:
        finish(process)

    checkpoint = Path("run/checkpoint.npz")
    (chief, other), addresses = start_workers([*arguments, "run"], [*arguments, "run"], before=FREQUENT_CHECKPOINTS)
    wait_for(checkpoint.exists, chief, other)
    other.kill()
    assert f"Lost worker 1 ({addresses[1]})" in finish(chief, 1)[1]

    written = checkpoint.stat().st_mtime_ns
    (chief, other), _ = start_workers(["--resume", "run"], ["--resume", "run"], before=FREQUENT_CHECKPOINTS)
    wait_for(lambda: checkpoint.stat().st_mtime_ns != written, chief, other)
    other.send_signal(signal.SIGTERM)
    assert all("--resume run" in finish(process, 143)[1] for process in (chief, other))

    for process in start_workers(["--resume", "run"], ["--resume", "run"])[0]:
        finish(process)
    assert all(map(np.array_equal, weights("run"), weights("uninterrupted"), strict=True))


@pytest.mark.parametrize("absent", [0, 1])
def test_a_worker_that_never_arrives_is_named(absent):
    processes, addresses = start_workers(
        *[None if index == absent else ["quadratic"] for index in range(2)], timeout_seconds=3
    )
    assert f"worker {absent} ({addresses[absent]}) did not arrive within 3 s" in finish(processes[1 - absent], 1)[1]
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("other", "setting"), [(["--learning-rate", 0.5], "learning_rate"), (["--data", "mnist"], "data")]
)
def test_workers_whose_jobs_differ_are_all_refused(digits_file, other, setting):
    arguments = ["softmax", "--data", digits_file, "--steps", 5]
    for process in start_workers(arguments, [*arguments, *other])[0]:
        assert f"differs from the chief in {setting}" in finish(process, 2)[1]
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "config",
    [
        "{not json",
        '{"cluster": {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}}',
        '{"cluster": {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}, "task": {"type": "worker", "index": 2}}',
        '{"cluster": {"worker": ["127.0.0.1", "127.0.0.1:2"]}, "task": {"type": "worker", "index": 0}}',
        '{"cluster": {"worker": ["127.0.0.1:1", "127.0.0.1:1"]}, "task": {"type": "worker", "index": 0}}',
        '{"cluster": {"worker": ["127.0.0.1:1"], "ps": ["127.0.0.1:2"]}, "task": {"type": "worker", "index": 0}}',
    ],
)
def test_a_malformed_tf_config_is_refused(config, monkeypatch, capsys):
    monkeypatch.setenv("TF_CONFIG", config)
    assert cli.main(["train", "quadratic"]) == 2
    assert "TF_CONFIG" in capsys.readouterr().err


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals")
def test_a_worker_that_falls_silent_is_named():
    arguments = ["quadratic", "--steps", 10**6, "--run-dir", "run"]
    (chief, other), addresses = start_workers(arguments, arguments, timeout_seconds=15)
    wait_for(Path("run/history.csv").exists, chief, other)
    other.send_signal(signal.SIGSTOP)
    assert f"Lost worker 1 ({addresses[1]})" in finish(chief, 1)[1]
