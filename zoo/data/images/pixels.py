"""Images that are already arrays: any layout and range becomes uint8 (N, height, width, channels)."""

from dataclasses import dataclass
from typing import ClassVar

import msgspec
import numpy as np

from zoo.data import limits
from zoo.data.images.dependence import find_image_dependence
from zoo.data.messages import format_shape
from zoo.data.schema import VERSION, InputFormat, Kind, Schema
from zoo.data.source import Dependence, Inputs, ReadOptions
from zoo.errors import InputError

_BYTE_RANGE, _UNIT_RANGE, _SIGNED_RANGE = (0, 255), (0, 1), (-1, 1)
_MAX_UNIT_VALUE = 1.5  # resizing leaves values a little over 1, and those must not be read as nearly black


@dataclass(frozen=True)
class Pixels(Inputs):
    kind: ClassVar[Kind] = "images"
    name: str
    values: np.ndarray  # (N, height, width, channels), in the user's type and range

    def infer_schema(self, indices: np.ndarray) -> Schema:
        input_format = InputFormat(version=VERSION, array_range=self._infer_range())
        schema = Schema(kind="images", shape=self.values.shape[1:], reading=input_format)
        sample = Pixels(self.name, self.values[indices[:: max(1, len(indices) // 200)]])
        return msgspec.structs.replace(schema, digits=is_mnist_form(sample.encode(schema)))

    def encode(self, schema: Schema) -> np.ndarray:
        if self.values.shape[1:] != schema.shape:
            raise InputError(
                f"{self.name} has images of {format_shape(self.values.shape[1:])}, but the model takes "
                f"{format_shape(schema.shape)}. Use images of one size."
            )
        return self.convert_to_bytes(schema)

    def convert_to_bytes(self, schema: Schema) -> np.ndarray:
        """Scale each image by the range of training or, if it cannot be in that range, by the one that it shows."""
        stored_range, images = schema.input_format.array_range, self.values
        is_bytes = images.dtype == np.uint8 and stored_range != _UNIT_RANGE
        if is_bytes and not (schema.digits and (images.max(axis=(1, 2, 3)) == 1).any()):  # a digit of zeros and ones
            return np.ascontiguousarray(images)
        result = np.empty(images.shape, np.uint8)
        block_size = max(1, 2**20 // images[0].size)  # so that there is never a float copy of everything
        for start in range(0, len(images), block_size):
            block = images[start : start + block_size].astype(np.result_type(images.dtype, np.float32))
            low, high = (reduce(block, axis=(1, 2, 3), keepdims=True) for reduce in (np.min, np.max))
            is_signed = (low >= -1) & (high <= 1) & ((low < -0.5) | (stored_range == _SIGNED_RANGE))
            if not (is_valid := (is_signed | (low >= 0)) & (high <= 255)).all():
                index = int(is_valid.argmin())
                raise InputError(
                    f"{self.name}: image {start + index + 1:,} has pixels from {low.flat[index]:g} to "
                    f"{high.flat[index]:g}. Scale them to run from 0 to 255, from 0 to 1, or from -1 to 1."
                )
            is_unit = (high < _MAX_UNIT_VALUE) & (stored_range != _BYTE_RANGE)
            if stored_range is None and not schema.digits:  # a nearly black image of bytes has only whole numbers
                is_unit &= (block % 1 > 0).any(axis=(1, 2, 3), keepdims=True) | (images.dtype == bool)
            scaled = np.where(is_signed, (block + 1) / 2, block) * np.where(is_unit | is_signed, np.float32(255), 1)
            result[start : start + block_size] = np.rint(scaled).clip(max=255)
        return result

    def find_dependence(self, x: np.ndarray, y: np.ndarray, schema: Schema, options: ReadOptions) -> Dependence:
        super().find_dependence(x, y, schema, options)
        return find_image_dependence(x, y, schema, options)

    def _infer_range(self) -> tuple[int, int] | None:
        values = self.values
        if values.dtype == np.uint8 and values[0].max() > 1:  # which saves a pass over all the images
            return None
        low, high = values.min(), values.max()
        if high < _MAX_UNIT_VALUE:
            return _SIGNED_RANGE if low < -0.5 else _UNIT_RANGE
        return _BYTE_RANGE if values.dtype.kind == "f" and (values[:100] % 1).any() else None


def create_pixels(images: np.ndarray, name: str) -> Pixels:
    """Take (N, height, width) or (N, height, width, channels), from 0 to 255, 0 to 1 or -1 to 1."""
    if images.ndim == 3:
        images = images[..., np.newaxis]
    if images.ndim != 4 or images.shape[3] not in (1, 3) or images.size == 0 or images.dtype.kind not in "buif":
        raise InputError(
            f"{name} holds {images.dtype} of shape {images.shape}. Images must be numbers of shape "
            "(N, height, width), or (N, height, width, channels) with 1 or 3 channels."
        )
    if images.shape[1] * images.shape[2] > limits.MAX_PIXELS:
        raise InputError(
            f"{name} has images of {format_shape(images.shape[1:3])}, over the limit of {limits.MAX_PIXELS:,} pixels. "
            "Shrink them."
        )
    limits.check_bytes(images.size, name)
    return Pixels(name, images)


def is_mnist_form(images: np.ndarray) -> bool:
    """Tell whether nearly all the images fit a 20×20 box and have their center of mass in the middle of 28×28."""
    if images.shape[1:] != (28, 28, 1):
        return False
    is_centered = np.ones(len(images), bool)
    for axis in (1, 2):
        ink = images[..., 0].sum(axis=axis)  # (N, 28)
        extent = 28 - (ink > 0).argmax(axis=1) - (ink[:, ::-1] > 0).argmax(axis=1)
        center = ink @ np.arange(28) / np.maximum(ink.sum(axis=1), 1)
        is_centered &= (extent <= 20) & (np.abs(center - 14) <= 1)
    return bool(is_centered.mean() >= 0.9)
