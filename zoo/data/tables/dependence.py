"""Detect rows that depend on each other: those of one subject, and those of a time series."""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import polars as pl

from zoo.data.messages import format_count
from zoo.data.source import Dependence, ReadOptions
from zoo.data.tables import dates
from zoo.data.tables.number_formats import NumberParser
from zoo.data.tables.raw_table import RawTable, find_column
from zoo.data.tables.roles import ID_NAME, Roles, may_have_ids, measure_serial_dependence
from zoo.errors import InputError

_SUBJECT_NAME = re.compile(
    r"(?i)(patient|subject|subj|participant|person|user|customer|client|student|speaker|writer|respondent|employee|"
    r"member|donor|animal|household|session|recording|volunteer|individual)[ _.#-]*(id|no|nr|number|code|name|key)?\.?"
)
# With few values these name a category or a count, such as a type of customer or the size of a household.
_CATEGORY_NAME = re.compile(r"(?i)user|customer|client|student|employee|member|animal|household|session")
# These are matched in lower case, with spaces between the words.
_UNIT = r"( (index|number|no|s|secs?|seconds|ms|us|ns|min|h|utc))?"
_INSTANT_NAME = re.compile(rf"(.* )?(date|time ?stamp|date ?time|ts){_UNIT}")
_CYCLE_NAME = re.compile(rf"(.* )?(quarter|month|week|day|hour|minute){_UNIT}")
_COUNTER_NAME = re.compile(rf"((.* )?(year|yr|time|period|epoch|step|t|elapsed)|days|seconds){_UNIT}")
_ATTRIBUTE_NAME = re.compile(r"(?i)built|made|manufactur|model|expir")  # a date that describes a thing
_MIN_GROUP_COUNT = 10
_MIN_GROUP_DEPENDENCE = 0.8
_MIN_SERIAL_DEPENDENCE = 0.3
_MAX_CANDIDATE_COUNT, _MAX_ROW_COUNT = 40, 50_000  # that detection looks at
_RANDOM_HINT = "(or give --set split=random)"


def is_identifier(name: str) -> bool:
    return bool(_SUBJECT_NAME.fullmatch(name) or ID_NAME.search(name))


def find_group_column(parser: NumberParser, roles: Roles, y: np.ndarray, options: ReadOptions) -> str | None:
    """Return the column that identifies subjects: by its name, or since it fixes the target and other features."""
    table = parser.table
    if options.group:
        return find_column(table.name, list(table.columns), options.group, "group")
    if options.split == "random" or not may_have_ids(table):
        return None
    names = [
        name for name in table.columns if roles.requested.get(name, "ignore") == "ignore" and name not in roles.dates
    ]
    names.sort(key=lambda name: (not _SUBJECT_NAME.fullmatch(name), not ID_NAME.search(name), name in roles.numbers))
    values = {name: _encode_column(parser, roles, name)[:_MAX_ROW_COUNT] for name in names[:_MAX_CANDIDATE_COUNT]}
    sample = y[:_MAX_ROW_COUNT]
    for name, column in values.items():
        groups = np.unique(column, return_inverse=True)[1]
        sizes = np.bincount(groups)
        is_subject = _is_subject_column(table, name, len(sizes))
        if len(sizes) < (5 if is_subject else _MIN_GROUP_COUNT) or sizes.max() > len(sample) / 3:
            continue
        if is_subject and sizes.max() > 1:
            return name
        if len(sizes) > 0.7 * len(sample) or not _is_fixed_by_groups(sample, groups, False):
            continue
        others = [other for other in values if other != name and other not in roles.ignored]
        fixed = [other for other in others if _is_fixed_by_groups(values[other], groups, name in roles.numbers)]
        # A category such as a city may fix the target too, and a coarser category, but leaves the measurements free.
        are_most_fixed = len(fixed) >= max(2 if name in roles.numbers else 1, len(others) / 2)
        if ID_NAME.search(name) or (are_most_fixed and not roles.numbers.keys().isdisjoint(fixed)):
            return None if _is_panel(parser, roles, name, y) else name
    return None


def find_dependence(
    parser: NumberParser, roles: Roles, group_name: str | None, y: np.ndarray, options: ReadOptions
) -> Dependence:
    groups, notes = None, []
    if group_name:
        groups = _encode_column(parser, roles, group_name, separate_empty=True)
        count = len(np.unique(groups))
        notes.append(f"the rows of each value of {group_name} stay in one split, in {format_count(count, 'group')}")
        notes[-1] += "" if options.group else f" {_RANDOM_HINT}"
    if options.split == "random" or (group_name and options.split == "auto"):
        return Dependence(groups, None, tuple(notes))
    name, times, has_drift = _find_times(parser, roles, y)
    if options.split == "ordered":
        return Dependence(groups, times, (*notes, f"the test split has the last rows by {name}"))
    if not has_drift:
        return Dependence()
    return Dependence(
        None, times, (f"the target drifts with {name}, so the test split has the latest rows {_RANDOM_HINT}",)
    )


def _is_subject_column(table: RawTable, name: str, value_count: int) -> bool:
    if value_count < 2 * _MIN_GROUP_COUNT:
        is_school_subject = name.lower() == "subject" and not table.columns[name].text.str.contains(r"\d").any()
        if is_school_subject or _CATEGORY_NAME.fullmatch(name):
            return False
    return bool(_SUBJECT_NAME.fullmatch(name))


def _is_panel(parser: NumberParser, roles: Roles, name: str, y: np.ndarray) -> bool:
    """Tell whether the column names time series over the same dates, such as stores, whose future is predicted."""
    _, times, has_drift = _find_times(parser, roles, y)
    series_count = len(np.unique(_encode_column(parser, roles, name)))
    return has_drift and len(y) >= series_count * len(np.unique(times)) / 2


