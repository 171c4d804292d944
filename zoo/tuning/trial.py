"""One training of a trial, as a worker process runs it."""

from zoo.system import startup

startup.load()  # now, and quietly, before the imports below would

import dataclasses
import gc
import math
import pickle
import sys
import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from msgspec.structs import replace

from zoo import runs
from zoo.errors import InputError, ZooError, describe_error, unknown
from zoo.layers import Dropout
from zoo.models import assembly, hypermodels
from zoo.networks.config import list_layers
from zoo.optimizers import OneCycle
from zoo.recipes.recipe import Recipe
from zoo.runs.checkpoints import Progress
from zoo.system.random_state import enable_gpu_determinism, seed_generators
from zoo.training import calibration, callbacks, compilation, custom_fit, fine_tuning, fit, model_factory, pipelines
from zoo.training.plan import TrainingPlan
from zoo.training.resolution import create_plan
from zoo.tuning import objective, space
from zoo.tuning.space import Space, Values
from zoo.tuning.state import UNTUNED, TrialResult

_REPORT_COUNT, _VALIDATION_COUNT = 20, 5
_SHORTEST_LENGTH = 1 / 16
_POSITION_COLUMNS = ("step", "epoch", "time", "learning_rate")


class UnknownMetricError(InputError):
    """The network does not report the metric, so no trial can be ranked."""


class TrialTrainer:
    """Trains one trial after another. Those that differ only in their rates or their length share a traced step."""

    def __init__(self, plan: TrainingPlan, dimensions: Space, metric: str) -> None:
        self._plan, self._space, self._metric = plan, dimensions, metric
        self._networks: dict[int, ReusableNetwork] = {}  # by execution

    def train_trial(self, number: int, values: Values, length: float = 1.0, execution: int = 0) -> TrialResult:
        start_time, result = time.perf_counter(), TrialResult()
        try:
            recipe = self._plan.recipe
            recipe = recipe if number == UNTUNED else space.apply_values(self._space, recipe, values)
            recipe = replace(recipe, seed=(recipe.seed + execution) % 2**32)
            with seed_generators(recipe.seed), enable_gpu_determinism():
                self._train(recipe, length, execution, result)
        except Exception as error:
            message = str(error) if isinstance(error, ZooError) else f"{type(error).__name__}: {describe_error(error)}"
            result.error, result.is_fatal = " ".join(message.split()), _is_fatal(error)
            self._networks.clear()
        if number != UNTUNED:
            result.example_scores = []
        result.seconds = time.perf_counter() - start_time
        return result

    def _train(self, recipe: Recipe, length: float, execution: int, result: TrialResult) -> None:
        if not (execution in self._networks and self._networks[execution].can_train(recipe, length)):
            self._networks.pop(execution, None)
            gc.collect()
            plan = create_plan(recipe, self._plan.dataset, self._plan.user_network)
            self._networks[execution] = ReusableNetwork(plan, recipe, length)
        reusable, progress = self._networks[execution], Progress()
        network, plan = reusable.network, reusable.reset(recipe, length)
        result.steps, result.parameters, result.history = plan.step_count, network.count_params(), progress.history
        reported: dict[str, Any] = {}
        if hypermodels.has_custom_fit(hypermodels.get_hypermodel(network)):
            reported = custom_fit.run_custom_fit(
                network, plan, progress, callbacks.create_core_callbacks(plan, progress)
            )
            result.steps, result.fit_space = progress.step, hypermodels.serialize_fit_space(network)
        else:
            validation = _CurveValidation(plan, progress, reusable.predict, self._metric)
            trial_callbacks = callbacks.create_core_callbacks(plan, progress, [validation])
            fit.fit_network(network, plan, trial_callbacks, range(plan.step_count), validation_freq=[])

        schema, (x, y) = plan.schema, plan.dataset.validation
        outputs = reusable.predict(x)
        if schema.classes and recipe.calibrate and self._metric in ("loss", "calibration_error"):
            outputs = outputs / calibration.fit_temperature(outputs, y, plan.class_weights)
        metrics = reported | objective.compute_metrics(outputs, y, schema)
        if self._metric not in metrics and custom_fit.DEFAULT_OBJECTIVE in reported:  # as in KerasTuner
            metrics[self._metric] = reported[custom_fit.DEFAULT_OBJECTIVE]
        if self._metric not in metrics:
            batches, _ = pipelines.create_scoring_dataset(plan, network, plan.dataset.validation)
            metrics = callbacks.convert_logs(network.evaluate(batches, verbose=0, return_dict=True), plan) | metrics
            metrics = _get_logged_metrics(progress.history) | metrics
        if self._metric not in metrics:
            raise UnknownMetricError(str(unknown("metric", self._metric, metrics)))
        example_scores = objective.compute_example_scores(self._metric, outputs, y, schema)
        result.score, result.margin = float(metrics[self._metric]), objective.compute_margin(example_scores)
        result.example_scores = example_scores.tolist()
        for row in progress.history[-1:]:
            row["val_score"] = result.score


