"""The callbacks of every training: they count steps, turn Keras's logs into the history, and stop early."""

import math
import numbers
import time
from typing import Any

import keras
import numpy as np

from zoo.data import Split
from zoo.datasets.pipelines import convert_to_float
from zoo.errors import DivergedError
from zoo.models.assembly import Predictor, assemble_model
from zoo.runs import scores
from zoo.runs.checkpoints import Progress
from zoo.training.plan import TrainingPlan

type Logs = dict[str, Any]
_CURVE_SAMPLE_SIZE = 500
# The power of the target's scale in each regression metric.
_SCALE_POWERS = {"mse": 2, "mean_squared_error": 2, "mae": 1, "mean_absolute_error": 1, "root_mean_squared_error": 1}


class StepCounter(keras.callbacks.Callback):
    """Keeps `progress` current, ends training at the plan's last step, and raises an error if the loss diverges."""

    def __init__(self, plan: TrainingPlan, progress: Progress) -> None:
        super().__init__()
        self.plan, self.progress = plan, progress
        self._start_time = time.perf_counter() - progress.seconds

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._last_step = min((epoch + 1) * self.plan.report_interval, self.plan.step_count)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.progress.step = min(self.progress.step + self.model.steps_per_execution, self._last_step)
        self.progress.seconds = time.perf_counter() - self._start_time
        self._check_losses(logs)
        if self.progress.step == self.plan.step_count:  # the last interval may be shorter than the others
            self.model.stop_training = True

    def on_test_end(self, logs: Any = None) -> None:
        self._check_losses(logs)

    def on_train_end(self, logs: Any = None) -> None:
        # A ReLU can turn NaN into 0, and so hide diverged weights from the loss.
        self._check_losses({"loss": sum(float(np.abs(array).max(initial=0)) for array in self.model.get_weights())})

    def _check_losses(self, logs: Logs) -> None:
        if not all(np.isfinite(logs.get(name, 0.0)).all() for name in ("loss", "crossentropy", "mse")):
            recipe = self.plan.recipe
            rate = min(recipe.learning_rate / 10, 1e-4 if "learning_rate" in recipe.from_compile else 0.01)
            raise DivergedError(
                f"Training diverged: the loss was NaN or infinite by step {self.progress.step:,}. Try a lower "
                f"learning rate, such as --learning-rate {rate:.2g}."
            )


class CustomStepLogs(keras.callbacks.Callback):
    """Corrects the logs of a user's `train_step` and `test_step`, which need not update the compiled metrics.

    It removes the metrics that a step left at zero, and computes the validation loss and score itself if necessary.
    """

    def __init__(self, plan: TrainingPlan) -> None:
        super().__init__()
        self.plan = plan
        self._predict: Predictor | None = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._idle_in_training: set[str] | None = None

    def on_test_begin(self, logs: Any = None) -> None:
        self._idle_in_training = find_idle_metrics(self.model)  # `evaluate` is about to reset them

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        idle_names = find_idle_metrics(self.model)
        has_validated = self._idle_in_training is not None
        if self._idle_in_training is not None:
            idle_names = self._idle_in_training | {f"val_{name}" for name in idle_names}
        for name in idle_names:
            if name in logs and not np.any(logs[name]):  # the step may return a value of its own under that name
                del logs[name]
        if has_validated and self.plan.spec.has_custom_validation:
            self._predict = self._predict or Predictor(
                assemble_model(self.model, self.plan.spec, self.plan.schema), self.plan.schema
            )
            x, y = self.plan.dataset.validation
            validation_logs = compute_validation_logs(self._predict(x), y, self.plan)
            logs.setdefault("val_loss", next(iter(validation_logs.values())))
            logs.update(validation_logs)


class SampleValidation(keras.callbacks.Callback):
    """Gives a classifier's run of under one epoch a validation curve, from a sample. `evaluate` would cost a tenth."""

    def __init__(self, plan: TrainingPlan) -> None:
        super().__init__()
        self.plan, report_count = plan, math.ceil(plan.step_count / plan.report_interval)
        self.reports = {math.ceil(report_count * quarter / 4) for quarter in (1, 2, 3)} - {report_count}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if epoch + 1 in self.reports:
            x, y = sample_validation_split(self.plan)
            logs.update(compute_validation_logs(self.model(convert_to_float(x)).numpy(), y, self.plan))


