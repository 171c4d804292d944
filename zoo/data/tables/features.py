"""From a table's columns to a network's features: standardized numbers and one-hot categories."""

import functools
from collections import Counter
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from zoo.data import labels
from zoo.data.messages import format_count, format_list
from zoo.data.schema import VERSION, CategoryColumn, Column, InputFormat, Kind, NumberColumn, Schema
from zoo.data.source import Dependence, Inputs, ReadOptions
from zoo.data.tables import dates, dependence, encoding
from zoo.data.tables.cells import Cells
from zoo.data.tables.number_formats import NumberFormat, NumberParser
from zoo.data.tables.raw_table import RawTable
from zoo.data.tables.roles import Roles, infer_roles
from zoo.errors import InputError

_MAX_UNPOOLED_CATEGORIES, _MAX_CATEGORIES, _MIN_CATEGORY_ROWS = 100, 1_000, 5
_OUTLIER_DISTANCE = 1_000  # from a column's median, in median absolute deviations


@dataclass(frozen=True)
class Table(Inputs):
    kind: ClassVar[Kind] = "table"
    raw: RawTable
    y: np.ndarray = field(default_factory=lambda: np.empty(0))  # needed only to infer a schema
    options: ReadOptions = field(default_factory=ReadOptions)
    target_formats: dict[str, NumberFormat] = field(default_factory=dict)
    fixed_roles: Roles | None = None  # a migration's

    @functools.cached_property
    def parser(self) -> NumberParser:
        return NumberParser(self.raw)

    @functools.cached_property
    def _roles_and_group(self) -> tuple[Roles, str | None]:
        if self.fixed_roles:
            return self.fixed_roles, None
        roles = infer_roles(self.parser, self.y, self.options)
        group = dependence.find_group_column(self.parser, roles, self.y, self.options)
        is_measurement = group in roles.numbers and not self.options.group and not dependence.is_identifier(str(group))
        if group and group not in roles.requested and group not in roles.dates and not is_measurement:
            roles.numbers.pop(group, None)  # no test row has a value that training saw
            roles.ignored[group] = "as the groups"
            roles.id = roles.id or group
        return roles, group

    @functools.cached_property
    def _numbers(self) -> dict[str, np.ndarray]:
        return {name: self.parser.parse_column(name, item) for name, item in self._roles_and_group[0].numbers.items()}

    def infer_schema(self, indices: np.ndarray) -> Schema:
        """Measure the columns on the training rows alone."""
        roles, columns, ranges = self._roles_and_group[0], list[Column](), {}

        def add_column(name: str, cells: Cells, values: np.ndarray | None) -> None:
            if values is None:
                columns.append(_measure_categories(name, cells, indices))
            elif len(values := values[indices][~np.isnan(values[indices])]):
                columns.append(_measure_numbers(name, values))
                ranges[name] = (float(values.min()), float(values.max()))

        for name, cells in self.raw.columns.items():
            if name in roles.dates:
                for index, (part, part_cells) in enumerate(
                    dates.compute_parts(self.raw, name, roles.dates[name]).items()
                ):
                    values = part_cells.text.to_numpy() if part_cells.numbers is None else part_cells.numbers
                    if index == 0 or len(np.unique(values[values == values])) > 1:
                        add_column(part, part_cells, part_cells.numbers)
                    if index:  # a sine is never out of range
                        ranges.pop(part, None)
            elif name not in roles.ignored:
                add_column(name, cells, self._numbers.get(name))
        used = {column.name for column in columns} | roles.dates.keys()
        ignored = tuple(name for name in self.raw.columns if name not in used)
        if not columns:
            raise InputError(
                f"{self.raw.name} has nothing to learn from: {format_list(ignored)} are ignored, or hold only IDs, "
                "free text or missing values. To use one, name it in --numeric or --categorical."
            )
        formats = self.target_formats | roles.numbers
        input_format = InputFormat(
            version=2 if self.options.is_legacy else VERSION,
            encoding=self.options.encoding,
            delimiter=self.raw.delimiter,
            id=roles.id,
            decimal_marks={name: item.mark for name, item in formats.items() if item.mark},
            units={name: item.unit for name, item in formats.items() if item.unit},
            dates={name: item.pattern for name, item in roles.dates.items()},
            first_years={name: item.first_year for name, item in roles.dates.items() if "%y" in item.pattern},
            missing_codes={name: item.missing_codes for name, item in formats.items() if item.missing_codes},
            ranges=ranges,
            lenient=tuple(name for name, item in formats.items() if item.is_lenient),
        )
        shape = (sum(column.width for column in columns),)
        return Schema(kind="table", shape=shape, columns=tuple(columns), ignored=ignored, reading=input_format)

    def encode(self, schema: Schema) -> np.ndarray:
        return encoding.encode_table(self.raw, schema).x

    def find_dependence(self, x: np.ndarray, y: np.ndarray, schema: Schema, options: ReadOptions) -> Dependence:
        if options.split == "random" and not options.group:
            return Dependence()
        return dependence.find_dependence(self.parser, *self._roles_and_group, y, options)

    def get_ids(self, schema: Schema) -> list[str] | None:
        return encoding.get_ids(self.raw, schema)

    def describe_inferences(self, schema: Schema) -> list[str]:
        roles, notes = self._roles_and_group[0], []
        for name, number_format in roles.numbers.items():
            if number_format.unit:
                notes.append(f"{name} read as numbers in {number_format.unit}")
            notes += describe_numbers(self.parser, name, number_format, self._numbers[name])
        notes = notes if len(notes) <= 8 else [*notes[:8], f"likewise in {len(notes) - 8:,} more cases"]
        for name, date_format in roles.dates.items():
            notes.append(f"{name} read as {'times of day' if date_format.pattern == dates.TIME_OF_DAY else 'dates'}")
            if "%y" in date_format.pattern:
                notes[-1] += f" from {date_format.first_year} to {date_format.first_year + 99}"
        for reason in dict.fromkeys(roles.ignored.values()):
            notes.append(
                f"ignored {reason}: {format_list([name for name in roles.ignored if roles.ignored[name] == reason])}"
            )
        if pooled := [column.name for column in schema.columns if encoding.RARE in getattr(column, "categories", ())]:
            notes.append(f"rare categories count as one in {format_list(pooled)}")
        return notes


