"""Arrays of examples and labels, given in Python or read from IDX and NumPy files."""

from typing import Any, NamedTuple

import numpy as np

from zoo.data import labels
from zoo.data.images.pixels import create_pixels
from zoo.data.schema import Kind, Task
from zoo.data.source import Inputs, RawSplit, ReadOptions, Source
from zoo.errors import InputError


class Pair(NamedTuple):
    """One split's arrays, with their names for error messages."""

    x: np.ndarray
    y: np.ndarray
    x_name: str
    y_name: str
    frame: Any = None  # x, if it is a data frame with named columns


def read_arrays(data: Any, options: ReadOptions) -> Source:
    """Take (x, y), or ((x, y), (x_test, y_test)) as Keras's data sets come."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise InputError(
            "The data must be a name, a path, a data frame, arrays (x, y) or arrays ((x, y), (x_test, y_test))."
        )
    if all(isinstance(pair, tuple | list) and len(pair) == 2 and convert_to_array(pair[1], "y").ndim for pair in data):
        pairs = {"train": _create_pair(data[0], "x", "y"), "test": _create_pair(data[1], "x_test", "y_test")}
    else:
        pairs = {"train": _create_pair(data, "x", "y")}
    return create_source("arrays", pairs, options)


def _create_pair(arrays: Any, x_name: str, y_name: str) -> Pair:
    x, y = arrays
    if get_header(x):  # its cells keep their types, so the array only gives the shape
        return Pair(np.broadcast_to(0, x.shape), convert_to_array(y, y_name), x_name, y_name, x)
    return Pair(convert_to_array(x, x_name), convert_to_array(y, y_name), x_name, y_name)


def convert_to_array(values: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} is not an array, as its examples differ in shape. Give them one shape.") from error


def get_header(values: Any) -> tuple[str, ...]:
    """Return a data frame's column names, so that its columns are matched as a file's are."""
    names = tuple(getattr(values, "columns", ()))
    return names if all(isinstance(name, str) for name in names) and len(set(names)) == len(names) else ()


def create_source(name: str, pairs: dict[str, Pair], options: ReadOptions) -> Source:
    task = options.task
    first = next(iter(pairs.values()))
    ys = [_flatten_labels(pair.y, pair.y_name, task) for pair in pairs.values()]
    for pair, y in zip(pairs.values(), ys, strict=True):
        if len(pair.x) != len(y):
            raise InputError(
                f"{pair.x_name} has {len(pair.x):,} examples, but {pair.y_name} has {len(y):,} labels. "
                "Each example needs one label."
            )
        if pair.x.shape[1:] != first.x.shape[1:]:
            raise InputError(
                f"{pair.x_name} has examples of shape {pair.x.shape[1:]}, but {first.x_name} has {first.x.shape[1:]}. "
                "Give them one shape."
            )
    # The splits share one list of classes, so their labels are read together.
    targets = _encode_targets(np.concatenate(ys), task, "images" if first.x.ndim > 2 else "table", name)
    ys = np.split(targets.y, np.cumsum([len(y) for y in ys[:-1]], dtype=int))
    parts = {
        split: RawSplit(_create_inputs(pair, y, options), y) for (split, pair), y in zip(pairs.items(), ys, strict=True)
    }
    return Source(name, parts, targets.classes, notes=targets.notes)


def _create_inputs(pair: Pair, y: np.ndarray, options: ReadOptions) -> Inputs:
    if pair.x.ndim > 2:
        return create_pixels(pair.x, pair.x_name)
    from zoo.data.tables.features import Table  # images need no polars
    from zoo.data.tables.raw_table import RawTable

    if pair.frame is None:
        return Table(RawTable.from_array(pair.x, pair.x_name), y, options)
    return Table(RawTable.from_frame(pair.frame, pair.x_name, options), y, options)


def _flatten_labels(y: np.ndarray, name: str, task: Task | None) -> np.ndarray:
    if y.ndim == 2 and y.shape[1] == 1:
        return y[:, 0]
    if y.ndim == 2 and y.size and task != "regression" and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        return y.argmax(axis=1)
    if y.ndim != 1:
        raise InputError(f"{name} has shape {y.shape}. Give one label for each example: (N,), (N, 1) or one-hot.")
    return y


def _encode_targets(y: np.ndarray, task: Task | None, kind: Kind, name: str) -> labels.Targets:
    if y.dtype.kind == "O":
        y = np.array([np.nan if repr(label) in ("None", "<NA>", "NaT") else label for label in y])
    if y.dtype.kind in "uif" or (y.dtype.kind == "b" and task == "regression"):
        return labels.encode_numbers(y, task, kind, name)
    names = np.strings.decode(y, errors="replace") if y.dtype.kind == "S" else y.astype(str)
    is_empty = np.isin(np.strings.strip(names), ("", "nan"))
    if is_empty.any():
        raise InputError(f"{name}: example {is_empty.argmax() + 1:,} has no label. Label or remove it.")
    return labels.encode_names(names.tolist(), task, name)
