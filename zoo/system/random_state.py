"""Seed the global random generators for the duration of a block, and then restore the caller's state."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common import global_state
from tensorflow.python.eager.context import context as get_tensorflow_context
from tensorflow.python.framework import config as tensorflow_config


@contextmanager
def seed_generators(seed: int) -> Iterator[None]:
    """Seed Python, NumPy, Keras and TensorFlow. `keras.utils.set_random_seed` would do so for the whole process."""
    context = get_tensorflow_context()
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        for name in ("_seed", "_rng"):
            stack.callback(setattr, context, name, getattr(context, name, None))
        random.seed(seed)  # Keras draws each initializer's seed from it
        np.random.seed(seed)
        context._seed, context._rng = seed, random.Random(seed)
        stack.enter_context(replace_keras_global("global_seed_generator", keras.random.SeedGenerator(seed)))
        try:
            yield
        finally:
            # An eager `tf.random` operation leaves its state in a cached kernel, which the same seed would find again.
            if context._rng.getstate() != random.Random(seed).getstate():
                context.clear_kernel_cache()


@contextmanager
def replace_keras_global(name: str, value: object) -> Iterator[None]:
    previous = global_state.get_global_attribute(name)
    global_state.set_global_attribute(name, value)
    try:
        yield
    finally:
        global_state.set_global_attribute(name, previous)


@contextmanager
def enable_gpu_determinism() -> Iterator[None]:
    """Select deterministic kernels if a GPU is visible. The CPU's kernels are deterministic already."""
    with ExitStack() as stack:
        if tf.config.get_visible_devices("GPU") and not tensorflow_config.is_op_determinism_enabled():
            tf.config.experimental.enable_op_determinism()
            stack.callback(tensorflow_config.disable_op_determinism)
        yield
