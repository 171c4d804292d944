"""Data sets with a file of images and a file of labels for each split: MNIST, EMNIST and KMNIST."""

import re
from dataclasses import replace
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from zoo.data.arrays import Pair, create_source
from zoo.data.images.idx import read_idx
from zoo.data.messages import format_list
from zoo.data.npz import read_array
from zoo.data.source import ROLE_NAMES, SPLIT_NAMES, ReadOptions, Source
from zoo.errors import InputError

FILE_NAME = re.compile(
    rf"(?P<set>(?:[^.].*)?)(?P<split>{'|'.join(SPLIT_NAMES)})[-_.](?P<role>images|imgs|labels)"
    r"(?:[-_.]idx\d(?:-ubyte)?(?:\.gz)?|\.np[yz])"
)

FileSet = dict[tuple[str, str], Path]  # by split and "x" or "y"


def find_file_set(path: Path) -> FileSet:
    """Return the data set in a directory, or the one that a file belongs to. It is empty if there is none."""
    if path.is_file():
        match = FILE_NAME.fullmatch(path.name.lower())
        directory = path.parent.parent if FILE_NAME.fullmatch(path.parent.name.lower()) else path.parent
        return _find_sets(directory).get(match["set"], {}) if match else {}
    sets = _find_sets(path) or _find_sets(path / "raw")  # torchvision's layout
    if len(sets) > 1:
        names = format_list([name.strip("-_") or "one with no prefix" for name in sets])
        raise InputError(f"{path} holds several data sets: {names}. Give --data one file of the set that you want.")
    return next(iter(sets.values()), {})


def read_file_set(name: str, files: FileSet, options: ReadOptions) -> Source:
    pairs = {}
    for split in sorted({split for split, _ in files}):
        x, y = files.get((split, "x")), files.get((split, "y"))
        if x is None or y is None:
            raise InputError(f"{x or y} has no file of {'labels' if x else 'images'} beside it. Add that file.")
        pairs[split] = Pair(read_array_file(x), read_array_file(y), str(x), str(y))
    source = create_source(name, pairs, options)
    letters = {str(index + 1): letter for index, letter in enumerate(ascii_lowercase)}
    is_letters = next(iter(files.values())).name.lower().startswith("emnist-letters")
    if is_letters and source.classes and set(source.classes) <= set(letters):
        return replace(source, classes=tuple(letters[number] for number in source.classes))
    return source


def read_array_file(path: Path) -> np.ndarray:
    return read_array(path) if path.suffix.lower() in (".npy", ".npz") else read_idx(path)


def _find_sets(directory: Path) -> dict[str, FileSet]:
    sets: dict[str, FileSet] = {}
    for entry in sorted(directory.glob("*")):
        if match := FILE_NAME.fullmatch(entry.name.lower()):
            # Some unpackers put each file in a directory of the same name.
            for file in sorted(entry.glob("*")) if entry.is_dir() else [entry]:
                if file.is_file() and FILE_NAME.fullmatch(file.name.lower()):
                    files = sets.setdefault(match["set"], {})
                    files.setdefault((SPLIT_NAMES[match["split"]], ROLE_NAMES[match["role"]]), file)
    return sets
