"""Apply a schema to a table. The training data and every later input take this path."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from zoo.data import labels, limits
from zoo.data.messages import format_count, format_list
from zoo.data.schema import CategoryColumn, NumberColumn, Schema
from zoo.data.tables import dates, numbers
from zoo.data.tables.cells import Cells
from zoo.data.tables.number_formats import NumberFormat, NumberParser
from zoo.data.tables.raw_table import RawTable
from zoo.errors import InputError

RARE = "(rare)"  # the category that stands for all the infrequent ones, in a column of many
_BOOLEAN_NAMES = {"0": "false", "1": "true"}
_RANGE_MARGIN = 0.5  # a value is out of range beyond this multiple of the training range's width


class EncodedTable(NamedTuple):
    x: np.ndarray
    # For each column that has any, the indices of the rows:
    unseen: dict[str, np.ndarray]  # whose category is new to the model
    out_of_range: dict[str, np.ndarray]
    empty_columns: list[str]
    is_blank: np.ndarray  # whether a row has no usable cell


def encode_table(table: RawTable, schema: Schema) -> EncodedTable:
    row_count, input_format = len(table), schema.input_format
    limits.check_bytes(row_count * schema.shape[0] * 4, f"{table.name}, as {schema.shape[0]:,} features a row,")
    parser, source_names = NumberParser(table), _match_columns(table, schema)
    columns = {name: (name, table.columns[source_name]) for name, source_name in source_names.items()}
    for name, source_name in source_names.items():
        if unsupported_type := table.columns[source_name].unsupported_type:
            raise InputError(f"{table.name}, column {source_name!r} holds {unsupported_type}. Give one value per cell.")
        if name not in input_format.dates:
            continue
        first_year = input_format.first_years.get(name, dates.DEFAULT_FIRST_YEAR)
        date_format = dates.DateFormat(input_format.dates[name], first_year, input_format.version >= 3)
        parts = dates.compute_parts(table, source_name, date_format)
        columns |= {f"{name}: {part.rpartition(': ')[2]}": (name, cells) for part, cells in parts.items()}

    x, start = np.zeros((row_count, schema.shape[0]), np.float32), 0
    result = EncodedTable(x, {}, {}, [], np.ones(row_count, bool))
    for column in schema.columns:
        input_name, cells = columns[column.name]
        if isinstance(column, NumberColumn):
            values = (
                cells.numbers if input_name != column.name else _parse_numbers(parser, source_names, column, schema)
            )
            assert values is not None
            is_empty = np.isnan(values)
            x[:, start] = _standardize_values(values, column)
            low, high = input_format.ranges.get(column.name, (-np.inf, np.inf))
            margin = _RANGE_MARGIN * (high - low) + 1e-6 * max(abs(low), abs(high))
            flags, is_flagged = result.out_of_range, (values < low - margin) | (values > high + margin)
        else:
            indices, is_empty = _find_category_indices(cells, column)
            flags, is_flagged = result.unseen, (indices < 0) & ~is_empty
            is_known = indices >= 0  # a category that training never saw sets no feature
            x[is_known, start + indices[is_known]] = 1
        if is_flagged.any():
            flags[input_name] = np.flatnonzero(is_flagged)
        if is_empty.all() and input_name not in result.empty_columns[-1:]:
            result.empty_columns.append(input_name)
        result.is_blank[~is_empty] = False
        start += column.width
    return result


def get_ids(table: RawTable, schema: Schema) -> list[str] | None:
    id_name = schema.input_format.id
    if not (id_name and table.has_header):
        return None
    matches = (name for name in table.columns if labels.normalize_name(name) == labels.normalize_name(id_name))
    name = id_name if id_name in table.columns else next(matches, None)
    return table.columns[name].text.str.strip_chars().str.strip_suffix(".0").to_list() if name else None


def _parse_numbers(
    parser: NumberParser, source_names: dict[str, str], column: NumberColumn, schema: Schema
) -> np.ndarray:
    name, table = source_names[column.name], parser.table
    cells = table.columns[name]
    if cells.has_text and schema.reading is None:  # format 1 removed these from anywhere in a number
        cells = Cells.from_text(cells.text.str.replace_all(numbers.GROUPING, ""))
    elif cells.has_text and schema.input_format.ranges.get(column.name) == (0, 1):
        text = cells.text.str.replace(r"(?i)^\s*true\s*$", "1").str.replace(r"(?i)^\s*false\s*$", "0")
        cells = cells if text.equals(cells.text) else Cells.from_text(text)
    if cells is not table.columns[name]:
        parser = NumberParser(replace(table, columns=table.columns | {name: cells}))
    stored = NumberFormat.from_schema(schema.input_format, column.name, abs(column.mean) + 2 * column.scale)
    return parser.parse_column(name, parser.adapt_format(name, stored, schema.input_format))


def _standardize_values(values: np.ndarray, column: NumberColumn) -> np.ndarray:
    # A float32 copy of a row must get the same hash, unless float32 has too few digits for the column.
    if column.scale > 1e-4 * abs(column.mean):
        values = values.astype(np.float32).astype(float)
    return ((np.where(np.isnan(values), column.fill, values) - column.mean) / column.scale).clip(-3e38, 3e38)


def _find_category_indices(cells: Cells, column: CategoryColumn) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's index among the categories, or -1, and whether it is empty."""
    text = cells.get_names(column.categories)
    names = text.unique().to_list()
    is_boolean = {category.lower() for category in column.categories} <= {"", *_BOOLEAN_NAMES.values()}
    aliases = _BOOLEAN_NAMES if is_boolean else {}
    indices = labels.find_indices([aliases.get(name.removesuffix(".0"), name) for name in names], column.categories)
    if RARE in column.categories:
        indices[indices < 0] = column.categories.index(RARE)
    return text.replace_strict(names, indices, return_dtype=pl.Int32).to_numpy(), (text == "").to_numpy()


def _match_columns(table: RawTable, schema: Schema) -> dict[str, str]:
    """Return the table's name for each of the schema's input columns."""
    expected = schema.list_input_names()
    trained = [*expected, *schema.ignored]
    is_numbered = set(trained) <= {str(number) for number in range(1, len(trained) + 2)}
    is_single = len(expected) == len(table.columns) == 1
    if schema.input_format.positional or (
        not table.has_header and (is_numbered or table.line_numbers is None or is_single)
    ):
        # Without names, the number of columns shows whether the ignored ones and the target are there.
        layouts = [expected]
        if is_numbered:
            with_target = [str(index + 1) for index in range(len(trained) + bool(schema.target))]
            layouts += [sorted(trained, key=int), with_target]
        for layout in layouts:
            if len(layout) == len(table.columns):
                names = dict(zip(layout, table.columns, strict=True))
                return {name: names[name] for name in expected}
        raise InputError(
            f"{table.name} has {format_count(len(table.columns), 'column')}, but the model takes {len(expected)}: "
            f"{format_list(expected)}. Give those, in that order."
        )
    if table.columns.keys() >= set(expected):
        return {name: name for name in expected}
    names = {labels.normalize_name(name): name for name in table.columns}
    if missing := [repr(name) for name in expected if labels.normalize_name(name) not in names]:
        hint = "Remove the header, as training had none" if is_numbered else "Add it, under that name in the header"
        raise InputError(f"{table.name} has no column {format_list(missing)}. {hint}.")
    return {name: name if name in table.columns else names[labels.normalize_name(name)] for name in expected}
