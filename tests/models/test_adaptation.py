"""The zoo adapts its data and its loss to networks that are written as guides and students write them."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image

import zoo
from zoo import cli, runs
from zoo.data import Schema
from zoo.models import probing
from zoo.models.spec import create_default_spec
from zoo.models.user_code import UserNetwork

pytestmark = pytest.mark.filterwarnings("ignore::zoo.ZooWarning")

HEADER = "import keras\nimport numpy as np\nimport tensorflow as tf\nfrom keras import layers\n"
READER = """
class Reader(keras.Model):
    def __init__(self):
        super().__init__()
        self.body = keras.Sequential([layers.Flatten(), layers.Dense(64, "relu")])
        self.head = layers.Dense(10, {activation})

    def call(self, images):
        return self.head(self.body(images))

    def train_step(self, batch):
        images, labels = batch
        with tf.GradientTape() as tape:
            losses = keras.losses.sparse_categorical_crossentropy(labels, self(images), from_logits={from_logits})
            loss = tf.reduce_mean(losses)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
"""
STEPPER = """
class Stepper(keras.Model):
    def train_step(self, batch):
        images, labels = batch
        with tf.GradientTape() as tape:
            logits = self(images, training=True)
            loss = self.compute_loss(y=labels, y_pred=logits)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        for metric in self.metrics:
            metric.update_state(loss) if metric.name == "loss" else metric.update_state(labels, logits)
        return self.get_metrics_result()

inputs = keras.Input({shape})
model = Stepper(inputs, layers.Dense(10)(layers.Flatten()(inputs)))
"""
TWO_LAYER_SUBCLASS = """
class Net(keras.Model):
    def __init__(self, outputs):
        super().__init__()
        self.hidden, self.head = {hidden}, layers.Dense(outputs)

    def call(self, x):
        return self.head(self.hidden(x))