class LearningRateLog(keras.callbacks.Callback):
    """Notes the learning rate of an epoch's last step, before another callback can change it."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        rate = optimizer._learning_rate  # the public attribute evaluates a schedule for the next step
        value = rate(optimizer.iterations - 1) if callable(rate) else rate.numpy()
        self.learning_rate = float(f"{float(value):.6g}")


class HistoryRecorder(keras.callbacks.Callback):
    """Appends Keras's logs to the history after each epoch.

    Keras's `loss` becomes `objective`, and `loss` is the plain cross-entropy or squared error, by which runs compare.
    A regression's metrics are converted to the target's units.
    """

    def __init__(self, plan: TrainingPlan, progress: Progress, rate_log: LearningRateLog) -> None:
        super().__init__()
        self.plan, self.progress, self.rate_log = plan, progress, rate_log

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        step = self.progress.step
        scalars = {name: float(value) for name, value in logs.items() if _is_real_scalar(value)}
        training = {name: value for name, value in scalars.items() if not name.startswith("val_")}
        validation = {name.removeprefix("val_"): value for name, value in scalars.items() if name not in training}
        position = {"step": step, "epoch": math.ceil(step / self.plan.steps_per_epoch)}
        row = position | convert_logs(training, self.plan) | {"learning_rate": self.rate_log.learning_rate} | position
        self.progress.history.append(
            row | {f"val_{name}": value for name, value in convert_logs(validation, self.plan).items()}
        )


class EarlyStopping(keras.callbacks.EarlyStopping):
    """Keras's callback, which monitors the history's `val_loss` and keeps its state across calls of `fit`."""

    def __init__(self, patience: int, restore_best_weights: bool, progress: Progress, best_weights: list[Any]) -> None:
        super().__init__(patience=patience, mode="min", restore_best_weights=restore_best_weights)
        self.progress, self.best_weights, self.best_epoch = progress, best_weights or None, 0
        if rows := [row for row in progress.history if "val_loss" in row]:
            best_row = min(rows, key=lambda row: row["val_loss"])
            self.best, self.best_epoch = best_row["val_loss"], int(best_row["step"])
            self.wait = sum(row["step"] > best_row["step"] for row in rows)

    def on_train_begin(self, logs: Any = None) -> None:
        """Keep the state."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if "val_loss" in (row := self.progress.history[-1]):
            super().on_epoch_end(row["step"], row)  # so that `best_epoch` is a step

    def on_train_end(self, logs: Any = None) -> None:
        if self.model.stop_training:  # which is set at the plan's last step too
            super().on_train_end(logs)


def create_core_callbacks(
    plan: TrainingPlan, progress: Progress, user_callbacks: Any = (), best_weights: list[Any] | None = None
) -> list[keras.callbacks.Callback]:
    """Return the callbacks of any training, around the user's. Each relies on those before it."""
    recipe, rate_log = plan.recipe, LearningRateLog()
    callbacks = [StepCounter(plan, progress), rate_log]
    if plan.spec.has_custom_step or plan.spec.has_custom_validation:
        callbacks.append(CustomStepLogs(plan))
    callbacks += [*user_callbacks, HistoryRecorder(plan, progress, rate_log)]
    if recipe.early_stopping or recipe.restore_best_weights:
        patience, restores = recipe.early_stopping or plan.step_count + 1, recipe.restore_best_weights is not False
        callbacks.append(EarlyStopping(patience, restores, progress, best_weights or []))
    return callbacks


def convert_logs(logs: dict[str, float], plan: TrainingPlan) -> dict[str, float]:
    """Return Keras's logs under the history's names, and in the target's units."""
    metrics = {name: value * plan.spec.target_scale ** _SCALE_POWERS.get(name, 0) for name, value in logs.items()}
    objective = metrics.pop("loss", None)
    loss = metrics.pop("crossentropy" if plan.schema.classes else "mse", objective)
    score_name = "accuracy" if plan.schema.classes else "mae"
    leading = {"loss": loss, "objective": objective, score_name: metrics.get(score_name)}
    return {name: value for name, value in leading.items() if value is not None} | metrics


def compute_validation_logs(outputs: np.ndarray, y: np.ndarray, plan: TrainingPlan) -> dict[str, float]:
    """Return the logs that `fit` would give, from the saved model's outputs. The plain loss comes first."""
    metrics, scale = scores.score(outputs, y, plan.schema), plan.spec.target_scale
    if not plan.schema.classes:
        return {"val_mse": metrics["mse"] / scale**2, "val_mae": metrics["mae"] / scale}
    losses = -scores.log_softmax(outputs)[np.arange(len(y)), y]
    weights = np.take(plan.class_weights, y) if plan.class_weights else None
    return {"val_crossentropy": float(np.average(losses, weights=weights)), "val_accuracy": metrics["accuracy"]}


def sample_validation_split(plan: TrainingPlan) -> Split:
    """Return evenly spaced examples, for the points that only draw a curve."""
    stride = math.ceil(len(plan.dataset.validation.y) / _CURVE_SAMPLE_SIZE)
    return Split(*(array[::stride] for array in plan.dataset.validation))


def find_idle_metrics(network: keras.Model) -> set[str]:
    """Return the names of the metrics that have not been updated since they were reset."""
    metrics = [metric for group in network.metrics for metric in getattr(group, "metrics", None) or [group]]
    active_names = {metric.name for metric in metrics if any(np.any(variable.numpy()) for variable in metric.variables)}
    return {metric.name for metric in metrics} - active_names


def _is_real_scalar(value: Any) -> bool:
    """A callback may add anything to the logs: a number, a tensor, an array or text."""
    if keras.ops.is_tensor(value) or isinstance(value, keras.Variable | np.ndarray):
        value = np.asarray(value)[()]  # a NumPy scalar, if it has no axis
    return isinstance(value, numbers.Real)
