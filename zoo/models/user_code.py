"""Identify a user's network, and report an error in their code with its line. This module loads no TensorFlow."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo.errors import InputError, ZooError, describe_error
from zoo.recipes import catalog

_PYTHON_FILE = re.compile(r"(.*\.py)(?::(\w+))?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class UserNetwork:
    """Where a user's network is defined. Code comes from the command line or from Python, never from a run."""

    path: Path | None = None  # a Python file, or a model file
    name: str | None = None  # of the definition within a Python file
    definition: Any = None  # a class, a function or a model, if there is no file

    @property
    def label(self) -> str:
        """The name in the recipe, such as lenet.py, models.py:LeNet, LeNet() or lenet.keras."""
        if self.path and self.is_model_file:
            return self.path.name
        if self.path:
            return f"{self.path.stem}.py:{self.name}" if self.name else f"{self.path.stem}.py"
        definition = getattr(self.definition, "func", self.definition)  # unwraps functools.partial
        name = getattr(definition, "__name__", type(definition).__name__)
        return f"{name if name.isidentifier() else 'model'}()"

    @property
    def is_model_file(self) -> bool:
        return self.path is not None and catalog.is_model_file(self.path.name)

    def __reduce__(self) -> tuple[Any, ...]:
        """A search sends the definition to its worker processes."""
        definition = self.definition
        if hasattr(definition, "compile") and not isinstance(definition, type):
            from zoo.models.pickling import PicklableModel  # whoever has a model has loaded TensorFlow

            definition = PicklableModel(definition)
        return UserNetwork, (self.path, self.name, definition)

    def get_command_arguments(self) -> list[str]:
        """Return the arguments that name this network in a command. Only a Python file has to be named."""
        if self.path is None or self.is_model_file:
            return []
        return [f"{self.path}:{self.name}" if self.name else str(self.path)]

    @contextmanager
    def report_errors(self, heading: str = "") -> Iterator[None]:
        """Turn an error that passed through the user's file into one line. With a `heading`, any other error too."""
        try:
            yield
        except ZooError:
            raise
        except Exception as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) == self.path]
            if isinstance(error, SyntaxError) and self.path:
                location, cause = f"{error.filename}, line {error.lineno}: `{(error.text or '').strip()}`", error.msg
            elif frames:
                location, cause = f"{self.path}, line {frames[-1].lineno}: `{frames[-1].line}`", describe_error(error)
            elif heading:
                location, cause = heading, describe_error(error)
            else:
                raise
            raise InputError(f"{location}: {type(error).__name__}: {cause}") from (None if self.path else error)


def identify_network(network: Any) -> tuple[str, UserNetwork | None]:
    """Return the network's name in a recipe and, unless it is one of the zoo's, where it is defined."""
    if isinstance(network, UserNetwork):
        return network.label, network
    if isinstance(network, str | Path):
        match = _PYTHON_FILE.fullmatch(str(network))
        if not match and not catalog.is_model_file(str(network)):
            catalog.entry(str(network), own=False)
            return str(network), None
        filename, name = match.groups() if match else (str(network), None)
        path = Path(filename).expanduser().resolve()
        if not path.is_file():
            raise InputError(f"There is no file {filename}.")
        return identify_network(UserNetwork(path, name))
    if callable(network) or hasattr(network, "declare_hyperparameters"):  # the latter is a HyperModel
        return identify_network(UserNetwork(definition=network))
    raise InputError(
        f"network must be a name, a .py file, or a Keras model or its class or function. Received: {network!r}."
    )


def match_stored_network(stored_label: str, network: Any, hint: str, run_directory: Path) -> UserNetwork | None:
    """Return the user's network for a stored run. If they passed none, `hint` says how to pass it."""
    if network is None and catalog.is_model_file(stored_label):  # it holds no code, so the run keeps a copy
        network = next((path for path in run_directory.rglob("start/*") if path.name == stored_label), None)
    if network is None and catalog.is_own(stored_label):
        raise InputError(f"The zoo runs no code from a run directory, so it needs the network {stored_label}: {hint}")
    if network is None:
        return None
    label, user_network = identify_network(network)
    has_same_name = catalog.short_name(label) == catalog.short_name(stored_label)
    if label != stored_label and not (user_network and catalog.is_own(stored_label) and has_same_name):
        raise InputError(f"The run is of the network {stored_label}, not of {label}.")
    return user_network
