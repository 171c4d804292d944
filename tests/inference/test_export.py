import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import zoo
from zoo.inference import formats


@pytest.mark.parametrize("format_name", formats.FORMATS)
def test_the_file_gives_the_models_outputs_for_any_batch_size(trained, network, format_name, mnist):
    run = trained(network)
    report = zoo.export(run.path, format_name, "exported.keras")
    description = json.loads(Path(report["contract"]).read_text())
    x = (
        np.linspace(-1, 1, 5, dtype=np.float32)[:, None]
        if network == "quadratic"
        else mnist.test.x[:5] / np.float32(255)
    )
    expected = run.model(x) if network == "quadratic" else tf.nn.softmax(run.model(x))
    np.testing.assert_allclose(formats.FORMATS[format_name][1](Path("exported.keras"))(x), expected, atol=1e-5)
    assert description["input"]["shape"] == [None, *x.shape[1:]]
    assert description.get("classes") == (None if network == "quadratic" else list("0123456789"))


def test_a_file_that_gives_other_outputs_is_not_kept(trained, monkeypatch):
    monkeypatch.setitem(
        formats.FORMATS, "onnx", (formats.write_onnx, lambda path: lambda x: np.full((len(x), 10), 0.1))
    )
    with pytest.raises(zoo.RunError, match="differ"):
        zoo.export(trained("softmax").path, "onnx", "model.onnx")
    assert not list(Path().iterdir())


def test_a_missing_library_gives_the_install_command(trained, monkeypatch):
    run = trained("softmax")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(zoo.InputError, match=r'pip install ".\[export\]"'):
        zoo.export(run.path, "onnx", "model.tflite")


def test_replaces_an_earlier_export_on_request_and_never_another_directory(trained):
    run = trained("softmax")
    zoo.export(run.path, "savedmodel", "served")
    with pytest.raises(zoo.InputError, match="--overwrite"):
        zoo.export(run.path, "savedmodel", "served")
    zoo.export(run.path, "savedmodel", "served", overwrite=True)
    with pytest.raises(zoo.InputError, match="other files"):
        zoo.export(run.path, "savedmodel", run.path, overwrite=True)


@pytest.mark.parametrize("format_name", formats.FORMATS)
def test_exports_within_a_directory_whose_name_tensorflow_cannot_take_on_windows(trained, format_name, monkeypatch):
    home = Path("José 東京").absolute()
    shutil.copytree(trained("softmax").path, home / "run")
    monkeypatch.chdir(home)
    monkeypatch.setattr(tempfile, "tempdir", str(home))
    assert zoo.export("run", format_name, "exported.keras")["largest_difference"] < 1e-5
    assert {path.name for path in home.iterdir()} == {"run", "exported.keras", "exported.keras.json"}


def test_a_savedmodel_opens_in_plain_tensorflow(trained, mnist):
    run, x = trained("softmax"), mnist.test.x[:5] / np.float32(255)
    zoo.export(run.path, "savedmodel", "served")
    loaded = tf.saved_model.load("served")
    probabilities = loaded.signatures["serving_default"](input=x)["probabilities"]
    np.testing.assert_allclose(probabilities, tf.nn.softmax(run.model(x)), atol=1e-5)


def test_the_comparison_is_pinned_to_the_cpu(trained, monkeypatch):
    devices = []
    monkeypatch.setattr(formats, "measure_difference", lambda *_: devices.append(context.context().device_name) or 0)
    zoo.export(trained("softmax").path, "savedmodel", "served")
    assert [tf.DeviceSpec.from_string(name).device_type for name in devices] == ["CPU"]


def save_classifier(*hidden_layers):
    """Save a model of 8x8 images to a file, which exports as a run does."""
    keras.Sequential([keras.Input((8, 8, 1)), *hidden_layers, keras.layers.Dense(2)]).save("classifier.keras")
    return "classifier.keras"


@pytest.mark.parametrize("format_name", ["onnx", "litert"])
def test_common_activations_and_layer_normalization_export(format_name):
    dense_layers = [keras.layers.Dense(8, name) for name in ("gelu", "silu", "elu", "leaky_relu", "mish")]
    path = save_classifier(keras.layers.Flatten(), keras.layers.LayerNormalization(), *dense_layers)
    zoo.export(path, format_name, "exported")
    x = np.random.default_rng(0).random((5, 8, 8, 1), np.float32)
    expected = tf.nn.softmax(keras.saving.load_model(path)(x))
    np.testing.assert_allclose(formats.FORMATS[format_name][1](Path("exported"))(x), expected, atol=1e-5)


def test_a_layer_that_a_format_cannot_express_is_named_in_one_line(capfd):
    path = save_classifier(keras.layers.Reshape((8, 8)), keras.layers.LSTM(4, name="memory"))
    with pytest.raises(zoo.InputError, match=r"^The litert format cannot express the layer memory \(LSTM\)\. [^\n]+$"):
        zoo.export(path, "litert", "exported")
    assert [file.name for file in Path().iterdir()] == [path]
    assert capfd.readouterr() == ("", "")
    assert zoo.export(path, "savedmodel", "exported")["largest_difference"] < 1e-5


@pytest.mark.slow
def test_the_keras_export_loads_without_the_zoo(trained):
    zoo.export(trained("compact"), "keras", "out.keras")
    script = (
        "import sys; sys.modules['zoo'] = None; import keras; print(keras.saving.load_model('out.keras').output_shape)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert process.stdout == "(None, 10)\n"
