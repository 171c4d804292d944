"""Tell which form the data has, and pass it to that form's reader. Heavy libraries load only when needed."""

import dataclasses
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

from zoo.data.arrays import read_arrays
from zoo.data.built_in import BUILT_IN, read_built_in
from zoo.data.images.file_sets import find_file_set, read_file_set
from zoo.data.npz import read_npz
from zoo.data.schema import Task
from zoo.data.source import ReadOptions, Source
from zoo.errors import InputError, unknown

ARRAY_FILE = re.compile(r"(?i)\.(npz|npy|zip)$|[-_.]idx\d?([-_.]\w+)?(\.gz)?$|ubyte(\.gz)?$")


def read(source: Any, **keywords: Any) -> Source:
    """Read a built-in data set by its name, a file or directory, a data frame, or arrays (x, y).

    The keywords are the fields of `ReadOptions`.
    """
    options = ReadOptions(**keywords)
    if options.task not in (None, *get_args(Task)):
        raise unknown("task", options.task, get_args(Task))
    if isinstance(source, str) and source in BUILT_IN:
        result = read_built_in(source, options.target, options.task)
    elif hasattr(source, "columns"):
        result = _read_table(source, options)
    elif isinstance(source, str | os.PathLike):
        with report_os_errors(path := Path(source).expanduser()):
            result = _read_path(path, options)
    else:
        _reject_target(options.target, "Arrays (x, y)")
        result = read_arrays(source, options)
    if options.has_column_roles and (result.kind != "table" or result.generate):
        raise InputError(f"{result.name} has no columns to choose from. Drop --ignore, --categorical and --numeric.")
    has_all_splits = result.generate or len(result.parts) == 3
    if has_all_splits and (options.group or options.split == "ordered"):
        raise InputError(f"{result.name} provides all its splits, so split and group would do nothing. Leave them out.")
    return dataclasses.replace(result, options=options)


def has_columns(source: Any) -> bool:
    """Tell whether the data is a data frame or a file with columns, of which `target` can name one."""
    if not isinstance(source, str | os.PathLike):
        return hasattr(source, "columns")
    path = Path(source).expanduser()
    return (
        source not in BUILT_IN
        and not ARRAY_FILE.search(path.name)
        and (path.is_file() or (bool(path.suffix) and not path.is_dir()))
    )


@contextmanager
def report_os_errors(path: Path) -> Iterator[None]:
    """Report an operating system error, such as a missing permission, as bad input."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from error


def _read_path(path: Path, options: ReadOptions) -> Source:
    if not path.exists():
        raise InputError(f"There is no file or directory {path}. Give --data a path, or one of {', '.join(BUILT_IN)}.")
    if has_columns(path):
        return _read_table(path, options)
    files = find_file_set(path)
    if not files and (path.is_dir() or path.suffix.lower() == ".zip"):
        from zoo.data.images.directories import read_directories

        return read_directories(path, options)
    _reject_target(options.target, f"The files of {path}")
    if files:
        return read_file_set(str(path), files, options)
    if path.suffix.lower() != ".npz":
        raise InputError(
            f"{path} has no labels. Give --data an .npz, or a directory with files of images and of labels."
        )
    return read_npz(path, options)


def _read_table(source: Any, options: ReadOptions) -> Source:
    from zoo.data.images import pixel_csv
    from zoo.data.tables import files, targets

    opened = files.open_table(source, options)
    is_table = options.has_column_roles or (options.schema and options.schema.kind == "table")
    if not is_table and pixel_csv.has_images(opened):
        return pixel_csv.read_pixel_csv(opened, options.target, options.task)
    return targets.create_table_source(files.read_columns(opened), options)


def _reject_target(target: str | None, description: str) -> None:
    if target is not None:
        raise InputError(f"{description} provide their own labels and have no column {target!r}. Drop --target.")
