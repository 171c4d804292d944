"""The splits and features of runs and searches of formats 1 and 2. A stored fingerprint proves a candidate right.

Those formats split at random, and had other rules for IDs, dates, units and missing values.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from zoo import data
from zoo.data import CategoryColumn, Dataset, NumberColumn, Schema, Source, Task, labels, splits
from zoo.data.images.pixels import Pixels
from zoo.data.schema import Column
from zoo.data.source import RawSplit
from zoo.data.tables import dates, numbers, roles
from zoo.data.tables.cells import Cells
from zoo.data.tables.features import Table
from zoo.data.tables.number_formats import NumberFormat, NumberParser
from zoo.data.tables.raw_table import find_column
from zoo.errors import InputError
from zoo.recipes.recipe import Recipe

_FORMAT_1_ID = re.compile(r"(?i:(^|[ _.-])(id|idx|index|row|no|nr)\.?$|^id[ _.-])|[a-z](Id|ID)$|^#$|^\(unnamed 1\)$")


def apply_format_2_roles(source: Source) -> Source:
    """Return a table's source with the roles that format 2 gave its columns."""
    parts = {
        name: RawSplit(
            replace(inputs, fixed_roles=_infer_format_2_roles(inputs)) if isinstance(inputs, Table) else inputs, y
        )
        for name, (inputs, y) in source.parts.items()
    }
    return replace(source, parts=parts)


def _infer_format_2_roles(table: Table) -> roles.Roles:
    raw, parser, result = table.raw, table.parser, roles.Roles()
    requested = {
        find_column(raw.name, raw.names, name, option): option
        for option in ("ignore", "categorical", "numeric")
        for name in getattr(table.options, option)
    }
    for name, cells in raw.columns.items():
        if (option := requested.get(name)) == "categorical":
            continue
        number_format = None if option == "ignore" else parser.infer_format(name, option == "numeric")
        if number_format and number_format.unit == numbers.SECONDS:
            number_format = None
        if option == "ignore" or (not option and _is_format_2_id(parser, name, number_format)):
            result.ignored[name] = "as IDs" if not option else "as requested"
            result.id = result.id or (None if option else name)
        elif number_format:
            result.numbers[name] = replace(number_format, is_lenient=False)
        elif (date_format := dates.infer_format(raw, name)) and date_format.pattern != dates.TIME_OF_DAY:
            result.dates[name] = dates.DateFormat(date_format.pattern, uses_offsets=False)
        elif reason := roles.find_text_problem(cells):
            result.ignored[name] = reason
    return result


def _is_format_2_id(parser: NumberParser, name: str, number_format: NumberFormat | None) -> bool:
    table = parser.table
    if not roles.may_have_ids(table) or roles.TIME_NAME.search(name) or roles.ID_NAME.search(name) or not number_format:
        return roles.is_named_id(table, name)
    values = parser.parse_column(name, number_format)
    values = values[~np.isnan(values)]
    if (values % 1).any() or len(distinct := np.unique(values)) < max(3, 0.9 * len(table)):
        return False
    are_years = distinct[0] >= 1800 and distinct[-1] <= 2100
    may_count = distinct[0] in (0, 1) or (name == table.names[0] and not are_years)
    is_running = may_count and (np.diff(values) >= 0).mean() > 0.9 and np.median(np.diff(distinct)) == 1
    is_shuffled = len(table) > 20 and distinct[0] in (0, 1) and distinct[-1] <= len(table)
    is_key = roles.KEY_NAME.search(name) and (np.diff(values) >= 0).all()
    return bool(is_running or is_shuffled or is_key or roles.SERIAL_NAME.search(name))


def iterate_format_1_datasets(recipe: Recipe, arrays: object, schema: Schema | None) -> Iterator[Dataset]:
    """Yield the data set in each way that format 1 may have read it, as it guessed tasks and encodings otherwise."""
    import charset_normalizer

    source, encodings = recipe.data if arrays is None else arrays, list[str | None]([None])
    if isinstance(source, str) and data.has_columns(source):
        with suppress(OSError):
            match = charset_normalizer.from_path(source).best()
            encodings += [match.encoding] if match and match.encoding not in ("ascii", "utf_8") else []
    tasks: list[Task] = [recipe.task] if recipe.task else ["classification", "regression"]
    # Pixels from -1 to 1 were read as a table.
    forced_schemas = [None, Schema(kind="table", shape=())] if data.has_columns(source) else [None]
    for forced, encoding, task in itertools.product(forced_schemas, encodings, tasks):
        with suppress(InputError):
            read = data.read(source, target=recipe.target, task=task, encoding=encoding, schema=forced, is_legacy=True)
            if schema is None or bool(schema.classes) == bool(read.classes):
                yield _split_as_format_1(_merge_classes(read), schema, recipe)


