"""A table's cells by column, with the location of each for error messages."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from zoo.data import limits
from zoo.data.labels import normalize_name
from zoo.data.messages import format_list
from zoo.data.source import ReadOptions
from zoo.data.tables.cells import Cells
from zoo.errors import InputError, unknown


@dataclass(frozen=True)
class RawTable:
    """Without a header, the columns are named "1", "2" and so on."""

    name: str
    columns: dict[str, Cells]
    has_header: bool = True
    line_numbers: np.ndarray | None = None  # of each row in its file; None for an array
    row_noun: str = "row"
    delimiter: str | None = None  # of a text file
    notes: tuple[str, ...] = ()

    @classmethod
    def from_array(cls, x: np.ndarray, name: str) -> Self:
        if x.ndim not in (1, 2) or x.size == 0:
            raise InputError(f"{name} has shape {x.shape}. A table must have the shape (N, features) or (N,).")
        columns = x.reshape(len(x), -1).T
        check_column_count(len(columns), name)
        return cls(name, {str(index): _convert_array(column) for index, column in enumerate(columns, 1)}, False)

    @classmethod
    def from_frame(cls, frame: Any, name: str, options: ReadOptions) -> Self:
        """Take a data frame of polars or pandas. The levels of an index that hold data become the first columns."""
        if 0 in frame.shape:
            raise InputError(f"{name} is empty.")
        check_column_count(frame.shape[1], name)
        if isinstance(frame, pl.DataFrame):
            header, columns = frame.columns, list(map(Cells.from_series, frame.get_columns()))
        else:
            header, columns = list(map(str, frame.columns)), [_convert_pandas(series) for _, series in frame.items()]
            levels = {key: cells for key, cells in _convert_index(frame.index, options).items() if key not in header}
            header, columns = [*levels, *header], [*levels.values(), *columns]
        columns_by_name = dict(zip(clean_header(name, header), columns, strict=True))
        return cls(name, columns_by_name, line_numbers=np.arange(len(frame)) + 1)

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def __len__(self) -> int:
        return next(iter(self.columns.values())).count

    def filter(self, is_kept: np.ndarray) -> Self:
        if is_kept.all():
            return self
        columns = {name: cells.filter(is_kept) for name, cells in self.columns.items()}
        line_numbers = None if self.line_numbers is None else self.line_numbers[is_kept]
        return replace(self, columns=columns, line_numbers=line_numbers)

    def reject_cells(self, column: str, is_invalid: Any, problem: str) -> None:
        """Raise an InputError about the first invalid cell, if there is one."""
        if is_invalid.any():
            raise InputError(f"{self.name}, {self.describe_cell(column, int(np.argmax(is_invalid)))} {problem}.")

    def describe_cell(self, column: str, index: int) -> str:
        number = index + 1 if self.line_numbers is None else self.line_numbers[index]
        return f"{self.row_noun} {number:,}, column {column!r}: {self.columns[column].text[index][:60]!r}"


def check_column_count(count: int, table_name: str) -> None:
    if count > limits.MAX_COLUMNS:
        raise InputError(f"{table_name} has {count:,} columns, and the limit is {limits.MAX_COLUMNS:,}. Use fewer.")


def find_column(table_name: str, names: Sequence[str], requested: str, option: str) -> str:
    """Return the column that an option names."""
    for normalize in (str, normalize_name):
        if match := next((name for name in names if normalize(name) == normalize(requested)), None):
            return match
    if all(name.isdecimal() for name in names):
        raise InputError(
            f"{table_name} has no header, so it has no column {requested!r}. Give {option} one of {format_list(names)}."
        )
    raise InputError(f"{table_name}: {unknown(f'{option} column', requested, names)}")


def clean_header(table_name: str, header: Iterable[str]) -> list[str]:
    """Return the names without the quotes, comment sign or placeholder that a program may have written."""
    names = [re.sub(r"^'(.*)'$|^# (.*)|^Unnamed: \d+$", r"\1\2", " ".join(cell.split())) for cell in header]
    names = [name or f"(unnamed {number})" for number, name in enumerate(names, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{table_name}: the header repeats {format_list(repeated)}. Rename those columns.")
    return names


def _convert_array(values: np.ndarray) -> Cells:
    if values.dtype.kind in "buif":
        return Cells.from_numbers(values.astype(np.float64))
    if values.dtype.kind in "Mm":
        return Cells.from_series(pl.Series(values.astype(f"{values.dtype.kind}8[us]")))
    if values.dtype.kind != "O":
        return Cells.from_text(pl.Series(values.astype(str)))
    return Cells.from_values([None if str(value) in ("None", "nan", "NaT", "<NA>") else value for value in values])


def _convert_index(index: Any, options: ReadOptions) -> dict[str, Cells]:
    """Return the levels that hold dates, or that have a name and repeat, as subjects do, or that the model takes."""
    columns, expected_names = {}, options.schema.list_input_names() if options.schema else []
    for level in map(index.get_level_values, range(0 if options.is_legacy else index.nlevels)):
        level = level.to_timestamp() if hasattr(level, "to_timestamp") else level
        is_date = level.dtype.kind == "M"
        if is_date or (isinstance(level.name, str) and (level.name in expected_names or level.has_duplicates)):
            columns[str(level.name or "date")] = _convert_pandas(level.to_series())
    return columns


def _convert_pandas(series: Any) -> Cells:
    """polars can convert a pandas column only with pyarrow installed."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "uif":
        return Cells.from_numbers(series.to_numpy())
    if time_zone := getattr(dtype, "tz", None):
        times = pl.Series(series.dt.tz_convert(None).to_numpy("M8[us]")).dt.replace_time_zone("UTC")
        return Cells.from_series(times.dt.convert_time_zone(getattr(time_zone, "key", "UTC")))
    if isinstance(dtype, np.dtype) and dtype.kind in "Mm":
        return _convert_array(series.to_numpy())
    return Cells.from_values(series.astype(object).where(series.notna(), None).tolist())
