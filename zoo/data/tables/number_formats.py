"""How a column writes its numbers. Training infers that, and everything later applies it to each cell alone."""

import functools
import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from zoo.data.schema import InputFormat
from zoo.data.tables import numbers
from zoo.data.tables.cells import Cells
from zoo.data.tables.raw_table import RawTable

_MISSING_CODE = re.compile(r"-?9{2,}[89]?(\.9+)?|-9|-?32767|-32768|65535|-?2147483647|-2147483648")
_MONEY_NAME = re.compile(r"(?i)price|cost|amount|fare|salary|revenue|payment|(^|[ _.-])(fee|rent|paid)s?($|[ _.-])")
_MIN_CODE_DISTANCE = 5  # from the other values, in multiples of their range
_AMBIGUITY = "may have a decimal comma or a thousands separator. Write it as 1234, or as 1.2340"


@dataclass(frozen=True)
class NumberFormat:
    mark: str | None = None
    unit: str | None = None
    is_lenient: bool = False  # whether text is a missing value
    missing_codes: tuple[float, ...] = ()
    fraction_cells: str = "none"  # which percentages stand for a fraction: "none", "typed" or "all"

    @classmethod
    def from_schema(cls, input_format: InputFormat, name: str, magnitude: float) -> Self:
        """`magnitude` is the size of the column's typical large value."""
        unit, fraction_cells = input_format.units.get(name), "none"
        if unit is None and magnitude <= 1.5:  # 40% is 0.4 in a column of fractions
            fraction_cells = "all" if input_format.version >= 3 else "typed"
        codes = input_format.missing_codes.get(name, ())
        return cls(input_format.decimal_marks.get(name), unit, name in input_format.lenient, codes, fraction_cells)


