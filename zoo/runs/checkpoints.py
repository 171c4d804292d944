"""A checkpoint: one .npz file with every variable of the network and the optimizer, and the run's progress.

Keras's own formats omit dropout's seed state, so a run resumed from them would differ from an uninterrupted one.
"""

import json
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from zoo.errors import InputError
from zoo.system import files

INTERVAL_SECONDS = 15.0  # with one execution, this bounds the work that a kill can lose
_FIELDS_BY_PREFIX = {
    "variable": "variables",
    "running": "learning_rates",
    "metric": "metric_variables",
    "best": "best_weights",
}


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    is_complete: bool = False  # whether training has ended, and only storing the results failed
    history: list[dict[str, int | float]] = field(default_factory=list)
    event_sizes: dict[str, int] = field(default_factory=dict)  # of TensorBoard's files
    input_layers: list[Any] = field(default_factory=list)  # the configs of those that came from `start_from`


@dataclass
class Checkpoint:
    progress: Progress = field(default_factory=Progress)
    variables: list[np.ndarray] = field(default_factory=list)  # of the network and the optimizer
    learning_rates: list[np.ndarray] = field(default_factory=list)  # a constant rate, which a callback may change
    metric_variables: list[np.ndarray] = field(default_factory=list)  # accumulated since the last row of the history
    best_weights: list[np.ndarray] = field(default_factory=list)  # for early stopping


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    progress = json.dumps(msgspec.to_builtins(checkpoint.progress))  # msgspec would encode a metric's NaN as null
    arrays = {"progress": np.frombuffer(progress.encode(), np.uint8)}
    for prefix, name in _FIELDS_BY_PREFIX.items():
        arrays |= {f"{prefix}_{index}": value for index, value in enumerate(getattr(checkpoint, name))}
    with files.replacing(path) as temporary_path:
        np.savez(temporary_path, allow_pickle=False, **arrays)


def read_checkpoint(path: Path) -> Checkpoint:
    """Return the checkpoint, or an empty one if there is none yet. The zip format's checksums detect damage."""
    if not path.exists():
        return Checkpoint()
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            progress = msgspec.convert(json.loads(archive["progress"].tobytes()), Progress)
            arrays = {
                name: [archive[key] for key in archive if key.startswith(f"{prefix}_")]
                for prefix, name in _FIELDS_BY_PREFIX.items()
            }
            return Checkpoint(progress, **arrays)
    except (OSError, EOFError, ValueError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged ({error}). Delete it, and --resume starts the run over.") from None