"""
WEIGHTED_STEP = """
    def train_step(self, data):
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            logits = self(x, training=True)
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(y, logits, sample_weight)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return self.compute_metrics(x, y, logits, sample_weight)
"""


def format_sequential(*stack):
    return f"model = keras.Sequential([{', '.join(stack)}])"


IMAGE_INPUT, DENSE_STACK = "keras.Input((28, 28, 1))", "layers.Flatten(), layers.Dense(64, 'relu'), layers.Dense(10)"
# For each network: its code, a part of the summary, and the least accuracy after one epoch of MNIST.
NETWORKS = {
    "hidden sigmoid": (
        format_sequential("keras.Input((784,))", "layers.Dense(128, 'sigmoid')", "layers.Dense(10)"),
        "returns logits",
        0.92,
    ),
    "flat input and softmax": (
        format_sequential("keras.Input((784,))", "layers.Dense(32, 'relu')", "layers.Dense(10, 'softmax')"),
        "takes inputs of 784, as it declares",
        0.92,
    ),
    "softmax layer": (
        format_sequential(IMAGE_INPUT, "layers.Flatten()", "layers.Dense(10)", "layers.Softmax()"),
        "returns softmax probabilities",
        0.89,
    ),
    "step with its own loss": (
        READER.format(activation="'softmax'", from_logits=False)
        + "        self.tracker.update_state(loss)\n        return {'loss': self.tracker.result()}\n"
        + "\n    def build(self, input_shape):\n        self.tracker = keras.metrics.Mean(name='loss')\n"
        + "\n    @property\n    def metrics(self):\n        return [self.tracker]\n",
        "returns softmax probabilities",
        0.93,
    ),
    "step without metrics": (
        READER.format(activation=None, from_logits=True) + "        return {'loss': loss}\n",
        "returns logits",
        0.93,
    ),
    "step on a functional model": (STEPPER.format(shape=(28, 28, 1)), "returns logits", 0.89),
    "step on a flat functional model": (STEPPER.format(shape=(784,)), "takes inputs of 784", 0.89),
    "rescaled": (
        format_sequential(IMAGE_INPUT, "layers.Rescaling(1 / 255)", DENSE_STACK),
        "takes pixels from 0 to 255, as it scales them down itself",
        0.93,
    ),
    # Nothing in it scales the pixels down again, which costs accuracy in stock Keras too.
    "random brightness": (
        format_sequential(IMAGE_INPUT, "layers.RandomBrightness(0.2)", DENSE_STACK),
        "takes pixels from 0 to 255, as its layer random_brightness has value_range=(0, 255)",
        0.7,
    ),
    "random brightness, rescaled": (
        format_sequential(IMAGE_INPUT, "layers.RandomBrightness(0.2)", "layers.Rescaling(1 / 255)", DENSE_STACK),
        "takes pixels from 0 to 255, as it scales them down itself",
        0.92,
    ),
    "needs a flat input": (TWO_LAYER_SUBCLASS.format(hidden="layers.Dense(32, 'relu')"), "takes inputs of 784", 0.92),
    "no channel axis": (TWO_LAYER_SUBCLASS.format(hidden="layers.GRU(16)"), "takes inputs of 28x28,", 0.5),
    "stock augmentation": (
        format_sequential(IMAGE_INPUT, "layers.RandomRotation(0.02)", "layers.Flatten()", "layers.Dense(10)"),
        "takes pixels from 0 to 1",
        0.89,
    ),
    "adapted normalization": (
        "normalization = layers.Normalization(axis=None)\n"
        "normalization.adapt(np.random.default_rng(0).normal(0.5, 0.05, (64, 28, 28, 1)))\n"
        + format_sequential(IMAGE_INPUT, "normalization", "layers.Flatten()", "layers.Dense(10)"),
        "takes pixels from 0 to 1",
        0.85,
    ),
    "shared layer": (
        "shared, inputs = layers.Dense(32, 'relu'), keras.Input((28, 28, 1))\n"
        "block = keras.Sequential([keras.Input((32,)), shared])\n"
        "model = keras.Model(inputs, layers.Dense(10)(shared(block(layers.Dense(32)(layers.Flatten()(inputs))))))",
        "returns logits",
        0.9,
    ),
    "wrapper instance": (
        "class Wrapper(keras.Model):\n"
        "    def __init__(self, backbone):\n        super().__init__()\n        self.backbone = backbone\n\n"
        "    def call(self, images):\n        return self.backbone(images)\n\n"
        "model = Wrapper(keras.Sequential([layers.Flatten(), layers.Dense(10)]))",
        "returns logits",
        0.89,
    ),
}


def write_network(code):
    Path("mine.py").write_text(HEADER + code)
    return "mine.py"


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_learns_mnist_as_written_and_scores_the_same_from_its_saved_run(name, capsys):
    code, note, min_accuracy = NETWORKS[name]
    run = zoo.train(write_network(code), epochs=1)
    assert note in " ".join(capsys.readouterr().err.split())
    assert run.metrics["test"]["accuracy"] > min_accuracy
    history = runs.read_history(run.path)
    assert all(row["loss"] > 0 for row in history)
    assert history[-1]["val_accuracy"] == pytest.approx(run.metrics["validation"]["accuracy"], abs=1e-3)

    Path("mine.py").unlink()
    assert zoo.evaluate(run.path)["loss"] == pytest.approx(run.metrics["test"]["loss"], rel=1e-5)
    assert zoo.export(run.path, "keras", "exported.keras")["largest_difference"] < 1e-4


def build_functional(transform, **input_arguments):
    inputs = keras.Input((8, 8, 3), **input_arguments)
    return keras.Model(inputs, layers.Dense(3)(layers.Flatten()(transform(inputs))))


def probe_images(network):
    schema = Schema(kind="images", shape=(8, 8, 3), classes=("a", "b", "c"))
    return probing.probe_network(lambda: network, UserNetwork(definition=network), create_default_spec(schema), schema)[
        1
    ]


@pytest.mark.parametrize(
    ("build_network", "pixel_range"),
    [
        pytest.param(lambda: build_functional(lambda x: 2 * x - 1), 1, id="to -1..1"),
        pytest.param(lambda: build_functional(layers.RandomContrast(0.1)), 1, id="contrast"),
        pytest.param(lambda: build_functional(layers.RandomBrightness(0.1, (0, 1))), 1, id="brightness of 0..1"),
        pytest.param(lambda: build_functional(lambda x: layers.Dense(2)(x) / 255), 1, id="division after weights"),
        pytest.param(lambda: build_functional(lambda x: 255 * x / 127.5), 1, id="up and down again"),
        pytest.param(lambda: build_functional(layers.Lambda(lambda x: x / 255)), 255, id="lambda"),
        pytest.param(lambda: build_functional(layers.Rescaling(1 / 127.5, -1)), 255, id="rescaling"),
        pytest.param(lambda: build_functional(layers.RandomBrightness(0.1)), 255, id="brightness"),
        pytest.param(lambda: build_functional(keras.applications.mobilenet_v2.preprocess_input), 255, id="mobilenet"),
        pytest.param(lambda: build_functional(keras.applications.resnet50.preprocess_input), 255, id="resnet"),
        pytest.param(lambda: build_functional(layers.Normalization(None, 33.0, 6000.0)), 255, id="normalization"),
        pytest.param(lambda: build_functional(layers.Identity(), dtype="uint8"), 255, id="uint8 input"),
    ],
)
def test_the_pixel_range_follows_what_the_network_does_with_its_input(build_network, pixel_range):
    assert probe_images(build_network()).pixel_range == pixel_range


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ((192,), (192,)),
        ((64,), (64,)),
        ((8, 8), (8, 8)),
        ((20, 10, 1), (20, 10, 1)),
        ((3, 12, 12), (3, 12, 12)),
        ((None, None, 3), (8, 8, 3)),
    ],
)
def test_images_arrive_in_the_shape_that_the_network_declares(declared, expected):
    pooling = layers.GlobalAveragePooling2D() if None in declared else layers.Flatten()
    assert probe_images(keras.Sequential([keras.Input(declared), pooling, layers.Dense(3)])).input_shape == expected


def test_pixel_range_and_image_size_override_what_is_inferred(digits_file, mnist, capsys):
    def build_network():
        return keras.Sequential([layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(10)])

    run = zoo.train(build_network, data=digits_file, steps=1, calibrate=False, pixel_range=1, image_size=[14, 7])
    assert "takes pixels from 0 to 1, as pixel_range says" in capsys.readouterr().err
    x = mnist.test.x[:4] / np.float32(255)
    np.testing.assert_allclose(zoo.load(run.path)(x), run.network(layers.Resizing(14, 7)(x)), atol=1e-6)


@pytest.fixture
def shapes_directory():
    rng = np.random.default_rng(0)
    for index in range(20):
        (directory := Path("shapes", ("round", "square")[index % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (120, 120, 3), np.uint8)).save(directory / f"{index}.png")
    return "shapes"


def test_num_classes_receives_the_class_count_and_files_are_read_at_the_declared_size(shapes_directory):
    code = """
