"""Compute the output of each layer of a trained model for one example."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zoo.inference.stored_model import StoredModel

if TYPE_CHECKING:
    import keras


class Activation(NamedTuple):
    name: str
    type: str
    values: np.ndarray  # without the batch axis


def compute_activations(stored: StoredModel, example: np.ndarray) -> list[Activation]:
    """Return the input and then the layers' outputs, in the order of execution.

    A layer that leaves its values unchanged, as Flatten and Dropout do at inference, is omitted.
    """
    model, activations = _load_recording_model(stored, stored.get_version())
    inputs = stored.read_schema().to_model_inputs(example[None])
    inputs = inputs / np.float32(255) if inputs.dtype == np.uint8 else inputs
    activations[:] = [Activation("input", "Input", inputs[0])]
    model(inputs, training=False)
    return list(activations)


@functools.lru_cache(maxsize=4)
def _load_recording_model(stored: StoredModel, version: tuple[Any, ...]) -> tuple[keras.Model, list[Activation]]:
    """Return a private copy of the model, and the list to which its layers append their outputs."""
    model, activations = StoredModel(stored.path, stored.user_network).load_model(), list[Activation]()
    from zoo.networks.config import list_layers

    def wrap_call(layer: keras.Layer, call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def record_output(*args: Any, **kwargs: Any) -> Any:
            output = call(*args, **kwargs)
            if len(getattr(output, "shape", ())) > 1:
                values = np.asarray(output, np.float32)[0]
                if layer.trainable_weights or not np.array_equal(values.ravel(), activations[-1].values.ravel()):
                    activations.append(Activation(layer.name, type(layer).__name__, values))
            return output

        return record_output

    # A second model with more outputs would need a graph of layers, which a subclassed network may not have.
    for layer in list_layers(model):
        if not list_layers(layer):
            layer.call = wrap_call(layer, layer.call)
    return model, activations
