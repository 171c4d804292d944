"""Keras's TensorBoard callback, extended with graphs and with scalars by step."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorboard.compat.proto.summary_pb2 import SummaryMetadata

from zoo.callbacks import graphs
from zoo.system.events import EventWriter, create_value

_LAYER_GRAPH_PLUGIN = {"plugin_name": "graph_keras_model", "content": b"1"}


class TensorBoard(keras.callbacks.TensorBoard):
    """Keras's callback, which also writes the op graph and the layer graph of a subclassed model.

    Args:
        log_dir: As in Keras.
        histogram_freq: As in Keras.
        write_graph: Whether to write the two graphs.
        get_rows: Called after each epoch, it returns the rows to log instead of Keras's `epoch_` scalars. A row maps
            tags to values, with `step` for the x-axis and optionally `time` for the wall time.
            Tags that start with `val_` go to the `validation` run.
        tag_prefix: With `get_rows`, writes all tags to `log_dir` itself, as PREFIX/TAG.
        **kwargs: The other arguments of Keras's callback.
    """

    def __init__(
        self,
        log_dir: Any = "logs",
        histogram_freq: int = 0,
        write_graph: bool = True,
        *,
        get_rows: Callable[[], Iterable[dict[str, float]]] | None = None,
        tag_prefix: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(log_dir, histogram_freq, write_graph=False, **kwargs)
        self.get_rows, self.tag_prefix = get_rows, tag_prefix
        self._needs_graphs = write_graph
        # Keras sets these in `set_model`, and `write_rows` may run without a model.
        self._train_dir, self._val_dir = Path(log_dir, "train"), Path(log_dir, "validation")
        self._writers: dict[str, Any] = {}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.write_graphs()  # by now the model is built
        if self.get_rows is None:
            super().on_epoch_end(epoch, logs)
            return
        step = self.write_rows()
        if self.histogram_freq and ((epoch + 1) % self.histogram_freq == 0 or self.model.stop_training):
            prefix = f"{self.model.name}/"
            weights = {weight.path.removeprefix(prefix): weight.numpy() for weight in self.model.trainable_weights}
            self._train_writer.write_histograms(weights, step)

    def write_rows(self, rows: Iterable[dict[str, float]] = ()) -> int:
        """Write `rows`, or else what `get_rows` returns, and return the last step. This needs no model."""
        step = 0
        for row in rows or (self.get_rows() if self.get_rows else ()):
            step, scalars = int(row["step"]), {tag: row[tag] for tag in row if tag not in ("step", "epoch", "time")}
            if self.tag_prefix:
                prefixed = {f"{self.tag_prefix}/{tag}": value for tag, value in scalars.items()}
                self._train_writer.write_scalars(prefixed, step, row.get("time"))
                continue
            validation = {tag.removeprefix("val_"): scalars.pop(tag) for tag in row if tag.startswith("val_")}
            self._train_writer.write_scalars(scalars, step, row.get("time"))
            self._val_writer.write_scalars(validation, step, row.get("time"))
        return step

    def on_test_end(self, logs: Any = None) -> None:
        super().on_test_end(None if self.get_rows else logs)  # the rows hold the validation metrics

    def _create_writer(self, log_dir: str) -> Any:
        if self.get_rows is None:
            return super()._create_writer(log_dir)
        return EventWriter(Path(self.log_dir if self.tag_prefix else log_dir))

    def write_graphs(self) -> None:
        """Write the two graphs, unless they are written already or `write_graph` is False."""
        if not self._needs_graphs:
            return
        self._needs_graphs = False
        op_graph, layer_graph = graphs.trace_op_graph(self.model), graphs.serialize_layer_graph(self.model)
        writer = self._train_writer
        if isinstance(writer, EventWriter):
            if op_graph:
                writer.write_graph(op_graph)
            if layer_graph:
                metadata = SummaryMetadata(plugin_data=_LAYER_GRAPH_PLUGIN)
                writer.write_values([create_value("keras", layer_graph, metadata)], 0)
            return
        with writer.as_default():
            if op_graph:
                tf.summary.graph(op_graph)
            if layer_graph:
                tf.summary.write("keras", layer_graph, 0, tf.compat.v1.SummaryMetadata(plugin_data=_LAYER_GRAPH_PLUGIN))
