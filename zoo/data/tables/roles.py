"""Infer what each of a table's columns is: numbers, categories, dates, or nothing to learn from."""

import re
from dataclasses import dataclass, field

import numpy as np

from zoo.data.source import ReadOptions
from zoo.data.tables import dates
from zoo.data.tables.cells import Cells
from zoo.data.tables.dates import DateFormat
from zoo.data.tables.number_formats import NumberFormat, NumberParser
from zoo.data.tables.raw_table import RawTable, find_column
from zoo.errors import InputError

ID_NAME = re.compile(r"(?i:(^|[ _.-])(id|uuid)\.?$|^id[ _.-])|[a-z](Id|ID)$")
SERIAL_NAME = re.compile(r"(?i)(^|[ _.-])(idx|index|row|no|nr|number)\.?$|^#$|^\(unnamed 1\)$")
KEY_NAME = re.compile(r"(?i)(id|key|ref|code)$")  # also the ends of ordinary words, such as paid
TIME_NAME = re.compile(
    r"(?i)(^|[ _.-])(year|yr|quarter|month|week|day|hour|minute|second|time|date|period|age)s?($|[ _.-])"
)
_INDEX_NAME = re.compile(r"(?i)__index_level_\d+__|level_0|rownames?|row[ _.]?num|instant|record|serial|s\.?n|obs")
# R names its row numbers X.
_QUANTITY_NAME = re.compile(
    r"(?i)(^|[ _.-])((?-i:x)|temp|temperature?|celsius|fahrenheit|dose|speed|distance|depth|height|length|width|"
    r"weight|mass|size|angle|pressure|voltage|humidity|level|price|amount|quantity|score|atomic|paid|bid)($|[ _.(-])"
)
_AS_ID = "as IDs (or give --numeric or --categorical)"
_AS_TEXT = "as text that seldom repeats (or give --categorical)"


@dataclass
class Roles:
    """A column that is not named here holds categories."""

    numbers: dict[str, NumberFormat] = field(default_factory=dict)
    dates: dict[str, DateFormat] = field(default_factory=dict)
    ignored: dict[str, str] = field(default_factory=dict)  # the reason for each
    id: str | None = None
    requested: dict[str, str] = field(default_factory=dict)  # the option that names a column


def infer_roles(parser: NumberParser, y: np.ndarray, options: ReadOptions) -> Roles:
    """Give each column the role that the options request, or else the one that its cells show."""
    table, roles = parser.table, Roles()
    option: str | None
    for option in ("ignore", "categorical", "numeric"):
        for requested in getattr(options, option):
            name = find_column(table.name, list(table.columns), requested, f"--{option}")
            if roles.requested.setdefault(name, option) != option:
                raise InputError(f"{name!r} is in both --{roles.requested[name]} and --{option}. Leave it out of one.")
    for name, cells in table.columns.items():
        option = roles.requested.get(name)
        if option == "ignore" or cells.unsupported_type:
            roles.ignored[name] = "as requested" if option == "ignore" else f"as they hold {cells.unsupported_type}"
        elif option == "categorical":
            continue
        elif not option and is_named_id(table, name):
            roles.ignored[name] = _AS_ID
        elif number_format := parser.infer_format(name, is_lenient=option == "numeric"):
            if not (option or number_format.unit) and _is_row_number(
                table, name, parser.parse_column(name, number_format), y
            ):
                roles.ignored[name] = _AS_ID
            else:
                roles.numbers[name] = parser.add_missing_codes(name, number_format)
        elif date_format := dates.infer_format(table, name):
            roles.dates[name] = date_format
        elif reason := find_text_problem(cells):
            roles.ignored[name] = reason
    named = [name for name in roles.ignored if ID_NAME.search(name)]
    inferred = [name for name, reason in roles.ignored.items() if reason == _AS_ID]
    free_text = (name for name, reason in roles.ignored.items() if reason == _AS_TEXT)
    roles.id = next(
        iter(named or inferred or (name for name in free_text if table.columns[name].text.is_unique().all())), None
    )
    return roles


def find_text_problem(cells: Cells) -> str | None:
    """Return why a column of text has no categories, if so."""
    names = cells.get_names(cells.find_literal_names())
    names = names.filter(names != "")
    if names.n_unique() == len(names) or names.n_unique() > max(20, 0.7 * len(names)):
        return _AS_TEXT if len(names) else "as empty"
    return None


def may_have_ids(table: RawTable) -> bool:
    """Whoever passes an array, or a single column, has chosen the features."""
    return len(table.columns) > 1 and table.line_numbers is not None


def is_named_id(table: RawTable, name: str) -> bool:
    """With few values, a column such as shop_id holds categories."""
    if not (may_have_ids(table) and ID_NAME.search(name)):
        return False
    return table.columns[name].text.n_unique() >= min(0.9 * len(table), max(20, len(table) / 5))


def _is_row_number(table: RawTable, name: str, values: np.ndarray, y: np.ndarray) -> bool:
    """Consecutive values are not enough, as a measurement can have them: the name or the targets must agree."""
    if not may_have_ids(table) or (values % 1 > 0).any() or TIME_NAME.search(name):
        return False
    y, values = y[~np.isnan(values)], values[~np.isnan(values)]
    if len(distinct := np.unique(values)) < max(3, 0.9 * len(table)):
        return False
    if _QUANTITY_NAME.search(name) and not _INDEX_NAME.fullmatch(name):
        return False
    if SERIAL_NAME.search(name) or _INDEX_NAME.fullmatch(name):
        return True
    if KEY_NAME.search(name) and (np.diff(values) >= 0).all():
        return True
    is_from_start, is_serial_number = distinct[0] in (0, 1), distinct[0] >= 1000 and not 1800 <= distinct[0] <= 2100
    if not (is_from_start or is_serial_number) or np.median(np.diff(distinct)) != 1:
        return False
    # In a file sorted by its target a counter would leak that, and in a shuffled file it is noise.
    y = y[np.argsort(values, kind="stable")]
    is_sorted = np.count_nonzero(np.diff(y)) < len(np.unique(y)) if y.dtype.kind == "i" else _is_sorted_sample(y)
    return bool(is_sorted) or (is_from_start and measure_serial_dependence(y) < 3 / len(y) ** 0.5)


def _is_sorted_sample(values: np.ndarray) -> bool:
    """Tell whether the values are monotonic in irregular steps. Regular steps are a function of the counter."""
    steps = np.diff(values)
    is_regular = steps.any() and np.median(np.abs(np.diff(steps))) < 0.2 * np.median(np.abs(steps))
    return bool((steps >= 0).all() or (steps <= 0).all()) and not is_regular


def measure_serial_dependence(y: np.ndarray, has_predecessor: np.ndarray | slice = slice(None)) -> float:
    """Return how much more neighboring targets agree than any two do: their rank correlation, or Cohen's kappa."""
    if y.dtype.kind == "i":
        baseline = float(np.square(np.bincount(y) / len(y)).sum())
        return float(np.mean((y[1:] == y[:-1])[has_predecessor]) - baseline) / max(1 - baseline, 1e-9)
    _, value_indices, counts = np.unique(y, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - counts / 2)[value_indices]
    return float(1 - np.square(np.diff(ranks)[has_predecessor]).mean() / max(2 * ranks.var(), 1e-9))
