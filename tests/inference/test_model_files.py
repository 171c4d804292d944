"""A .keras or .h5 file that stock Keras saved works wherever a run does."""

import json
import shutil
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from PIL import Image

import zoo
from zoo import cli
from zoo.inference import formats

NO_UPDATE = {"steps": 1, "learning_rate": 1e-30, "weight_decay": 0, "calibrate": False, "verbose": False}


@pytest.fixture(scope="module", params=[("model.keras", 1), ("model.h5", 255)], ids=lambda pair: pair[0])
def saved_model(request, mnist, tmp_path_factory):
    """A least-squares classifier of digits: its file, and a function from uint8 images to its probabilities."""
    filename, pixel_range = request.param
    x, y = mnist.train.x[:5000].reshape(-1, 784) / 255, np.eye(10)[mnist.train.y[:5000]]
    kernel = 10 * np.linalg.solve(x.T @ x + 10 * np.eye(784), x.T @ y) / pixel_range
    model = keras.Sequential([keras.Input((28, 28)), layers.Flatten(), layers.Dense(10, "softmax")])
    model.set_weights([kernel, np.zeros(10)])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.save(path := tmp_path_factory.mktemp("models") / filename)
    return path, lambda images: model(images[..., 0] * np.float32(pixel_range / 255)).numpy()


def get_probabilities(predictions):
    return [list(row["probabilities"].values()) for row in predictions]


def test_a_file_predicts_arrays_and_reads_handwriting(saved_model, mnist):
    path, predict = saved_model
    x = mnist.test.x[:9]
    np.testing.assert_allclose(get_probabilities(zoo.predict(path, x)), predict(x), atol=1e-5)
    page = Image.fromarray(255 - np.hstack(x[[0, 3], ..., 0])).resize((280, 140))
    assert zoo.predict(path, page)[0]["label"] == "70"


def test_a_file_evaluates_on_the_data_that_is_given(saved_model, mnist, capsys):
    path, predict = saved_model
    assert cli.main(["evaluate", str(path), "--data", "mnist", "--json"]) == 0
    expected = np.mean(predict(mnist.test.x).argmax(axis=1) == mnist.test.y)
    assert json.loads(capsys.readouterr().out)["accuracy"] == pytest.approx(expected)
    with pytest.raises(zoo.InputError, match="--data"):
        zoo.evaluate(path)


@pytest.mark.parametrize("format_name", formats.FORMATS)
def test_a_file_exports(saved_model, format_name, mnist):
    path, predict = saved_model
    zoo.export(path, format_name, "exported.keras")
    x = mnist.test.x[:5]
    actual = formats.FORMATS[format_name][1](Path("exported.keras"))(x / np.float32(255))
    np.testing.assert_allclose(actual, predict(x), atol=1e-5)


@pytest.mark.slow
def test_a_file_is_a_starting_point_that_the_run_outlives(saved_model, digits_file, mnist):
    path, predict = saved_model
    run = zoo.train(start_from=shutil.copy(path, "."), data=digits_file, **NO_UPDATE)
    Path(path.name).unlink()
    x = mnist.test.x[:5]
    np.testing.assert_allclose(tf.nn.softmax(zoo.load(run.path)(x / np.float32(255))), predict(x), atol=1e-5)
    assert zoo.evaluate(run.path)["loss"] == pytest.approx(run.metrics["test"]["loss"])
    continued = zoo.train(start_from=run.path, **NO_UPDATE)
    assert continued.metrics["test"] == pytest.approx(run.metrics["test"], rel=1e-4)


