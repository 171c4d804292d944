"""Copy a user's model instance with its weights and its compile arguments."""

import inspect
import warnings
from contextlib import suppress
from typing import Any

import keras

from zoo.errors import InputError
from zoo.models.flattening import copy_weights, list_children
from zoo.networks.config import list_layers

_BASE_CONFIG_KEYS = ("name", "trainable", "dtype", "activity_regularizer")


def get_compile_arguments(model: keras.Model) -> dict[str, Any]:
    """Return what `compile` was called with. The public `get_compile_config` cannot express a custom function."""
    return dict(model._compile_config.config) if model.compiled and hasattr(model, "_compile_config") else {}


def reset_compile_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments with a new optimizer and new metrics, unless one has no config."""
    return keras.tree.map_structure(_reset_state, arguments)


def copy_model(model: keras.Model) -> keras.Model:
    """Return a copy that shares no weights. A layer that is not built yet, such as a new head, stays unbuilt."""
    # Keras warns about the config of a lambda, and about building a layer that defines no `build`.
    with keras.saving.custom_object_scope(find_custom_objects(model)), warnings.catch_warnings(action="ignore"):
        copy = _clone_layer(model, {})
        if compile_arguments := get_compile_arguments(model):
            copy.compile(**reset_compile_arguments(compile_arguments))
    return copy


def _clone_layer(layer: keras.Layer, clones: dict[int, keras.Layer]) -> keras.Layer:
    """Return a copy of the layer with its weights. `clones` holds those made so far, so shared layers stay shared."""
    if id(layer) in clones:
        return clones[id(layer)]
    if not isinstance(layer, keras.Layer):  # an operation, such as `x + y`
        return type(layer).from_config(layer.get_config())
    if isinstance(layer, keras.layers.Lambda):  # it has no weights, and its config loses the function's globals
        return layer
    has_stock_constructor = type(layer).__init__.__module__.startswith("keras.")
    if isinstance(layer, keras.Sequential) and has_stock_constructor:
        inputs = [keras.Input(batch_shape=x.shape, dtype=x.dtype) for x in getattr(layer, "inputs", ())]
        clone = type(layer)([*inputs, *(_clone_layer(child, clones) for child in layer.layers)], name=layer.name)
    elif isinstance(layer, keras.Function) and has_stock_constructor:
        graph = keras.Model(layer.input, layer.output)  # uncompiled, as `clone_model` would deserialize the loss
        graph = keras.models.clone_model(graph, clone_function=lambda child: _clone_layer(child, clones))
        clone = type(layer)(graph.input, graph.output, name=layer.name)
    else:
        try:
            clone = type(layer).from_config(_get_constructor_config(layer))
            _build_like(layer, clone)
            copy_weights(layer, clone)
        except NotImplementedError, TypeError, ValueError:  # it has no config, or was changed after its construction
            clone = _clone_attributes(layer, clones)
    clones[id(layer)] = clone
    return clone


def _get_constructor_config(layer: keras.Layer) -> dict[str, Any]:
    """Return the config, with functions as they are, and without the keys that a constructor lacks `**kwargs` for."""
    config = layer.get_config()
    config |= {name: value for name in config if inspect.isfunction(value := getattr(layer, name, None))}
    parameters = inspect.signature(type(layer).__init__).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return config
    return {name: value for name, value in config.items() if name in parameters or name not in _BASE_CONFIG_KEYS}


def _build_like(layer: keras.Layer, clone: keras.Layer) -> None:
    """Build and freeze the same layers of `clone` as of `layer`."""
    if layer.built and not clone.built and (build_config := layer.get_build_config()):
        clone.build_from_config(build_config)
    clone.trainable = layer.trainable
    for child, cloned_child in zip(list_children(layer), list_children(clone), strict=True):
        _build_like(child, cloned_child)


def _clone_attributes(layer: keras.Layer, clones: dict[int, keras.Layer]) -> keras.Layer:
    """Copy a subclass without calling its constructor. Keras records no arguments if one of them is a layer."""
    base_class = next(cls for cls in type(layer).__mro__ if cls.__module__.startswith(("keras.", "zoo.")))
    if base_class not in (keras.Layer, keras.Model):
        raise InputError(
            f"{type(layer).__name__} cannot be recreated from its `get_config`, so the model cannot be copied for "
            "training. Pass a function that returns the model instead."
        )
    layer_class: Any = type(layer)
    clone = layer_class.__new__(layer_class)
    base_class.__init__(clone, name=layer.name, trainable=layer.trainable, dtype=layer.dtype_policy)  # type: ignore[misc]

    def clone_value(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: clone_value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(clone_value, value))
        if isinstance(value, keras.Layer):
            return _clone_layer(value, clones)
        if isinstance(value, keras.Variable):
            return keras.Variable(value.numpy(), dtype=value.dtype, trainable=value.trainable, name=value.name)
        if isinstance(value, keras.random.SeedGenerator):
            return keras.random.SeedGenerator.from_config(value.get_config())
        return _reset_state(value)

    for name, value in vars(layer).items():
        if name not in vars(clone) and not name.startswith("_self_"):  # TensorFlow's own tracking
            setattr(clone, name, clone_value(value))
    clone.built = layer.built
    return clone


def find_custom_objects(model: keras.Model) -> dict[str, Any]:
    """Return the user's classes and functions that the model's config may name."""
    layers = (model, *list_layers(model))
    values = [*layers, *keras.tree.flatten(get_compile_arguments(model))]
    values += [value for layer in layers for name, value in vars(layer).items() if not name.startswith("_")]
    definitions = [value if inspect.isfunction(value) else type(value) for value in values]
    return {
        definition.__name__: definition
        for definition in definitions
        if (inspect.isfunction(definition) or hasattr(definition, "from_config"))
        and definition.__module__.partition(".")[0] not in ("keras", "zoo")
        and not hasattr(definition, "__wrapped__")
    }


def _reset_state(argument: Any) -> Any:
    if isinstance(argument, keras.Optimizer | keras.Metric):
        with suppress(NotImplementedError, TypeError, ValueError):
            return type(argument).from_config(argument.get_config())
    return argument
