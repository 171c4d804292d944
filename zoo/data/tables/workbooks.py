"""Read a sheet of an Excel or OpenDocument workbook as typed cells."""

import io
import re
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import python_calamine

from zoo.data import limits
from zoo.data.labels import normalize_name
from zoo.data.messages import format_list
from zoo.data.tables import layout
from zoo.data.tables.cells import Cells, Percentage, format_value
from zoo.data.tables.raw_table import RawTable
from zoo.errors import InputError

_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"(?: s="(\d+)")?[^>/]*>')  # one with content
_MAX_GAP, _MAX_ISOLATED_COUNT = 1000, 10  # a few cells beyond that many empty rows or columns are not part of the table


def read_workbook(path: Path, expected_names: Collection[str], is_legacy: bool) -> RawTable:
    """Read the largest visible sheet that names the expected columns. `is_legacy` ignores how cells are displayed."""
    try:
        file, percent_cells, isolated_cells = _inspect_xlsx(path) if zipfile.is_zipfile(path) else (path, {}, {})
        with python_calamine.CalamineWorkbook.from_object(file) as workbook:
            names = [
                item.name
                for item in workbook.sheets_metadata
                if is_legacy or item.visible == python_calamine.SheetVisibleEnum.Visible
            ]
            has_merges = path.suffix.lower() in (".xlsx", ".xlsm", ".xls") and not is_legacy
            sheets = [workbook.get_sheet_by_name(name, load_merged_cells=has_merges) for name in names]
    except (python_calamine.CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError) as error:
        hint = "Save it without a password" if isinstance(error, python_calamine.PasswordError) else "Save it again"
        raise InputError(f"Cannot read the workbook {path}: {error}. {hint}.") from error

    def get_sort_key(sheet: Any) -> tuple[int, int]:
        top_cells = {normalize_name(str(cell)) for row in sheet.to_python(nrows=30) for cell in row}
        return len(layout.normalize_header(expected_names) & top_cells), sheet.height * sheet.width

    sheet = max(sheets, key=get_sort_key, default=None)
    if sheet is None or sheet.start is None:
        raise InputError(f"{path} is empty.")
    grid: list[list[Any]] = sheet.to_python(skip_empty_area=False, empty_as_none=True)
    for row, column in [] if is_legacy else percent_cells.get(sheet.name, []):
        if row < len(grid) and column < len(grid[row]) and type(grid[row][column]) in (int, float):
            grid[row][column] = Percentage(f"{grid[row][column] * 100:.15g}")
    for (top, left), (bottom, _) in (sheet.merged_cell_ranges if has_merges else None) or ():
        for row in range(top + 1, min(bottom + 1, len(grid))):  # a merge across columns is a title
            grid[row][left : left + 1] = grid[top][left : left + 1]
    notes = [f"read the sheet {sheet.name!r}"] if len(sheets) > 1 else []
    if isolated_cells.get(sheet.name):
        notes.append(f"ignored far from the table: cell {format_list(isolated_cells[sheet.name])}")
    return _create_table(str(path), [row[sheet.start[1] :] for row in grid], expected_names, notes)


def _create_table(name: str, grid: list[list[Any]], expected_names: Collection[str], notes: list[str]) -> RawTable:
    rows = {
        number: row for number, row in enumerate(grid, 1) if any(cell is not None and str(cell).strip() for cell in row)
    }
    numbers = list(rows)
    sample = [list(map(format_value, rows[number])) for number in numbers[: layout.SAMPLE_ROW_COUNT]]
    table_layout = layout.find_layout(name, sample, expected_names)
    numbers = numbers[table_layout.first_row_index :]
    columns = list(zip(*(rows[number] for number in numbers), strict=True))
    for index, column in enumerate(columns[len(table_layout.names) :], len(table_layout.names)):
        if filled := [number for number, cell in zip(numbers, column, strict=True) if cell is not None]:
            raise InputError(
                f"{name}, row {filled[0]:,} has a cell beside the table, in column {index + 1}. Remove it."
            )
    cells = dict(zip(table_layout.names, map(Cells.from_values, columns), strict=False))
    return RawTable(name, cells, table_layout.has_header, np.array(numbers), notes=(*table_layout.notes, *notes))


def _inspect_xlsx(path: Path) -> tuple[Any, dict[str, list[tuple[int, int]]], dict[str, list[str]]]:
    """Return the file to read and, by sheet, the percentages' positions and the isolated cells, which that file lacks.

    Calamine reports no number formats, and allocates the whole rectangle up to the last cell.
    """
    percent_cells, isolated_cells, cleaned = {}, {}, {}
    with zipfile.ZipFile(path) as archive:
        limits.check_archive(archive, str(path))
        if "xl/workbook.xml" not in archive.namelist():
            return path, {}, {}
        percent_styles = _find_percent_styles(archive)
        relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {item.get("Id"): item.get("Target", "") for item in relations}
        for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
            target = next(targets[value] for key, value in sheet.items() if key.endswith("}id"))
            name, member = sheet.get("name", ""), target[1:] if target.startswith("/") else f"xl/{target}"
            content = archive.read(member)
            if not (cells := _CELL.findall(content)):
                continue
            letters, row_numbers, styles = (np.array(field) for field in zip(*cells, strict=True))
            distinct, letter_indices = np.unique(letters, return_inverse=True)
            rows, columns = row_numbers.astype(int) - 1, np.array(list(map(_parse_column, distinct)))[letter_indices]
            is_percentage, is_isolated = (
                np.isin(styles, percent_styles),
                _find_beyond_gap(rows) | _find_beyond_gap(columns),
            )
            percent_cells[name] = list(zip(rows[is_percentage].tolist(), columns[is_percentage].tolist(), strict=True))
            references = np.strings.add(letters[is_isolated], row_numbers[is_isolated]).tolist()
            isolated_cells[name] = [reference.decode() for reference in references]
            if references:
                pattern = rb'(?s)<(?:\w+:)?c r="(%s)".*?</(?:\w+:)?c>' % b"|".join(references)
                cleaned[member] = re.sub(pattern, b"", content)
        if not cleaned:
            return path, percent_cells, isolated_cells
        with zipfile.ZipFile(file := io.BytesIO(), "w") as copy:
            for member in archive.namelist():
                copy.writestr(member, cleaned.get(member) or archive.read(member))
    file.seek(0)
    return file, percent_cells, isolated_cells


def _find_percent_styles(archive: zipfile.ZipFile) -> list[bytes]:
    if "xl/styles.xml" not in archive.namelist():
        return []
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = {"9": "0%", "10": "0.00%"}  # built in
    codes |= {item.get("numFmtId", ""): item.get("formatCode", "") for item in styles.iterfind("{*}numFmts/{*}numFmt")}
    format_codes = [codes.get(style.get("numFmtId", ""), "") for style in styles.iterfind("{*}cellXfs/{*}xf")]
    # A quoted or escaped sign is displayed without multiplying the number.
    return [b"%d" % index for index, code in enumerate(format_codes) if "%" in re.sub(r'"[^"]*"|\\.', "", code)]


def _parse_column(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def _find_beyond_gap(positions: np.ndarray) -> np.ndarray:
    distinct = np.unique(positions)
    for start in distinct[1:][np.diff(distinct) > _MAX_GAP]:
        if np.count_nonzero(positions >= start) <= _MAX_ISOLATED_COUNT:
            return positions >= start
    return np.zeros(len(positions), bool)
