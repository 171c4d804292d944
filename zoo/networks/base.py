"""The base class of the networks: a `keras.Model` with its training step written out."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from zoo.networks import config as network_config
from zoo.networks.stacked_steps import StackedSteps

# A Keras initializer, its name or its config.
type Initializer = str | dict[str, Any] | keras.initializers.Initializer


class Network(keras.Model):
    """A Keras model with an explicit `train_step`. Subclasses create their layers and define `call`.

    The arguments of a subclass's constructor are its config, so it saves and loads without a `get_config`.

    Args:
        kernel_initializer: The initializer of each layer's kernel.
        bias_initializer: The initializer of each layer's bias.
        log_gradient_norm: Whether `fit` also reports `gradient_norm`, the global L2 norm of the gradients.
        preprocessing: Layers that the input passes through first, such as an adapted `zoo.layers.Centering`.
        **kwargs: The arguments of any Keras model: `name`, `dtype` and `trainable`.
    """

    def __init__(
        self,
        *,
        kernel_initializer: Initializer = "glorot_uniform",
        bias_initializer: Initializer = "zeros",
        log_gradient_norm: bool = False,
        preprocessing: Sequence[keras.Layer] = (),
        **kwargs: Any,
    ) -> None:
        if "inputs" in kwargs:  # Keras would turn this class, and so every network, into a functional model
            raise TypeError("A Network defines `call`. To build a model from `inputs`, subclass keras.Model.")
        super().__init__(**{"name": type(self).__name__.lower()} | kwargs)
        self._definition.pending_settings = kwargs
        self.preprocessing = list(preprocessing)
        # Stored as configs, so that each layer creates its own: a shared initializer would repeat its random numbers.
        self.initializers = {
            "kernel_initializer": keras.initializers.serialize(keras.initializers.get(kernel_initializer)),
            "bias_initializer": keras.initializers.serialize(keras.initializers.get(bias_initializer)),
        }
        self.log_gradient_norm = log_gradient_norm
        if log_gradient_norm:
            self.gradient_norm = keras.metrics.Mean(name="gradient_norm")

    def preprocess(self, x: tf.Tensor) -> tf.Tensor:
        for layer in self.preprocessing:
            x = layer(x)
        return x

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self._compute_and_track_loss(x, y, y_pred, sample_weight, training=True)
            scaled_loss = self.optimizer.scale_loss(loss)  # the identity, except in float16
        gradients = tape.gradient(scaled_loss, self.trainable_weights)
        if self.log_gradient_norm:
            self._track_gradient_norm(gradients, x, sample_weight)
        self.optimizer.apply(gradients, self.trainable_weights)
        return self.compute_metrics(x, y, y_pred, sample_weight)

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        y_pred = self(x, training=False)
        self._compute_and_track_loss(x, y, y_pred, sample_weight, training=False)
        logs = self.compute_metrics(x, y, y_pred, sample_weight)
        return {name: value for name, value in logs.items() if name != "gradient_norm"}

    def _compute_and_track_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool) -> tf.Tensor:
        # This is `compute_loss`, which a subclass may define without the argument `training`.
        loss = self._compute_loss(x, y, y_pred, sample_weight, training=training)
        # Keras gives each replica its share of the loss; the batch size makes a short last batch count for less.
        replica_count = tf.distribute.get_strategy().num_replicas_in_sync
        self._loss_tracker.update_state(loss * replica_count, sample_weight=_get_batch_size(x))
        if training and not tf.executing_eagerly():  # saves the TensorBoard callback a second trace
            self._definition.step_graph = tf.compat.v1.get_default_graph()
        return loss

    def _track_gradient_norm(self, gradients: list[tf.Tensor], x: Any, sample_weight: tf.Tensor | None) -> None:
        gradients = [gradient for gradient in gradients if gradient is not None]
        norm = tf.linalg.global_norm(tf.distribute.get_replica_context().all_reduce("SUM", gradients))
        example_count = _get_batch_size(x) if sample_weight is None else tf.reduce_sum(sample_weight)
        self.gradient_norm.update_state(norm / self.optimizer.scale_loss(1.0), example_count)

    def make_train_function(self, force: bool = False) -> None:
        """As in Keras. With `jit_compile`, the steps of an execution share one XLA call, which is faster."""
        if force or self.train_function is None:  # type: ignore[has-type]
            super().make_train_function(force=True)
            if self.jit_compile and self.steps_per_execution > 1 and not self.run_eagerly:
                stock_function = self.train_function  # type: ignore[has-type]
                self.train_function = StackedSteps(self.train_step, self.steps_per_execution, stock_function)

    # The rest gives a subclassed model what a functional model has: a config, and a graph of its layers.

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        network = super().__new__(cls)
        # Keras rejects an attribute that is set before its `__init__`.
        vars(network)["_definition"] = network_config.Definition(cls, args, kwargs)
        return network

    def build(self, input_shape: Any) -> None:
        """Create the weights by passing a symbolic batch through the layers, which also links them into a graph."""
        network_config.apply_pending_settings(self)
        inputs = keras.tree.map_shape_structure(lambda shape: keras.Input(shape[1:]), input_shape)
        try:
            self._definition.graph = (inputs, self.call(inputs))
        except TypeError, ValueError, AttributeError, NotImplementedError:
            self.compute_output_spec(inputs)  # `tf` operations reject symbolic tensors, so trace them instead

    @property
    def input(self) -> Any:
        return self._definition.get_graph()[0]

    @property
    def output(self) -> Any:
        if self._definition.graph is None and self._inbound_nodes:  # an enclosing functional model reads it
            return super().output
        return self._definition.get_graph()[1]

    @property
    def inputs(self) -> list[keras.KerasTensor]:
        return keras.tree.flatten(self.input)

    @property
    def outputs(self) -> list[keras.KerasTensor]:
        return keras.tree.flatten(self.output)

    def get_config(self) -> dict[str, Any]:
        return network_config.serialize_network(self)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return network_config.deserialize_network(cls, config, custom_objects)


def add_channel_axis(images: tf.Tensor) -> tf.Tensor:
    """Return (N, height, width) as (N, height, width, 1), which a convolution needs."""
    return keras.ops.expand_dims(images, -1) if len(images.shape) == 3 else images


def _get_batch_size(x: Any) -> tf.Tensor | int:
    return keras.ops.shape(next(tensor for tensor in keras.tree.flatten(x) if tensor is not None))[0]
