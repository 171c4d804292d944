"""IDX, the format of MNIST: two zero bytes, a type, the number of dimensions, their sizes, and then the values."""

import gzip
import math
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np
from isal import igzip, igzip_lib  # works as the standard gzip does, but faster

from zoo.data import limits
from zoo.data.dataset import allocate_aligned
from zoo.data.messages import format_shape
from zoo.errors import InputError

TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CHUNK_BYTES = 2**18  # bytes read at a time


def read_idx(path: Path) -> np.ndarray:
    """Return the array in a file, gzipped or not."""
    with path.open("rb") as file:
        # Browsers unpack a download and keep its ".gz", so the name proves nothing.
        is_gzipped = file.peek(2).startswith(b"\x1f\x8b")
        try:
            array = _read_array(igzip.open(file) if is_gzipped else file, path)
        except (EOFError, gzip.BadGzipFile, igzip_lib.IsalError) as error:  # type: ignore[misc]
            raise InputError(f"{path} is truncated or corrupt ({error}). Copy or download it again.") from error
    if array.ndim == 3 and path.name.lower().startswith("emnist"):
        return array.transpose(0, 2, 1)  # EMNIST stores its images column by column
    return array


def _read_array(file: BinaryIO, path: Path) -> np.ndarray:
    magic = file.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in TYPES or not 1 <= magic[3] <= 4:
        raise InputError(f"{path} does not start as an IDX file does. Copy or download it again.")
    sizes = file.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise InputError(f"{path} is truncated inside its header. Copy or download it again.")
    shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(TYPES[magic[2]])
    expected_bytes = math.prod(shape) * dtype.itemsize
    if not expected_bytes:
        raise InputError(f"{path} is empty: its header declares {format_shape(shape)} values.")
    limits.check_bytes(expected_bytes, f"{path}: the {format_shape(shape)} values that its header declares")
    # The system provides the memory only as data arrives, so a false header costs none.
    values, read_bytes = allocate_aligned((expected_bytes,), np.dtype(np.uint8)), 0
    while read_bytes < expected_bytes and (chunk := file.read(min(_CHUNK_BYTES, expected_bytes - read_bytes))):
        values[read_bytes : read_bytes + len(chunk)] = np.frombuffer(chunk, np.uint8)
        read_bytes += len(chunk)
    if read_bytes < expected_bytes or file.read(1):
        problem = f"it is truncated after {read_bytes:,}" if read_bytes < expected_bytes else "it holds more"
        raise InputError(
            f"{path}: its header declares {format_shape(shape)} values in {expected_bytes:,} bytes, but {problem}. "
            "Copy or download it again."
        )
    return values.view(dtype).reshape(shape)