def build_network(num_classes=10):
    stack = [layers.Conv2D(2, 3, 8), layers.Flatten(), layers.Dense(num_classes)]
    return keras.Sequential([keras.Input((96, 96, 3)), *stack])
"""
    run = zoo.train(write_network(code), data=shapes_directory, steps=1, verbose=False)
    assert (run.model.input_shape, run.network.output_shape) == ((None, 96, 96, 3), (None, 2))
    assert zoo.evaluate(run.path)["loss"] == pytest.approx(run.metrics["test"]["loss"])
    assert zoo.predict(run.path, "shapes/round/0.png")[0]["probabilities"].keys() == {"round", "square"}


@pytest.mark.slow
def test_image_size_sets_the_size_at_which_files_are_read(shapes_directory):
    run = zoo.train("softmax", data=shapes_directory, image_size=80, steps=1, verbose=False)
    assert json.loads((run.path / "data.json").read_text())["shape"] == [80, 80, 3]


def test_one_sigmoid_gives_the_probabilities_of_both_classes():
    x = np.random.default_rng(0).normal(size=(200, 2))
    network = write_network(format_sequential("layers.Dense(16, 'relu')", "layers.Dense(1, 'sigmoid')"))
    run = zoo.train(network, data=(x, np.where(x[:, 0] > 0, "+", "-")), steps=60, learning_rate=0.05, verbose=False)
    predictions = zoo.predict(run.path, np.array([[2.0, 0], [-2, 0]]))
    assert [row["label"] for row in predictions] == ["+", "-"]
    assert [row["probabilities"]["+"] + row["probabilities"]["-"] for row in predictions] == pytest.approx([1, 1])


def test_class_weights_reach_the_loss_of_a_custom_step():
    x, y = np.random.default_rng(0).normal(size=(1000, 2)), (np.arange(1000) % 10 == 0).astype(int)
    network = write_network(TWO_LAYER_SUBCLASS.format(hidden="layers.Dense(4, 'relu')") + WEIGHTED_STEP)
    options = {"steps": 100, "learning_rate": 0.05, "calibrate": False, "early_stopping": 0, "verbose": False}
    run = zoo.train(network, data=(x, y), class_weights="balanced", **options)
    # The features are noise, so without weights the probability would be the class's frequency, 0.1.
    assert np.mean(keras.ops.softmax(run.model(x))[:, 1]) == pytest.approx(0.5, abs=0.06)


def test_the_summary_names_the_momentum_of_a_batch_normalization_that_lags(digits_file, capsys):
    network = write_network(format_sequential("layers.Flatten()", "layers.BatchNormalization()", "layers.Dense(10)"))
    assert cli.main(["train", network, "--data", str(digits_file), "--steps", "10"]) == 0
    assert "momentum=0.99 left 90%" in capsys.readouterr().out


def test_an_embedding_receives_a_tables_integers_exactly():
    x = np.random.default_rng(0).integers(0, 50, (600, 3))
    network = keras.Sequential([layers.Embedding(50, 2), layers.Flatten(), layers.Dense(1, "sigmoid")])
    run = zoo.train(network, data=(x, x[:, 0] % 2), steps=100, learning_rate=0.1, calibrate=False, verbose=False)
    assert run.metrics["test"]["accuracy"] > 0.95
    actual = [row["probabilities"]["1"] for row in zoo.predict(run.path, x)]
    np.testing.assert_allclose(actual, np.ravel(run.network(x)), atol=1e-5)
    assert zoo.export(run.path, "keras", "exported.keras")["largest_difference"] < 1e-4
