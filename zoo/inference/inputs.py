"""Read the inputs of a prediction: images, directories of them, rows of a table, and arrays."""

import io
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from PIL import Image

from zoo import data, handwriting
from zoo.data import Schema
from zoo.data.images import decoding
from zoo.data.labels import get_natural_key
from zoo.data.new_examples import Examples
from zoo.errors import InputError, RunError
from zoo.system import hardware

_MIN_FILES_PER_PROCESS = 32  # fewer would not repay starting it

type NamedSource = tuple[str, Any]


class Upload(NamedTuple):
    """The content of an image file that is not on disk."""

    name: str
    content: bytes


@dataclass
class Input:
    """One image, or all the rows of one file or array, encoded for the model."""

    name: str
    image: Path | Image.Image | None = None
    x: np.ndarray | None = None  # None for blank paper, and after an error
    writing: handwriting.Writing | None = None  # the digits in the image, whose pixels `x` holds
    error: str | None = None
    examples: Examples | None = None  # of a file or an array, with what is known about each row


def read_inputs(sources: Any, schema: Schema, encoding: str | None = None) -> list[Input]:
    """Read and encode the sources. Many files are divided among processes, of which this one takes the first shard."""
    named_sources = list(_expand_sources(sources))
    count = min(hardware.cores(), len(named_sources) // _MIN_FILES_PER_PROCESS)
    if count < 2 or not all(isinstance(source, Path) for _, source in named_sources):
        return [_read_input(name, source, schema, encoding) for name, source in named_sources]
    from zoo.system.workers import Worker, WorkerDiedError  # a few files need no process pool

    schema_json = msgspec.json.encode(schema)
    with ExitStack() as stack:
        workers = [Worker(f"{__name__}:read_shard", {"OPENCV_FOR_THREADS_NUM": "1"}) for _ in range(1, count)]
        for index, worker in enumerate(workers, 1):
            stack.callback(worker.stop)
            worker.submit(named_sources[index::count], schema_json, encoding)
        try:
            first_shard = read_shard(named_sources[::count], schema_json, encoding)
            shards = [first_shard, *(worker.result() for worker in workers)]
        except WorkerDiedError as error:
            raise RunError(f"Reading the inputs failed: {error}, as when memory runs out.") from None
    return [shards[index % count][index // count] for index in range(len(named_sources))]


def read_shard(named_sources: list[NamedSource], schema_json: bytes, encoding: str | None) -> list[Input]:
    """The schema is JSON because a worker would unpickle it while it is still importing that class."""
    schema = msgspec.json.decode(schema_json, type=Schema)
    return [_read_input(name, source, schema, encoding) for name, source in named_sources]


def _expand_sources(sources: Any) -> Iterator[NamedSource]:
    """Yield a name and a source for each file, image or array, with directories expanded."""
    if isinstance(sources, Upload):
        yield sources.name, sources
        return
    sources = list(sources) if isinstance(sources, Iterator) else sources
    is_collection = isinstance(sources, list | tuple) and all(
        isinstance(source, str | Path | Image.Image | np.ndarray) for source in sources
    )
    for number, source in enumerate(sources if is_collection else [sources], 1):
        if not isinstance(source, str | Path):
            yield (f"image {number}" if isinstance(source, Image.Image) else f"array {number}"), source
        elif (path := Path(source).expanduser()).is_dir():
            image_paths = [file for file in path.rglob("*") if _is_image_file(file) and file.is_file()]
            image_paths = [file for file in image_paths if not decoding.is_hidden(file.relative_to(path))]
            if not image_paths:
                raise InputError(f"{path} holds no images.")
            yield from ((str(file), file) for file in sorted(image_paths, key=lambda file: get_natural_key(str(file))))
        else:
            yield str(source), path


def _read_input(name: str, source: Any, schema: Schema, encoding: str | None) -> Input:
    try:
        if isinstance(source, Path) and not source.exists():
            raise InputError(f"{name} does not exist.")
        if not isinstance(source, Image.Image | Upload) and not (isinstance(source, Path) and _is_image_file(source)):
            examples = data.encode_inputs(schema, source, encoding)
            return Input(name, x=examples.x, examples=examples)
        if schema.kind != "images":
            raise InputError(f"{name} is an image, but this model was trained on a table.")
        if isinstance(source, Image.Image):
            image = decoding.flatten_image(source, decoding.get_intensity_range(schema))
        else:
            file = io.BytesIO(source.content) if isinstance(source, Upload) else source
            image = decoding.open_for_model(file, name, schema)
        retained = source if isinstance(source, Path) else image  # a file's pixels are not kept, as there may be many
        if schema.reads_numbers:
            writing = handwriting.read(image)
            return Input(name, retained, writing.images if writing else None, writing)
        pixels = handwriting.redraw_digit(image) if schema.digits else decoding.resize_image(image, schema.shape)
        return Input(name, retained, None if pixels is None else pixels[None])
    except InputError as error:
        return Input(name, error=str(error))


def _is_image_file(path: Path) -> bool:
    return path.suffix.lower() in decoding.SUFFIXES
