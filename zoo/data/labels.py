"""The targets: names become classes, and numbers become classes or the target of a regression."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from zoo.data import limits
from zoo.data.messages import format_list
from zoo.data.schema import Kind, Task
from zoo.errors import InputError

# A table's whole numbers are taken for classes only up to this many different ones.
_MAX_CLASS_CODES = 30


class Targets(NamedTuple):
    y: np.ndarray  # as in Split
    classes: tuple[str, ...] | None
    notes: tuple[str, ...] = ()


def clean_name(name: str) -> str:
    """Remove extra spaces, control codes, and the ".0" that programs put after a whole number."""
    name = re.sub(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]", "", name)
    name = " ".join(unicodedata.normalize("NFC", name).split())
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", name)


def normalize_name(name: str) -> str:
    """Return what the spellings of one name have in common."""
    name = clean_name(unicodedata.normalize("NFKC", name)).casefold()
    return name.removesuffix(".") or name


def get_natural_key(name: str) -> list[tuple[int, str]]:
    """Sort as people do: 0, 1, 2, 10."""
    tokens = re.split(r"(\d+)", name)
    return [(len(token.lstrip("0")), token.lstrip("0")) if i % 2 else (0, token) for i, token in enumerate(tokens)]


def sort_naturally(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (get_natural_key(name), name))


def find_spellings(counts: Counter[str]) -> dict[str, str]:
    """Map each normalized name to its commonest spelling, in natural order."""
    spellings: dict[str, str] = {}
    for name, _ in counts.most_common():
        spellings.setdefault(normalize_name(name), clean_name(name))
    return {name: spellings[name] for name in sort_naturally(spellings)}


def sort_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(names, key=lambda name: (get_natural_key(normalize_name(name)), name)))


def merge_spellings(counts: Counter[str]) -> Counter[str]:
    """Count typed names under their commonest spelling. Short codes in regular use, such as A and a, stay apart."""
    cleaned, merged, spellings = Counter[str](), Counter[str](), find_spellings(counts)
    for name, count in counts.items():
        cleaned[clean_name(name)] += count
        merged[spellings[normalize_name(name)]] += count
    are_codes = all(len(name) <= 2 for name in cleaned)
    in_regular_use = any(
        count > merged[spellings[normalize_name(name)]] / 5 for name, count in cleaned.items() if name not in merged
    )
    return cleaned if are_codes and in_regular_use else merged


def find_indices(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """Return the index of each name in `known`, or -1. Another spelling matches, as does 501 for the code 00501."""
    indices = {normalize_name(name).lstrip("0") or name: index for index, name in enumerate(known) if name.isdecimal()}
    indices |= {normalize_name(name): index for index, name in enumerate(known)}
    exact = {name: index for index, name in enumerate(known)}

    def find_index(name: str) -> int:
        if (index := exact.get(name, exact.get(clean_name(name)))) is not None:
            return index
        normalized = normalize_name(name)
        return indices.get(normalized, indices.get(normalized.lstrip("0") or "0", -1) if normalized.isdecimal() else -1)

    return np.array(list(map(find_index, names)), np.int32)


def encode_names(names: Sequence[str], task: Task | None, location: str, *, merge: bool = False) -> Targets:
    """Make a class of each name. `merge` is for names typed into a table, which can be spellings of one another."""
    if task == "regression":
        raise InputError(f"{location} holds names, such as {names[0]!r}, and a regression needs numbers. Drop --task.")
    counts = Counter(names)
    _check_classes(len(counts), location)
    if merge:
        classes = sort_names(merge_spellings(counts))
    else:  # cleaned, unless that would make two classes one
        cleaned = set(map(clean_name, counts))
        classes = sort_names(cleaned if len(cleaned) == len(counts) else counts)
    codes = dict(zip(counts, find_indices(list(counts), classes).tolist(), strict=True))
    merged = [
        f"{name!r} as {classes[code]!r}"
        for name, code in codes.items()
        if clean_name(name) != clean_name(classes[code])
    ]
    notes = (f"counted {format_list(merged, 4)}",) if merged else ()
    return Targets(np.fromiter(map(codes.__getitem__, names), np.int32, len(names)), classes, notes)


def encode_numbers(numbers: np.ndarray, task: Task | None, kind: Kind, location: str, column: str = "") -> Targets:
    is_finite = np.abs(numbers) <= np.finfo(np.float32).max
    if not is_finite.all():
        row = int(is_finite.argmin())
        raise InputError(f"{location}: the label of example {row + 1:,} is {numbers[row]}. Correct or remove it.")
    values = np.unique(numbers)
    notes: tuple[str, ...] = ()
    if task is None:
        task, notes = _infer_task(values, kind, column)
    if task == "regression":
        return Targets(numbers.astype(float), None, notes)
    _check_classes(len(values), location)
    classes = tuple(clean_name(str(value + 0)) for value in values)  # adding 0 turns -0.0 into 0.0
    return Targets(np.searchsorted(values, numbers).astype(np.int32), classes, notes)


def is_class_name(column: str) -> bool:
    return bool(re.search(r"(?i)label|class|category|species|breed|(\b|_)id$", column))


def _infer_task(values: np.ndarray, kind: Kind, column: str) -> tuple[Task, tuple[str, ...]]:
    if (values % 1).any():
        return "regression", ()
    if kind == "images" or len(values) <= 2 or normalize_name(column) in ("class", "category"):
        return "classification", ()
    if len(values) > _MAX_CLASS_CODES:
        return "regression", ()
    # People number classes from 0 or 1 without gaps. Other whole numbers are more often grades or counts.
    if normalize_name(column) == "label" or (values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1):
        return "classification", ("whole numbers taken as classes (or give --task regression)",)
    return "regression", ("whole numbers taken as a regression (or give --task classification)",)


def _check_classes(count: int, location: str) -> None:
    if count > limits.MAX_CLASSES:
        raise InputError(
            f"{location} has {count:,} different labels, and the limit is {limits.MAX_CLASSES:,} classes. "
            "For a quantity, give --task regression."
        )
