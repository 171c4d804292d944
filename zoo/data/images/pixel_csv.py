"""Tables with an image in each row, as Kaggle and OpenML publish MNIST."""

import math
import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from zoo.data import labels, limits
from zoo.data.images.pixels import Pixels, create_pixels
from zoo.data.messages import format_list
from zoo.data.schema import Task
from zoo.data.source import RawSplit, Source
from zoo.data.tables import numbers
from zoo.data.tables.delimited import DelimitedText
from zoo.data.tables.raw_table import RawTable, find_column
from zoo.data.tables.targets import TARGET_NAMES
from zoo.errors import InputError

_PIXEL_NAME = re.compile(r"(pixel|pix|px)[ _.]?\d+([x_]\d+)?|\d+x\d+", re.IGNORECASE)
_MIN_UNNAMED_SIDE = 16  # narrower tables are too often square by chance

type OpenedTable = RawTable | DelimitedText


def has_images(table: OpenedTable) -> bool:
    if _find_named_pixels(table.names):
        return True
    count = sum(name.isdecimal() for name in table.names)
    if not any((shape := _infer_shape(size)) and shape[0] >= _MIN_UNNAMED_SIDE for size in (count, count - 1)):
        return False
    values = next(_iterate_batches(table, list(range(2, len(table.names) - 1)), None))[1][:5]
    values = values[~np.isnan(values)]
    if (values % 1).any():
        return bool(np.abs(values).max() <= 1)
    return bool(len(values) and values.min() >= 0 and values.max() <= 255)


def read_pixel_csv(table: OpenedTable, target: str | None, task: Task | None) -> Source:
    target = _find_label_column(table) if target is None else find_column(table.name, table.names, target, "--target")
    if target is None:
        raise InputError(
            f"{table.name} has pixels but no labels. Use it with `zoo predict`, or name them with --target."
        )
    pixels, names = _read_pixels(table, target, needs_labels=True)
    location, values = f"{table.name}, column {target!r}", names.str.strip_chars().cast(pl.Float64, strict=False)
    if values.has_nulls():
        if task is None and (words := names.filter(numbers.find_rare_words(names))).len():
            raise InputError(f"{location}: {words[0][:60]!r} {numbers.RARE_WORD_PROBLEM}.")
        targets = labels.encode_names(names.to_list(), task, location, merge=True)
    else:
        targets = labels.encode_numbers(values.to_numpy(), task, "images", location)
    return Source(table.name, {"train": RawSplit(pixels, targets.y)}, targets.classes, target, targets.notes)


def read_csv_images(table: OpenedTable) -> Pixels:
    """Return the images alone, whether or not the file has labels."""
    label_column = None if _find_named_pixels(table.names) else _find_label_column(table)
    return _read_pixels(table, label_column, needs_labels=False)[0]


def _find_named_pixels(names: list[str]) -> list[int]:
    indices = [index for index, name in enumerate(names) if _PIXEL_NAME.fullmatch(name)]
    are_enough = len(indices) >= max(4, len(names) - 3)
    return sorted(indices, key=lambda index: labels.get_natural_key(names[index])) if are_enough else []