@dataclass(frozen=True)
class NumberParser:
    """Reads the columns of one table as numbers."""

    table: RawTable

    def infer_format(self, name: str, is_lenient: bool = False) -> NumberFormat | None:
        """Return the column's format, or None if it holds text. A few words among many numbers are typing errors."""
        cells = self.table.columns[name]
        if not cells.has_text and cells.numbers is not None:
            unit = numbers.SECONDS if cells.is_duration else None
            unit = unit if cells.is_percentage is None else "%"
            mark = cells.mark if cells.mark and (cells.numbers % 1 > 0).any() else None
            is_empty = np.isnan(cells.numbers).all() and not is_lenient
            return None if is_empty else NumberFormat(mark, unit, is_lenient)
        unit = _infer_unit(cells)
        bare = _strip_unit(cells, unit)
        values = self._parse_cells(name, NumberFormat(unit=unit), bare)
        words = cells.text.filter(_find_words(cells, values))
        values = values[~np.isnan(values)]
        distinct_count, word_count = len(np.unique(values)), words.n_unique()
        is_measured = (distinct_count > 10 or (values % 1).any()) and distinct_count >= 2 * word_count
        is_numeric = distinct_count > 10 * word_count or (is_measured and len(values) >= 4 * len(words))
        if not (is_numeric or is_lenient):
            return None
        if unit == numbers.SECONDS and cells.text.str.contains(r":\d\d:").any():
            problem = "may be hours and minutes, or minutes and seconds. Write every duration with hours, as 0:45:30"
            self.table.reject_cells(name, cells.untyped_text.str.contains(r"^\s*\d+:\d\d\s*$"), problem)
        mark = numbers.find_decimal_mark(bare)
        if not mark and (is_ambiguous := bare.str.contains(numbers.AMBIGUOUS)).any():
            mark = self._infer_mark(name, bare, is_ambiguous, len(values))
        return NumberFormat(mark, unit, is_lenient)

    def add_missing_codes(self, name: str, number_format: NumberFormat) -> NumberFormat:
        """Find values such as -9999 that stand for a missing one: far from the rest, or the only negative ones."""
        values = self.parse_column(name, number_format)
        ends = {float(np.fmin.reduce(values)), float(np.fmax.reduce(values))}
        if number_format.is_lenient or not any(map(_is_code_like, ends)):
            return number_format
        values = np.unique(values[~np.isnan(values)])
        codes = list(filter(_is_code_like, {*values[:3].tolist(), *values[-3:].tolist()}))
        others = values[~np.isin(values, codes)]
        if len(others) < 2:
            return number_format
        # 999 is an ordinary price. A price list shows by its name, or by other values that end in 9.
        endings = [f"{value:.7g}"[-1] for value in others[:100]]
        is_money = _MONEY_NAME.search(name) or endings.count("9") > len(endings) / 2
        upper_limit = np.inf if is_money else others[-1] + _MIN_CODE_DISTANCE * (others[-1] - others[0])
        low, high = np.quantile(others, [0.01, 0.99], method="nearest")  # so that an outlier hides no negative code
        lower_limit = min(others[0], 0 if low >= 0 else low - _MIN_CODE_DISTANCE * (high - low))
        codes = [code for code in codes if not lower_limit <= code <= upper_limit]
        return replace(number_format, missing_codes=tuple(sorted(codes)))

    def parse_column(self, name: str, number_format: NumberFormat) -> np.ndarray:
        """Return float64, with NaN for a missing value."""
        cells = self.table.columns[name]
        is_parsed = cells.numbers is not None and (cells.mark is None or number_format.mark in (None, cells.mark))
        if is_parsed and not cells.has_text and cells.numbers is not None:
            values = cells.numbers
        else:
            values = self._parse_cells(name, number_format, _strip_unit(cells, number_format.unit))
            if not number_format.is_lenient:
                hint = "Correct or empty it, or train with --numeric, --categorical or --ignore for the column"
                self.table.reject_cells(name, _find_words(cells, values), f"is not a number. {hint}")
        self.table.reject_cells(name, np.abs(values) > 1e38, "is too large. Correct it, or leave the cell empty")
        if number_format.fraction_cells != "none" and (cells.has_text or cells.is_percentage is not None):
            is_fraction = cells.text.str.contains("%").to_numpy() & (number_format.fraction_cells == "all")
            values = np.where(is_fraction | (cells.is_percentage == True), values / 100, values)  # noqa: E712
        if codes := number_format.missing_codes:  # compared as float32, as either side may have been one
            values = np.where(np.isin(values.astype(np.float32), np.array(codes, np.float32)), np.nan, values)
        return values

    def count_words(self, name: str, number_format: NumberFormat) -> int:
        values = self.parse_column(name, number_format)
        return int(_find_words(self.table.columns[name], values).sum()) if np.isnan(values).any() else 0

    def adapt_format(self, name: str, stored: NumberFormat, input_format: InputFormat) -> NumberFormat:
        """Check a new file against the format of training. Only a file of another dialect may prove another mark."""
        cells = self.table.columns[name]
        if stored.unit == "%" and cells.numbers is not None and cells.is_percentage is None:
            is_fraction = (np.abs(cells.numbers) < 1) & (cells.numbers != 0)
            if input_format.ranges.get(name, (0, 0))[1] > 5 and np.nanmax(np.abs(cells.numbers), initial=0) <= 1:
                problem = "may be a fraction, and training had percentages. Write it with its sign, as 40% or 0.4%"
                self.table.reject_cells(name, is_fraction, problem)
        if not cells.has_text and (cells.mark is None or stored.mark in (None, cells.mark)):
            return stored
        bare = _strip_unit(cells, stored.unit)
        if not (is_ambiguous := bare.str.contains(numbers.AMBIGUOUS)).any():
            return stored
        proven, delimiter = numbers.find_decimal_mark(bare), self.table.delimiter
        is_same_dialect = delimiter in (None, input_format.delimiter) and input_format.version >= 3
        if stored.mark is None and is_same_dialect and input_format.delimiter != ";":
            stored = replace(stored, mark=".")
        if stored.mark is None and not proven:
            return replace(stored, mark=self._infer_mark(name, bare, is_ambiguous, cells.count))
        if proven and not (stored.mark and is_same_dialect):
            return replace(stored, mark=proven)
        if (proven or self._file_mark or stored.mark) != stored.mark:
            self.table.reject_cells(name, is_ambiguous, _AMBIGUITY)
        return stored

    def _infer_mark(self, name: str, bare: pl.Series, is_ambiguous: pl.Series, number_count: int) -> str:
        """Decide for a column in which no cell proves the mark, such as one of 1,234 and 950."""
        marks, delimiter = self._proven_marks, self.table.delimiter
        if marks.count(",") > marks.count(".") and (delimiter == ";" or marks.count(",") > 1):
            return ","
        if "." in marks or (delimiter in (None, ",") and "," not in marks):
            return "."
        is_all_points = is_ambiguous.sum() == number_count and not bare.str.contains(",").any()
        if not is_all_points:
            self.table.reject_cells(name, is_ambiguous, _AMBIGUITY)
        return "."

    @functools.cached_property
    def _proven_marks(self) -> list[str]:
        """The marks that the file's columns of numbers prove."""
        marks = []
        for cells in list(self.table.columns.values())[:200]:
            bare = numbers.strip_symbols(cells.untyped_text.head(2000))
            is_numeric = numbers.parse_numbers(bare, None).count() >= 0.8 * len(bare.filter(bare != ""))
            marks += [mark] if is_numeric and (mark := numbers.find_decimal_mark(bare)) else []
        return marks

    @property
    def _file_mark(self) -> str | None:
        return self._proven_marks[0] if len(set(self._proven_marks)) == 1 else None

    def _parse_cells(self, name: str, number_format: NumberFormat, bare: pl.Series) -> np.ndarray:
        cells, values = self.table.columns[name], numbers.parse_numbers(bare, number_format.mark)
        if number_format.unit == numbers.SECONDS:
            values = values.fill_null(numbers.parse_durations(cells.text))
        if cells.numbers is None or cells.mark:
            return values.to_numpy()
        return np.where(np.isnan(cells.numbers), values.to_numpy(), cells.numbers)


