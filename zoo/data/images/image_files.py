"""Image files as the inputs of a data set."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, ClassVar

import msgspec
import numpy as np
from PIL import Image

from zoo.data import limits
from zoo.data.images import archives, decoding
from zoo.data.images.dependence import find_image_dependence
from zoo.data.images.pixels import is_mnist_form
from zoo.data.messages import format_list, format_shape
from zoo.data.schema import VERSION, InputFormat, Kind, Schema
from zoo.data.source import Dependence, Inputs, ReadOptions
from zoo.errors import InputError

_MAX_SIDE = 64  # images are shrunk to this, as small networks gain little from more
_SAMPLE_SIZE = 100  # images that decide the size
_GRAYSCALE_MODES = ("1", "L", "LA")


@dataclass(frozen=True)
class ImageFiles(Inputs):
    kind: ClassVar[Kind] = "images"
    root: Path  # a directory or a zip
    files: list[str]
    groups: Dependence | None = None  # from the directories, or from a column of the labels
    is_legacy: bool = False  # whether a sample decides the channels and the depth, as in formats 1 and 2
    redraw: Callable[[Image.Image], np.ndarray | None] | None = None  # instead of resizing
    image_size: tuple[int, ...] | None = None  # the height and width to read at, instead of the files' own

    def infer_schema(self, indices: np.ndarray) -> Schema:
        sample = [self.files[index] for index in indices[:: max(1, len(indices) // _SAMPLE_SIZE)]]
        widths, heights = zip(*(details[0] for details in self._inspect_files(sample)), strict=True)
        height, width = median(heights), median(widths)
        factor = min(1, _MAX_SIDE / max(height, width))
        size = self.image_size or (max(1, round(height * factor)), max(1, round(width * factor)))
        # The headers show which images may have color or more than 8 bits, and only those are decoded.
        files = sample if self.is_legacy else [self.files[index] for index in indices]
        deep_files = [file for file in files if self._modes[file].startswith(("I", "F"))]
        color_files = [
            file
            for file in files
            if not self._modes[file].startswith(("I", "F")) and self._modes[file] not in _GRAYSCALE_MODES
        ]
        has_color = any(details[1] for details in self._inspect_files(color_files))
        # One range for all, so that a dark image stays darker than a bright one.
        ranges = [details[2] for details in self._inspect_files(deep_files)]
        widest = (min(black for black, _ in ranges), max(white for _, white in ranges)) if ranges else None
        input_format = InputFormat(version=2 if self.is_legacy else VERSION, intensity_range=widest)
        schema = Schema(kind="images", shape=(*size, 3 if has_color else 1), reading=input_format)
        if schema.shape != (28, 28, 1):
            return schema
        images = ImageFiles(self.root, sample).encode(schema)
        return msgspec.structs.replace(schema, digits=is_mnist_form(images * (images > 50)))  # JPEG adds faint specks

    def encode(self, schema: Schema) -> np.ndarray:
        description = f"{self.root}, as {len(self.files):,} images of {format_shape(schema.shape)},"
        limits.check_bytes(len(self.files) * int(np.prod(schema.shape)), description)
        x = np.zeros((len(self.files), *schema.shape), np.uint8)
        images = self._map_files(self.files, functools.partial(decoding.open_for_model, schema=schema))
        for index, image in enumerate(images):
            example = self.redraw(image) if self.redraw else decoding.resize_image(image, schema.shape)
            if example is not None:  # blank paper stays black
                x[index] = example
        return x

    def find_dependence(self, x: np.ndarray, y: np.ndarray, schema: Schema, options: ReadOptions) -> Dependence:
        if self.groups and (options.group or options.split == "auto"):
            order = np.arange(len(y)) if options.split == "ordered" else None
            return Dependence(self.groups.groups, order, self.groups.notes)
        super().find_dependence(x, y, schema, options)
        return find_image_dependence(x, y, schema, options)

    @functools.cached_property
    def _modes(self) -> dict[str, str]:
        return dict(zip(self.files, self._map_files(self.files, decoding.read_mode), strict=True))

    @functools.cached_property
    def _details(self) -> dict[str, tuple[Any, ...]]:
        return {}

    def _inspect_files(self, files: list[str]) -> Iterator[tuple[Any, ...]]:
        """Yield each image's size, whether it has color, and its intensity range. No file is decoded twice."""
        decode = functools.partial(decoding.open_image, min_side=_MAX_SIDE)
        images = self._map_files([file for file in files if file not in self._details], decode)
        for file in files:
            if file not in self._details:
                pixels = np.asarray(image := next(images))
                has_color = pixels.ndim == 3 and bool((pixels[..., :1] != pixels).any())
                self._details[file] = (image.size, has_color, image.info.get("intensity_range"))
            yield self._details[file]

    def _map_files[Result](self, files: list[str], read: Callable[[Any, str], Result]) -> Iterator[Result]:
        """If a file is unreadable, try them all, so that one error names every bad one."""
        with archives.open_files(self.root) as open_file:
            try:
                yield from (read(*open_file(file)) for file in files)
            except InputError as first_error:
                unreadable = []
                for file in self.files:
                    try:
                        decoding.open_image(*open_file(file), min_side=_MAX_SIDE)
                    except InputError:
                        unreadable.append(file)
                others = f" In all, {len(unreadable):,} cannot be read: {format_list(unreadable)}."
                raise InputError(f"{first_error}{others if len(unreadable) > 1 else ''}") from first_error