def describe_numbers(parser: NumberParser, name: str, number_format: NumberFormat, values: np.ndarray) -> list[str]:
    notes = []
    if codes := number_format.missing_codes:
        notes.append(
            f"{name}: {', '.join(f'{code:.12g}' for code in codes)} read as a missing value (or give --numeric)"
        )
    if number_format.is_lenient and (count := parser.count_words(name, number_format)):
        notes.append(f"{name}: {format_count(count, 'cell')} of text read as missing")
    if (is_outlier := _find_outliers(values)).any():
        notes.append(
            f"{parser.table.describe_cell(name, int(is_outlier.argmax()))} is far from the column's other values"
        )
    return notes


def _measure_numbers(name: str, values: np.ndarray) -> NumberColumn:
    values = values[
        ~_find_outliers(values)
    ]  # one 1e9 in the mean and the scale would leave the others equal in float32
    scale = float(values.std()) if values.min() < values.max() else 1.0
    return NumberColumn(name, float(values.mean()), scale or 1.0, _get_median(np.sort(values)))


def _find_outliers(values: np.ndarray) -> np.ndarray:
    """Mark the few values that lie very far from all the others."""
    distinct = np.sort(values[~np.isnan(values)])
    distinct = distinct[np.diff(distinct, prepend=np.nan) != 0]
    if len(distinct) < 3:
        return np.zeros(len(values), bool)
    center = _get_median(distinct)
    distances = np.sort(np.abs(distinct - center))
    limit = _OUTLIER_DISTANCE * _get_median(distances)
    are_few = np.count_nonzero(distances > limit) <= max(3, len(distinct) // 100)
    return (np.abs(values - center) > limit) & are_few


def _get_median(sorted_values: np.ndarray) -> float:
    """`np.median` takes ten times as long, which shows in a table of thousands of columns."""
    return float(sorted_values[(len(sorted_values) - 1) // 2] + sorted_values[len(sorted_values) // 2]) / 2


def _measure_categories(name: str, cells: Cells, indices: np.ndarray) -> CategoryColumn:
    counts = labels.merge_spellings(Counter(cells.get_names(cells.find_literal_names()).gather(indices).to_list()))
    if len(counts) <= _MAX_UNPOOLED_CATEGORIES:
        return CategoryColumn(name, labels.sort_names(counts))
    common = [category for category, count in counts.most_common(_MAX_CATEGORIES) if count >= _MIN_CATEGORY_ROWS]
    return CategoryColumn(name, labels.sort_names(common) + ((encoding.RARE,) if len(common) < len(counts) else ()))
