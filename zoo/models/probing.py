"""Infer what a network expects and returns by running it, so that the zoo can adapt to it without changing it."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import keras
import numpy as np
import tensorflow as tf
from msgspec.structs import replace

from zoo import data
from zoo.data import NumberColumn, Schema
from zoo.data.messages import format_shape
from zoo.data.schema import InputFormat
from zoo.errors import InputError
from zoo.models import assembly, flattening
from zoo.models.spec import Activation, NetworkSpec, create_default_spec, describe_pixel_range
from zoo.models.user_code import UserNetwork
from zoo.networks.config import list_layers
from zoo.recipes import catalog

_BATCH_SIZE = 3
_SHAPE_OPS = ("Identity", "Reshape", "Squeeze", "Cast", "ExpandDims")
_BOUNDED_OPS = ("Relu", "Relu6", "Sigmoid", "Softplus", "Softsign", "Tanh", "Exp", "Abs", "Square", "Elu", "Selu")
_SELECTION_OPS = ("StridedSlice", "Slice", "Split", "SplitV", "Unpack", "GatherV2")
_MNIST_SHAPE = (28, 28, 1)
_MAX_BRIER_SCORE = 0.5  # of a model that classifies MNIST; uniform probabilities score 0.9


def probe_network(
    create_network: Callable[[], keras.Model], user_network: UserNetwork, spec: NetworkSpec, schema: Schema
) -> tuple[keras.Model, NetworkSpec]:
    """Return a built network, and `spec` with its input and output, or raise an InputError if it is unsuitable."""
    network, spec, outputs = _probe_input_shape(create_network, user_network, spec, schema)
    _check_output_shape(outputs, spec, schema, user_network.label)
    if not network.weights:
        raise InputError(
            f"{user_network.label} has no trainable weights. Create its layers in `__init__`, and any variable with "
            "`self.add_weight`, as Keras does not track a `tf.Variable`."
        )
    graph = _trace_forward_pass(network, spec.input_shape)
    spec = _infer_input_range(network, graph, replace(spec, output_shape=outputs.shape[1:]), schema)
    last_op = _find_last_op(graph)
    if schema.classes:
        activation = _infer_activation(outputs, last_op)
        note = {"linear": "logits", "softmax": "softmax probabilities", "sigmoid": "sigmoid probabilities"}[activation]
        return network, add_note(replace(spec, activation=activation), f"returns {note}")
    if last_op == "Softmax":
        raise InputError(
            f"{user_network.label} ends in a softmax of one value, which is always 1. End it with Dense(1)."
        )
    if last_op in _BOUNDED_OPS:
        return network, use_raw_target(spec, f"its last activation, {last_op}, limits the output's range")
    return network, spec


def add_note(spec: NetworkSpec, note: str) -> NetworkSpec:
    return replace(spec, notes=(*spec.notes, note))


def override_pixel_range(
    spec: NetworkSpec, pixel_range: Literal[1, 255], is_centered: bool, reason: str
) -> NetworkSpec:
    notes = tuple(note for note in spec.notes if "pixels from" not in note)
    spec = replace(spec, pixel_range=pixel_range, centers_pixels=is_centered, notes=notes)
    return add_note(spec, f"takes {describe_pixel_range(spec)}, as {reason}")


def is_random_at_inference(network: keras.Model, spec: NetworkSpec) -> bool:
    first, second = (_run_network(network, spec.input_shape) for _ in range(2))
    return not np.allclose(first, second, rtol=1e-3, atol=1e-6, equal_nan=True)


def use_raw_target(spec: NetworkSpec, reason: str) -> NetworkSpec:
    if (spec.target_mean, spec.target_scale) == (0, 1):
        return spec
    return add_note(
        replace(spec, target_mean=0.0, target_scale=1.0, trend={}), f"learns the unscaled target, as {reason}"
    )


def get_declared_shape(network: keras.Model) -> tuple[int | None, ...] | None:
    """Return the shape of one example, if the network has an `Input` or has been built."""
    shape = getattr(network, "input_shape", None)
    if shape is None and network.built:
        shape = (network.get_build_config() or {}).get("input_shape")
    if isinstance(shape, dict) or (shape and isinstance(shape[0], list | tuple)):
        if len(shape) > 1:
            raise InputError(f"{network.name} has {len(shape)} inputs, and the zoo passes one. Give it a single Input.")
        (shape,) = shape.values() if isinstance(shape, dict) else shape
    return tuple(shape[1:]) if shape else None


def infer_image_shape(declared: tuple[int | None, ...], shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return the (height, width, channels) that a declared input stands for, given the data's `shape`."""
    if _is_channels_first(declared):
        declared = (*declared[1:], declared[0])
    elif None not in declared and math.prod(filter(None, declared)) == math.prod(shape) and len(declared) < 3:
        return shape
    if len(declared) == 2:
        declared = (*declared, 1)
    if len(declared) == 3 and declared[2] in (None, 1, 3):
        return tuple(size or default for size, default in zip(declared, shape, strict=True))
    if len(declared) == 1 and declared[0]:  # a flattened square
        for channel_count in (shape[2], 4 - shape[2]):
            if (side := math.isqrt(declared[0] // channel_count)) ** 2 * channel_count == declared[0]:
                return side, side, channel_count
    return None


def describe_model_file(model: keras.Model, path: Path) -> tuple[Schema, NetworkSpec]:
    """Infer the data that a model without a run was trained on from its input and output."""
    user_network = UserNetwork(path)
    declared = get_declared_shape(model)
    if declared is None:
        raise InputError(f"{path} was saved before it was built, so it has no weights. Train it, and save it again.")
    if None in declared[-1:] or len(declared) > 3:
        raise InputError(f"{path} takes inputs of shape {declared}, and the zoo needs images or rows of numbers.")
    with user_network.report_errors(f"{path} cannot be run"):
        outputs = _run_network(model, tuple(size or 224 for size in declared))
    output_count = outputs[0].size if isinstance(outputs, np.ndarray) else 1
    last_op = _find_last_op(_trace_forward_pass(model, tuple(size or 224 for size in declared)))
    class_count = 2 if output_count == 1 and last_op == "Sigmoid" else output_count
    classes = tuple(map(str, range(class_count))) if class_count > 1 else None

    if len(declared) == 1 and declared != (784,):
        columns = tuple(NumberColumn(str(index + 1)) for index in range(declared[0] or 0))
        reading = InputFormat(positional=True)
        schema = Schema(kind="table", shape=(len(columns),), classes=classes, columns=columns, reading=reading)
    else:
        shape = infer_image_shape(declared, _MNIST_SHAPE if None not in declared else (224, 224, 3))
        if shape is None:
            raise InputError(f"{path} takes inputs of shape {declared}, and the zoo needs images of 1 or 3 channels.")
        is_mnist = shape[:2] == (28, 28) and class_count == 10
        shape = _MNIST_SHAPE if is_mnist else shape
        schema = Schema(kind="images", shape=shape, classes=classes, digits=is_mnist, reading=InputFormat())
    _, spec = probe_network(lambda: model, user_network, create_default_spec(schema), schema)
    spec = replace(spec, scales_features=False)
    return schema, _choose_range_on_mnist(model, spec, schema) if schema.digits else spec


def _choose_range_on_mnist(model: keras.Model, spec: NetworkSpec, schema: Schema) -> NetworkSpec:
    """A file does not record how its training script scaled the pixels, so compare the ranges on training digits."""
    train = data.read("mnist").parts["train"]
    x, targets = train.inputs.encode(schema)[:200] / np.float32(255), np.eye(10)[train.y[:200]]

    def compute_brier_score(candidate: NetworkSpec) -> float:
        """Cross-entropy would reject the right range for a model of unscaled pixels, which is overconfident."""
        probabilities = np.asarray(tf.nn.softmax(assembly.assemble_model(model, candidate, schema)(x)))
        return float(np.square(probabilities - targets).sum(axis=1).mean())

    ranges: list[tuple[Literal[1, 255], bool]] = [(1, False), (255, False), (1, True)]
    ranges.remove((spec.pixel_range, False))
    alternatives = [override_pixel_range(spec, *item, "it classifies MNIST best with those") for item in ranges]
    score, best = min(((compute_brier_score(item), item) for item in alternatives), key=lambda pair: pair[0])
    return best if score < min(compute_brier_score(spec) * 2 / 3, _MAX_BRIER_SCORE) else spec


def _probe_input_shape(
    create_network: Callable[[], keras.Model], user_network: UserNetwork, spec: NetworkSpec, schema: Schema
) -> tuple[keras.Model, NetworkSpec, np.ndarray]:
    network, shape = create_network(), spec.image_shape or schema.shape
    declared = get_declared_shape(network)
    if declared is None:
        shapes = [shape, (*shape, 1)]
        if schema.kind == "images":
            shapes = [shape, (shape[0], shape[1] * shape[2]), (math.prod(shape),)]
        candidates = [replace(spec, input_shape=input_shape) for input_shape in shapes]
    else:
        candidates = [_fit_declared_shape(declared, spec, schema, user_network.label)]

    first_result: InputError | tuple[keras.Model, NetworkSpec, np.ndarray] | None = None
    for candidate in candidates:
        try:
            with user_network.report_errors(f"{user_network.label} cannot take inputs of {format_shape(shape)}"):
                network = create_network() if first_result else network
                outputs = _run_network(network, candidate.input_shape)
        except InputError as error:
            first_result = first_result or error
            continue
        if candidate.input_shape != shape:
            reason = "as it declares" if declared else f"as inputs of {format_shape(shape)} do not work"
            candidate = add_note(candidate, f"takes inputs of {format_shape(candidate.input_shape)}, {reason}")
        if np.ndim(outputs) in (1, 2) and len(outputs) == _BATCH_SIZE:
            return network, candidate, outputs
        first_result = first_result or (network, candidate, outputs)
    if isinstance(first_result, tuple):
        return first_result
    raise first_result or AssertionError


def _fit_declared_shape(declared: tuple[int | None, ...], spec: NetworkSpec, schema: Schema, label: str) -> NetworkSpec:
    shape = spec.image_shape or schema.shape
    if schema.kind == "table":
        input_shape = tuple(size or shape[0] for size in declared)
        if math.prod(input_shape) == shape[0]:
            return replace(spec, input_shape=input_shape)
    elif image_shape := infer_image_shape(declared, shape):
        channels_first = _is_channels_first(declared)
        defaults = (image_shape[2], *image_shape[:2]) if channels_first else image_shape
        input_shape = tuple(size or default for size, default in zip(declared, defaults, strict=False))
        return replace(spec, input_shape=input_shape, image_shape=image_shape, channels_first=channels_first)
    raise InputError(
        f"{label} declares inputs of shape {declared}, and cannot take inputs of {format_shape(shape)}. "
        f"Change that line to `keras.Input({shape})`, or give it an argument `input_shape`, which the zoo sets."
    )


def _is_channels_first(declared: tuple[int | None, ...]) -> bool:
    return len(declared) == 3 and declared[0] in (1, 3) and declared[2] not in (1, 3)


def _run_network(network: keras.Model, input_shape: tuple[int, ...]) -> np.ndarray:
    """Return the outputs for a random batch, as an array of objects of shape () if there are several."""
    outputs = network(np.random.default_rng(0).random((_BATCH_SIZE, *input_shape), np.float32), training=False)
    return np.array(None) if keras.tree.is_nested(outputs) or outputs is None else np.asarray(outputs, np.float32)


def _check_output_shape(outputs: np.ndarray, spec: NetworkSpec, schema: Schema, label: str) -> None:
    output_counts = (1, 2) if schema.outputs == 2 else (schema.outputs,)
    if outputs.ndim in (1, 2) and len(outputs) == _BATCH_SIZE and outputs[0].size in output_counts:
        return
    if outputs.ndim and outputs[0].size == math.prod(spec.input_shape) and outputs[0].size > 10:
        raise InputError(
            f"{label} reconstructs its input, like an autoencoder, and `zoo train` predicts a label or a number. "
            "examples/autoencoder.py trains such a network with the zoo's data sets and callbacks."
        )
    expected = f"one output for each of the {schema.outputs} classes" if schema.classes else "one value"
    if not outputs.ndim:
        raise InputError(f"{label} returns a list, a dict or nothing. Return a single tensor with {expected}.")
    received = f"outputs of shape ({', '.join(map(str, ('N', *outputs.shape[1:])))})"
    flatten = "Flatten() and " if outputs.ndim > 2 else ""
    advice = f"End it with {flatten}Dense({schema.outputs}), or give it an argument `outputs`, which the zoo sets."
    if catalog.is_model_file(label):
        advice = "To replace a head other than a stock model's last Dense layer, name the network before --from."
    raise InputError(f"{label} returns {received}, and the data needs {expected}. {advice}")


def _trace_forward_pass(network: keras.Model, input_shape: tuple[int, ...]) -> tf.Graph | None:
    with suppress(Exception):  # the network may run only eagerly
        forward = tf.function(lambda x: network(x, training=False), autograph=False)
        return forward.get_concrete_function(tf.TensorSpec((_BATCH_SIZE, *input_shape))).graph
    return None


def _find_last_op(graph: tf.Graph | None) -> str | None:
    op = graph.outputs[0].op if graph and graph.outputs else None
    while op and op.type in _SHAPE_OPS:
        op = op.inputs[0].op
    return op and op.type


def _infer_activation(outputs: np.ndarray, last_op: str | None) -> Activation:
    if last_op == "Sigmoid":
        return "sigmoid"
    sums_to_one = outputs[0].size > 1 and outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=1e-2)
    return "softmax" if sums_to_one else "linear"


def _infer_input_range(network: keras.Model, graph: tf.Graph | None, spec: NetworkSpec, schema: Schema) -> NetworkSpec:
    weighted_layers = flattening.list_weighted_layers(network, spec.input_shape)
    normalization = weighted_layers[0] if weighted_layers else None
    if not isinstance(normalization, keras.layers.Normalization):  # it has no weights if it was given its statistics
        candidates = (layer for layer in list_layers(network) if isinstance(layer, keras.layers.Normalization))
        normalization = next((layer for layer in candidates if not layer.weights), None)
    if schema.kind == "table":
        if normalization and normalization.built and np.any(normalization.mean):
            cause = f"its layer {normalization.name} is adapted"
        elif graph and _casts_input_to_integer(graph):
            cause = "it uses them as indices"
        else:
            return spec
        spec = replace(spec, scales_features=False)
        return add_note(spec, f"takes unscaled features, as {cause}")
    reason = _find_byte_range_evidence(graph) if graph else None
    if normalization and normalization.built and np.max(normalization.mean) > 2:
        reason = f"its layer {normalization.name} is adapted to such values"
    for layer in list_layers(network):
        # RandomContrast only clips to its range, so it works for either.
        has_byte_range = tuple(getattr(layer, "value_range", None) or ()) == (0, 255)
        if has_byte_range and not reason and not isinstance(layer, keras.layers.RandomContrast):
            reason = f"its layer {layer.name} has value_range=(0, 255)"
            reason += ", though it would learn faster with Rescaling(1 / 255) after that layer"
    # The file of a run's model, or of its export, converts from 0 to 1 itself.
    if any(layer.name == assembly.RANGE_LAYER_NAME for layer in network.layers):
        reason = None
    if reason:
        return add_note(replace(spec, pixel_range=255), f"takes pixels from 0 to 255, as {reason}")
    return add_note(spec, "takes pixels from 0 to 1, as nothing in it expects 0 to 255")


def _find_byte_range_evidence(graph: tf.Graph) -> str | None:
    """Follow the input until it meets a weight, and describe the first operation that expects pixels up to 255."""
    pending, visited = [(graph.inputs[0], 1.0)], set[tf.Operation]()
    while pending:
        tensor, scale = pending.pop()  # `scale` is the product of the factors so far
        for op in set(tensor.consumers()) - visited:
            visited.add(op)
            operands = [operand for operand in op.inputs if operand is not tensor and operand.dtype.is_floating]
            is_rearrangement = op.type in ("Pack", "ConcatV2")  # of channels, as from RGB to BGR
            constants = [] if is_rearrangement else [_get_constant(operand) for operand in operands]
            if any(constant is None for constant in constants):
                continue
            magnitude = max((float(np.abs(constant).max()) for constant in constants), default=1.0) or 1.0
            new_scale = scale * {"Mul": magnitude, "RealDiv": 1 / magnitude}.get(op.type, 1.0)
            if new_scale <= 0.01:
                return "it scales them down itself"
            if op.type in ("Add", "AddV2", "BiasAdd", "Sub") and magnitude >= 100 * scale:
                return f"it shifts them by {magnitude:g}"
            if op.type == "Cast" and op.outputs[0].dtype == tf.uint8 and scale == 1:
                return "it casts them to uint8"
            pending += [(output, new_scale) for output in op.outputs if output.dtype.is_floating]
    return None


def _casts_input_to_integer(graph: tf.Graph) -> bool:
    """Tell whether the input, or a part of it, becomes indices, as in an `Embedding` or a `CategoryEncoding`."""
    pending = [graph.inputs[0]]
    while pending:
        for op in pending.pop().consumers():
            if op.type == "Cast" and op.outputs[0].dtype.is_integer:
                return True
            if op.type in (*_SHAPE_OPS, *_SELECTION_OPS):
                pending += op.outputs
    return False


def _get_constant(tensor: tf.Tensor) -> np.ndarray:
    while tensor.op.type in _SHAPE_OPS:
        tensor = tensor.op.inputs[0]
    return tf.get_static_value(tensor)
