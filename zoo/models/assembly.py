"""Assemble the saved model around a network, which is never modified, and run it on arrays."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from zoo import layers
from zoo.data import Schema
from zoo.datasets.pipelines import convert_to_float
from zoo.models.spec import NetworkSpec, get_scoring_batch_size, list_slopes

RANGE_LAYER_NAME = "input_range"


def assemble_model(
    network: keras.Model, spec: NetworkSpec, schema: Schema, first_layers: Sequence[keras.Layer] = ()
) -> keras.Model:
    """Return input layers, `network` and one output layer: a model from the data's inputs to logits or values."""
    inputs = keras.Input(schema.shape, name="input")
    x = apply_layers([*first_layers, *create_input_layers(spec, schema)], inputs)
    output_layer = layers.OutputScaling(spec.activation, list_slopes(spec), name="model_output", dtype="float32")
    output_layer.scale.assign(spec.target_scale)
    output_layer.offset.assign(spec.target_mean)
    # Keras's augmentation layers are active unless they are told otherwise. `fit` overrides this argument.
    (outputs,) = keras.tree.flatten(network(x, training=False))  # a list of one, after `Model([x], [y])`
    outputs = output_layer(outputs, x) if spec.trend else output_layer(outputs)
    return keras.Model(inputs, outputs, name=f"{network.name}_model")


def is_assembled(model: keras.Model) -> bool:
    return bool(model.layers) and isinstance(model.layers[-1], layers.OutputScaling)


def get_network(model: keras.Model) -> keras.Model:
    return model.layers[-2]


def set_temperature(model: keras.Model, temperature: float) -> None:
    model.layers[-1].scale.assign(1 / temperature)


def compile_for_evaluation(model: keras.Model, schema: Schema) -> None:
    """Compile with Keras's own loss and metric, so that anyone can call `evaluate`. Plain SGD has no state to save."""
    optimizer = keras.optimizers.SGD()
    optimizer.build(model.trainable_weights)
    if schema.classes:
        model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    else:
        model.compile(optimizer, "mse", metrics=["mae"])


def create_input_layers(spec: NetworkSpec, schema: Schema) -> list[keras.Layer]:
    """Return the layers from the saved model's input to the network's."""
    adapter_layers = create_adapter_layers(spec, schema)
    if not (schema.raw_inputs and spec.scales_features):
        return adapter_layers
    scaling = layers.FeatureScaling(name="input_scaling", dtype="float32")
    scaling.set_statistics(*schema.get_model_scaling())
    return [scaling, *adapter_layers]


def create_adapter_layers(spec: NetworkSpec, schema: Schema) -> list[keras.Layer]:
    """Return the layers from pixels of 0 to 1, or a table's features, to the network's input. They have no weights."""
    adapter_layers, shape = list[keras.Layer](), spec.image_shape or schema.shape
    if shape[:2] != schema.shape[:2]:
        adapter_layers.append(keras.layers.Resizing(*shape[:2], name="input_resizing", dtype="float32"))
    if shape[2:] != schema.shape[2:]:
        adapter_layers.append(layers.ChannelConversion(shape[2], name="input_channels", dtype="float32"))
    if spec.pixel_range != 1 or spec.centers_pixels:
        scale, offset = (2, -1) if spec.centers_pixels else (spec.pixel_range, 0)
        adapter_layers.append(keras.layers.Rescaling(scale, offset, name=RANGE_LAYER_NAME, dtype="float32"))
    if spec.channels_first:
        adapter_layers.append(keras.layers.Permute((3, 1, 2), name="input_permutation", dtype="float32"))
    elif spec.input_shape != shape:
        adapter_layers.append(keras.layers.Reshape(spec.input_shape, name="input_reshape", dtype="float32"))
    return adapter_layers


def apply_layers(stack: Sequence[keras.Layer], x: tf.Tensor) -> tf.Tensor:
    for layer in stack:
        x = layer(x)
    return x


class Predictor:
    """Computes a saved model's outputs for encoded examples. It traces once, and has no per-call pipeline to start."""

    def __init__(self, model: Callable[..., tf.Tensor], schema: Schema) -> None:
        spec = tf.TensorSpec((None, *schema.shape), tf.uint8 if schema.kind == "images" else tf.float32)
        self._function = tf.function(lambda x: model(convert_to_float(x), training=False), [spec], autograph=False)
        self._schema = schema

    def __call__(self, x: np.ndarray) -> np.ndarray:
        forward, batch_size = self._function.get_concrete_function(), get_scoring_batch_size(self._schema)
        batches = (
            self._schema.to_model_inputs(x[start : start + batch_size]) for start in range(0, len(x), batch_size)
        )
        return np.concatenate([forward(tf.constant(batch)).numpy() for batch in batches])
