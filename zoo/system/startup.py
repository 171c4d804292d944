"""Loading TensorFlow quickly and quietly. It is most of a short command's time."""

import functools
import gc
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from zoo.errors import InputError

# Keras and KerasTuner import these merely because they are installed, which can take seconds.
_OPTIONAL_IMPORTS = ("IPython", "jax", "matplotlib", "pandas", "scipy", "sklearn", "torch")
_own_process = False
_STDERR_LOCK = threading.RLock()  # two threads at once could leave standard error hidden for good


def set_defaults() -> None:
    """Choose the settings that TensorFlow and Keras read when they are first imported, unless the user has."""
    if "tensorflow" not in sys.modules:  # later, only some parts of TensorFlow would see the change
        # oneDNN's convolutions are several times faster, but on many CPUs they are off by default.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ["KERAS_BACKEND"] = os.environ.get("KERAS_BACKEND") or "tensorflow"


def own_process() -> None:
    """Declare that no user's code shares this process, so nobody will miss Keras's support for other libraries."""
    global _own_process
    _own_process = True
    os.environ["KERAS_BACKEND"] = "tensorflow"  # another one in the user's shell is meant for their other programs


def check_backend() -> None:
    """Refuse a program in which Keras runs, or is going to run, on JAX or PyTorch."""
    keras = sys.modules.get("keras")
    backend = keras.config.backend() if keras else os.environ.get("KERAS_BACKEND", "tensorflow")
    if backend != "tensorflow":
        raise InputError(
            f"The zoo needs Keras's TensorFlow backend, and this program has chosen {backend!r}. "
            "Set KERAS_BACKEND=tensorflow before Keras is imported."
        )


def load(module: str = "keras") -> None:
    """Import a module that brings TensorFlow."""
    check_backend()
    keep_freed_memory()
    if module in sys.modules:
        return
    hidden = [name for name in _OPTIONAL_IMPORTS if _own_process and name not in sys.modules]
    collecting = gc.isenabled()
    gc.disable()  # the import makes a million objects and no garbage
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes their import fail at once
    try:
        with native_logs_hidden():
            importlib.import_module(module)
    finally:
        for name in hidden:
            del sys.modules[name]
        if _own_process:
            gc.freeze()
        if collecting:
            gc.enable()


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each step's buffers back to the system. Faulting them in again doubles an MLP's time."""
    import ctypes

    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # from malloc.h
        for option, megabytes in ((trim_threshold, 256), (top_pad, 64), (mmap_threshold, 256)):
            libc.mallopt(option, megabytes << 20)


@contextmanager
def native_logs_hidden() -> Iterator[None]:
    """Hide what native code prints whatever the log level, such as the announcement of oneDNN."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "3":
        yield
        return
    with _STDERR_LOCK:
        saved = os.dup(2)
        try:
            silence(2)
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def silence(descriptor: int) -> None:
    """Drop whatever is written to this file descriptor from now on."""
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, descriptor)
    os.close(null_descriptor)
