"""Serialize a `Network` as its constructor's arguments and the state of each layer."""

import inspect
from typing import Any

import keras

# The attributes of a layer that freezing, quantizing or LoRA can change after the network's constructor has run.
_LAYER_STATE = ("trainable", "dtype_policy", "quantization_config", "lora_rank", "lora_alpha")


class Definition:
    """How a network was constructed. Keras does not track this class, so a layer in `arguments` is no sublayer."""

    def __init__(self, network_class: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        signature = inspect.signature(network_class.__init__)  # type: ignore[misc]
        self.arguments = dict(list(signature.bind_partial(None, *args, **kwargs).arguments.items())[1:])
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                self.arguments |= self.arguments.pop(name, {})
            elif parameter.default is not parameter.empty:
                self.arguments.setdefault(name, parameter.default)
        self.pending_settings: dict[str, Any] | None = None  # the arguments that have yet to reach the layers
        self.graph: tuple[Any, Any] | None = None  # the symbolic input and output
        self.step_graph: Any = None  # the operations of `train_step`, once it has been traced

    def get_graph(self) -> tuple[Any, Any]:
        if self.graph is None:
            raise AttributeError("A network has `inputs` and `outputs` once it is built, if `call` uses `keras.ops`.")
        return self.graph


def serialize_network(network: keras.Model) -> dict[str, Any]:
    apply_pending_settings(network)
    layer_states = [
        {name: getattr(layer, name) for name in _LAYER_STATE if getattr(layer, name, None) is not None}
        for layer in (network, *list_layers(network))
    ]
    config = network._definition.arguments | {"name": network.name, "layer_states": layer_states}
    return keras.saving.serialize_keras_object(config)


def deserialize_network[Model: keras.Model](cls: type[Model], config: dict[str, Any], custom_objects: Any) -> Model:
    arguments = dict(config)
    # An initializer's config is a valid argument as it is, and unlike other configs it may lack `module`.
    for key in arguments.keys() - {"kernel_initializer", "bias_initializer"}:
        arguments[key] = keras.saving.deserialize_keras_object(arguments[key], custom_objects)
    name, layer_states = arguments.pop("name"), arguments.pop("layer_states", [])
    network = cls(**arguments)
    network.name = name
    apply_pending_settings(network)
    for layer, state in zip((network, *list_layers(network)), layer_states, strict=False):
        for attribute, value in state.items():
            setattr(layer, attribute, value)
    return network


def apply_pending_settings(network: keras.Model) -> None:
    """Pass the constructor's `dtype` and `trainable` on to the layers, which did not exist when it received them."""
    settings, network._definition.pending_settings = network._definition.pending_settings, None
    if settings is None:
        return
    head = getattr(network, "head", None)
    if settings.get("dtype"):
        set_dtype_policy(network, network.dtype_policy, head)
    elif head is not None and network.compute_dtype != network.variable_dtype:  # a global mixed-precision policy
        head.dtype_policy = network.variable_dtype
    if not settings.get("trainable", True) and not network.trainable:
        network.trainable = False


def set_dtype_policy(model: keras.Model, policy: Any, head: keras.Layer | None = None) -> None:
    """Set the policy of all layers. In mixed precision `head` stays in float32, as logits need more than 3 digits."""
    model.dtype_policy = policy
    for layer in list_layers(model):
        layer.dtype_policy = model.variable_dtype if layer is head else model.dtype_policy


def list_layers(parent: keras.Layer) -> list[keras.Layer]:
    """Return the layers within `parent` at any depth. Nested layers are not in the order of their execution."""
    layers = parent._flatten_layers(include_self=False)  # private, but only a model has the public `layers`
    return [layer for layer in layers if not isinstance(layer, keras.layers.InputLayer)]
