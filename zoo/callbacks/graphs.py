"""The two graphs of TensorBoard's Graphs tab: the operations of a training step, and the model's layers."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import keras
import tensorflow as tf


def trace_op_graph(model: keras.Model) -> tf.compat.v1.GraphDef | None:
    """Return the operations of `train_step` or, if that cannot be traced, those of the forward pass."""
    if step_graph := getattr(getattr(model, "_definition", None), "step_graph", None):
        return _simplify_graph(step_graph.as_graph_def(add_shapes=True), model)
    for function, spec in _list_traceable_functions(model):
        with suppress(Exception):  # the batch's form is a guess, and a user's step can raise anything
            traced = tf.function(function, autograph=False).get_concrete_function(spec)
            return _simplify_graph(traced.graph.as_graph_def(add_shapes=True), model)
    return None


def serialize_layer_graph(model: keras.Model) -> str | None:
    """Return the layers and their connections as the JSON of a functional model. Some subclassed models have none."""
    graph = create_functional_view(model)
    try:
        config = graph and json.loads(graph.to_json())
    except TypeError, NotImplementedError:  # a layer has no config
        return None
    if config:
        _remove_constant_arguments(config)
    return config and json.dumps(config)


def create_functional_view(model: keras.Model) -> keras.Model | None:
    """Return a functional model that shares the layers of `model`, or None if `call` rejects symbolic tensors."""
    try:
        if hasattr(model, "inputs"):
            return keras.Model(model.inputs, model.outputs, name=model.name)
        inputs = _get_inputs(model)
        return keras.Model(inputs, model.call(inputs), name=model.name)
    except TypeError, ValueError, AttributeError, NotImplementedError:
        return None


def _list_traceable_functions(model: keras.Model) -> Iterator[tuple[Any, Any]]:
    if (inputs := _get_inputs(model)) is None:
        return
    x_spec = keras.tree.map_structure(lambda tensor: tf.TensorSpec(tensor.shape, tensor.dtype), inputs)
    # Tracing a distributed step on one worker would desynchronize the workers' collective operations.
    if model.distribute_strategy.num_replicas_in_sync == 1 and not model.run_eagerly:
        yield lambda batch: model.train_step(batch), (x_spec, tf.TensorSpec([None], tf.int32))
        with suppress(Exception):
            outputs = model.compute_output_spec(inputs)
            y_spec = keras.tree.map_structure(lambda tensor: tf.TensorSpec(tensor.shape, tf.float32), outputs)
            yield lambda batch: model.train_step(batch), (x_spec, y_spec)
    yield lambda batch: model(batch), x_spec


def _simplify_graph(graph: tf.compat.v1.GraphDef, model: keras.Model) -> tf.compat.v1.GraphDef:
    """Remove the variables' handles and the outputs' copies, and group the metrics' operations in one scope."""
    nodes = {node.name: node for node in graph.node if _is_data_flow(node)}
    sources = {
        name: [source for source in node.input if source.partition(":")[0] in nodes] for name, node in nodes.items()
    }
    scopes = (model.name, getattr(getattr(model, "optimizer", None), "name", model.name))
    pending = [name for name in nodes if name.startswith(scopes)]
    affects_weights = set(pending)
    while pending:
        new_names = {source.partition(":")[0] for source in sources[pending.pop()]} - affects_weights
        affects_weights |= new_names
        pending += new_names

    def rename_node(name: str) -> str:
        return name if name.partition(":")[0] in affects_weights else f"metrics/{name}"

    for name, node in nodes.items():
        node.name, node.input[:] = rename_node(name), map(rename_node, sources[name])
    return tf.compat.v1.GraphDef(node=nodes.values())


def _is_data_flow(node: tf.compat.v1.NodeDef) -> bool:
    if node.op in ("Placeholder", "NoOp"):
        return node.name.startswith(("batch", "data"))
    return not node.name.startswith("Identity")


def _remove_constant_arguments(model_config: dict[str, Any]) -> None:
    """Keep only the tensors among each layer's arguments. TensorBoard fails on others, such as the 0.5 in x - 0.5."""
    for layer in model_config["config"].get("layers", ()):
        for node in layer.get("inbound_nodes", ()):
            node["args"], node["kwargs"] = list(_find_tensors([node["args"], node["kwargs"]])), {}
        _remove_constant_arguments(layer)


def _find_tensors(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_tensors(item)


def _get_inputs(model: keras.Model) -> Any:
    if hasattr(model, "inputs"):
        return model.inputs[0] if len(model.inputs) == 1 else model.inputs
    input_shape = (model.get_build_config() or {}).get("input_shape")
    return input_shape and keras.tree.map_shape_structure(lambda shape: keras.Input(shape[1:]), input_shape)
