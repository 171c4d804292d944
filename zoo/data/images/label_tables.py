"""The labels of images, from tables with a column of file names."""

from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

import numpy as np
import polars as pl

from zoo.data import labels
from zoo.data.messages import format_list
from zoo.data.source import SPLIT_NAMES, ReadOptions
from zoo.data.tables.cells import Cells
from zoo.data.tables.delimited import DelimitedText
from zoo.data.tables.number_formats import NumberFormat, NumberParser
from zoo.data.tables.raw_table import RawTable, find_column
from zoo.data.tables.targets import TARGET_NAMES
from zoo.data.text import decode_text
from zoo.errors import InputError


class LabelTable(NamedTuple):
    rows: dict[str, int]  # for each labelled image, its index in the other two
    targets: labels.Targets
    groups: list[str] | None


def read_labels(
    tables: dict[str, tuple[Path | BinaryIO, str]], splits: dict[str, str | None], options: ReadOptions
) -> LabelTable | None:
    """Return the labels of the images that the tables list.

    Both go by path within the data set: `tables` has each one's file and its name for error messages, and `splits`
    has each image's split.
    """
    files_by_name = defaultdict(list)  # a table may give a path, a name, or a name without its suffix
    for file in splits:
        path = PurePosixPath(file)
        for name in {path.stem, *("/".join(path.parts[index:]) for index in range(len(path.parts)))}:
            files_by_name[name].append(file)
    names, groups, location, target = dict[str, str](), dict[str, str](), "", ""
    for table_path, (stream, table_name) in tables.items():
        content = stream.read_bytes() if isinstance(stream, Path) else stream.read()
        text = DelimitedText(
            table_name, decode_text(content, table_name, options.encoding)[0], [options.target or "label"]
        )
        if text.has_header and any(name in files_by_name for name in text.names):
            raise InputError(f"{table_name} has no header. Add a first line, such as: file,label")
        table = text.read_columns()
        paths = {
            name: cells.text.str.strip_chars().str.replace_all("\\", "/", literal=True).str.strip_prefix("./").to_list()
            for name, cells in table.columns.items()
        }
        path_column = max(paths, key=lambda name: len(files_by_name.keys() & paths[name]))
        if len(paths) < 2 or not files_by_name.keys() & paths[path_column]:
            continue
        group = options.group and find_column(table_name, text.names, options.group, "group")
        location, target = table_name, _find_label_column(table, (path_column, group), options)
        # train/1.png and test/1.png may both be there. Then the table's own name says which it means.
        stem = PurePosixPath(table_path.replace("\\", "/")).stem
        split = SPLIT_NAMES.get(stem.lower().split("_")[0], "train")
        matches = [files_by_name.get(name, []) for name in paths[path_column]]
        matches = [files if len(files) < 2 else [file for file in files if splits[file] == split] for files in matches]
        table.reject_cells(path_column, np.array(list(map(len, matches))) != 1, "does not name one image. Correct it")
        cells = table.columns[target]
        labelled = zip(matches, cells.get_names(cells.find_literal_names()).str.strip_chars(), strict=True)
        conflicts = [bool(name) and names.setdefault(files[0], name) != name for files, name in labelled]
        table.reject_cells(path_column, np.array(conflicts), "has two labels. Remove one")
        if group:
            groups |= {files[0]: name or files[0] for files, name in zip(matches, paths[group], strict=True)}
    if not names:
        return None
    targets = _encode_labels(list(names.values()), location, target, options)
    rows = {file: index for index, file in enumerate(names)}
    return LabelTable(rows, targets, [groups[file] for file in names] if groups else None)


def _find_label_column(table: RawTable, excluded: tuple[str | None, ...], options: ReadOptions) -> str:
    if options.target:
        return find_column(table.name, list(table.columns), options.target, "--target")
    schema, others = options.schema, [name for name in table.columns if name not in excluded]
    usual_names = [labels.normalize_name(schema.target)] if schema and schema.target else TARGET_NAMES
    candidates = [name for name in others if labels.normalize_name(name) in usual_names] or others
    if len(candidates) != 1:
        raise InputError(f"{table.name}: which column has the labels? Give --target one of {format_list(candidates)}.")
    return candidates[0]


def _encode_labels(names: list[str], location: str, column: str, options: ReadOptions) -> labels.Targets:
    """Numbers are a regression if they would be one in a table, unless the column's name says that they are classes."""
    parser = NumberParser(RawTable(location, {column: Cells.from_text(pl.Series(names))}, row_noun="label"))
    number_format = parser.infer_format(column)
    if options.task == "regression" or (number_format and options.task is None and not options.is_legacy):
        values = parser.parse_column(column, number_format or NumberFormat())
        targets = labels.encode_numbers(values, options.task, "table", location, column)
        is_code = options.task is None and not (values % 1).any() and labels.is_class_name(column)
        if not (targets.classes or is_code):
            return targets
    return labels.encode_names(names, "classification", location)
