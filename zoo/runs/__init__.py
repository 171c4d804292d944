"""The run directory: its files, its lock, and reading it back."""

import csv
import itertools
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from zoo.errors import InputError
from zoo.recipes import catalog
from zoo.recipes.recipe import Count, Positive, Recipe
from zoo.system import files

FORMAT = 3
LOGS = Path("logs")
SHIPPED = Path(__file__).parents[1] / "pretrained"

MANIFEST = "run.json"
RECIPE = "recipe.toml"
SCHEMA = "data.json"
NETWORK_SPEC = "network.json"
TRAINING_HASHES = "seen.npy"
HISTORY = "history.csv"
CHECKPOINT = "checkpoint.npz"
MODEL = "model.keras"
WEIGHTS = "model.weights.h5"  # instead of MODEL, for a network that needs its own code
PREPROCESSING = "preprocessing.json"  # beside WEIGHTS, for a subclass of a zoo network
METRICS = "metrics.json"
FAILURE = "failure.txt"
LOCK = ".lock"
SEEDS = "seeds.json"
SEARCH = "search.json"
BEST_RUN = "best"

type History = list[dict[str, int | float]]


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """What a run was started with. It is written first, and a resumed run must match it."""

    format: int = FORMAT
    recipe: Recipe
    fingerprint: str  # of the data
    report_interval: Count | None = None  # the steps of one Keras epoch, which is one row of the history


class _Seconds(msgspec.Struct):
    train: float
    total: float


class _Metrics(msgspec.Struct):
    """The required keys of metrics.json."""

    network: str
    seed: int
    parameters: int
    steps: int
    validation: dict[str, float | None]
    test: dict[str, float | None]
    baseline: dict[str, Any]
    seconds: _Seconds
    temperature: Positive = 1.0


class _Versioned(msgspec.Struct):
    format: int = FORMAT


def read_json[Content](path: Path, content_type: type[Content]) -> Content:
    """Read one of the zoo's own JSON files. A damaged file or a newer format raises an InputError."""
    try:
        content = path.read_bytes()
        version = msgspec.json.decode(content, type=_Versioned).format
        if version <= FORMAT:
            return msgspec.json.decode(content, type=content_type)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    raise InputError(f"{path} is in format {version}, and this zoo reads up to format {FORMAT}. Upgrade the zoo.")


def write_json(path: Path, content: msgspec.Struct) -> None:
    files.write_json(path, msgspec.to_builtins(content))


def read_manifest(directory: Path) -> Manifest:
    if not (directory / MANIFEST).is_file():
        cause = f"it has no {MANIFEST}" if directory.is_dir() else "there is no such directory"
        if (directory / SEARCH).exists():
            cause = f"it is a search, which `zoo tune --resume` finishes, and whose best run is {directory / BEST_RUN}"
        elif seed_directories := find_seed_directories(directory):
            cause = f"it holds one for each seed, such as {seed_directories[0]}"
        raise InputError(f"{directory} is not a run: {cause}. `zoo runs` lists the runs.")
    return read_json(directory / MANIFEST, Manifest)


def read_metrics(directory: Path) -> dict[str, Any]:
    read_json(directory / METRICS, _Metrics)
    return read_json(directory / METRICS, dict)


def write_history(directory: Path, history: History) -> None:
    if history:
        header = list(dict.fromkeys(name for row in history for name in row))
        files.write_csv(directory / HISTORY, header, ([row.get(name, "") for name in header] for row in history))


def read_history(directory: Path) -> History:
    try:
        with (directory / HISTORY).open(encoding="utf-8-sig") as file:
            return [{name: float(cell) for name, cell in row.items() if cell} for row in csv.DictReader(file)]
    except (OSError, ValueError, TypeError, csv.Error) as error:
        raise InputError(f"{directory / HISTORY} is damaged: {error}.") from None