class ReusableNetwork:
    """A compiled network whose learning rate, length, weight decay and dropout are variables, and that can be reset."""

    def __init__(self, plan: TrainingPlan, requested: Recipe, length: float) -> None:
        self._plan, self._key = plan, _get_sharing_key(requested, length)
        self.network = network = model_factory.build_network(plan)
        # All partial lengths compile alike, so that a score does not depend on which trials a worker ran before.
        self._base_plan = _shorten_plan(plan, length if length == 1 or _stops_early(requested) else _SHORTEST_LENGTH, 1)
        compilation.compile_network(network, self._base_plan)
        fine_tuning.load_starting_weights(network, plan)
        self.predict = assembly.Predictor(assembly.assemble_model(network, plan.spec, plan.schema), plan.schema)

        recipe = plan.recipe
        self._is_reusable = "optimizer" not in recipe.from_compile and not hypermodels.get_hypermodel(network)
        self._dropouts = [layer for layer in list_layers(network) if isinstance(layer, Dropout) and recipe.dropout]
        self._schedule, self._weight_decay = _VariableOneCycle(), tf.Variable(0.0, trainable=False)
        if self._is_reusable and recipe.schedule == "one-cycle":
            network.optimizer.learning_rate = self._schedule
        if self._is_reusable and recipe.weight_decay:
            network.optimizer.weight_decay = self._weight_decay
        variables = (*network.variables, *network.optimizer.variables)
        self._initial_values = [(variable, variable.numpy()) for variable in variables]

    def can_train(self, recipe: Recipe, length: float) -> bool:
        has_rates = self._is_reusable and (bool(self._dropouts) or not recipe.dropout)
        return has_rates and _get_sharing_key(recipe, length) == self._key

    def reset(self, recipe: Recipe, length: float) -> TrainingPlan:
        """Restore the initial state, apply the recipe's rates, and return the plan to train by."""
        rates = {name: getattr(recipe, name) for name in space.RATES}
        plan = dataclasses.replace(self._plan, recipe=replace(self._plan.recipe, **rates))
        plan = _shorten_plan(plan, length, self.network.steps_per_execution)
        for variable, value in self._initial_values:
            variable.assign(value)
        self._weight_decay.assign(recipe.weight_decay)
        schedule = OneCycle(recipe.learning_rate, plan.step_count, recipe.warmup)
        self._schedule.assign(schedule)
        optimizer = self.network.optimizer
        if self._is_reusable and recipe.schedule == "constant":
            optimizer.learning_rate = recipe.learning_rate
        elif not self._is_reusable and recipe.schedule == "one-cycle" and "schedule" not in plan.recipe.from_compile:
            optimizer.learning_rate = OneCycle(optimizer._learning_rate.peak, plan.step_count, recipe.warmup)
        for layer in self._dropouts:
            layer.vary_rate(recipe.dropout or 0.0)
        return plan


