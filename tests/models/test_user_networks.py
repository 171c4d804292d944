import itertools
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT, events

import zoo
from zoo import cli
from zoo.recipes import catalog

HEADER = "import keras\nimport tensorflow as tf\nfrom keras import layers\n"
STYLES = {
    "sequential": """
def build_network(outputs, width=8):
    return keras.Sequential([layers.Flatten(), layers.Dense(width, "relu"), layers.Dropout(0.2), layers.Dense(outputs)])
""",
    "functional": """
def build_network():
    inputs = keras.Input((784,))
    return keras.Model(inputs, layers.Dense(10, "softmax")(inputs))

if __name__ == "__main__":
    build_network().fit(None)
""",
    "subclass": """
class Block(keras.Model):  # a block of the network, and no candidate for it
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(8)

    def call(self, x):
        return x + self.dense(x)

class Net(keras.Model):
    def __init__(self, outputs):
        super().__init__()
        self.first, self.block, self.last = layers.Conv2D(8, 7, 7), Block(), layers.Dense(outputs)

    def call(self, x, training=False):
        return self.last(keras.ops.reshape(self.block(self.first(x)), (-1, 128)))
""",
    "custom step": """
class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.last = layers.Dense(10)

    def call(self, x):
        return self.last(tf.reshape(x, (-1, 784)))

    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            outputs = self(x)
            loss = self.compute_loss(y=y, y_pred=outputs)
        self.optimizer.apply(tape.gradient(loss, [self.last.kernel]), [self.last.kernel])
        for metric in self.metrics:
            metric.update_state(loss) if metric.name == "loss" else metric.update_state(y, outputs)
        return {metric.name: metric.result() for metric in self.metrics}
""",
}
AUTOENCODER = """
encoder, decoder = layers.Conv2D(4, 3, 2, "same"), layers.Conv2DTranspose(1, 3, 2, "same", activation="sigmoid")
model = keras.Sequential([keras.Input((28, 28, 1)), encoder, decoder])
"""
TRAINS_IN_A_LOOP = """
model, optimizer = keras.Sequential([layers.Flatten(), layers.Dense(10)]), keras.optimizers.SGD()
with tf.GradientTape() as tape:
    loss = tf.reduce_sum(model(tf.ones((1, 28, 28, 1))))
optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
"""
MONTE_CARLO_DROPOUT = """
inputs = keras.Input((784,))
outputs = layers.Dense(10)(layers.Dropout(0.5)(inputs, training=True))
model = keras.Model(inputs, outputs)
"""
TRAINS_ON_IMPORT = """
model = keras.Sequential([keras.Input((28, 28, 1)), layers.Flatten(), layers.Dense(10)])
model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(tf.zeros((2, 28, 28, 1)), tf.zeros(2), verbose=0)
"""
pytestmark = pytest.mark.filterwarnings("ignore::zoo.ZooWarning")


def write_network(code):
    Path("mine.py").write_text(HEADER + code)
    return "mine.py"


def train(network, data, **options):
    return zoo.train(network, data=data, verbose=False, **{"steps": 40, "batch_size": 32} | options)


@pytest.mark.slow
@pytest.mark.parametrize("style", ["sequential", "functional", "subclass"])
def test_a_model_of_stock_layers_trains_and_then_loads_without_its_file(style, digits_file, mnist):
    run = train(write_network(STYLES[style]), digits_file, learning_rate=0.02)
    assert run.path.parent == Path("logs/mine")
    assert run.metrics["test"]["accuracy"] > 0.5
    assert {"graph", "graph_keras_model"} <= {plugin for _, _, plugin, _ in events(run.path / "train")}
    Path("mine.py").unlink()
    assert zoo.evaluate(run.path)["loss"] == pytest.approx(run.metrics["test"]["loss"], rel=1e-5)
    labels = [int(row["label"]) for row in zoo.predict(run.path, mnist.test.x[:9])]
    assert labels == np.argmax(run.model(mnist.test.x[:9] / 255), axis=1).tolist()
    assert zoo.export(run.path, "keras", "out.keras")["largest_difference"] < 1e-4


