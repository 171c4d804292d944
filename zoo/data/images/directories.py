"""Images in a directory for each class, or with a table of labels, on disk or in a zip."""

import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from zoo.data import labels
from zoo.data.images import archives, decoding
from zoo.data.images.image_files import ImageFiles
from zoo.data.messages import format_count, format_list
from zoo.data.source import SPLIT_NAMES, Dependence, RawSplit, ReadOptions, Source
from zoo.errors import InputError

# Such as train, training_set and seg_test.
_SPLIT_DIRECTORY = re.compile(rf"(?:[a-z]+[-_ ])?({'|'.join(SPLIT_NAMES)})[-_ ]?(?:set|data|images|imgs)?")
_MIN_SUBDIRECTORY_COUNT = 5  # in each class, for every split to get whole ones


class _Location(NamedTuple):
    split: str | None  # None outside the data set's splits
    directories: tuple[str, ...]  # below the split's


def read_directories(root: Path, options: ReadOptions) -> Source:
    all_files = archives.list_files(root, options.is_legacy)
    files = [file for file in all_files if PurePosixPath(file).suffix.lower() in decoding.SUFFIXES]
    if not files:
        raise InputError(
            f"{root} holds no images in class directories and no IDX files. "
            "For a table or an npz, give --data the file itself, unpacked."
        )
    locations, notes = dict(zip(files, _locate_files(files), strict=True)), ["images of other sizes are resized"]
    names = {file: directories[0] for file, (split, directories) in locations.items() if directories and split}
    tables = [file for file in all_files if re.search(r"(?i)\.(csv|tsv)$", file) and "submission" not in file.lower()]
    label_table = None
    if tables and (options.target or options.group or len(set(names.values())) < 2):
        from zoo.data.images.label_tables import read_labels

        with archives.open_files(root) as open_file:
            opened = {table: open_file(table) for table in tables}
        label_table = read_labels(opened, {file: location.split for file, location in locations.items()}, options)
    if label_table:
        files, targets, group_names = [file for file in files if file in label_table.rows], *label_table[1:]
        targets = targets._replace(y=targets.y[[label_table.rows[file] for file in files]])
        groups = group_names and {file: group_names[label_table.rows[file]] for file in files}
    else:
        _check_class_directories(root, names, options)
        files, groups = list(names), _find_subdirectories(locations, names)
        targets = labels.encode_names(list(names.values()), "classification", str(root))
        if outside := {location.directories[0] for location in locations.values() if not location.split}:
            notes.append(f"left out as it is no split: {format_list(sorted(f'{name}/' for name in outside))}")
    if unlabelled_count := sum(bool(location.split or label_table) for location in locations.values()) - len(files):
        notes.append(f"left out {format_count(unlabelled_count, 'image')} with no label")

    parts, splits = {}, np.array([locations[file].split or "train" for file in files])
    for split in np.unique(splits).tolist():
        split_files, dependence = [files[index] for index in np.flatnonzero(splits == split)], None
        if groups:
            note = (
                f"the images of each {options.group or 'subdirectory (or give --set split=random)'} stay in one split"
            )
            dependence = Dependence(np.array([groups[file] for file in split_files]), None, (note,))
        parts[split] = RawSplit(
            ImageFiles(root, split_files, dependence, options.is_legacy), targets.y[splits == split]
        )
    return Source(str(root), parts, targets.classes, options.target, (*notes, *targets.notes))


def _locate_files(files: list[str]) -> list[_Location]:
    paths = [PurePosixPath(file.replace("\\", "/")).parts[:-1] for file in files]
    # A zip or a download often wraps everything in one more directory.
    while all(len(parts) > 1 and parts[0] == paths[0][0] for parts in paths) and paths[0][0].lower() not in SPLIT_NAMES:
        paths = [parts[1:] for parts in paths]
    splits = [_parse_split(parts[0]) if parts else None for parts in paths]
    # Images directly in train/, beside car/ and bus/, are trains.
    is_nested = any(split and len(parts) > 1 for split, parts in zip(splits, paths, strict=True))
    top_level = {parts[0]: split for split, parts in zip(splits, paths, strict=True) if parts}
    if not is_nested and not (all(top_level.values()) and len(set(top_level.values())) == len(top_level)):
        return [_Location("train", parts) for parts in paths]
    return [
        _Location(split, parts[2:] if parts[1:2] == parts[:1] else parts[1:])
        if split
        else _Location(None, parts or (".",))
        for split, parts in zip(splits, paths, strict=True)
    ]


def _parse_split(directory: str) -> str | None:
    match = _SPLIT_DIRECTORY.fullmatch(directory.lower())
    return SPLIT_NAMES[match[1]] if match else None


def _find_subdirectories(locations: dict[str, _Location], names: dict[str, str]) -> dict[str, str] | None:
    """Return each file's CLASS/SESSION directory, if every class has enough of them. Fewer are split by order."""
    subdirectories = {file: "/".join(locations[file].directories[:2]) for file in names}
    _, counts = np.unique([path.partition("/")[0] for path in set(subdirectories.values())], return_counts=True)
    return subdirectories if counts.min() >= _MIN_SUBDIRECTORY_COUNT else None


def _check_class_directories(root: Path, names: dict[str, str], options: ReadOptions) -> None:
    if not names:
        raise InputError(
            f"{root} has images but no labels. Put each image in a directory named after its class, "
            "or add a CSV with a column of file names and a column of labels."
        )
    if column := options.target or options.group:
        option = "--target" if options.target else "group"
        raise InputError(f"The directories of {root} are its labels, and it has no column {column!r}. Drop {option}.")
    if options.task == "regression":
        raise InputError(f"{root} sorts images into classes, so it is no regression. Drop --task.")
