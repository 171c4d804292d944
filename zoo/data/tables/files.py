"""Open a table: text, a workbook, Parquet or a data frame."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from zoo.data import limits
from zoo.data.labels import normalize_name
from zoo.data.source import ReadOptions
from zoo.data.tables.delimited import DelimitedText
from zoo.data.tables.raw_table import RawTable
from zoo.data.text import decode_text, read_bytes
from zoo.errors import InputError

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SUMMARY_WORDS = ("total", "totals", "grand total", "total:", "sum", "average", "mean")


def open_table(source: Any, options: ReadOptions) -> RawTable | DelimitedText:
    """Text is not yet cut into columns, as a CSV of images is read row by row."""
    if isinstance(source, RawTable):
        return source
    if not isinstance(source, Path):
        return _open_frame(source, "The data frame", options)
    schema = options.schema
    expected_names = [*(schema.list_input_names() if schema else ()), *filter(None, [options.target])]
    if source.suffix.lower() in _WORKBOOK_SUFFIXES:
        from zoo.data.tables.workbooks import read_workbook

        return read_workbook(source, expected_names, options.is_legacy)
    if source.suffix.lower() in (".parquet", ".pq"):
        try:
            with source.open("rb") as file:  # polars would take a path with [ or * in it for a pattern
                limits.check_bytes(pl.scan_parquet(file).select(pl.len()).collect().item() * 16, f"{source}, unpacked,")
                return _open_frame(pl.read_parquet(file), str(source), options)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{source} is truncated or is not Parquet. Save or copy it again.") from error
    code_page = schema.input_format.encoding if schema else None
    text, encoding = decode_text(read_bytes(source), str(source), options.encoding, code_page)
    table = DelimitedText(str(source), text, expected_names)
    if encoding == "cp1252" and not (options.encoding or text.isascii()):
        table.notes += ("read as Windows-1252 (or give --encoding)",)
    return table


def _open_frame(frame: Any, name: str, options: ReadOptions) -> RawTable:
    table = RawTable.from_frame(frame, name, options)
    if not options.is_legacy:
        return table
    # Formats 1 and 2 parsed a float32 from its shortest decimal form, which is another float64.
    parsed = {
        key: replace(cells, numbers=cells.text.cast(pl.Float64, strict=False).to_numpy())
        for key, cells in table.columns.items()
        if cells.numbers is not None and not cells.has_text and not cells.is_duration
    }
    return replace(table, columns=table.columns | parsed)


def read_columns(opened: RawTable | DelimitedText) -> RawTable:
    table = opened if isinstance(opened, RawTable) else opened.read_columns()
    name, cells = next(iter(table.columns.items()))
    has_summary_word = cells.has_text and len(table) > 5 and normalize_name(cells.text[-1]) in _SUMMARY_WORDS
    if has_summary_word and (is_last := cells.text == cells.text[-1]).sum() == 1:
        table.reject_cells(name, is_last, "starts a summary, which is not an example. Remove that line")
    return table
