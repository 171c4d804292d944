"""Write TensorBoard's event files from Python.

TensorFlow's writer cannot append to a file, and on Windows it fails in a directory such as José (tensorflow#60682).
"""

import os
import struct
import textwrap
import time
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.histogram import metadata as histogram_metadata
from tensorboard.plugins.image import metadata as image_metadata
from tensorboard.plugins.scalar import metadata as scalar_metadata
from tensorboard.plugins.text import metadata as text_metadata
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from zoo.errors import RunError

SPLITS, COMBINED = ("train", "validation", "test"), "events"  # the directories of a run's event files
_BUCKET_COUNT = 30


class EventWriter:
    """Appends to the event file of one TensorBoard run. No file stays open between calls."""

    def __init__(self, directory: Path, suffix: str = "zoo") -> None:
        self.directory, self._suffix = directory, suffix
        self._path: Path | None = None

    def write_scalars(self, scalars: dict[str, float], step: int, wall_time: float | None = None) -> None:
        metadata = scalar_metadata.create_summary_metadata(None, None)
        values = [create_value(tag, np.float32(scalar), metadata) for tag, scalar in scalars.items()]
        self.write_values(values, step, wall_time)

    def write_histograms(self, arrays: dict[str, np.ndarray], step: int) -> None:
        metadata = histogram_metadata.create_summary_metadata(None, None)
        finite = {tag: array for tag, array in arrays.items() if np.isfinite(float(array.max()) - float(array.min()))}
        self.write_values([create_value(tag, _compute_buckets(array), metadata) for tag, array in finite.items()], step)

    def write_image(self, path: Path, step: int) -> None:
        png = path.read_bytes()
        content = [*(str(side).encode() for side in struct.unpack_from(">II", png, 16)), png]  # width, height, file
        metadata = image_metadata.create_summary_metadata(None, None)
        self.write_values([create_value(path.stem, np.array(content, object), metadata)], step)

    def write_text(self, tag: str, text: str) -> None:
        # Indentation makes it a code block, in which Markdown does not interpret the user's text.
        metadata = text_metadata.create_summary_metadata(None, None)
        self.write_values([create_value(tag, textwrap.indent(text, "    "), metadata)], 0)

    def write_graph(self, graph_def: Any) -> None:
        self._write_event(Event(graph_def=graph_def.SerializeToString()))

    def write_values(self, values: list[Any], step: int, wall_time: float | None = None) -> None:
        if values:
            self._write_event(Event(wall_time=wall_time, step=step, summary=Summary(value=values)))

    def close(self) -> None:
        """Do nothing. Keras's `TensorBoard` callback closes its writers."""

    def _write_event(self, event: Any) -> None:
        event.wall_time = event.wall_time or time.time()
        try:
            if self._path is None:
                self.directory.mkdir(parents=True, exist_ok=True)
                new_path = self.directory / f"events.out.tfevents.{int(event.wall_time)}.{self._suffix}"
                self._path = max(self.directory.glob("*.tfevents.*"), default=new_path)
            with self._path.open("ab") as file:
                if not file.tell():
                    header = Event(wall_time=event.wall_time, file_version="brain.Event:2")
                    RecordWriter(file).write(header.SerializeToString())
                RecordWriter(file).write(event.SerializeToString())
        except OSError as error:
            raise RunError(f"Cannot write to {self.directory}: {error.strerror}.") from None


def get_event_file_sizes(run_directory: Path) -> dict[str, int]:
    paths = run_directory.glob("*/*.tfevents.*")
    own_paths = [path for path in paths if path.parent.name in (*SPLITS, COMBINED)]
    return {path.relative_to(run_directory).as_posix(): path.stat().st_size for path in own_paths}


def truncate_event_files(run_directory: Path, sizes: dict[str, int]) -> None:
    """Discard the events written since `sizes` was taken, which a resumed run writes again."""
    for name, size in get_event_file_sizes(run_directory).items():
        if name not in sizes:
            (run_directory / name).unlink()
        elif size > sizes[name]:
            os.truncate(run_directory / name, sizes[name])


def create_value(tag: str, content: Any, metadata: Any) -> Any:
    return Summary.Value(tag=tag, tensor=make_tensor_proto(content), metadata=metadata)


def _compute_buckets(values: np.ndarray) -> np.ndarray:
    """Return rows of (left edge, right edge, count). `tf.summary.histogram` allocates 240 bytes for each weight."""
    low, high = float(values.min()), float(values.max())
    counts, edges = np.histogram(values, _BUCKET_COUNT, (np.float64(low), high + 1e-6 * max(abs(high), 1)))
    return np.stack([edges[:-1], edges[1:], counts], axis=1)
