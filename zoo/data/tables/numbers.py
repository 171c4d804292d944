"""Parse text cells as numbers, however a spreadsheet or its owner wrote them."""

import re
from collections.abc import Iterable

import polars as pl

EMPTY_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "\\n")
MISSING_WORDS = (*EMPTY_WORDS, "none", "-", "–", "\N{EM DASH}", "--", ".")  # among numbers
RARE_WORD_PROBLEM = (
    "stands among labels that are numbers. Correct it, or give --task classification to keep it as a class"
)
SECONDS = "seconds"  # the unit of a column of durations

GROUPING = "[\\s'\N{RIGHT SINGLE QUOTATION MARK}]"  # between thousands, as in 1 234 and 1'234, but not in 5'10
WITH_UNIT = r"^\s*([-+\u2212]?[\d.,]*\d)\s*([\p{L}°][\p{L}°/²³]{0,9})\s*$"
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # the value of 1.234 or 1,234 depends on the decimal mark
_SYMBOLS = "[$€£¥₹%]"
_PATTERNS_BY_MARK = {
    ".": r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?)$",  # 1,234.5
    ",": r"^[+-]?((\d+,?\d*|,\d+)([eE][+-]?\d+)?|[1-9]\d{0,2}(\.\d{3})+(,\d*)?)$",  # 1.234,5
}
_AMOUNT = r"(\d+(?:\.\d+)?)"
_DURATIONS = (  # 2h 50m, and 1 days 02:50:00
    rf"^(?:{_AMOUNT} ?d(?:ays?)?,? ?)?(?:{_AMOUNT} ?h(?:ours?|rs?)? ?)?(?:{_AMOUNT} ?m(?:ins?|inutes?)? ?)?"
    rf"(?:{_AMOUNT} ?s(?:ecs?|econds?)?)?$",
    rf"^(?:(\d+) days?,? )?(\d+):([0-5]\d)(?::{_AMOUNT})?$",
)


def is_number_like(cell: str) -> bool:
    bare = re.sub(f"{_SYMBOLS}|{GROUPING}", "", cell)
    return re.fullmatch(r"[-+(\u2212]?[.,]?\d[\d.,]*([eE][+-]?\d+)?[-)]?", bare) is not None


def is_among(text: pl.Series, words: Iterable[str]) -> pl.Series:
    return text.str.strip_chars().str.to_lowercase().is_in(list(words))


def find_rare_words(labels: pl.Series) -> pl.Series:
    """Mark the rare words among labels that are otherwise numbers. Each would become a class of its own."""
    is_word = labels.str.strip_chars().cast(pl.Float64, strict=False).is_null() & (labels != "")
    are_rare = len(labels) >= 10 and is_word.sum() <= max(1, len(labels) // 100)
    return is_word & are_rare


def strip_symbols(text: pl.Series) -> pl.Series:
    """Remove currency signs and spaces, and write every kind of negative number with a hyphen in front."""
    bare = pl.first().str.replace_all(rf"\s*{_SYMBOLS}\s*", "").str.strip_chars().str.strip_chars("'")
    is_grouped = pl.first().str.contains(rf"^\D*\d{{1,3}}({GROUPING}\d{{3}})*([.,]\d*)?\D*$")
    ungrouped = pl.when(is_grouped).then(pl.first().str.replace_all(GROUPING, "")).otherwise(pl.first())
    signed = ungrouped.str.replace(r"^\((.+)\)$|^\u2212(.+)$|^(.+)-$", "-${1}${2}${3}")
    return text.to_frame().select(bare).select(signed).to_series()


def find_decimal_mark(bare: pl.Series) -> str | None:
    """Return the decimal mark that the cells prove, if they prove exactly one."""
    fits_point, fits_comma = (bare.str.contains(pattern) for pattern in _PATTERNS_BY_MARK.values())
    proves_point, proves_comma = (fits_point & ~fits_comma).any(), (fits_comma & ~fits_point).any()
    if proves_point == proves_comma:
        return None
    return "." if proves_point else ","


def parse_numbers(bare: pl.Series, mark: str | None) -> pl.Series:
    """Return each cell's number, or null. `mark` decides only the cells that fit both decimal marks."""
    cell = pl.first()
    fits_point, fits_comma = (cell.str.contains(pattern) for pattern in _PATTERNS_BY_MARK.values())
    by_comma = cell.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
    by_point = pl.when(fits_point).then(cell.str.replace_all(",", "", literal=True)).otherwise(cell)
    plain = pl.when(fits_comma & (~fits_point | (mark == ","))).then(by_comma).otherwise(by_point)
    return bare.to_frame().select(plain.cast(pl.Float64, strict=False).fill_nan(None)).to_series()


def parse_durations(text: pl.Series) -> pl.Series:
    """Return each cell's seconds, or null."""
    cell, candidates = pl.first().str.strip_chars().str.to_lowercase(), []
    for pattern in _DURATIONS:
        groups = cell.str.extract_groups(pattern).struct
        fields = [groups[index].cast(pl.Float64) * unit for index, unit in enumerate((86_400, 3600, 60, 1))]
        candidates.append(pl.when(cell.str.contains(pattern) & (cell != "")).then(pl.sum_horizontal(fields)))
    return text.to_frame().select(pl.coalesce(candidates)).to_series()
