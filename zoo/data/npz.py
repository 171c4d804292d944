"""NumPy's .npy and .npz files. Nothing is ever unpickled, as a pickle can run any code."""

import re
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from zoo.data import limits
from zoo.data.arrays import Pair, create_source
from zoo.data.messages import format_list
from zoo.data.source import ROLE_NAMES, SPLIT_NAMES, ReadOptions, Source
from zoo.errors import InputError


def read_npz(path: Path, options: ReadOptions) -> Source:
    """Read arrays named as in Keras (x_train), as in MedMNIST (train_images), or plainly (x, y)."""
    arrays = _load_arrays(path)
    names = _index_by_role(arrays)
    splits = sorted({split for split, _ in names})
    if not names or any((split, role) not in names for split in splits for role in ("x", "y")):
        raise InputError(
            f"{path} holds {format_list(list(arrays)) or 'nothing'}. It needs examples and labels for each split, "
            "such as x_train and y_train. If the labels are in another file, give --data the directory."
        )
    pairs = {}
    for split in splits:
        x, y = names[split, "x"], names[split, "y"]
        pairs[split] = Pair(arrays[x], arrays[y], f"{path}[{x}]", f"{path}[{y}]")
    return create_source(str(path), pairs, options)


def read_array(path: Path) -> np.ndarray:
    """Return a file's only array, or else its examples: those of the test split, if it has one."""
    arrays = _load_arrays(path)
    names = _index_by_role(arrays)
    name = next(iter(arrays)) if len(arrays) == 1 else names.get(("test", "x")) or names.get(("train", "x"))
    if name is None:
        raise InputError(
            f"{path} holds {format_list(list(arrays)) or 'nothing'}. Save one array, or name the examples x."
        )
    return arrays[name]


def _index_by_role(arrays: dict[str, np.ndarray]) -> dict[tuple[str, str], str]:
    """Map (split, "x" or "y") to an array's name."""
    if set(arrays) == {"arr_0", "arr_1"}:
        return {("train", "x"): "arr_0", ("train", "y"): "arr_1"}
    split, role = "|".join(SPLIT_NAMES), "|".join(ROLE_NAMES)
    names = {}
    for name in arrays:
        if match := re.fullmatch(f"({split})?[-_]?({role})[-_]?({split})?", name.lower()):
            names[SPLIT_NAMES[match[1] or match[3] or "train"], ROLE_NAMES[match[2]]] = name
    return names


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        if path.suffix.lower() == ".npy":
            limits.check_bytes(path.stat().st_size, str(path))
            with path.open("rb") as file:
                return {path.stem: np.lib.format.read_array(file, allow_pickle=False)}
        with zipfile.ZipFile(path) as archive:
            limits.check_archive(archive, str(path))
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), allow_pickle=False)
                for name in archive.namelist()
                if name.endswith(".npy")
            }
    except InputError:
        raise
    # A header that promises too much ends in MemoryError, or reserves pages that are never touched.
    except (ValueError, EOFError, MemoryError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise InputError(f"{path} holds Python objects, which are unsafe to load. Save numbers or text.") from error
        raise InputError(f"{path} is truncated or is not a NumPy file ({error}). Save or copy it again.") from error
