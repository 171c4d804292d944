"""For each export format: write a model in it, and run the file in that format's own runtime."""

import contextlib
import io
import logging
import re
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from zoo.data import Schema
from zoo.errors import InputError, RunError, ZooError, describe_error
from zoo.models import flattening
from zoo.networks.config import list_layers
from zoo.runs import scores
from zoo.system import startup
from zoo.system.litert import LiteModel

type Runtime = Callable[[np.ndarray], np.ndarray]
TOLERANCE = 1e-4  # of `measure_difference`


def get_output_name(schema: Schema) -> str:
    return "probabilities" if schema.classes else "value"


def write_and_verify(model: keras.Model, schema: Schema, format_name: str, path: Path) -> float:
    """Write the model, and return the largest difference between its outputs and the file's."""
    write, open_runtime = FORMATS[format_name]
    try:
        with tf.device("CPU"):  # a GPU multiplies in TF32, whose rounding alone exceeds the tolerance
            write(model, schema, path)
            difference = measure_difference(model, open_runtime(path), schema)
    except ZooError, OSError:
        raise
    except Exception as error:  # each converter and runtime has its own exceptions
        layer = _find_failing_layer(model, str(error))
        cause = f"the layer {layer.name} ({type(layer).__name__})" if layer else f"this model: {describe_error(error)}"
        advice = "" if format_name == "savedmodel" else " Export it as savedmodel."
        raise InputError(f"The {format_name} format cannot express {cause.rstrip('.')}.{advice}") from None
    if not difference <= TOLERANCE:
        raise RunError(f"The {format_name} file's outputs differ from the model's by {difference:.2g}; not kept.")
    return difference


def measure_difference(model: keras.Model, runtime: Runtime, schema: Schema) -> float:
    """Compare on seeded random input, in batches of two sizes. For a regression, relative to the outputs' size."""
    rng, differences = np.random.default_rng(0), []
    index_counts = [layer.input_dim for layer in list_layers(model) if isinstance(layer, keras.layers.Embedding)]
    for batch_size in (1, 37):
        shape = (batch_size, *schema.shape)
        x = rng.random(shape) ** 4 if schema.kind == "images" else schema.to_model_inputs(rng.normal(size=shape))
        if index_counts and schema.kind == "table":  # an index out of range is an error
            x = np.clip(x, 0, min(index_counts) - 1)
        expected = np.asarray(model(x := x.astype(np.float32), training=False))
        if schema.classes:
            expected = np.exp(scores.log_softmax(expected))
        scale = 1.0 if schema.classes else max(float(np.abs(expected).max()), schema.target_scale)
        actual = runtime(x)
        differences.append(np.abs(actual - expected).max() / scale if actual.shape == expected.shape else np.inf)
    return float(np.max(differences))


def write_keras(model: keras.Model, schema: Schema, path: Path) -> None:
    stock_model = flattening.flatten_to_stock_layers(model, schema.shape)
    if stock_model is None:
        custom_layers = [
            layer for layer in list_layers(model) if not type(layer).__module__.startswith(("keras", "zoo"))
        ]
        lambda_layers = [layer for layer in list_layers(model) if isinstance(layer, keras.layers.Lambda)]
        layer = (lambda_layers or custom_layers or [model])[-1]
        raise InputError(
            f"The keras format cannot express the layer {layer.name} ({type(layer).__name__}) in stock layers and "
            "`keras.ops`. Export it as savedmodel."
        )
    output_layer = (keras.layers.Softmax if schema.classes else keras.layers.Identity)(name=get_output_name(schema))
    keras.Model(stock_model.input, output_layer(stock_model.output), name=stock_model.name).save(path)


def open_keras(path: Path) -> Runtime:
    model = keras.saving.load_model(path)
    return lambda x: model(x).numpy()


def write_savedmodel(model: keras.Model, schema: Schema, path: Path) -> None:
    with _export_to_memory(model, schema) as saved_directory:
        for directory, _, names in tf.io.gfile.walk(saved_directory):
            destination = path / directory.removeprefix(saved_directory).lstrip("/")
            destination.mkdir()
            for name in names:
                with tf.io.gfile.GFile(f"{directory}/{name}", "rb") as file:
                    (destination / name).write_bytes(file.read())


def open_savedmodel(path: Path) -> Runtime:
    with _create_memory_directory() as directory:
        for source in filter(Path.is_file, path.rglob("*")):
            with tf.io.gfile.GFile(f"{directory}/{source.relative_to(path).as_posix()}", "wb") as file:
                file.write(source.read_bytes())
        loaded = tf.saved_model.load(directory)
    return lambda x: next(iter(loaded.signatures["serving_default"](input=tf.constant(x)).values())).numpy()


