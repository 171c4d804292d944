"""An ordinary table as a source: one column is the target, and the others describe each row."""

from dataclasses import replace

import numpy as np

from zoo.data import labels
from zoo.data.messages import format_count, format_list
from zoo.data.source import RawSplit, ReadOptions, Source
from zoo.data.tables import numbers
from zoo.data.tables.features import Table, describe_numbers
from zoo.data.tables.number_formats import NumberFormat, NumberParser
from zoo.data.tables.raw_table import RawTable, find_column
from zoo.errors import InputError

TARGET_NAMES = ("label", "labels", "class", "target", "y")


def create_table_source(table: RawTable, options: ReadOptions) -> Source:
    if len(table.columns) < 2:
        raise InputError(f"{table.name} has one column. Give a target and features, with commas between them.")
    parser, task, schema = NumberParser(table), options.task, options.schema
    if options.target is None:
        target = _find_target(parser)
    else:
        target = find_column(table.name, list(table.columns), options.target, "--target")
    cells, location, notes = table.columns[target], f"{table.name}, column {target!r}", list(table.notes)
    if target in options.categorical or target in options.numeric:
        raise InputError(f"{location} is the target. Give --task classification or --task regression for it.")

    if number_format := _choose_number_format(parser, target, options):
        values = parser.parse_column(target, number_format)
        has_target = ~np.isnan(values)
    else:
        names = cells.get_names((schema.classes or ()) if schema else cells.find_literal_names())
        has_target = (names != "").to_numpy()
        if task is None:
            table.reject_cells(target, numbers.find_rare_words(names), numbers.RARE_WORD_PROBLEM)
    if not has_target.any():
        raise InputError(f"{location} is empty. Give --target a column that holds the targets.")
    if number_format:
        targets = labels.encode_numbers(values[has_target], task, "table", location, target)
        notes += describe_numbers(parser, target, number_format, values) if not targets.classes else []
    else:  # a trained model's own classes decide which spellings are one
        targets = labels.encode_names(names.filter(has_target).to_list(), task, location, merge=schema is None)
    if not has_target.all():
        notes.append(f"left out {format_count(int((~has_target).sum()), 'row')} with no target")
    features = replace(table, columns={name: cells for name, cells in table.columns.items() if name != target})
    inputs = Table(features.filter(has_target), targets.y, options, {target: number_format} if number_format else {})
    return Source(table.name, {"train": RawSplit(inputs, targets.y)}, targets.classes, target, (*targets.notes, *notes))


def _choose_number_format(parser: NumberParser, target: str, options: ReadOptions) -> NumberFormat | None:
    """Return the target's format, or None if it holds names."""
    schema, task = options.schema, options.task
    if schema and not schema.classes and schema.target == target:
        magnitude = abs(schema.target_mean + schema.target_offset) + 2 * schema.target_scale
        return parser.adapt_format(
            target, NumberFormat.from_schema(schema.input_format, target, magnitude), schema.input_format
        )
    number_format = parser.infer_format(target)
    if number_format is None:
        return NumberFormat() if task == "regression" else None
    if task == "classification":
        has_words = parser.count_words(target, replace(number_format, is_lenient=True))
        return None if has_words or number_format.unit not in (None, "%") else number_format
    with_codes = number_format if options.is_legacy else parser.add_missing_codes(target, number_format)
    values = parser.parse_column(target, with_codes)
    is_quantity = task == "regression" or (values % 1 > 0).any() or len(np.unique(values)) > 10
    return with_codes if is_quantity else number_format  # 99 may be a class


def _find_target(parser: NumberParser) -> str:
    table = parser.table
    if table.has_header:
        candidates = [name for name in table.columns if labels.normalize_name(name) in TARGET_NAMES]
    else:
        candidates = [name for name in table.columns if not parser.infer_format(name)]
    if len(candidates) != 1:
        names = format_list(list(table.columns), 30)
        raise InputError(f"{table.name}: which column is to be predicted? Give --target one of {names}.")
    return candidates[0]
