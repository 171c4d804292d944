"""A JSON list of rows as a table, whose text cells are then read as a CSV's are."""

from typing import Any

import msgspec
import numpy as np

from zoo.data import Schema
from zoo.data.labels import normalize_name
from zoo.data.tables.cells import Cells
from zoo.data.tables.raw_table import RawTable
from zoo.errors import InputError

MAX_BYTES = 10_000_000  # JSON takes many times its own size once it is decoded
MAX_ROWS = 10_000

Row = dict[str, str | int | float | bool | None]


def parse_rows(content: bytes, schema: Schema) -> RawTable:
    """Return the columns that the model takes, and the one that names the rows."""
    names = schema.list_input_names()
    rows = _decode(content, names[0])
    columns = {name: _column(rows, name, required=True) for name in names}
    id_name = schema.reading.id if schema.reading else None
    if id_name and set(ids := _column(rows, id_name, required=False)) - {None, ""}:
        columns[id_name] = ids
    cells = {name: Cells.from_values(values) for name, values in columns.items()}
    return RawTable("The request", cells, line_numbers=np.arange(len(rows)) + 1)


def _decode(content: bytes, first_column: str) -> list[Row]:
    if len(content) > MAX_BYTES:
        raise InputError(f"The rows take more than {MAX_BYTES / 1e6:g} MB. Send them in several requests.")
    try:
        rows = msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf"), type=list[Row])
    except (msgspec.DecodeError, UnicodeError) as error:
        example = f'[{{"{first_column}": ...}}]'
        raise InputError(f"This model takes a JSON list of rows by column name, as in {example}. {error}.") from None
    if not 1 <= len(rows) <= MAX_ROWS:
        raise InputError(f"The list has {len(rows):,} rows. Send from 1 to {MAX_ROWS:,} in a request.")
    return rows


def _column(rows: list[Row], name: str, required: bool) -> list[Any]:
    cells = []
    spelling: Any = name  # as in a file's header, the case does not matter
    for number, row in enumerate(rows, 1):
        if spelling not in row:
            spelling = (
                name if name in row else next((own for own in row if normalize_name(own) == normalize_name(name)), None)
            )
        if spelling is None and required:
            raise InputError(f"Row {number:,} has no column {name!r}. Add it, with null if the cell is empty.")
        cells.append(row.get(spelling))
    return cells