class _VariableOneCycle(OneCycle):
    """A schedule whose parameters can change after the step is traced."""

    def __init__(self) -> None:
        self.peak, self.steps, self.rise = (tf.Variable(1.0, trainable=False) for _ in range(3))

    def assign(self, schedule: OneCycle) -> None:
        for name in ("peak", "steps", "rise"):
            getattr(self, name).assign(getattr(schedule, name))


class _CurveValidation(keras.callbacks.Callback):
    """Validates through the function that also computes the final score, which saves tracing `test_step`."""

    def __init__(self, plan: TrainingPlan, progress: Progress, predict: assembly.Predictor, metric: str) -> None:
        super().__init__()
        self.plan, self.progress, self.predict, self.metric = plan, progress, predict, metric

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        plan, (x, y) = self.plan, self.plan.dataset.validation
        logs["time"] = time.time()
        if _stops_early(plan.recipe):  # which must see the same validations as in a run
            is_due = plan.validation_freq == 1 or epoch + 1 in np.atleast_1d(plan.validation_freq)
        else:
            period = max(math.ceil(plan.step_count / plan.report_interval) // _VALIDATION_COUNT, 1)
            is_due = (epoch + 1) % period == 0 or self.progress.step == plan.step_count
            if self.progress.step < plan.step_count:
                x, y = callbacks.sample_validation_split(plan)
        if is_due:
            outputs = self.predict(x)
            logs.update(callbacks.compute_validation_logs(outputs, y, plan))
            if (score := objective.compute_metrics(outputs, y, plan.schema).get(self.metric)) is not None:
                logs["val_score"] = score


_trainers: list[TrialTrainer] = []


def train_in_worker(number: int, values: Values, length: float, execution: int, search: tuple | None) -> TrialResult:
    """`search` holds the plan, its pickled user network, the space and the metric. Only a first trial has it."""
    if search:
        plan, pickled_network, dimensions, metric = search
        plan = dataclasses.replace(plan, user_network=pickle.loads(pickled_network))
        _trainers[:] = [TrialTrainer(plan, dimensions, metric)]
    return _trainers[0].train_trial(number, values, length, execution)


def _get_logged_metrics(history: runs.History) -> dict[str, float]:
    """Return the last epoch's logs, to which a user's callback or loop may have added. `val_NAME` overrides `NAME`."""
    logs = {name: value for row in history[-1:] for name, value in row.items() if name not in _POSITION_COLUMNS}
    return logs | {name.removeprefix("val_"): value for name, value in logs.items() if name.startswith("val_")}


def _shorten_plan(plan: TrainingPlan, length: float, steps_per_execution: int) -> TrainingPlan:
    """Return the plan for that fraction of the steps, with a report interval of whole executions."""
    step_count = max(1, round(plan.step_count * length))
    recipe = plan.recipe if length == 1 else replace(plan.recipe, epochs=None, steps=step_count, min_steps=0)
    if _stops_early(recipe):  # which counts the recipe's own validations
        return dataclasses.replace(plan, recipe=recipe, fixed_interval=plan.report_interval)
    interval = math.ceil(step_count / _REPORT_COUNT / steps_per_execution) * steps_per_execution
    return dataclasses.replace(plan, recipe=recipe, fixed_interval=interval)


def _stops_early(recipe: Recipe) -> bool:
    return bool(recipe.early_stopping or recipe.restore_best_weights)


def _get_sharing_key(recipe: Recipe, length: float) -> tuple[Recipe, float]:
    """A rate of 0 is part of the key, as it removes operations from the step."""
    rates = dict.fromkeys((name for name in space.RATES if getattr(recipe, name)), 0.5)
    return replace(recipe, **rates), length if _stops_early(recipe) else length == 1


def _is_fatal(error: BaseException | None) -> bool:
    keras_tuner = sys.modules.get("keras_tuner")  # a user's code that raises its errors has imported it
    fatal_classes = (UnknownMetricError, *([keras_tuner.errors.FatalError] if keras_tuner else []))
    return error is not None and (isinstance(error, fatal_classes) or _is_fatal(error.__context__))
