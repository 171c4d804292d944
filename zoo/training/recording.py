"""The callbacks that only a run has: they show its progress, and store it in the run's directory."""

import math
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np

from zoo import runs
from zoo.callbacks import TensorBoard, graphs
from zoo.errors import InputError
from zoo.optimizers import OneCycle
from zoo.runs import checkpoints
from zoo.runs.checkpoints import Checkpoint, Progress
from zoo.system import events
from zoo.system.interrupts import Interrupts
from zoo.system.progress import ProgressReporter
from zoo.training.callbacks import EarlyStopping
from zoo.training.distributed import WorkerGroup
from zoo.training.plan import TrainingPlan

_HISTOGRAM_COUNT = 6  # for each weight, over the run
STANDARD_COLUMNS = ("step", "epoch", "loss", "objective", "accuracy", "mae", "learning_rate")


class ProgressDisplay(keras.callbacks.Callback):
    """Reports the step and the latest metrics."""

    def __init__(self, plan: TrainingPlan, progress: Progress, reporter: ProgressReporter) -> None:
        super().__init__()
        self.plan, self.progress, self.reporter = plan, progress, reporter
        self.latest: dict[str, float] = {}

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self.progress.step:
            self._report_progress()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.latest |= self.progress.history[-1]

    def on_train_end(self, logs: Any = None) -> None:
        self._report_progress()

    def _report_progress(self) -> None:
        latest, step, step_count = self.latest, self.progress.step, self.plan.step_count
        fields = [f"step {step:,}/{step_count:,}"]
        if "loss" in latest:
            fields.append(f"loss {latest['loss']:.4g}")
        if "val_accuracy" in latest:
            fields.append(f"validation {latest['val_accuracy']:.2%}")
        elif "accuracy" in latest:
            fields.append(f"accuracy {latest['accuracy']:.2%}")
        elif "val_loss" in latest:
            fields.append(f"validation {latest['val_loss']:.4g}")
        other_names = [name for name in latest if name not in STANDARD_COLUMNS and not name.startswith("val_")]
        fields += [f"{name} {latest[name]:.4g}" for name in other_names]
        self.reporter.update_progress(step, step_count, ", ".join(fields))


class HistoryWriter(keras.callbacks.Callback):
    """Rewrites history.csv as rows arrive, but at most once a second, as reports can be a millisecond apart."""

    def __init__(self, progress: Progress, directory: Path) -> None:
        super().__init__()
        self.progress, self.directory, self.write_time = progress, directory, -math.inf

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if time.monotonic() - self.write_time > 1:
            self.on_train_end()

    def on_train_end(self, logs: Any = None) -> None:
        runs.write_history(self.directory, self.progress.history)
        self.write_time = time.monotonic()


class Checkpointer(keras.callbacks.Callback):
    """Restores a checkpoint, and writes one periodically and before an interrupt stops the run.

    It acts before an execution, when every other callback has handled the previous one.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: Path,
        workers: WorkerGroup,
        interrupts: Interrupts,
        early_stopping: EarlyStopping | None,
    ) -> None:
        super().__init__()
        self.progress, self.directory = checkpoint.progress, directory
        self.workers, self.interrupts, self.early_stopping = workers, interrupts, early_stopping
        self._pending: Checkpoint | None = checkpoint
        self._write_time = time.monotonic()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._pending:  # Keras has just reset the metrics
            self.restore_checkpoint(self._pending)
            self._pending = None

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        is_due = time.monotonic() - self._write_time >= checkpoints.INTERVAL_SECONDS
        # All workers must act alike, or the others would block forever.
        is_any_due, signal_number = self.workers.reduce_max(self.progress.step, is_due, self.interrupts.received)
        if self.progress.step and (is_any_due or signal_number):
            metric_values = _read_values(self.model.metrics_variables)  # on every worker, as it sums over all of them
            if self.workers.is_chief:
                self.write_checkpoint(self.capture_checkpoint(metric_values))
            self._write_time = time.monotonic()
        if signal_number:
            self.workers.wait_at_barrier()
            self.interrupts.received = signal_number
            self.interrupts.check()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # At its end, `fit` overwrites the weights with their moving average. A second `fit` must not start from that.
        if self.model.optimizer.use_ema and epoch + 1 == self.params["epochs"]:
            self._pending = Checkpoint(variables=_read_values(self._list_variables()))

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        rates = self._list_learning_rates()
        _assign_values(self._list_variables(), checkpoint.variables)
        _assign_values(rates, checkpoint.learning_rates[: len(rates)])
        _assign_values(self.model.metrics_variables, checkpoint.metric_variables)

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoints.write_checkpoint(self.directory / runs.CHECKPOINT, checkpoint)
        runs.write_history(self.directory, self.progress.history)

    def capture_checkpoint(self, metric_values: list[np.ndarray]) -> Checkpoint:
        self.progress.event_sizes = events.get_event_file_sizes(self.directory)
        return Checkpoint(
            self.progress,
            variables=_read_values(self._list_variables()),
            learning_rates=_read_values(self._list_learning_rates()),
            metric_variables=metric_values,
            best_weights=(self.early_stopping and self.early_stopping.best_weights) or [],
        )

    def _list_variables(self) -> list[keras.Variable]:
        """Return the state that the next step depends on, with dropout's seeds, which `model.weights` omits."""
        optimizer_variables = self.model.optimizer.variables
        return self.model.variables + [variable for variable in optimizer_variables if variable.name != "learning_rate"]

    def _list_learning_rates(self) -> list[keras.Variable]:
        return [variable for variable in self.model.optimizer.variables if variable.name == "learning_rate"]


