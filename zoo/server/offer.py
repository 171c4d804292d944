"""The models that are served. A request picks one by its name, which is looked up here and never opened as a path."""

import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from zoo import runs
from zoo.data import CategoryColumn, NumberColumn, Schema
from zoo.data.schema import InputFormat
from zoo.errors import InputError, ZooWarning
from zoo.inference.stored_model import StoredModel, find_stored_model
from zoo.runs import comparison


@dataclass(frozen=True)
class Model:
    stored: StoredModel
    schema: Schema
    description: dict[str, Any]  # for GET /models


class Offer:
    """The models that the user named, or else the shipped weights and the finished runs in `logs`."""

    def __init__(self, named: Sequence[str] = (), network: str | None = None) -> None:
        self._named = named
        self._network = network
        self._opened: dict[str, tuple[int, Model | InputError]] = {}  # with the time at which the run last changed
        self.models: dict[str, Model] = {}
        problems = self._look()
        if not self.models:
            raise InputError(" ".join(map(str, problems.values())))
        _warn_of(problems)

    def refresh(self) -> None:
        """Take in the runs that have finished since the last look, and drop those that are gone."""
        _warn_of(self._look())

    def find(self, name: str | None) -> Model | None:
        """Return the model of that name, or without a name the first."""
        if name not in self.models and (name or not self.models):
            self.refresh()
        return self.models.get(name or next(iter(self.models), ""))

    def _look(self) -> dict[str, InputError]:
        """Open the runs that are new or have changed, and return what is wrong with any of them."""
        opened, problems = {}, {}
        for name in self._named or _shipped_and_finished():
            changed = _changed(Path(name).expanduser())
            if name in self._opened and self._opened[name][0] == changed:
                opened[name] = self._opened[name]
                continue
            try:
                opened[name] = changed, _open(name, self._network)
            except InputError as error:
                opened[name], problems[name] = (changed, error), error
        self._opened = opened
        self.models = {name: model for name, (_, model) in opened.items() if isinstance(model, Model)}
        return problems


def _warn_of(problems: dict[str, InputError]) -> None:
    for name, problem in problems.items():
        warnings.warn(f"{name} is left out. {problem}", ZooWarning, 2)


def _shipped_and_finished() -> list[str]:
    """Return the shipped weights, of which the best comes first by name, and then the runs from the newest on."""
    shipped = sorted(path.parent.name for path in runs.SHIPPED.glob(f"*/{runs.MANIFEST}"))
    finished = {folder: _modified(folder / runs.METRICS) for folder in comparison.find_runs(runs.LOGS)}
    newest_first = sorted(finished, key=finished.__getitem__, reverse=True)
    return shipped + [folder.as_posix() for folder in newest_first if finished[folder]]


def _changed(folder: Path) -> int:
    """Return a number that changes when the run finishes, or when one of its files is replaced or removed."""
    if folder.is_file():
        return _modified(folder)
    if not _modified(folder / runs.METRICS):
        return 0
    return sum(_modified(folder / file) for file in (runs.METRICS, runs.MANIFEST, runs.SCHEMA, runs.MODEL))


def _modified(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0


def _open(name: str, network: str | None) -> Model:
    try:
        stored = find_stored_model(name, network)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if stored.is_model_file:
        metrics = {"network": stored.path.name, "parameters": stored.load_network().count_params(), "test": None}
    elif stored.user_network or zipfile.is_zipfile(stored.path / runs.MODEL):
        metrics = runs.read_metrics(stored.path)
    else:
        raise InputError(f"{stored.path / runs.MODEL} is missing or truncated.")
    schema = stored.read_schema()
    description = {
        "name": name,
        "kind": "digits" if schema.digits else schema.kind,
        "classes": schema.classes,
        "target": schema.target,
        "network": metrics["network"],
        "parameters": metrics["parameters"],
        "test": metrics["test"],
    }
    if schema.kind == "table":
        description["columns"] = _columns(schema)
    else:
        description["shape"] = schema.shape
    return Model(stored, schema, description)


def _columns(schema: Schema) -> list[dict[str, Any]]:
    """Describe each column that a row must have, well enough to make a form of them."""
    reading = schema.reading or InputFormat()
    by_name = {column.name: column for column in schema.columns}
    described = []
    for name in schema.list_input_names():
        column = by_name.get(name)
        details: dict[str, Any]
        if isinstance(column, CategoryColumn):
            details = {"type": "category", "categories": column.categories}
        elif isinstance(column, NumberColumn):
            details = {"type": "number", "median": column.fill, "unit": reading.units.get(name)}
            details["decimal_mark"] = reading.decimal_marks.get(name, ".")
        else:
            days, hours = (getattr(by_name.get(f"{name}: {part}"), "fill", 0) for part in ("days since 1970", "hours"))
            median = (datetime(1970, 1, 1) + timedelta(days, hours=hours)).isoformat(timespec="minutes")
            details = {"type": "date", "median": median[:10]}
            if f"{name}: hours" in by_name:
                details = {"type": "time", "median": median[11:]}
            elif any(f"{name}: {part} of the day" in by_name for part in ("sine", "cosine")):
                details = {"type": "datetime", "median": median}
        described.append({"name": name, **details})
    return described
