"""Callbacks for anyone's `fit`. Keras's own all work too."""

from zoo.callbacks.tensorboard import TensorBoard

__all__ = ["TensorBoard"]