def _find_times(parser: NumberParser, roles: Roles, y: np.ndarray) -> tuple[str, np.ndarray, bool]:
    """Return the name and the values of the time that the target depends on most, and whether it drifts with it."""
    candidates = [
        (name, times, _measure_drift(parser, roles, times, y)) for name, times in _iterate_times(parser, roles)
    ]
    name, times, drift = max(candidates, key=lambda item: item[2], default=("row order", np.arange(len(y)), 0.0))
    return name, times, drift >= max(_MIN_SERIAL_DEPENDENCE, 4 / len(y) ** 0.5)


def _iterate_times(parser: NumberParser, roles: Roles) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the columns that may tell when a row was recorded. A row without a time counts as the earliest."""
    table = parser.table
    names = [name for name in table.columns if not (dates.BIRTH_NAME.search(name) or _ATTRIBUTE_NAME.search(name))]
    date_names = [name for name in names if name in roles.dates or roles.requested.get(name) == "ignore"]
    for name in date_names[:_MAX_CANDIDATE_COUNT]:
        with suppress(InputError):  # a column may be ignored because it is unreadable
            date_format = roles.dates.get(name) or dates.infer_format(table, name)
            if date_format and date_format.pattern != dates.TIME_OF_DAY:
                days = dates.compute_parts(table, name, date_format)[f"{name}: {dates.DAYS}"].numbers
                yield name, np.nan_to_num(np.asarray(days), nan=-1e30)

    words = {name: _split_words(name) for name in names if name in roles.numbers}
    patterns = (_INSTANT_NAME, _CYCLE_NAME, _COUNTER_NAME)
    clock_names = [name for name in words if any(pattern.fullmatch(words[name]) for pattern in patterns)][:4]
    columns = [np.nan_to_num(parser.parse_column(name, roles.numbers[name]), nan=-1e30) for name in clock_names]
    for count in range(1, len(columns) + 1):
        for start in range(len(columns) - count + 1):
            ranks = np.unique(np.column_stack(columns[start : start + count]), axis=0, return_inverse=True)[1]
            steps, first_words = np.diff(ranks), words[clock_names[start]]
            reversal_count = min((steps > 0).sum(), (steps < 0).sum())  # one for each series of a panel
            # Most numbers are a time only if the file is in their order: a car's year or an hour of the day is not.
            is_sorted = reversal_count <= np.count_nonzero(steps) / 30
            is_long = ranks.max() >= 20 and (is_sorted or _INSTANT_NAME.fullmatch(first_words))
            is_short_panel = reversal_count > 0 and (np.abs(steps) == 1).mean() >= 0.85
            if is_long or (is_short_panel and not _CYCLE_NAME.fullmatch(first_words)):
                yield " and ".join(clock_names[start : start + count]), ranks.astype(float)


def _split_words(name: str) -> str:
    """Return "sale date" for saleDate, and "time s" for Time (s)."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _measure_drift(parser: NumberParser, roles: Roles, times: np.ndarray, y: np.ndarray) -> float:
    """Return the dependence of consecutive targets: of all rows, or within the series of one category."""
    if len(np.unique(times)) < 10:
        return 0.0
    categories = [name for name in parser.table.columns if name not in roles.numbers and name not in roles.dates]
    tie_breaker = np.random.default_rng(0).random(len(y))  # a file may be sorted by its target within each day
    drift = measure_serial_dependence(y[np.lexsort((tie_breaker, times))])
    has_shared_times = len(np.unique(times)) <= len(y) / 2  # then any number, such as a store's, may name the series
    number_names = [name for name in roles.numbers if has_shared_times or ID_NAME.search(name)]
    for name in [*categories[:10], *number_names[:10]]:
        series = np.unique(_encode_column(parser, roles, name), return_inverse=True)[1]
        if 1 < series.max() + 1 <= len(y) / 10 and y.dtype.kind == "f":
            order = np.lexsort((tie_breaker, times, series))
            deviations = y - (np.bincount(series, y) / np.bincount(series))[series]
            if np.abs(deviations).max() > 1e-9 * np.abs(y).max():
                shuffled = np.lexsort((tie_breaker, series))
                is_same_series = np.diff(series[order]) == 0
                actual, baseline = (
                    measure_serial_dependence(deviations[item], is_same_series) for item in (order, shuffled)
                )
                drift = max(drift, (actual - baseline) / max(1 - baseline, 0.1))
    return drift


def _encode_column(parser: NumberParser, roles: Roles, name: str, separate_empty: bool = False) -> np.ndarray:
    """Return a column's numbers as floats, or its categories as integer codes."""
    if name in roles.numbers and not separate_empty:
        values = parser.parse_column(name, roles.numbers[name])
        return np.where(np.isnan(values), np.fmin.reduce(values, initial=0), values)
    names = parser.table.columns[name].get_names().str.strip_chars().str.to_lowercase()
    codes = names.rank("dense").cast(pl.Int64).to_numpy()
    return np.where(names == "", len(codes) + 1 + np.arange(len(codes)), codes) if separate_empty else codes


def _is_fixed_by_groups(values: np.ndarray, groups: np.ndarray, are_groups_ordered: bool) -> bool:
    """Tell whether values agree within a group. If they also agree between adjacent groups, they merely correlate."""
    # In the file's order, a value that drifts would agree within any group.
    order = np.lexsort((np.random.default_rng(0).random(len(groups)), groups))
    is_same_group = np.diff(groups[order]) == 0
    if values.min() == values.max() or measure_serial_dependence(values[order], is_same_group) < _MIN_GROUP_DEPENDENCE:
        return False
    return (
        not are_groups_ordered or measure_serial_dependence(values[order], ~is_same_group) < _MIN_GROUP_DEPENDENCE / 2
    )
