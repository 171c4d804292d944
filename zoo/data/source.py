"""Data as it was read: not yet split, scaled or resized."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from zoo.data.dataset import Dataset
from zoo.data.schema import Kind, Schema, Task
from zoo.errors import InputError

type SplitMethod = Literal["auto", "random", "ordered"]
# What the splits are called in the names of files, directories and arrays.
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing", "t10k"], "test"),
}
ROLE_NAMES = {
    **dict.fromkeys(["x", "images", "imgs", "data", "features"], "x"),
    **dict.fromkeys(["y", "labels", "label", "targets", "target"], "y"),
}


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about the data. Each overrides an inference."""

    target: str | None = None
    task: Task | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    encoding: str | None = None
    split: SplitMethod = "auto"
    group: str | None = None
    schema: Schema | None = None  # of the trained model that the data is for
    is_legacy: bool = False  # set by a migration, to read a file as formats 1 and 2 did

    @property
    def has_column_roles(self) -> bool:
        return bool(self.ignore or self.categorical or self.numeric)


@dataclass(frozen=True)
class Dependence:
    """How examples depend on each other, which a split must respect."""

    groups: np.ndarray | None = None  # an integer for each example. A group stays in one split
    order: np.ndarray | None = None  # a number for each example. The test split gets the highest
    notes: tuple[str, ...] = ()


class Inputs:
    """Examples without their targets: an array of pixels, image files or the rows of a table."""

    kind: ClassVar[Kind]

    def infer_schema(self, indices: np.ndarray) -> Schema:
        """Infer from these training examples how to encode any."""
        raise NotImplementedError

    def encode(self, schema: Schema) -> np.ndarray:
        """Encode every example by the schema, or reject data that does not fit it."""
        raise NotImplementedError

    def find_dependence(self, x: np.ndarray, y: np.ndarray, schema: Schema, options: ReadOptions) -> Dependence:
        """`x` is these examples, encoded by a provisional `schema`."""
        if options.group:
            raise InputError(f"group={options.group} needs a table, or images with a CSV of labels. Leave it out.")
        return Dependence()

    def get_ids(self, schema: Schema) -> list[str] | None:
        """Return what the file calls each example, if it names them."""
        return None

    def describe_inferences(self, schema: Schema) -> list[str]:
        return []


class RawSplit(NamedTuple):
    inputs: Inputs
    y: np.ndarray  # as in Split, but a regression's is still float64


@dataclass(frozen=True)
class Source:
    name: str
    parts: dict[str, RawSplit]  # the splits that the files provide; data without any is all "train"
    classes: tuple[str, ...] | None
    target: str | None = None
    notes: tuple[str, ...] = ()
    is_standard: bool = False  # a published data set, whose splits are used exactly as they are
    generate: Callable[[int], Dataset] | None = None  # returns the data set for a seed, instead of splitting `parts`
    options: ReadOptions = ReadOptions()

    @property
    def kind(self) -> Kind:
        return next(iter(self.parts.values())).inputs.kind
