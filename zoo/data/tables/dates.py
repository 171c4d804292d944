"""Dates and times of day in a table, and the features that they give."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from zoo.data.tables.cells import Cells
from zoo.data.tables.raw_table import RawTable

ISO, TIME_OF_DAY = "%Y %m %d", "%H:%M"
DAYS, HOURS = "days since 1970", "hours"  # the parts that rise with time
# After every separator has become a space. A year of two digits is tried first, as %Y would take it for the year 21.
_FORMATS = ("%d %m %y", "%m %d %y", "%d %m %Y", "%m %d %Y", "%d %B %y", "%d %B %Y", "%B %d %Y", ISO)
_TIME = r"(?i)(?:^|[T ,]+)([01]?\d|2[0-4]):([0-5]\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:Z|UTC|([+-])(\d\d):?(\d\d)?)?$"
_DATE_LIKE = r"\d[-/. ,]+\w+[-/. ,]+\d\d|\d{4}[-/.]\d|[a-z][-., ]+(\d+,? )?\d{4}"
_MAX_TWO_DIGIT_YEAR, _MAX_TWO_DIGIT_BIRTH_YEAR = 2040, 2029
DEFAULT_FIRST_YEAR = 1970  # of the century that polars gives %y, and formats 1 and 2 used
BIRTH_NAME = re.compile(r"(?i)birth|born|(^|[ _.-])dob($|[ _.-])")


@dataclass(frozen=True)
class DateFormat:
    pattern: str
    first_year: int = DEFAULT_FIRST_YEAR  # years of two digits lie in the century from this one
    uses_offsets: bool = True  # whether a time with an offset or a time zone is converted to UTC


def infer_format(table: RawTable, name: str) -> DateFormat | None:
    """Return the format of a column of dates or times, or None for another column."""
    cells = table.columns[name]
    if cells.times is not None and cells.times.count() >= max(1, 0.8 * np.count_nonzero(cells.text != "")):
        return DateFormat(TIME_OF_DAY if cells.times.dtype == pl.Time else ISO)
    text = _sample_text(cells)
    if len(text) > 4 and text.str.contains(_TIME.replace("(?:^|[T ,]+)", "^")).sum() >= 0.8 * len(text):
        return DateFormat(TIME_OF_DAY)
    if not (text.str.contains(_DATE_LIKE).any() and (pattern := _find_pattern(table, name, text))):
        return None
    if "%y" not in pattern:
        return DateFormat(pattern)
    # The years lie opposite the longest span without any, as far in the past as they must.
    years = np.unique(_parse_days(text, DateFormat(pattern)).dt.year().drop_nulls().to_numpy() % 100)
    gaps = np.diff(years, append=years[0] + 100)
    max_year = _MAX_TWO_DIGIT_BIRTH_YEAR if BIRTH_NAME.search(name) else _MAX_TWO_DIGIT_YEAR
    last_year = max_year - (max_year - years[gaps.argmax()]) % 100
    return DateFormat(pattern, int(last_year + min(gaps.max() // 2, 30) - 99))


def compute_parts(table: RawTable, name: str, date_format: DateFormat) -> dict[str, Cells]:
    """Return the time, the season, the time of day and the weekday as columns, with names such as "sold: weekday"."""
    days, hours = _parse_cells(table, name, date_format)
    day_angles = 2 * np.pi * np.where(np.isnan(days), np.nan, hours / 24)
    parts = {"sine of the day": np.sin(day_angles), "cosine of the day": np.cos(day_angles)}
    if date_format.pattern == TIME_OF_DAY:
        parts = {HOURS: hours + 0 * days} | parts
        return {f"{name}: {part}": Cells.from_numbers(values) for part, values in parts.items()}
    weekdays = pl.Series(days, nan_to_null=True).cast(pl.Int32).cast(pl.Date).dt.strftime("%A").fill_null("")
    days = days + hours / 24
    year_angles = 2 * np.pi * days / 365.2425
    parts = {DAYS: days, "sine of the year": np.sin(year_angles), "cosine of the year": np.cos(year_angles)} | parts
    columns = {f"{name}: {part}": Cells.from_numbers(values) for part, values in parts.items()}
    return columns | {f"{name}: weekday": Cells.from_text(weekdays)}


def _parse_cells(table: RawTable, name: str, date_format: DateFormat) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's whole days since 1970, which are NaN if it is empty, and its hours."""
    cells, is_time = table.columns[name], date_format.pattern == TIME_OF_DAY
    days, hours = np.full(cells.count, np.nan), np.zeros(cells.count)
    if cells.has_text or cells.times is None:
        text = cells.untyped_text.str.strip_chars()
        fields = text.str.extract_groups(_TIME).struct.unnest()
        hour, minute, second, offset_hours, offset_minutes = (
            fields[:, index].cast(pl.Float64).fill_null(0).to_numpy() for index in (0, 1, 2, 5, 6)
        )
        half_day, sign = (fields[:, index].str.to_lowercase().fill_null("") for index in (3, 4))
        hour = np.where(half_day == "", hour, hour % 12 + 12 * (half_day == "pm").to_numpy())
        offsets = np.where(sign == "-", -1, 1) * (offset_hours + offset_minutes / 60) * date_format.uses_offsets
        hours = hour + minute / 60 + second / 3600 - offsets
        days = np.where(fields[:, 0].is_null(), np.nan, 0) if is_time else _parse_dates(table, name, date_format)
        days, hours = days + hours // 24, hours % 24
    if (times := cells.times) is not None:
        if getattr(times.dtype, "time_zone", None):
            times = (times.dt.convert_time_zone("UTC") if date_format.uses_offsets else times).dt.replace_time_zone(
                None
            )
        seconds = (times.dt.second() + times.dt.microsecond() / 1e6).to_numpy()
        typed_hours = times.dt.hour().to_numpy() + times.dt.minute().to_numpy() / 60 + seconds / 3600
        is_typed = ~np.isnan(typed_hours) & (is_time or times.dtype != pl.Time)
        typed_days = 0 if times.dtype == pl.Time else times.dt.date().cast(pl.Float64).to_numpy()
        days, hours = np.where(is_typed, typed_days, days), np.where(is_typed, typed_hours, hours)
    if np.isnan(days).any():
        problem = (
            f"is not a {'time of day' if is_time else 'date as in training'}. Correct it, or train with --categorical"
        )
        table.reject_cells(name, np.isnan(days) & (cells.get_names() != "").to_numpy(), problem)
    return days, hours


