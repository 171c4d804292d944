"""Data as the networks take it: arrays in three splits, with their schema."""

import dataclasses
import functools
import math
from typing import NamedTuple

import msgspec
import numpy as np
import xxhash

from zoo.data.messages import format_count, format_list, format_shape
from zoo.data.schema import CategoryColumn, Schema

ALIGNMENT = 64  # bytes
_OUTLIER_DEVIATIONS = 300  # standard deviations, which are measured without the outliers


class Split(NamedTuple):
    """Examples and their targets.

    `x` is uint8 (N, height, width, channels) for images, and float32 (N, features) for a table.
    `y` is int32 (N,), an index into the classes, or float32 (N,) in the target's own units, less `target_offset`.
    """

    x: np.ndarray
    y: np.ndarray

    def take(self, indices: np.ndarray) -> Split:
        x = allocate_aligned((len(indices), *self.x.shape[1:]), self.x.dtype)
        return Split(self.x.take(indices, axis=0, out=x, mode="clip"), self.y[indices])  # only "clip" needs no buffer

    def compute_hashes(self) -> np.ndarray:
        """Return a uint64 for each example, by which it is recognized in other data."""
        # Different people can have the same few features, so a row's hash includes its target.
        return hash_rows(np.column_stack([self.x, self.y.astype(np.float32)]) if self.x.ndim == 2 else self.x)


@dataclasses.dataclass(frozen=True)
class Dataset:
    name: str
    schema: Schema
    train: Split
    validation: Split
    test: Split
    notes: tuple[str, ...] = ()  # what was inferred in reading, for the summary
    training_hashes: np.ndarray | None = None  # where the examples' own hashes would not identify them
    unclipped_fingerprint: str | None = None

    def describe(self) -> str:
        """Say in one line what was read."""
        schema = self.schema
        train, validation, test = len(self.train.y), len(self.validation.y), len(self.test.y)
        if schema.kind == "images":
            examples = f"images of {format_shape(schema.shape)}"
        else:
            names = [column.name for column in schema.columns if isinstance(column, CategoryColumn)]
            examples = f"rows of {format_count(len(schema.list_input_names()), 'feature column')}"
            examples += f" (as categories: {format_list(names)})" if names else ""
        task = f"{len(schema.classes)} classes ({format_list(schema.classes)})" if schema.classes else "regression"
        facts = [
            f"{self.name}: {train + validation + test:,} {examples}",
            f"target {schema.target!r}, {task}" if schema.target else task,
            f"{train:,} train, {validation:,} validation, {test:,} test",
            *self.notes,
        ]
        return " ".join("; ".join(facts).split())

    def get_fingerprint(self) -> str:
        """Return a hash of everything that training sees, to tell whether the data has changed."""
        return self.unclipped_fingerprint or self._fingerprint

    @functools.cached_property
    def _fingerprint(self) -> str:
        fields = msgspec.structs.asdict(self.schema)
        del fields["raw_inputs"]  # which describes the model
        del fields["reading"]  # which shows in the arrays, and which stored fingerprints do not cover
        if not self.schema.target_offset:
            del fields["target_offset"]
        digest = xxhash.xxh3_128(msgspec.json.encode(fields))
        for array in (*self.train, *self.validation, *self.test):
            digest.update(repr(array.shape).encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def get_training_hashes(self) -> np.ndarray:
        """Return the hashes of the training and validation examples, on which the model must never be scored."""
        if self.training_hashes is not None:
            return self.training_hashes
        return np.concatenate([self.train.compute_hashes(), self.validation.compute_hashes()])

    def clip_outliers(self) -> Dataset:
        """Clip the outliers of the splits that shape the model to the others' range. One 1e9 would ruin the fit."""
        if not self._has_outliers:
            return self
        inliers = np.where(np.abs(self.train.x) > _OUTLIER_DEVIATIONS, 0, self.train.x)
        low, high = inliers.min(axis=0), inliers.max(axis=0)
        train, validation = (
            Split(np.where(np.abs(x) > _OUTLIER_DEVIATIONS, x.clip(low, high), x), y)
            for x, y in (self.train, self.validation)
        )
        hashes, fingerprint = self.get_training_hashes(), self.get_fingerprint()
        return Dataset(self.name, self.schema, train, validation, self.test, self.notes, hashes, fingerprint)

    @functools.cached_property
    def _has_outliers(self) -> bool:
        is_scaled = any(getattr(column, "scale", 1) != 1 for column in self.schema.columns)
        return is_scaled and any(max(x.max(), -x.min()) > _OUTLIER_DEVIATIONS for x, _ in (self.train, self.validation))


def hash_rows(array: np.ndarray) -> np.ndarray:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, np.ascontiguousarray(array)), np.uint64, len(array))


def allocate_aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return a new array at an address from which TensorFlow can use it without a copy."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)