def _is_code_like(value: float) -> bool:
    """Tell whether a value has the digits of a missing-value code. As a float32, -999.9 is -999.900024."""
    is_float32 = abs(value) < 1e6 and float(np.float32(value)) == value
    return _MISSING_CODE.fullmatch(f"{value:.{7 if is_float32 else 12}g}") is not None


def _infer_unit(cells: Cells) -> str | None:
    """Return the unit that follows a column's numbers, as in 12.3 kg. Sizes such as 2XL are too few to count."""
    text = cells.untyped_text.head(5000).unique()
    text = text.filter(text.str.contains(r"\d"))
    if cells.is_percentage is not None or text.str.contains("%").sum() > len(text) / 2:
        return "%"
    is_duration = numbers.parse_durations(text).is_not_null()
    is_compound = text.str.contains(r"[dhm][a-z]*,? ?\d|^\s*(2[5-9]|[3-9]\d|\d{3,}):")  # not 12 m, and not 22:20
    if cells.is_duration or (is_duration.sum() > 0.8 * len(text) and (is_duration & is_compound).any()):
        return numbers.SECONDS
    units = text.str.extract(numbers.WITH_UNIT, 2).drop_nulls()
    if units.is_empty():
        return None
    unit = units.mode().sort()[0]
    return unit if (units == unit).sum() > max(10, len(text) / 2) else None


def _strip_unit(cells: Cells, unit: str | None) -> pl.Series:
    text = cells.untyped_text
    return numbers.strip_symbols(text.str.strip_chars().str.strip_suffix(unit) if unit else text)


def _find_words(cells: Cells, values: np.ndarray) -> np.ndarray:
    is_unparsed = np.isnan(values)
    return (
        is_unparsed & ~numbers.is_among(cells.text, numbers.MISSING_WORDS).to_numpy()
        if is_unparsed.any()
        else is_unparsed
    )
