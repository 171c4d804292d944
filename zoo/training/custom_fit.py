"""Train a network through the `fit` of the user's HyperModel, as a KerasTuner tuner would."""

import math
import re
import time
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from zoo.data import Split
from zoo.models import assembly, hypermodels
from zoo.runs.checkpoints import Progress
from zoo.training import callbacks, pipelines, recording
from zoo.training.plan import TrainingPlan

DEFAULT_OBJECTIVE = "default_objective"  # KerasTuner's name for a single number that `fit` returns
# The arguments that a user's `fit` may set itself, or have no parameter for.
_OPTIONAL_ARGUMENTS = ("validation_data", "epochs", "batch_size", "callbacks", "verbose")
_CONFLICT = re.compile(r"(?:multiple values for(?: keyword)?|unexpected keyword) argument '(\w+)'")


def run_custom_fit(
    network: keras.Model,
    plan: TrainingPlan,
    progress: Progress,
    run_callbacks: Sequence[keras.callbacks.Callback],
    check_interrupts: Callable[[], None] = lambda: None,
) -> dict[str, float]:
    """Train from the start, on arrays, and return the metrics that `fit` returned. There are no checkpoints."""
    counter = _EpochCounter(plan, progress, check_interrupts)
    excluded = callbacks.StepCounter | recording.Checkpointer
    all_callbacks = [counter, *(callback for callback in run_callbacks if not isinstance(callback, excluded))]
    for callback in all_callbacks:  # a custom training loop may call only `on_epoch_end`
        callback.set_model(network)
        if isinstance(callback, callbacks.CustomStepLogs):
            callback.on_epoch_begin(0)
    network.steps_per_execution = 1
    x, y, *weights = _transform_split(plan, network, plan.dataset.train)
    arguments: dict[str, Any] = {
        "validation_data": _transform_split(plan, network, plan.dataset.validation),
        "epochs": math.ceil(plan.step_count / plan.steps_per_epoch),
        "batch_size": plan.batch_size,
        "callbacks": all_callbacks,
        "verbose": 0,
    }
    result = _call_fit(network, x, y, arguments | ({"sample_weight": weights[0]} if weights else {}))

    if not progress.history:  # `fit` left the callbacks out
        predict = assembly.Predictor(assembly.assemble_model(network, plan.spec, plan.schema), plan.schema)
        logs = callbacks.compute_validation_logs(predict(plan.dataset.validation.x), plan.dataset.validation.y, plan)
        for callback in all_callbacks:
            callback.on_epoch_end(arguments["epochs"] - 1, logs)
    network.stop_training = True
    for callback in all_callbacks:
        if isinstance(callback, _EpochCounter | callbacks.EarlyStopping | recording.HistoryWriter):
            callback.on_train_end()
    return _parse_result(result)


class _EpochCounter(callbacks.StepCounter):
    """Reads the step from the optimizer, since the user's `fit` chooses the batch size and the length."""

    def __init__(self, plan: TrainingPlan, progress: Progress, check_interrupts: Callable[[], None]) -> None:
        super().__init__(plan, progress)
        self.check_interrupts = check_interrupts

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.check_interrupts()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        step = int(self.model.optimizer.iterations) or (epoch + 1) * self.plan.steps_per_epoch
        self.progress.step, self.progress.seconds = step, time.perf_counter() - self._start_time
        self._check_losses(logs or {})
        self.check_interrupts()


def _transform_split(plan: TrainingPlan, network: keras.Model, split: Split) -> tuple[np.ndarray, ...]:
    batch = pipelines.create_transform(plan, network)(*map(tf.constant, pipelines.encode_split(plan, split)))
    return tuple(map(np.asarray, batch))


def _call_fit(network: keras.Model, x: np.ndarray, y: np.ndarray, arguments: dict[str, Any]) -> Any:
    hypermodel, hp = hypermodels.get_hypermodel(network), hypermodels.get_hyperparameters(network)
    try:
        return hypermodel.fit(hp, network, x, y, **arguments)
    except TypeError as error:
        conflict = _CONFLICT.search(str(error))
        if not (conflict and conflict[1] in _OPTIONAL_ARGUMENTS and conflict[1] in arguments):
            raise
    return _call_fit(network, x, y, {name: value for name, value in arguments.items() if name != conflict[1]})


def _parse_result(result: Any) -> dict[str, float]:
    """A `History` adds nothing to the logs that the callbacks have recorded."""
    if not isinstance(result, dict):
        return {DEFAULT_OBJECTIVE: float(result)} if _is_number(result) else {}
    return {name.removeprefix("val_"): float(value) for name, value in sorted(result.items()) if _is_number(value)}


def _is_number(value: Any) -> bool:
    """Python's and NumPy's numbers and scalar tensors count."""
    return isinstance(value, int | float | np.number | np.ndarray | tf.Tensor) and np.ndim(value) == 0