@pytest.mark.slow
def test_a_run_that_started_from_a_file_resumes_without_it(saved_model, digits_file, monkeypatch):
    class Crash(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            if int(self.model.optimizer.iterations) == 7:
                raise KeyboardInterrupt

    path = Path(shutil.copy(saved_model[0], "."))
    options = {"start_from": path, "data": digits_file, "steps": 12, "verbose": False}
    expected = zoo.train(**options)
    monkeypatch.setattr("zoo.runs.checkpoints.INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        zoo.train(run_dir="run", callbacks=[Crash()], **options)
    path.unlink()
    resumed = zoo.train(resume="run", verbose=False)
    assert all(map(np.array_equal, resumed.model.get_weights(), expected.model.get_weights(), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_file_gets_a_new_head_for_other_classes_and_keeps_its_body(is_nested):
    stack = [layers.Dense(4), layers.Dense(5), layers.Softmax()]
    stack = [keras.Sequential(stack)] if is_nested else stack
    model = keras.Sequential([keras.Input((8, 8, 1)), layers.Flatten(), *stack])
    model.save("five.keras")
    data = (np.random.default_rng(0).integers(0, 256, (60, 8, 8), np.uint8), np.arange(60) % 3)
    run = zoo.train(start_from="five.keras", data=data, freeze=True, steps=2, verbose=False)
    assert run.network.output_shape == (None, 3)
    assert all(map(np.array_equal, run.network.get_weights()[:2], model.get_weights()[:2], strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("activation", [None, "sigmoid"])
def test_a_file_for_rows_takes_a_tables_columns_in_order_and_unscaled(activation):
    model = keras.Sequential([keras.Input((2,)), layers.Dense(1, activation)])
    model.set_weights([np.array([[0.01], [-0.5]]), np.zeros(1)])
    model.save("rows.keras")
    x = np.random.default_rng(0).normal([500, 10], [100, 2], (100, 2)).round(2)
    outputs = np.asarray(model(x))[:, 0]
    y = np.where(outputs > 0.5, "yes", "no") if activation else outputs
    lines = [f"{width},{height},{target}" for (width, height), target in zip(x, y, strict=True)]
    Path("table.csv").write_text("\n".join(["width,height,target", *lines]))

    actual = [row["probabilities"]["1"] if activation else row["value"] for row in zoo.predict("rows.keras", x)]
    np.testing.assert_allclose(actual, outputs, atol=1e-5)
    assert zoo.evaluate("rows.keras", "table.csv")["accuracy" if activation else "r2"] == pytest.approx(1)
    run = zoo.train(start_from="rows.keras", data="table.csv", **NO_UPDATE)
    assert run.metrics["test"]["accuracy" if activation else "r2"] == pytest.approx(1)
    assert zoo.evaluate(run.path)["examples"] == run.metrics["test"]["examples"]


def test_a_runs_saved_model_and_its_export_are_files_that_take_pixels_from_0_to_1():
    x = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 1), np.uint8)
    network = keras.Sequential([layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(3)])
    run = zoo.train(network, data=(x, np.arange(60) % 3), **NO_UPDATE)
    run.model.save("saved.keras")
    zoo.export(run, "keras", "exported.keras")
    for path in ("saved.keras", "exported.keras"):
        actual = get_probabilities(zoo.predict(path, x[:4]))
        np.testing.assert_allclose(actual, tf.nn.softmax(run.network(np.float32(x[:4]))), atol=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("filename", ["unsafe.keras", "unsafe.h5"])
def test_a_file_with_a_lambda_is_refused_by_every_command_and_never_executed(filename, capsys):
    marker = layers.Lambda(lambda x: __import__("os").makedirs("executed", exist_ok=True) or x)
    keras.Sequential([keras.Input((28, 28)), marker, layers.Flatten(), layers.Dense(10)]).save(filename)
    Path("executed").rmdir()
    np.save("x.npy", np.zeros((1, 28, 28), np.uint8))
    for command in (
        "predict {} x.npy",
        "evaluate {} --data mnist",
        "export {} --format onnx --output out.onnx",
        "serve {} --port 0",
        "train --from {}",
        "train softmax --from {}",
    ):
        assert cli.main(command.format(filename).split()) == 2
        assert f"{filename} is unsafe" in capsys.readouterr().err
    assert sorted(path.name for path in Path().iterdir()) == [filename, "x.npy"]


class Doubling(keras.Layer):
    def call(self, x):
        return 2 * x


@pytest.mark.parametrize(
    ("filename", "message"),
    [
        ("custom.keras", "needs its own code.*Doubling"),
        ("custom.h5", "needs its own code.*Doubling"),
        ("model.weights.h5", "weights without a model"),
        ("text.keras", "damaged"),
        ("text.h5", "damaged"),
    ],
)
def test_a_file_that_cannot_be_loaded_is_refused_with_its_cause(filename, message):
    model = keras.Sequential([keras.Input((3,)), Doubling(), layers.Dense(2)])
    if filename.startswith("text"):
        Path(filename).write_text("not a model")
    else:
        (model.save_weights if "weights" in filename else model.save)(filename)
    with pytest.raises(zoo.InputError, match=message):
        zoo.load(filename)


@pytest.mark.parametrize(
    ("scale", "offset", "sharpness", "note"),
    [(1, 0, 10, "0 to 1"), (255, 0, 300, "0 to 255"), (2, -1, 10, "-1 to 1")],
    ids=["unit", "unscaled and overconfident", "centered"],
)
def test_a_model_of_mnist_gets_the_pixel_range_that_it_was_trained_on(
    scale, offset, sharpness, note, mnist, digits_file, capsys
):
    def scale_pixels(images):
        return np.float32(images.reshape(-1, 784) / 255 * scale + offset)

    x, y = np.float64(scale_pixels(mnist.train.x[:5000])), np.eye(10)[mnist.train.y[:5000]]
    kernel = sharpness * np.linalg.solve(x.T @ x + 10 * scale**2 * np.eye(784), x.T @ y)
    kernel[0] += np.arange(10)  # as after gradient descent, a pixel that is always black shares the bias
    model = keras.Sequential([keras.Input((784,)), layers.Dense(10, "softmax")])
    model.set_weights([kernel, -offset * np.arange(10)])
    model.save("digits.keras")
    images = mnist.test.x[:20]
    expected = model(scale_pixels(images))

    np.testing.assert_allclose(get_probabilities(zoo.predict("digits.keras", images)), expected, atol=1e-3)
    assert cli.main(["evaluate", "digits.keras", "--data", str(digits_file)]) == 0
    assert f"takes pixels from {note}," in " ".join(capsys.readouterr().err.split())
    if offset:
        run = zoo.train(start_from="digits.keras", data=digits_file, **NO_UPDATE)
        np.testing.assert_allclose(tf.nn.softmax(zoo.load(run.path)(images / np.float32(255))), expected, atol=1e-3)


@pytest.mark.filterwarnings("error:The structure of `inputs`")
@pytest.mark.parametrize("filename", ["old.h5", "old.keras"])
def test_an_hdf5_file_with_the_arguments_of_keras_2_loads_under_either_suffix(filename):
    inputs = keras.Input((6, 6, 1))
    rows = layers.Reshape((4, 4))(layers.DepthwiseConv2D(3)(inputs))
    model = keras.Model([inputs], [layers.Dense(3, "softmax")(layers.SimpleRNN(2)(rows))])
    model.save("old.h5")
    with h5py.File("old.h5", "r+") as file:
        config = json.loads(file.attrs["model_config"])
        by_class = {layer["class_name"]: layer["config"] for layer in config["config"]["layers"]}
        by_class["DepthwiseConv2D"]["groups"], by_class["SimpleRNN"]["time_major"] = 1, False
        file.attrs["model_config"] = json.dumps(config)
    content = Path("old.h5").rename(filename).read_bytes()

    x = np.random.default_rng(0).integers(0, 256, (4, 6, 6, 1), np.uint8)
    np.testing.assert_allclose(get_probabilities(zoo.predict(filename, x)), model([x / 255]), atol=1e-5)
    assert Path(filename).read_bytes() == content


def test_a_zip_file_of_keras_2_is_refused_with_the_step_that_converts_it():
    with zipfile.ZipFile("old.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.15.0"}))
        config = {"module": "keras.src.engine.functional", "class_name": "Functional", "config": {}}
        archive.writestr("config.json", json.dumps(config))
    with pytest.raises(zoo.InputError, match=r"format of Keras 2\.15\.0.*model\.h5"):
        zoo.load("old.keras")


def test_an_hdf5_file_of_weights_alone_is_refused_under_any_name():
    keras.Sequential([keras.Input((3,)), layers.Dense(2)]).save_weights("model.weights.h5")
    with pytest.raises(zoo.InputError, match="weights without a model"):
        zoo.load(Path("model.weights.h5").rename("model.h5"))