def _parse_dates(table: RawTable, name: str, date_format: DateFormat) -> np.ndarray:
    """Parse by the stored order of day and month. A cell that shows its own order, as an ISO date does, may differ."""
    cells, pattern = table.columns[name], date_format.pattern
    text = cells.untyped_text
    dates = _parse_days(text, date_format)
    has_stored_order = pattern.startswith(("%d %m", "%m %d"))
    if pattern.startswith("%m") and (is_dotted := text.str.contains(r"^\s*\d+\.\d+\.")).any():
        dates = dates.set(is_dotted, None)  # those who write dots put the day first
        has_stored_order = not is_dotted.all()
    if (is_unparsed := dates.is_null() & (text != "")).any():
        patterns = [item for item in _FORMATS if "%B" in item or item == ISO]
        if has_stored_order:
            patterns += [pattern[:-1] + year for year in "yY"]
        elif (unparsed := text.filter(is_unparsed).unique()).str.contains(r"^\s*\d\d?\W+\d\d?\W+\d\d").any():
            patterns += filter(None, [_find_pattern(table, name, unparsed, _FORMATS[:4], min_fraction=0)])
        for other in patterns:
            dates = dates.fill_null(_parse_days(text, DateFormat(other, date_format.first_year)))
    return dates.cast(pl.Float64).to_numpy()


def _sample_text(cells: Cells) -> pl.Series:
    text = cells.get_names().str.strip_chars()
    text = text.filter(text != "").unique(maintain_order=True)
    return text.gather_every(len(text) // 5_000 + 1)


def _find_pattern(
    table: RawTable, name: str, text: pl.Series, patterns: tuple[str, ...] = _FORMATS, min_fraction: float = 0.8
) -> str | None:
    counts = {pattern: _parse_days(text, DateFormat(pattern)).count() for pattern in patterns}
    best = [pattern for pattern in patterns if counts[pattern] == max(counts.values())]
    if counts[best[0]] <= max(min_fraction * len(text) - 1e-9, 0):
        return None
    # Only Americans put the month first, and they write no dots.
    if len(best) > 1 and not text.str.contains(r"^\s*\d+\.\d+\.").all():
        first, second = (_parse_days(table.columns[name].text, DateFormat(pattern)) for pattern in best[:2])
        hint = "Write dates as 2024-12-31, or give --ignore or --categorical for the column"
        table.reject_cells(name, (first != second).fill_null(False), f"may have the day or the month first. {hint}")
    return best[0]


def _parse_days(text: pl.Series, date_format: DateFormat) -> pl.Series:
    bare = pl.first().str.strip_chars().str.replace(_TIME, "").str.replace_all(r"[-/., ]+", " ")
    # A month alone starts on the 1st.
    bare = bare.str.replace(r"^\d{4} \d\d$", "$0 1").str.replace(r"^[A-Za-z]+ \d{4}$", "1 $0")
    dates = text.to_frame().select(bare.str.to_date(date_format.pattern, strict=False))
    date, year = pl.first(), pl.first().dt.year()
    if "%y" in date_format.pattern:
        shift = date_format.first_year + (year - date_format.first_year) % 100 - year
        date = date.dt.offset_by(pl.format("{}y", shift))
    return dates.select(pl.when(year >= 1000).then(date)).to_series()
