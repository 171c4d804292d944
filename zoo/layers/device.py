"""Where the layers run, which decides whether a faster kernel is in fact faster."""

import tensorflow as tf

from zoo.system import hardware, startup

startup.check_backend()  # every layer and network imports this module


def on_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def on_onednn() -> bool:
    """Tell whether layers run on oneDNN's CPU kernels. A GPU, or another CPU, does better with the stock layers."""
    return hardware.has_onednn() and not on_gpu()