def create_tensorboard(plan: TrainingPlan, progress: Progress, directory: Path) -> TensorBoard:
    """Return the callback that logs the history by step. Events after the checkpoint are discarded first."""
    events.truncate_event_files(directory, progress.event_sizes)
    tag_prefix = runs.BEST_RUN if runs.is_best_run(directory) else None
    log_directory = directory / events.COMBINED if tag_prefix else directory
    if not progress.step:
        events.EventWriter(log_directory if tag_prefix else directory / "train").write_text(
            "recipe", plan.recipe.to_toml()
        )
    corners = {}  # of the learning rate's chart, wherever the reports fall
    if plan.recipe.schedule == "one-cycle" and "optimizer" not in plan.recipe.from_compile:
        schedule = OneCycle(plan.recipe.learning_rate, plan.step_count, plan.recipe.warmup)
        corners = {step: float(schedule(step - 1)) for step in sorted({1, schedule.rise})}

    def get_rows() -> list[dict[str, float]]:
        previous_step = progress.history[-2]["step"] if len(progress.history) > 1 else 0
        steps = [step for step in corners if previous_step < step < progress.step]
        return [*({"step": step, "learning_rate": corners[step]} for step in steps), progress.history[-1]]

    histogram_freq = math.ceil(plan.step_count / plan.report_interval / _HISTOGRAM_COUNT)
    return TensorBoard(log_directory, histogram_freq, not progress.history, get_rows=get_rows, tag_prefix=tag_prefix)


def record_divergence(callbacks: list[keras.callbacks.Callback], step: int) -> None:
    """Store what the interrupted `fit` left unwritten, and mark `step` with a NaN on TensorBoard's loss chart."""
    for callback in callbacks:
        if isinstance(callback, HistoryWriter):
            callback.on_train_end()
        elif isinstance(callback, TensorBoard) and callback.get_rows:
            callback.write_graphs()
            callback.write_rows([{"step": step, "loss": math.nan}])


def describe_layers(network: keras.Model) -> list[tuple[str, str, tuple[int, ...], int]]:
    graphs.create_functional_view(network)  # a symbolic call tells each layer of a subclassed model its output
    layers = [layer for layer in network.layers if layer.built and not isinstance(layer, keras.layers.InputLayer)]
    shapes = [getattr(getattr(layer, "output", None), "shape", ())[1:] for layer in layers]
    return [
        (layer.name, type(layer).__name__, shape, layer.count_params())
        for layer, shape in zip(layers, shapes, strict=True)
    ]


def _read_values(variables: list[keras.Variable]) -> list[np.ndarray]:
    return [variable.numpy() for variable in variables]


def _assign_values(variables: list[keras.Variable], values: list[np.ndarray]) -> None:
    if not values:
        return
    if [tuple(variable.shape) for variable in variables] != [value.shape for value in values]:
        raise InputError(
            "The checkpoint belongs to another network: its variables have other shapes. "
            "Restore the network's code, or delete the checkpoint, and --resume starts the run over."
        )
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
