"""Train, tune and use small Keras networks. `docs/python.md` has examples.

Each function imports what it needs when it is called, so `import zoo` is instant.
"""

from zoo.system import support

support.check()  # before any import that an old Python would fail on

from zoo.errors import InputError, RunError, ZooWarning
from zoo.system import startup
from zoo.version import __version__ as __version__

TYPE_CHECKING = False  # in place of typing's, whose import is a moment in which Ctrl-C would show a traceback
if TYPE_CHECKING:
    from pathlib import Path
    from typing import Any

    import keras

    from zoo.system.progress import ProgressReporter
    from zoo.tuning.hypermodel import HyperModel
    from zoo.tuning.search import Search

__all__ = [
    "HyperModel", "InputError", "RunError", "ZooWarning",
    "evaluate", "export", "list_runs", "load", "predict", "train", "tune",
]  # fmt: skip

startup.set_defaults()


def train(network: Any = None, *, verbose: bool = True, **options: Any) -> Any:
    """Train a network and return its `Run`, or a list of runs for `seeds=COUNT`.

    `network` is a name, a .py file, or a Keras model or its class or function. The keywords are the options of
    `zoo train`, with `start_from` for --from; any other setting or argument of the network; and Keras `callbacks`.
    `data` may also be arrays `(x, y)` or a data frame.
    """
    from zoo.training import runner
    from zoo.training.options import parse_options

    startup.check_backend()
    return runner.train(parse_options(network, options), _create_reporter(verbose))


def tune(network: Any = None, *, verbose: bool = True, **options: Any) -> Search:
    """Search a network's settings and train the best trial.

    `network` is whatever `train` takes, or a KerasTuner HyperModel. The keywords are the options of `zoo tune`.
    """
    from zoo.tuning import search

    startup.check_backend()
    return search.tune(network, options, _create_reporter(verbose))


def load(model: Any, *, network: Any = None) -> keras.Model:
    """Return the Keras model of a run, of a .keras or .h5 file, or of the shipped "softmax", "mlp" or "compact".

    Here and below, `network` is a user's own, for a model that needs its code.
    """
    from zoo.inference.stored_model import find_stored_model

    return find_stored_model(model, network).load_model()


def evaluate(model: Any, data: Any = None, *, encoding: str | None = None, network: Any = None) -> dict[str, Any]:
    """Score a run on its own test split, or on other `data`."""
    from zoo.inference.evaluate import evaluate_model
    from zoo.inference.stored_model import find_stored_model

    return evaluate_model(find_stored_model(model, network), data, _create_reporter(verbose=False), encoding)


def predict(model: Any, inputs: Any, *, encoding: str | None = None, network: Any = None) -> list[dict[str, Any]]:
    """Predict for paths, Pillow images, data frames or arrays, given alone or in a list."""
    from zoo.inference.predict import predict_sources
    from zoo.inference.stored_model import find_stored_model

    return predict_sources(find_stored_model(model, network), inputs, encoding).predictions


def export(
    model: Any, format: str, output: str | Path, *, overwrite: bool = False, network: Any = None
) -> dict[str, Any]:
    """Write a run's model as "savedmodel", "onnx", "litert" or "keras", and check it in that format's own runtime."""
    from zoo.inference.export import export_model
    from zoo.inference.stored_model import find_stored_model

    return export_model(find_stored_model(model, network), format, output, overwrite)


def list_runs(folder: str | Path | None = None) -> list[dict[str, Any]]:
    """Describe the runs under `folder`, which is `logs` by default."""
    from zoo.runs import comparison

    return comparison.list_runs(folder)


def __getattr__(name: str) -> Any:
    """`HyperModel` is a subclass of KerasTuner's, so it brings TensorFlow when it is first used."""
    if name != "HyperModel":
        raise AttributeError(f"module 'zoo' has no attribute {name!r}")
    startup.load("keras_tuner")
    from zoo.tuning.hypermodel import HyperModel

    return HyperModel


def _create_reporter(verbose: bool) -> ProgressReporter:
    from zoo.cli.progress import TerminalReporter
    from zoo.system.progress import ProgressReporter

    return TerminalReporter() if verbose else ProgressReporter()
