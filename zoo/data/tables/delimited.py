"""CSV and its relatives, cut into text cells. Every row keeps its line number, for error messages."""

import csv
import functools
from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np
import polars as pl

from zoo.data.messages import format_count
from zoo.data.tables import layout, numbers
from zoo.data.tables.cells import Cells
from zoo.data.tables.raw_table import RawTable
from zoo.errors import InputError

BATCH_CELL_COUNT = 2**20


class DelimitedText:
    def __init__(self, name: str, text: str, expected_names: Collection[str] = ()) -> None:
        self.name = name
        self._lines = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n\x1a").split("\n")
        sample_size = min(layout.SAMPLE_ROW_COUNT, max(20, 1_000_000 * len(self._lines) // (len(text) + 1)))
        self.delimiter = layout.find_delimiter(list(islice(filter(str.strip, self._lines), sample_size)))
        sample = list(islice(self._iterate_rows(0, len(self._lines)), sample_size))
        table_layout = layout.find_layout(name, [row for _, _, row in sample], expected_names)
        self.names, self.has_header, self.notes = table_layout.names, table_layout.has_header, table_layout.notes
        self._start_index = sample[table_layout.first_row_index][0] - 1

    def read_columns(self) -> RawTable:
        """Columns of plain numbers are parsed together, as a call of polars for each would dominate a wide table."""
        width = len(self.names)
        line_numbers, batches = zip(*self.iterate_batches(), strict=True)
        row_count = sum(map(len, line_numbers))
        self._lines = []

        def load_text(index: int) -> pl.Series:
            return pl.concat([batch.gather_every(width, index) for batch in batches], rechunk=True)

        columns: dict[str, Cells] = {}
        for mark in (".", ",") if self.delimiter != "," else (".",):
            if len(columns) < width:
                values, is_plain = _parse_plain_numbers(batches, width, mark, needs_proof=self.delimiter != ",")
                for index in np.flatnonzero(is_plain).tolist():
                    cells = Cells(row_count, functools.partial(load_text, index), values[index], None, False, mark)
                    columns.setdefault(self.names[index], cells)
        columns = {
            name: columns.get(name) or Cells(row_count, functools.partial(load_text, index))
            for index, name in enumerate(self.names)
        }
        delimiter = self.delimiter if width > 1 else None
        return RawTable(
            self.name, columns, self.has_header, np.concatenate(line_numbers), "line", delimiter, self.notes
        )

    def iterate_batches(self) -> Iterator[tuple[np.ndarray, pl.Series]]:
        """Yield the line numbers of some rows, and their cells, row after row."""
        delimiter, width, start = self.delimiter, len(self.names), self._start_index
        size = max(1, BATCH_CELL_COUNT // width)
        while lines := self._lines[start : start + size]:
            joined = delimiter.join(lines)
            is_plain = delimiter != " " and '"' not in joined
            if is_plain and all(line.count(delimiter) == width - 1 and line.strip(delimiter + " ") for line in lines):
                # Nothing is quoted, ragged or empty, so one split does what the csv module would, many times faster.
                yield np.arange(len(lines)) + start + 1, pl.Series([joined]).str.split(delimiter)[0]
                start += len(lines)
            elif rows := list(self._iterate_rows(start, start + size)):
                cells = [cell for line, _, row in rows for cell in self._check_width(row, line)]
                yield np.array([line for line, _, _ in rows]), pl.Series(cells, dtype=pl.String)
                start = max(start + size, rows[-1][1])  # a quoted cell may extend past the batch
            else:
                start += size

    def _iterate_rows(self, start: int, stop: int) -> Iterator[tuple[int, int, list[str]]]:
        """Yield the first line, the last line and the cells of each row that starts in a range and is not empty."""
        lines = (self._lines[index] for index in range(start, len(self._lines)))
        reader = layout.create_reader(lines, self.delimiter, strict=True)
        while (line := start + reader.line_num + 1) <= stop:
            try:
                row = next(reader, None)
            except csv.Error as error:
                raise InputError(f"{self.name}, line {line:,}: {error}. Check the quotation marks there.") from error
            if row is None:
                return
            if any(map(str.strip, row)):
                yield line, start + reader.line_num, row

    def _check_width(self, row: list[str], line: int) -> list[str]:
        width = len(self.names)
        if len(row) < width or any(map(str.strip, row[width:])):
            raise InputError(
                f"{self.name}, line {line:,} has {format_count(len(row), 'cell')}, but the table has "
                f"{format_count(width, 'column')}. Correct or remove that line."
            )
        return row[:width]


def _parse_plain_numbers(
    batches: tuple[pl.Series, ...], width: int, mark: str, needs_proof: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values as (columns, rows), and for each column whether all its cells are empty or plain numbers."""
    arrays, is_plain = [], np.ones(width, bool)
    has_proof, is_ambiguous = np.zeros((2, width), bool)

    def find_in_columns(is_match: pl.Series) -> np.ndarray:
        return is_match.to_numpy().reshape(-1, width).any(axis=0)

    for batch in batches:
        text = batch.str.strip_chars(" ")
        plain = (
            text if mark == "." else text.str.replace_all(".", "x", literal=True).str.replace(",", ".", literal=True)
        )
        values = plain.cast(pl.Float64, strict=False)
        if values.has_nulls():
            is_plain &= ~find_in_columns(values.is_null() & ~text.is_in(["", "NA", "?"]))
        if needs_proof:
            is_match = text.str.contains(numbers.AMBIGUOUS)
            is_ambiguous |= find_in_columns(is_match)
            has_proof |= find_in_columns(text.str.contains(mark, literal=True) & ~is_match)
        arrays.append(values.to_numpy().reshape(-1, width).T)
    return np.concatenate(arrays, axis=1), is_plain & (has_proof | ~is_ambiguous)