def _split_as_format_1(source: Source, schema: Schema | None, recipe: Recipe) -> Dataset:
    """Split without regard to duplicates. A search stored no `schema`, so it is measured again."""
    pool, provided = splits.get_pool(source)
    fractions = {"test": recipe.test_fraction, "validation": recipe.validation_fraction}
    fractions = {name: fraction for name, fraction in fractions.items() if name not in provided}
    indices = splits.assign_randomly(source, pool.y, fractions, recipe.seed)
    if schema is None:
        train, inputs = indices["train"], pool.inputs
        schema = _measure_format_1_table(inputs, train) if isinstance(inputs, Table) else inputs.infer_schema(train)
        is_digits = schema.digits and isinstance(inputs, Pixels)  # image files never counted as digits
        schema = msgspec.structs.replace(schema, reading=None, digits=is_digits)
        schema = splits.add_targets(schema, source, pool.y[train])
    encoded = splits.encode_split(pool, schema)
    parts = {name: splits.encode_split(part, schema) for name, part in provided.items()}
    parts |= {name: encoded.take(rows) for name, rows in indices.items()}
    hashes = splits.compute_training_hashes(pool, schema, encoded, indices, parts)
    return Dataset(source.name, schema, parts["train"], parts["validation"], parts["test"], training_hashes=hashes)


def _merge_classes(source: Source) -> Source:
    """Make one class of names that differ in case, and leave out a table's rows of the class NA."""
    parts: dict[str, Any] = source.parts
    if not source.classes:
        return replace(source, parts={name: RawSplit(x, y.astype(np.float32)) for name, (x, y) in parts.items()})
    names = np.array(source.classes)
    if source.target and source.kind == "table":
        table, y = parts["train"]
        is_kept = names[y] != "NA"
        parts = {"train": RawSplit(replace(table, raw=table.raw.filter(is_kept)), y[is_kept])}
    merged = labels.find_spellings(Counter(name for _, y in parts.values() for name in names[y].tolist()))
    classes = tuple(merged.values()) if len(merged) < len(names) else source.classes
    codes = labels.find_indices(source.classes, classes)
    return replace(source, classes=classes, parts={name: RawSplit(x, codes[y]) for name, (x, y) in parts.items()})


def _measure_format_1_table(table: Table, train: np.ndarray) -> Schema:
    raw, columns = table.raw, list[Column]()
    ungrouped = {
        name: Cells.from_text(cells.text.str.replace_all(numbers.GROUPING, "")) if cells.has_text else cells
        for name, cells in raw.columns.items()
    }
    parser = NumberParser(replace(raw, columns=ungrouped))
    for name, cells in raw.columns.items():
        if roles.may_have_ids(raw) and _is_format_1_id(ungrouped[name], name, name == raw.names[0]):
            continue
        if (number_format := parser.infer_format(name)) and number_format.unit in (None, "%"):
            values = parser.parse_column(name, number_format)[train]
            if len(values := values[~np.isnan(values)]):
                scale = float(values.std()) if values.min() < values.max() else 1.0
                columns.append(NumberColumn(name, float(values.mean()), scale, float(np.median(values))))
            continue
        text = cells.get_names().gather(train)
        filled = text.filter(text != "")
        if filled.n_unique() < len(filled) and filled.n_unique() <= max(20, 0.7 * len(filled)):
            columns.append(CategoryColumn(name, tuple(labels.find_spellings(Counter(text.to_list())).values())))
    ignored = tuple(name for name in raw.columns if name not in {column.name for column in columns})
    shape = (sum(column.width for column in columns),)
    return Schema(kind="table", shape=shape, columns=tuple(columns), ignored=ignored)


def _is_format_1_id(cells: Cells, name: str, is_first: bool) -> bool:
    values: Any = cells.text.str.strip_chars().str.to_integer(strict=False)
    if values.has_nulls() or values.n_unique() < len(values):
        return False
    is_running = values.is_sorted() and values.diff().median() == 1 and (values[0] in (0, 1) or is_first)
    is_shuffled = len(values) > 20 and values.min() in (0, 1) and values.max() <= len(values)
    return is_running or is_shuffled or _FORMAT_1_ID.search(name) is not None