def test_a_custom_step_is_used_and_code_is_taken_only_from_the_user(digits_file, capsys):
    run = train(write_network(STYLES["custom step"]), digits_file)
    assert not run.network.last.bias.numpy().any()  # its step leaves the bias alone
    assert zoo.evaluate(run)["loss"] == pytest.approx(run.metrics["test"]["loss"])
    shutil.copy("mine.py", run.path)
    assert cli.main(["evaluate", str(run.path)]) == 2
    assert "--network mine.py" in capsys.readouterr().err
    assert cli.main(["evaluate", str(run.path), "--network", "mine.py", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["loss"] == pytest.approx(run.metrics["test"]["loss"])
    assert zoo.export(run.path, "savedmodel", "served", network="mine.py")["largest_difference"] < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("style", ["sequential", "custom step"])
def test_resuming_takes_the_file_again_and_is_exact(style, digits_file, monkeypatch):
    class Crash(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            if int(self.model.optimizer.iterations) == 26:  # the last step of the second epoch, on a short batch
                raise KeyboardInterrupt

    uninterrupted = train(write_network(STYLES[style]), digits_file)
    monkeypatch.setattr("zoo.runs.checkpoints.INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train("mine.py", digits_file, run_dir="run", callbacks=[Crash()])
    with pytest.raises(zoo.InputError, match=r"mine\.py --resume run"):
        zoo.train(resume="run")
    resumed = zoo.train("mine.py", resume="run", verbose=False)
    assert all(map(np.array_equal, resumed.model.get_weights(), uninterrupted.model.get_weights(), strict=False))


@pytest.mark.slow
def test_python_takes_a_function_for_several_seeds_and_leaves_a_given_model_as_it_is(digits_file):
    def build_small(outputs, width=4):
        return keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(width), keras.layers.Dense(outputs)])

    first, second = train(build_small, digits_file, seeds=2, width=5, steps=2)
    assert (first.metrics["parameters"], first.metrics["network"]) == (785 * 5 + 60, "build_small()")
    assert [layer.name for layer in second.network.layers] == ["flatten", "dense", "dense_1"]
    assert not np.array_equal(first.network.get_weights()[0], second.network.get_weights()[0])

    before = first.network.get_weights()
    run = train(first.network, digits_file, steps=1, learning_rate=1e-6)
    assert all(map(np.array_equal, first.network.get_weights(), before, strict=False))
    assert 0 < np.abs(run.network.get_weights()[0] - before[0]).max() < 1e-5


@pytest.mark.slow
def test_a_users_regression_predicts_in_the_targets_units_despite_outliers():
    x = np.random.default_rng(0).normal(size=(300, 2))
    x[::100, 1] = 1e9
    run = train(
        lambda: keras.Sequential([keras.layers.Dense(1)]), (x, 100 * x[:, 0] + 500), steps=200, learning_rate=0.1
    )
    assert zoo.predict(run.path, np.array([[1.0, 0.0]]))[0]["value"] == pytest.approx(600, rel=0.01)


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [
        ("def build_network(:", "", "mine.py, line 4: `def build_network(:`: SyntaxError"),
        (
            "def build_network():\n    return keras.Sequential([layers.Dens(3)])",
            "",
            "mine.py, line 5: `return keras.Seq",
        ),
        (STYLES["subclass"].replace("128", "127"), "", "(-1, 127)))`"),
        (
            STYLES["functional"].replace("10,", "7,"),
            "",
            "outputs of shape (N, 7), and the data needs one output for each",
        ),
        (STYLES["functional"].replace("784", "101"), "", "cannot take inputs of 28x28x1"),
        (STYLES["functional"].replace("inputs, layers", "[inputs, keras.Input((2,))], layers"), "", "2 inputs"),
        (AUTOENCODER, "", "reconstructs its input, like an autoencoder, and `zoo train` predicts"),
        (AUTOENCODER, "", "examples/autoencoder.py"),
        (TRAINS_ON_IMPORT, "", 'under `if __name__ == "__main__":`'),
        (STYLES["sequential"] + STYLES["subclass"], "", "several networks: Net, build_network"),
        (STYLES["sequential"], "--set depth=2", "its arguments are outputs, width"),
        (STYLES["sequential"].replace("return ", ""), "", "`return` missing"),
        (TRAINS_IN_A_LOOP, "", "Put `fit` or the training loop under"),
        ("raise SystemExit(3)", "", "exits with status 3 while it is imported"),
        (MONTE_CARLO_DROPOUT, "", "returns other outputs for the same input with training=False"),
        (MONTE_CARLO_DROPOUT.replace("inputs, outputs", "inputs, {'y': outputs}"), "", "Return a single tensor"),
        ("x = 1", "", "no keras.Model subclass"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_in_the_file_is_named_before_training(code, options, message, digits_file, capsys):
    assert cli.main(["train", write_network(code), "--data", str(digits_file), *options.split()]) == 2
    error = capsys.readouterr().err.splitlines()[-1]
    assert message in error
    assert str(ROOT / "zoo") not in error
    assert not Path("logs").exists()


def test_eager_lets_print_show_numbers_and_a_fault_in_the_step_shows_its_line(digits_file, capsys):
    code = STYLES["custom step"].replace("x, y = data", "x, y = data\n        print('labels', len(y.numpy()))")
    arguments = ["train", write_network(code), "--data", str(digits_file), "--steps", "2", "--json"]
    assert cli.main(arguments) == 2
    assert "line 15: `print('labels'" in capsys.readouterr().err
    assert cli.main([*arguments, "--eager"]) == 0
    output, errors = capsys.readouterr()
    assert (json.loads(output)["environment"]["execution"], errors.count("labels 125")) == ("eager", 2)


SUBCLASS_OF_SOFTMAX = """
from zoo.networks import Softmax

class Edited(Softmax):
    def train_step(self, data):
        return super().train_step(data) | {"marker": tf.constant(7.0)}
"""


def test_a_subclass_of_a_zoo_network_takes_its_recipes(digits_file):
    options = {"recipe": "tutorial", "steps": 6, "batch_size": 31}  # 403 examples make 13 whole batches
    expected = train("softmax", digits_file, **options)
    run = train(write_network(SUBCLASS_OF_SOFTMAX), digits_file, **options)
    assert (type(run.network).__name__, run.metrics["recipe"]) == ("Edited", "tutorial")
    assert run.metrics["last_report"] == {"marker": 7}
    for actual_weight, expected_weight in zip(run.network.get_weights(), expected.network.get_weights(), strict=True):
        np.testing.assert_allclose(actual_weight, expected_weight, atol=1e-5)
    assert zoo.evaluate(run.path)["loss"] == pytest.approx(expected.metrics["test"]["loss"], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["mlp", "cnn", "compact"])
def test_a_subclass_that_needs_its_code_keeps_the_recipes_layers(network, digits_file):
    code = f"""
from zoo.networks import {catalog.entry(network).class_name} as _Base

class Edited(_Base):
    def call(self, x, training=None):
        return super().call(tf.identity(x), training=training)
"""
    options = {"steps": 3, "batch_size": 31, "precision": "float32", "hidden": 8}
    expected, run = train(network, digits_file, **options), train(write_network(code), digits_file, **options)
    assert (run.path / "model.weights.h5").exists()
    assert run.metrics["parameters"] == expected.metrics["parameters"]
    assert zoo.evaluate(run.path, network="mine.py")["loss"] == pytest.approx(
        expected.metrics["test"]["loss"], rel=1e-2
    )


def test_a_model_that_saves_with_other_outputs_leaves_an_unfinished_run_with_its_checkpoint(digits_file):
    offsets = itertools.count()

    class Shifted(keras.Sequential):
        def __init__(self):
            super().__init__([keras.layers.Flatten(), keras.layers.Dense(10)])
            self.offset = next(offsets)  # state outside the weights, which differs in each instance

        def call(self, x):
            return tf.add(super().call(x), self.offset)

    with pytest.raises(zoo.RunError, match="outputs differ"):
        train(Shifted, digits_file, steps=1, run_dir="run")
    assert Path("run/checkpoint.npz").exists()
    assert not Path("run/metrics.json").exists()


def test_a_scripts_argument_parser_takes_its_defaults(digits_file, monkeypatch):
    code = """
import argparse

parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int, default=3)
model = keras.Sequential([layers.Flatten(), layers.Dense(parser.parse_args().width), layers.Dense(10)])
"""
    monkeypatch.setattr("sys.argv", ["zoo", "train", "mine.py"])
    assert train(write_network(code), digits_file, steps=1).metrics["parameters"] == 785 * 3 + 40
