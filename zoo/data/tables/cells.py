"""One column of a table. A cell is text, or has the type that its workbook, Parquet file or data frame gave it."""

import datetime
import decimal
import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from zoo.data.tables import numbers


class Percentage(float):
    """A workbook's number as it is displayed: 40 for 40%."""


@dataclass(frozen=True, eq=False)
class Cells:
    count: int
    load_text: Callable[[], pl.Series]  # of every cell, with "" for an empty one. Most numbers are never needed as text
    numbers: np.ndarray | None = None  # float64, with NaN where a cell is not a number
    times: pl.Series | None = None  # Datetime or Time, with null where a cell is not one
    has_text: bool = True  # whether any cell is neither empty nor in `numbers` or `times`
    mark: str | None = None  # if `numbers` were parsed from text, the decimal mark
    is_percentage: np.ndarray | None = None
    is_duration: bool = False  # whether `numbers` are seconds
    unsupported_type: str | None = None

    @classmethod
    def from_text(cls, text: pl.Series) -> Self:
        return cls(len(text), lambda: text)

    @classmethod
    def from_numbers(cls, values: np.ndarray) -> Self:
        def load_text() -> pl.Series:
            return pl.Series(values, nan_to_null=True).cast(pl.String).fill_null("")

        return cls(len(values), load_text, values.astype(np.float64, copy=False), has_text=False)

    @classmethod
    def from_series(cls, series: pl.Series) -> Self:
        dtype, count = series.dtype, len(series)
        if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
            return cls(count, lambda: pl.Series([""] * count), unsupported_type=str(dtype))
        if dtype == pl.Duration:
            return replace(cls.from_numbers(series.dt.total_microseconds().to_numpy() / 1e6), is_duration=True)

        def load_text() -> pl.Series:
            return series.cast(pl.String).fill_null("")

        if dtype.is_numeric():
            return cls(count, load_text, series.cast(pl.Float64).to_numpy(), has_text=False)
        if dtype.is_temporal():
            return cls(count, load_text, times=series.cast(pl.Datetime) if dtype == pl.Date else series, has_text=False)
        return cls(count, load_text)

    @classmethod
    def from_values(cls, values: Sequence[Any]) -> Self:
        """Take Python objects of any mix of types, with None for an empty cell."""
        types = set(map(type, values))

        def select_values(classes: Any) -> list[Any] | None:
            selected = {item for item in types if issubclass(item, classes) and item is not bool}
            return [value if type(value) in selected else None for value in values] if selected else None

        if any(issubclass(item, list | tuple | dict | set | bytes | np.ndarray) for item in types):
            return cls(len(values), lambda: pl.Series([""] * len(values)), unsupported_type="lists or bytes")
        parsed, times = None, None
        if durations := select_values(datetime.timedelta):
            parsed = np.array([np.nan if value is None else value.total_seconds() for value in durations])
        elif amounts := select_values((int, float, np.number, decimal.Decimal)):
            try:
                parsed = np.array(amounts, np.float64)
            except OverflowError:  # a Decimal becomes infinite instead, and that cell is then rejected by name
                parsed = np.array([decimal.Decimal(item) if type(item) is int else item for item in amounts], float)
        if dates := select_values(datetime.date):
            times = pl.Series([value and _convert_to_utc(value) for value in dates], dtype=pl.Datetime)
        elif clock_times := select_values(datetime.time):
            times = pl.Series(clock_times, dtype=pl.Time)
        typed_count = (0 if parsed is None else (~np.isnan(parsed)).sum()) + (0 if times is None else times.count())
        return cls(
            len(values),
            lambda: pl.Series(list(map(format_value, values)), dtype=pl.String),
            parsed,
            times,
            has_text=bool(typed_count < sum(value is not None for value in values)) or not typed_count,
            is_percentage=np.array([type(value) is Percentage for value in values]) if Percentage in types else None,
            is_duration=bool(durations),
        )

    @functools.cached_property
    def text(self) -> pl.Series:
        return self.load_text()

    @functools.cached_property
    def untyped_text(self) -> pl.Series:
        """The text, with "" for the cells that have a type."""
        is_typed = np.zeros(self.count, bool) if self.numbers is None or self.mark else ~np.isnan(self.numbers)
        if self.times is not None:
            is_typed |= self.times.is_not_null().to_numpy()
        return self.text.set(pl.Series(is_typed), "") if is_typed.any() else self.text

    def get_names(self, literal_names: Collection[str] = ()) -> pl.Series:
        """Return the text, with "" for every word that means an empty cell, unless it is in `literal_names`."""
        names = self.text.unique()
        empty = [name for name in names.filter(numbers.is_among(names, numbers.EMPTY_WORDS)) if name]
        empty = [name for name in empty if name.strip() not in literal_names]
        return self.text.replace(empty, "") if empty else self.text

    def find_literal_names(self) -> tuple[str, ...]:
        """Return ("NA",) for a column of codes such as EU and SA, where that is a name and not a missing value."""
        names = self.get_names().unique().str.strip_chars()
        are_codes = names.str.contains("^([A-Z]{2,5})?$").all() and (names.str.len_chars() > 0).any()
        return ("NA",) if are_codes and not names.is_in(["YES", "TRUE", "MALE"]).any() else ()

    def filter(self, is_kept: np.ndarray) -> Self:
        return replace(
            self,
            count=int(np.count_nonzero(is_kept)),
            load_text=lambda: self.text.filter(is_kept),
            numbers=None if self.numbers is None else self.numbers[is_kept],
            times=None if self.times is None else self.times.filter(is_kept),
            is_percentage=None if self.is_percentage is None else self.is_percentage[is_kept],
        )


def format_value(value: Any) -> str:
    """Return a typed cell as a CSV file would hold it."""
    if isinstance(value, float):
        return float.__repr__(value).removesuffix(".0")
    return "" if value is None else " ".join(str(value).splitlines())


def _convert_to_utc(value: datetime.date) -> datetime.datetime:
    if not isinstance(value, datetime.datetime):
        return datetime.datetime.combine(value, datetime.time())
    return value.astimezone(datetime.UTC).replace(tzinfo=None) if value.tzinfo else value
