"""Find a table in the first rows of a file: its delimiter, the titles above it, and whether it has a header."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable
from statistics import median
from typing import Any, NamedTuple

from zoo.data.labels import get_natural_key, normalize_name
from zoo.data.messages import format_count
from zoo.data.tables.numbers import MISSING_WORDS, is_number_like
from zoo.data.tables.raw_table import check_column_count, clean_header
from zoo.errors import InputError

SAMPLE_ROW_COUNT = 100
_DELIMITERS = "\t;|,"  # in order of preference: commas also stand inside numbers


class Layout(NamedTuple):
    names: list[str]  # without a header, "1", "2" and so on
    has_header: bool
    first_row_index: int  # of the first example, among the rows that are not empty
    notes: tuple[str, ...]


def find_layout(table_name: str, rows: list[list[str]], expected_names: Collection[str]) -> Layout:
    """`rows` are the first that are not empty, and `expected_names` are some that a header would hold."""
    if not rows:
        raise InputError(f"{table_name} is empty.")
    title_count = _count_titles(rows, expected_names)
    first, has_header = rows[title_count], _has_header(rows[title_count:], expected_names)
    check_column_count(len(first), table_name)
    if not (examples := rows[title_count + has_header :]):
        raise InputError(f"{table_name} has no rows below its header. Add some.")
    is_numbered = all(len(row) == len(first) + 1 and row[0] == str(number) for number, row in enumerate(examples, 1))
    if has_header and is_numbered and any(row[-1].strip() for row in examples):
        first = ["", *first]  # R leaves its row numbers out of the header
    width = len(first)
    while not any(cell.strip() for row in (first, *examples) for cell in row[width - 1 : width]):
        width -= 1  # delimiters at the ends of the lines
    names = clean_header(table_name, first[:width]) if has_header else [str(index + 1) for index in range(width)]
    notes = (f"skipped {format_count(title_count, 'title line')}",) if title_count else ()
    return Layout(names, has_header, title_count + has_header, notes)


def create_reader(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Any:
    """Return a csv reader of the lines."""
    if delimiter == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=strict)


def find_delimiter(lines: list[str]) -> str:
    """Choose the delimiter that cuts the most lines into the same number of cells."""

    def count_equal_rows(delimiter: str) -> int:
        try:
            widths = Counter(len(row) for row in create_reader(lines, delimiter) if row)
        except csv.Error:
            return 0
        width, count = max(widths.items(), key=lambda item: (item[1], item[0]), default=(0, 0))
        return count if width > 1 else 0

    best = max(_DELIMITERS, key=count_equal_rows)
    if best == "\t" and all(re.match(r"\s*([-\d.?]+ {2,})+[-\d.?]+\s", line) for line in lines):
        return " "  # numbers lined up with spaces, and a tab before the last column
    return best if count_equal_rows(best) or not count_equal_rows(" ") else " "


def _count_titles(rows: list[list[str]], expected_names: Collection[str]) -> int:
    """Count the rows above the table, which hold no data and are much emptier than the rest."""
    filled_counts = [sum(1 for cell in row if cell.strip()) for row in rows]
    typical_count = median(filled_counts[len(rows) // 2 :])
    width = median(len(row) for row in rows[len(rows) // 2 :])
    for index, row in enumerate(rows[:-1]):
        is_comment = row[0].startswith("#") and len(row) != len(rows[index + 1])
        is_sparse = filled_counts[index] <= typical_count / 2 or (
            len(row) < width - 1 and filled_counts[index] < typical_count
        )
        # Without a header to mark the start, a full-width row with a number in it is an example with missing values.
        header_follows = (
            _has_header(rows[start:], expected_names) for start in range(index + 1, min(index + 6, len(rows) - 1))
        )
        is_example = is_sparse and len(row) == width and any(map(is_number_like, row)) and not any(header_follows)
        if not is_comment and (not is_sparse or is_example or is_number_like(row[0]) or not row[0].strip()):
            return index
    return len(rows) - 1


def normalize_header(expected_names: Collection[str]) -> set[str]:
    """Return the names by which a header is known. A column's number could as well be data."""
    return {normalize_name(name) for name in expected_names if not name.isdecimal()}


def _has_header(rows: list[list[str]], expected_names: Collection[str]) -> bool:
    """Tell whether the first row names the columns. `expected_names` are names that a header would hold."""
    first = [normalize_name(cell) for cell in rows[0]]
    if normalize_header(expected_names) & set(first):
        return True
    numbered = [cell for cell in first if cell]
    if len(numbered) > 2 and numbered == [str(index) for index in range(len(numbered))]:
        return True  # as pandas names the columns of an array
    below = [
        [normalize_name(row[index]) for row in rows[1:20] if index < len(row)] for index in range(min(len(first), 200))
    ]
    numeric = [index for index, cells in enumerate(below) if sum(map(is_number_like, cells)) > len(cells) / 2]
    words = [index for index in numeric if first[index] not in MISSING_WORDS and not is_number_like(first[index])]
    numbers = [first[index] for index in numeric if is_number_like(first[index])]
    if words:
        # Numbers that name columns, such as years, rise. Otherwise this is a row of data with a typing error in it.
        return len(words) >= len(numbers) or numbers == sorted(set(numbers), key=get_natural_key)
    if any(map(is_number_like, first)):
        return False
    # All is text, and a column's name is seldom one of its values.
    return not any(name and name in cells for name, cells in zip(first, below, strict=False))
