import json
import os
import shutil
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import keras
import pytest
from helpers import CHROMIUM, events, free_ports, listening, wait_for
from tensorboard.plugins.graph import keras_util

import zoo
from zoo import runs
from zoo.system.events import EventWriter, get_event_file_sizes, truncate_event_files


def test_a_run_logs_its_graphs_curves_histograms_image_and_recipe(trained, network):
    run = trained(network)
    train, validation = events(run.path / "train"), events(run.path / "validation")
    by_plugin = {
        plugin: {tag: values for tag, _, event_plugin, values in train if event_plugin == plugin}
        for _, _, plugin, _ in train
    }
    assert any(name.endswith(f"{network}/output/MatMul") for name in by_plugin["graph"][""])
    assert json.loads(by_plugin["graph_keras_model"]["keras"])["config"]["layers"][-1]["name"] == "output"
    assert f'network = "{network}"' in by_plugin["text"]["recipe"].decode()
    assert (
        sum(count for _, _, count in by_plugin["histograms"]["output/kernel"]) == run.network.head.kernel.numpy().size
    )
    test = {tag: values for tag, _, _, values in events(run.path / "test")}
    assert ("fitted_curve" if network == "quadratic" else "confusion_matrix") in test
    assert test["loss" if network == "quadratic" else "calibrated_loss"] == pytest.approx(run.metrics["test"]["loss"])
    assert (run.path / "test" / "projector_config.pbtxt").exists() == (network != "softmax")
    rates = {step: value for tag, step, _, value in train if tag == "learning_rate"}
    assert max(rates.values()) == pytest.approx(runs.read_manifest(run.path).recipe.learning_rate)

    history = runs.read_history(run.path)
    for logged, tag, column in (
        (train, "loss", "loss"),
        (train, "objective", "objective"),
        (validation, "loss", "val_loss"),
    ):
        expected = {int(row["step"]): row[column] for row in history if column in row}
        assert {step: value for name, step, _, value in logged if name == tag} == pytest.approx(expected)
    assert [rates[int(row["step"])] for row in history] == pytest.approx(
        [row["learning_rate"] for row in history], rel=1e-4
    )


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="no Chromium, so the browser test did not run")
def test_tensorboard_draws_the_graph_and_the_curves_in_a_browser(trained):
    from playwright.sync_api import sync_playwright

    (port,) = free_ports(1)
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", str(trained("mlp").path), "--port", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def has_loaded():
        with suppress(OSError), urllib.request.urlopen(f"http://localhost:{port}/data/plugin/graphs/info") as response:
            return "train" in json.load(response)

    wait_for(has_loaded, server)
    assert {address.ip for address in listening(server)} <= {"127.0.0.1", "::1"}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which(CHROMIUM)).new_page()
        page.goto(f"http://localhost:{port}/#graphs&run=train")
        for name in ("mlp", "adam"):
            page.locator(f'tf-graph-scene g.node[data-name="{name}"]').first.wait_for(timeout=60_000)
        page.goto(f"http://localhost:{port}/#scalars")
        page.reload()
        page.locator("tf-scalar-card svg path").first.wait_for(state="attached")


def test_tensorboard_can_draw_a_users_graphs(digits_file):
    def build_model():
        inputs = keras.Input((28, 28, 1))
        features = keras.layers.Flatten(name="flatten")(inputs - 0.5)
        return keras.Model(inputs, keras.layers.Dense(10, name="head")(features), name="shifted")

    run = zoo.train(build_model, data=digits_file, steps=1, verbose=False)
    graphs = {plugin: content for _, _, plugin, content in events(run.path / "train")}
    # This is the conversion by which TensorBoard's server responds to a request for the layer graph.
    nodes = keras_util.keras_model_to_graph_def(json.loads(graphs["graph_keras_model"])).node
    assert [node.name for node in nodes][-2:] == ["shifted/flatten", "shifted/head"]
    assert [list(node.input) for node in nodes[1:]] == [[node.name] for node in nodes[:-1]]

    scopes = {name.partition("/")[0] for name in graphs["graph"] if "/" in name}
    assert {"metrics", "adam"} <= scopes
    metric_names = [name for name in graphs["graph"] if "ArgMax" in name or "AssignVariableOp" in name]
    assert metric_names
    assert [name for name in metric_names if not name.startswith(("metrics/", "adam/"))] == []


def test_a_resumed_run_discards_the_events_after_its_checkpoint_and_appends_to_the_same_file():
    directory = Path("José")
    writer = EventWriter(directory / "train")
    writer.write_scalars({"loss": 1.0}, 1)
    sizes = get_event_file_sizes(directory)
    writer.write_scalars({"loss": 9.0}, 2)
    EventWriter(directory / "validation").write_scalars({"loss": 9.0}, 2)
    truncate_event_files(directory, sizes)
    EventWriter(directory / "train").write_scalars({"loss": 0.5}, 2)
    assert events("José/train") == [("loss", 1, "scalars", 1.0), ("loss", 2, "scalars", 0.5)]
    assert len(list(directory.rglob("*tfevents*"))) == 1
