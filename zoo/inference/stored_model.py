"""A trained model as the user named it, with cached runtimes. TensorFlow loads only if LiteRT cannot serve."""

import functools
import os
import threading
import weakref
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo import runs
from zoo.data import Schema
from zoo.models.spec import NetworkSpec, get_scoring_batch_size
from zoo.models.user_code import UserNetwork, match_stored_network
from zoo.runs import data_files, litert_cache
from zoo.system import hardware, startup
from zoo.system.litert import LiteModel

if TYPE_CHECKING:
    import keras

    from zoo.models.assembly import Predictor

_PATHS_BY_MODEL: weakref.WeakKeyDictionary[Any, Path] = weakref.WeakKeyDictionary()  # of the models returned to users
_LOAD_LOCK = threading.Lock()  # Keras and LiteRT's converter handle one model at a time
_CACHE_SIZE = 16  # models
_MAX_LITERT_BATCH_SIZE = 256  # LiteRT is slower on larger batches
_OVERFLOW_THRESHOLD = 1e30


@dataclass(frozen=True)
class StoredModel:
    path: Path  # the directory of a finished run, or a model file
    user_network: UserNetwork | None = None  # of a network that needs its own code
    loaded_model: Any = None  # the model itself, if the user passed that, since they may have changed it

    @property
    def is_model_file(self) -> bool:
        return self.path.is_file()

    def read_schema(self) -> Schema:
        return self.describe_model_file()[0] if self.is_model_file else data_files.read_schema(self.path)

    def describe_model_file(self) -> tuple[Schema, NetworkSpec]:
        with _LOAD_LOCK:
            return _import_model_files().describe_model_file(self.path)

    def load_model(self) -> keras.Model:
        if self.loaded_model is not None:
            return self.loaded_model
        return register_model(_import_model_files().load_model(self.path, self.user_network), self.path)

    def load_network(self) -> keras.Model:
        return _import_model_files().load_network(self.path, self.user_network)

    def compute_outputs(self, x: np.ndarray) -> np.ndarray:
        """Return the logits or values for encoded examples, through LiteRT if possible. This is thread-safe."""
        is_cacheable = self.loaded_model is None and (self.user_network is None or self.user_network.path is not None)
        if is_cacheable and not self.is_model_file and (runtime := _open_litert_copy(self, self.get_version())):
            lite_model, schema = runtime
            outputs = lite_model(schema.to_model_inputs(x))
            if np.abs(outputs).max() < _OVERFLOW_THRESHOLD:  # the two runtimes differ on infinities and NaN
                return outputs
        return self.compute_keras_outputs(x)

    def compute_keras_outputs(self, x: np.ndarray) -> np.ndarray:
        """Return the logits or values as the run itself computed them, bit for bit."""
        with self.user_network.report_errors() if self.user_network else nullcontext():
            return _create_predictor(self, self.get_version())(x)

    def convert_to_litert(self) -> bytes:
        """Return a new LiteRT copy, which is empty if LiteRT cannot reproduce the model's outputs."""
        model = self.load_model()
        from zoo.inference import formats

        return formats.create_litert_copy(model, self.read_schema())

    def read_source(self) -> bytes:
        """Return the content of everything that determines the model's outputs."""
        label = self.user_network.label if self.user_network else ""
        return b"".join([label.encode(errors="replace"), *(path.read_bytes() for path in self._list_files())])

    def get_version(self) -> tuple[Any, ...]:
        """Return a cache key that changes whenever `read_source` does, without reading the files."""
        stats = [path.stat() for path in self._list_files()]
        return (self.path.absolute(), *((stat.st_mtime_ns, stat.st_size) for stat in stats))

    def _list_files(self) -> list[Path]:
        paths = [self.path if self.is_model_file else self.path / runs.MODEL]
        if self.user_network:
            paths = [self.path / name for name in (runs.WEIGHTS, runs.MANIFEST, runs.SCHEMA, runs.METRICS)]
            if self.user_network.path:  # which may import the files beside it
                paths += [self.user_network.path, *sorted(self.user_network.path.parent.glob("*.py"))]
        return [path for path in paths if path.is_file() and os.access(path, os.R_OK)]  # loading reports the others


def find_stored_model(model: Any, network: Any = None) -> StoredModel:
    """Resolve a path, a name, a `Run` or a returned model. `network` is the user's, if the model needs its code."""
    if callable(model) and model in _PATHS_BY_MODEL:
        return StoredModel(_PATHS_BY_MODEL[model], loaded_model=model)
    path = runs.find_model(model)
    if not (path / runs.WEIGHTS).exists():
        return StoredModel(path)
    label = runs.read_manifest(path).recipe.network
    hint = f"add --network {label}, or network=... in Python."
    return StoredModel(path, match_stored_network(label, network or getattr(model, "user_network", None), hint, path))


def register_model(model: keras.Model, path: Path) -> keras.Model:
    """Record where a model came from, so that the user can pass it instead of its run."""
    _PATHS_BY_MODEL[model] = path.absolute()
    return model


def _import_model_files() -> ModuleType:
    startup.load()
    from zoo.runs import model_files

    return model_files


@functools.lru_cache(_CACHE_SIZE)
def _open_litert_copy(stored: StoredModel, version: tuple[Any, ...]) -> tuple[LiteModel, Schema] | None:
    """The first call converts the model, and caches the result in the run's directory if that is writable."""
    with _LOAD_LOCK:
        source = stored.read_source()
        content = litert_cache.read_copy(stored.path, source)
        if content is None:
            content = stored.convert_to_litert()
            if stored.path.resolve().parent != runs.SHIPPED.resolve():
                with suppress(OSError):
                    litert_cache.write_copy(stored.path, source, content)
    schema = stored.read_schema()
    try:
        return LiteModel(content, min(get_scoring_batch_size(schema), _MAX_LITERT_BATCH_SIZE), hardware.cores()), schema
    except ValueError, RuntimeError:  # it is empty, or a later LiteRT wrote it
        return None


@functools.lru_cache(_CACHE_SIZE)
def _create_predictor(stored: StoredModel, version: tuple[Any, ...]) -> Predictor:
    with _LOAD_LOCK:
        model = stored.load_model()
    from zoo.models.assembly import Predictor

    return Predictor(model, stored.read_schema())