def write_onnx(model: keras.Model, schema: Schema, path: Path) -> None:
    """Keras's own ONNX export calls the same converter, but cannot name the output."""
    import tf2onnx
    from onnx import numpy_helper
    from tf2onnx import handler, utils

    @handler.tf_op("Erfc")  # exact GELU uses it, and ONNX has only Erf
    class Erfc:
        @classmethod
        def version_9(cls, graph: Any, node: Any, **kwargs: Any) -> None:
            dtype = utils.map_onnx_to_numpy_type(graph.get_dtype(node.input[0]))
            one, erf = graph.make_const(utils.make_name("one"), np.ones((), dtype)), graph.make_node("Erf", node.input)
            node.type = "Sub"
            graph.replace_inputs(node, [one.output[0], erf.output[0]])

    @handler.tf_op("Expm1")  # CELU uses it, and ONNX has only Exp
    class Expm1:
        @classmethod
        def version_9(cls, graph: Any, node: Any, **kwargs: Any) -> None:
            dtype = utils.map_onnx_to_numpy_type(graph.get_dtype(node.input[0]))
            one, exp = graph.make_const(utils.make_name("one"), np.ones((), dtype)), graph.make_node("Exp", node.input)
            node.type = "Sub"
            graph.replace_inputs(node, [exp.output[0], one.output[0]])

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    serve = _create_serving_function(model, schema)
    onnx_model, _ = tf2onnx.convert.from_function(serve, serve.input_signature, opset=17)
    # The converter takes a captured tensor, such as the mean of a `Normalization`, for another input.
    captures = {placeholder.name: tensor for tensor, placeholder in serve.get_concrete_function().graph.captures}
    for graph_input in [item for item in onnx_model.graph.input if item.name in captures]:
        onnx_model.graph.initializer.append(
            numpy_helper.from_array(np.array(captures[graph_input.name]), graph_input.name)
        )
        onnx_model.graph.input.remove(graph_input)
    path.write_bytes(onnx_model.SerializeToString())


def open_onnx(path: Path) -> Runtime:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"input": x})[0]


def write_litert(model: keras.Model, schema: Schema, path: Path) -> None:
    """Keras's own LiteRT export allows TensorFlow operations, which LiteRT's runtime cannot execute."""
    # The converter keeps a signature's names only if it reads a SavedModel.
    with _export_to_memory(model, schema) as directory, _suppress_converter_output():
        path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(directory).convert())


def open_litert(path: Path) -> Runtime:
    runner = Interpreter(model_content=path.read_bytes()).get_signature_runner("serving_default")

    def run_model(x: np.ndarray) -> np.ndarray:
        with startup.native_logs_hidden():
            return next(iter(runner(input=x).values()))

    return run_model


def create_litert_copy(model: keras.Model, schema: Schema) -> bytes:
    """Convert the model as it is, with logits. The result is empty if it fails the check that an export must pass."""

    def run_copy(x: np.ndarray) -> np.ndarray:
        return np.exp(scores.log_softmax(lite_model(x))) if schema.classes else lite_model(x)

    spec = tf.TensorSpec((None, *schema.shape), tf.float32)
    forward = tf.function(lambda x: model(x, training=False), [spec], autograph=False)
    try:
        with tf.device("CPU"), _suppress_converter_output():
            content = tf.lite.TFLiteConverter([forward.get_concrete_function()]).convert()
            lite_model = LiteModel(content)
            return content if measure_difference(model, run_copy, schema) <= TOLERANCE else b""
    except Exception:  # an operation that LiteRT lacks, or whatever a user's `call` raises
        return b""


def _create_serving_function(model: keras.Model, schema: Schema) -> Any:
    def serve(x: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = model(x, training=False)
        return {get_output_name(schema): tf.nn.softmax(outputs) if schema.classes else outputs}

    return tf.function(serve, [tf.TensorSpec((None, *schema.shape), tf.float32, "input")], autograph=False)


@contextlib.contextmanager
def _export_to_memory(model: keras.Model, schema: Schema) -> Iterator[str]:
    serve, archive = _create_serving_function(model, schema), keras.export.ExportArchive()
    serve.get_concrete_function()
    archive.track(model)
    archive.add_endpoint("serving_default", serve)
    with _create_memory_directory() as directory:
        archive.write_out(directory, verbose=False)
        yield directory


def _find_failing_layer(model: keras.Model, message: str) -> keras.Layer | None:
    """Return the innermost layer in the name of the first operation that a converter's error mentions."""
    layers = {layer.name: layer for layer in list_layers(model)}
    for op_name in re.findall(rf"{re.escape(model.name)}[\w.-]*(?:/[\w.-]+)+", message):
        names = [scope if scope in layers else re.sub(r"_\d+$", "", scope) for scope in op_name.split("/")]
        if matches := [layers[name] for name in names if name in layers and "Cell" not in type(layers[name]).__name__]:
            return matches[-1]
    return None


@contextlib.contextmanager
def _suppress_converter_output() -> Iterator[None]:
    handler = logging.NullHandler()  # without a handler, the converter would configure the root logger
    logging.root.addHandler(handler)
    try:
        with startup.native_logs_hidden(), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.root.removeHandler(handler)


@contextlib.contextmanager
def _create_memory_directory() -> Iterator[str]:
    """On Windows, TensorFlow cannot use a path such as C:/Users/José, so only Python accesses the disk."""
    directory = f"ram://{uuid.uuid4().hex}"
    tf.io.gfile.makedirs(directory)
    try:
        yield directory
    finally:
        tf.io.gfile.rmtree(directory)


FORMATS = {
    "savedmodel": (write_savedmodel, open_savedmodel),
    "onnx": (write_onnx, open_onnx),
    "litert": (write_litert, open_litert),
    "keras": (write_keras, open_keras),
}