def find_model(model: str | os.PathLike[str]) -> Path:
    """Return the directory of a finished run or of shipped weights, or the path of a model file without a run."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            "model must be a run, its directory, a .keras or .h5 file, or a model that the zoo returned. Received: "
            f"{type(model).__name__}. Save it with model.save('model.keras'), and pass that path."
        )
    path = Path(model).expanduser()
    if path.name == MODEL and (path.parent / MANIFEST).exists():
        path = path.parent
    elif catalog.is_model_file(path.name) and not path.is_dir():
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        return path
    if os.fspath(model) in {shipped.name for shipped in SHIPPED.iterdir()} and not (path / MANIFEST).exists():
        path = SHIPPED / os.fspath(model)
    read_manifest(path)
    if (path / FAILURE).exists():
        raise InputError(f"The run in {path} diverged, so it has no model. Train again with a lower learning rate.")
    if not (path / METRICS).exists():
        raise InputError(f"The run in {path} has not finished. Finish it with: zoo train --resume {path}")
    read_metrics(path)
    return path


def find_seed_directories(directory: Path) -> list[Path]:
    """Return the runs that `--seeds` created in `directory`, in order."""
    matches = [path.parent for path in directory.glob(f"seed-*/{MANIFEST}") if not (directory / MANIFEST).exists()]
    return sorted(matches, key=lambda path: (len(path.name), path.name))


def create_directory(requested: str | Path | None, recipe: Recipe, suffix: str | None = None) -> Path:
    """Return an empty directory: the requested one, or else a new `logs/NETWORK/DATE-TIME-RECIPE`.

    TensorBoard identifies a run by this name alone, so it also has the name of the user's own data.
    """
    parent = LOGS / catalog.short_name(recipe.network)
    try:
        if requested is not None:
            path = Path(requested).expanduser()
            path.mkdir(parents=True, exist_ok=True)
            _require_empty(path)
            return path
        parent.mkdir(parents=True, exist_ok=True)
        data_name = Path(recipe.data).stem if Path(recipe.data).is_absolute() else ""
        words = [re.sub(r"\W+", "-", word)[:24].strip("-") for word in (data_name, suffix or recipe.name)]
        name = "-".join([time.strftime("%Y%m%d-%H%M%S"), *filter(None, words)])
        for attempt in itertools.count(1):
            path = parent / (name if attempt == 1 else f"{name}-{attempt}")
            with suppress(FileExistsError):
                path.mkdir()
                break
        return path
    except OSError as error:
        raise InputError(f"Cannot create {error.filename}: {error.strerror}. Choose another with --run-dir.") from None


@contextmanager
def lock_directory(directory: Path, *, require_empty: bool) -> Iterator[None]:
    """Be the directory's only writer. The operating system releases the lock when a process dies."""
    import filelock  # only writers need it

    if any(path.is_symlink() for path in directory.rglob("*")):
        raise InputError(f"{directory} holds a link, so writing to it could change files elsewhere. Remove the link.")
    lock = filelock.FileLock(directory / LOCK)
    try:
        lock.acquire(timeout=0.3)  # `zoo runs` holds it briefly
    except filelock.Timeout:
        raise InputError(f"{directory} is in use by another process. Wait for it, or stop it.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror}. Choose another with --run-dir.") from None
    try:
        if require_empty:  # another process may have written to it since it was created
            _require_empty(directory)
        yield
    finally:
        lock.release()


def is_best_run(directory: Path) -> bool:
    """A search's best run is one TensorBoard run instead of three, as some tabs open blank with more than 40."""
    return directory.name.partition("-")[0] == BEST_RUN and (directory.parent / SEARCH).exists()


def is_running(directory: Path) -> bool:
    import filelock

    path = directory / LOCK
    if path.is_symlink() or not os.access(path, os.W_OK):
        return False
    try:
        with filelock.FileLock(path, timeout=0):
            return False
    except filelock.Timeout:
        return True


def _require_empty(directory: Path) -> None:
    if any(path.name not in (LOCK, f".draft-{MANIFEST}") for path in directory.iterdir()):
        raise InputError(
            f"{directory} is in use: it is not empty. Choose another --run-dir, or continue with --resume."
        )
