"""The LiteRT copy that a run caches of its model, so that it can predict without TensorFlow.

A copy's name holds a hash of its source and of its own content, so a stale or damaged one is never used.
An empty copy records that the model does not convert.
"""

from contextlib import suppress
from pathlib import Path

import xxhash

_COPY_PATTERN = f"model-{'[0-9a-f]' * 16}.tflite"


def read_copy(directory: Path, source: bytes) -> bytes | None:
    """Return the copy that was converted from `source`, if the directory has it."""
    for path in directory.glob(_COPY_PATTERN):
        with suppress(OSError):
            content = path.read_bytes()
            if path.name == _get_filename(source, content):
                return content
    return None


def write_copy(directory: Path, source: bytes, content: bytes) -> None:
    """Replace any other copy. The write need not be atomic, as a partial copy does not match its name."""
    for stale_path in directory.glob(_COPY_PATTERN):
        stale_path.unlink(missing_ok=True)
    with (directory / _get_filename(source, content)).open("xb") as file:
        file.write(content)


def _get_filename(source: bytes, content: bytes) -> str:
    digest = xxhash.xxh3_64(source)
    digest.update(content)
    return f"model-{digest.hexdigest()}.tflite"