def _infer_shape(count: int) -> tuple[int, int, int] | None:
    for channel_count in (1, 3):
        side = math.isqrt(max(count, 0) // channel_count)
        if side * side * channel_count == count:
            return side, side, channel_count
    return None


def _find_label_column(table: OpenedTable) -> str | None:
    names = table.names
    if others := [name for name in names if not (name.isdecimal() or _PIXEL_NAME.fullmatch(name))]:
        candidates = [name for name in others if labels.normalize_name(name) in TARGET_NAMES]
        candidates = candidates or [name for name in others if not re.search(r"(?i)id$|^index$|^\(unnamed", name)]
        if len(candidates) > 1:
            raise InputError(f"{table.name}: give --target one of {format_list(candidates)}.")
        return next(iter(candidates), None)
    if _infer_shape(len(names)):
        return None
    # The label comes first, unless the first column is an image's blank corner or the last holds names.
    first, last = (
        set(map(labels.normalize_name, next(_iterate_batches(table, [0], index))[2][:100]))
        for index in (0, len(names) - 1)
    )
    is_last = (first == {"0"} and len(last) > 1) or not any(map(numbers.is_number_like, last))
    return names[-1] if is_last else names[0]


def _read_pixels(table: OpenedTable, label_column: str | None, needs_labels: bool) -> tuple[Pixels, pl.Series]:
    names, row_noun = table.names, "row" if isinstance(table, RawTable) else "line"
    numbered = [index for index, name in enumerate(names) if name.isdecimal()]
    indices = [index for index in _find_named_pixels(names) or numbered if names[index] != label_column]
    shape = _infer_shape(len(indices))
    if grid := re.search(r"(\d+)x(\d+)$", names[indices[-1]]):
        shape = (int(grid[1]), int(grid[2]), 1) if int(grid[1]) * int(grid[2]) == len(indices) else shape
    if shape is None:
        raise InputError(
            f"{table.name} has {len(indices):,} pixels a row, which is no square image. Check its columns."
        )
    images, label_batches, row_count = [], [], 0
    label_index = names.index(label_column) if label_column and needs_labels else None
    for line_numbers, values, batch_labels in _iterate_batches(table, indices, label_index):
        row_count += len(line_numbers)
        limits.check_bytes(row_count * len(indices), table.name)
        if not (values.min() >= (-1 if values.max() <= 1 else 0) and values.max() <= 255):
            row, column = np.argwhere(~((values >= 0) & (values <= 255)))[0].tolist()
            raise InputError(
                f"{table.name}, {row_noun} {line_numbers[row]:,}, column {names[indices[column]]!r} is not a pixel "
                "from 0 to 255. Correct it."
            )
        if (is_empty := numbers.is_among(batch_labels, numbers.EMPTY_WORDS)).any():
            line = line_numbers[is_empty.arg_true()[0]]
            raise InputError(f"{table.name}, {row_noun} {line:,} has no label. Label or remove it.")
        as_bytes = values.clip(0).astype(np.uint8)
        images.append(as_bytes if (as_bytes == values).all() else values)
        label_batches.append(batch_labels)
    return create_pixels(np.concatenate(images).reshape(-1, *shape), table.name), pl.concat(label_batches)


def _iterate_batches(
    table: OpenedTable, pixel_indices: list[int], label_index: int | None
) -> Iterator[tuple[np.ndarray, np.ndarray, pl.Series]]:
    """Yield line numbers, pixels as (rows, columns), and labels. All of a file's text is never held at once."""
    no_labels = pl.Series(dtype=pl.String)
    if isinstance(table, RawTable):
        columns = list(table.columns.values())
        pixels = [columns[index] for index in pixel_indices]
        values = [
            _parse_pixels(cells.text) if cells.has_text or cells.numbers is None else cells.numbers for cells in pixels
        ]
        batch_labels = no_labels if label_index is None else columns[label_index].text
        yield np.asarray(table.line_numbers), np.stack(values, axis=1, dtype=np.float32), batch_labels
        return
    for line_numbers, cells in table.iterate_batches():
        # Through a list, as a view of the batch would keep all its cells in memory.
        batch_labels = (
            no_labels if label_index is None else pl.Series(cells.gather_every(len(table.names), label_index).to_list())
        )
        yield (
            line_numbers,
            _parse_pixels(cells).reshape(len(line_numbers), -1).take(pixel_indices, axis=1),
            batch_labels,
        )


def _parse_pixels(text: pl.Series) -> np.ndarray:
    values = text.cast(pl.Float32, strict=False)
    if values.has_nulls():  # no pixel reaches 1,000, so a comma is a decimal mark
        values = text.str.strip_chars().str.replace(",", ".", literal=True).cast(pl.Float32, strict=False)
    return values.to_numpy()
