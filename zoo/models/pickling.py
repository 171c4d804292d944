"""Send a user's model instance to a worker process, with its weights and its compile arguments."""

import copy
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import keras

from zoo.errors import InputError
from zoo.models.copying import find_custom_objects, get_compile_arguments
from zoo.system.random_state import seed_generators

_CONFIGURABLE = keras.Optimizer | keras.Metric | keras.Loss | keras.random.SeedGenerator


class PicklableModel:
    """Unpickles as a copy of the model. Keras's own pickle only names the classes, which a worker cannot import."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model

    def __reduce__(self) -> tuple[Any, ...]:
        encoder = _Encoder(find_custom_objects(self._model))
        # Keras warns about the config of a lambda, and a new layer draws its seeds from the global generator.
        with warnings.catch_warnings(action="ignore"), seed_generators(0):
            return _compile_model, encoder.encode((self._model, get_compile_arguments(self._model)))


class _DeferredCall:
    """Unpickles as the result of `function(*arguments)`."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._function, self._arguments = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._function, self._arguments


class _Encoder:
    """Replaces the Keras objects in a value with calls that recreate them. Shared layers stay shared."""

    def __init__(self, custom_objects: dict[str, Any]) -> None:
        self._custom_objects = custom_objects
        self._calls: dict[int, _DeferredCall] = {}  # by the `id` of a layer

    def encode(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.encode(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self.encode, value))
        if isinstance(value, keras.Layer):
            if id(value) not in self._calls:
                self._calls[id(value)] = self._encode_by_config(value) or self._encode_by_parts(value)
            return self._calls[id(value)]
        if isinstance(value, keras.Variable):
            return _DeferredCall(_create_variable, value.numpy(), value.dtype, value.trainable, value.name)
        if isinstance(value, _CONFIGURABLE):
            return _DeferredCall(_deserialize_object, keras.saving.serialize_keras_object(value), self._custom_objects)
        return value

    def _encode_by_config(self, layer: keras.Layer) -> _DeferredCall | None:
        """Return None if the config does not recreate the layer with all its weights."""
        if isinstance(layer, keras.layers.Lambda):  # its config loses the function's globals
            return _DeferredCall(keras.layers.Lambda, layer.function, layer._output_shape, layer.mask, layer.arguments)
        if isinstance(layer, keras.Sequential) and type(layer).__init__ is keras.Sequential.__init__:
            return None  # its config omits the shapes of pretrained layers until it is built
        try:
            config = keras.saving.serialize_keras_object(layer)
            config.pop("compile_config", None)
            arguments = config, self._custom_objects, _save_weights(layer) if layer.weights else None
            clone = _deserialize_object(*arguments)
        except NotImplementedError, TypeError, ValueError:
            return None
        has_same_weights = _describe_weights(clone) == _describe_weights(layer)
        return _DeferredCall(_deserialize_object, *arguments) if has_same_weights else None

    def _encode_by_parts(self, layer: keras.Layer) -> _DeferredCall:
        base_class = next(cls for cls in type(layer).__mro__ if cls.__module__.startswith(("keras.", "zoo.")))
        if base_class is keras.Sequential:
            inputs = [(x.shape, x.dtype) for x in getattr(layer, "inputs", ())]
            return _DeferredCall(_create_sequential, type(layer), inputs, self.encode(layer.layers), layer.name)
        if isinstance(layer, keras.Function) and type(layer).__init__.__module__.startswith("keras."):
            with suppress(NotImplementedError):  # a layer may have no config at all
                graph_config = keras.Model(layer.input, layer.output, name=layer.name).get_config()
                children = {
                    child.name: child for child in layer.layers if not isinstance(child, keras.layers.InputLayer)
                }
                return _DeferredCall(_create_functional, type(layer), graph_config, self.encode(children))
        if base_class not in (keras.Layer, keras.Model):
            raise InputError(
                f"{layer.name} cannot be recreated from its `get_config`, so it cannot be sent to a worker process. "
                "Pass a function that returns the model instead."
            )
        reference = base_class()
        if base_class is keras.Model:
            reference.compile("sgd", "mse", metrics=["mae"])
        attributes = {
            name: value
            for name, value in vars(layer).items()
            if name not in vars(reference) and not name.startswith("_self_")  # TensorFlow's own tracking
            if not isinstance(value, keras.callbacks.History)
        }
        base_config = {"name": layer.name, "trainable": layer.trainable, "dtype": layer.dtype_policy.name}
        attributes = self.encode(attributes | {"built": layer.built})
        return _DeferredCall(_create_subclass_instance, type(layer), base_class, base_config, attributes)


def _describe_weights(layer: keras.Layer) -> list[tuple[Any, bool]]:
    return [(weight.shape, weight.trainable) for weight in layer.weights]


def _compile_model(model: keras.Model, arguments: dict[str, Any]) -> keras.Model:
    if arguments:
        model.compile(**arguments)
    return model


def _create_variable(value: Any, dtype: str, trainable: bool, name: str) -> keras.Variable:
    return keras.Variable(value, dtype=dtype, trainable=trainable, name=name)


def _create_sequential(model_class: Any, inputs: list[tuple[Any, str]], layers: list[keras.Layer], name: str) -> Any:
    model = model_class.__new__(model_class)
    input_tensors = [keras.Input(batch_shape=shape, dtype=dtype) for shape, dtype in inputs]
    keras.Sequential.__init__(model, [*input_tensors, *layers], name=name)
    return model


def _create_functional(model_class: Any, config: dict[str, Any], layers: dict[str, keras.Layer]) -> keras.Model:
    """Connect `layers`, which are keyed by name, as the graph in `config` connects the layers of those names."""
    for entry in config["layers"]:
        if entry["name"] in layers:
            entry.update(class_name="Existing", registered_name="Existing", module=None, config={"name": entry["name"]})
            entry.update(build_config=None, compile_config=None)
    lookup = SimpleNamespace(from_config=lambda layer_config: layers[layer_config["name"]])
    graph = keras.Model.from_config(config, {"Existing": lookup})
    return model_class(graph.input, graph.output, name=graph.name)


def _create_subclass_instance(
    layer_class: Any, base_class: Any, base_config: dict[str, Any], attributes: dict[str, Any]
) -> keras.Layer:
    layer = layer_class.__new__(layer_class)
    base_class.__init__(layer, **base_config)
    for name, value in attributes.items():
        setattr(layer, name, value)
    return layer


def _deserialize_object(config: dict[str, Any], custom_objects: dict[str, Any], weights: bytes | None = None) -> Any:
    with warnings.catch_warnings(action="ignore"):  # about a layer without `build`, and about optimizer state
        config = copy.deepcopy(config)  # `Functional.from_config` empties it
        instance = keras.saving.deserialize_keras_object(config, custom_objects, safe_mode=False)  # from our parent
        if weights:
            with tempfile.TemporaryDirectory() as directory:
                (path := Path(directory, "model.weights.h5")).write_bytes(weights)
                _wrap_layer(instance).load_weights(path)
    return instance


def _save_weights(layer: keras.Layer) -> bytes:
    """Unlike `get_weights`, a weights file restores derived state, such as that of an adapted `Normalization`."""
    with tempfile.TemporaryDirectory() as directory:
        _wrap_layer(layer).save_weights(path := Path(directory, "model.weights.h5"))
        return path.read_bytes()


def _wrap_layer(layer: keras.Layer) -> keras.Model:
    """Only a built model can save and load weights."""
    model = keras.Model()
    model.layer, model.built = layer, True
    return model
