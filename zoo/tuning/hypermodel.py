"""A zoo network, its recipe and its data as a hypermodel for any of KerasTuner's own tuners."""

import dataclasses
import math
from typing import Any

import keras
import keras_tuner
import numpy as np
import tensorflow as tf
from msgspec.structs import replace

from zoo import layers
from zoo.models import assembly
from zoo.models.spec import standardize_targets
from zoo.recipes.recipe import Recipe
from zoo.runs.checkpoints import Progress
from zoo.system.progress import ProgressReporter
from zoo.system.random_state import seed_generators
from zoo.training import callbacks, compilation, fine_tuning, fit, model_factory
from zoo.training.plan import TrainingPlan
from zoo.training.resolution import create_plan
from zoo.tuning import objective, planning, space
from zoo.tuning.space import Dimension, Range, Space

_PIXEL_LAYER = "pixel_scaling"


class HyperModel(keras_tuner.HyperModel):
    """A network with its recipe, its data and a space to search.

        tuner = keras_tuner.RandomSearch(zoo.HyperModel("mlp", units=[128, 512]), "val_accuracy", max_trials=4)
        tuner.search()

    Args:
        network: Whatever `zoo.train` takes.
        **options: The space (`units`, `layers`, `dropout`, `learning_rate`, `search`), which is the network's own by
            default, and `recipe`, `data` or any other setting.
    """

    def __init__(self, network: Any, **options: Any) -> None:
        super().__init__()
        self.network, self.options = network, {name: value for name, value in options.items() if value is not None}
        state, self._base_plan = planning.plan_search(
            planning.parse_search_options(network, options), ProgressReporter()
        )
        self.space = state.space
        self._last_hp, self._execution = None, 0

    def declare_hyperparameters(self, hp: Any) -> None:
        declare_space(hp, self.space, self._base_plan.recipe)

    def recipe(self, hp: Any) -> Recipe:
        """Return the recipe with the values in `hp`."""
        base_recipe = self._base_plan.recipe
        declare_space(hp, self.space, base_recipe)
        names = space.list_hyperparameter_names(self.space, base_recipe)  # a subclass may declare others
        values = {name: hp[name] for name in names if hp.is_active(name) and name in hp}
        return space.apply_values(self.space, base_recipe, space.decode_values(self.space, values))

    def build(self, hp: Any) -> keras.Model:
        """Return the model as a run saves it. Each of a trial's `executions_per_trial` gets the next seed."""
        self._execution, self._last_hp = self._execution + 1 if hp is self._last_hp else 0, hp
        recipe = self.recipe(hp)
        recipe = replace(recipe, seed=(recipe.seed + self._execution) % 2**32)
        self._plan = plan = create_plan(recipe, self._base_plan.dataset, self._base_plan.user_network)
        network = model_factory.build_network(plan)
        compilation.compile_network(network, plan)
        fine_tuning.load_starting_weights(network, plan)
        # The pixel range is a weight, since it is known only in `fit`, and a tuner restores a model from its weights.
        pixel_layers = (
            [layers.FeatureScaling(name=_PIXEL_LAYER, dtype="float32")] if plan.schema.kind == "images" else []
        )
        model = assembly.assemble_model(network, plan.spec, plan.schema, pixel_layers)
        assembly.compile_for_evaluation(model, plan.schema)
        return model

    def fit(self, hp: Any, model: keras.Model, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Train on the recipe's data or, if `tuner.search` received any, on that. The schedule fits the length."""
        if not assembly.is_assembled(model):  # a subclass built it
            return model.fit(*args, **kwargs)
        network, tuner_callbacks = assembly.get_network(model), list(kwargs.pop("callbacks", None) or ())
        changes = {name: kwargs[name] for name in ("epochs", "batch_size") if name in kwargs}
        plan = dataclasses.replace(self._plan, recipe=self._plan.recipe.changed(**changes))
        plan = dataclasses.replace(plan, fixed_interval=plan.steps_per_epoch)
        has_hooks = any(compilation.has_batch_hooks(item) for item in tuner_callbacks if not _is_from_tuner(item))
        network.steps_per_execution = 1 if has_hooks else compilation.choose_steps_per_execution(network, plan)
        with seed_generators(plan.recipe.seed):
            if args or "x" in kwargs:
                kwargs = dict(zip(("x", "y"), args, strict=False)) | kwargs
                return _fit_on_user_data(model, plan, tuner_callbacks, kwargs)
            if unknown := kwargs.keys() - {"epochs", "initial_epoch", "batch_size", "verbose"}:
                raise keras_tuner.errors.FatalValueError(f"{', '.join(sorted(unknown))} needs data to train on, too.")
            _fit_schedule(network, plan, plan.step_count)
            x, y = plan.dataset.validation
            predict = assembly.Predictor(model, plan.schema)
            metrics = _ValidationMetrics(
                model, tuner_callbacks, lambda: objective.compute_metrics(predict(x), y, plan.schema)
            )
            progress = Progress(step=kwargs.get("initial_epoch", 0) * plan.steps_per_epoch)
            all_callbacks = callbacks.create_core_callbacks(plan, progress, [metrics, *tuner_callbacks])
            return fit.fit_network(
                network, plan, all_callbacks, range(progress.step, plan.step_count), validation_freq=1
            )


class _ValidationMetrics(keras.callbacks.Callback):
    """Adds the zoo's validation metrics to the logs, and makes the callbacks that save weights save the whole model."""

    def __init__(self, whole_model: keras.Model, other_callbacks: list[Any], compute_metrics: Any) -> None:
        super().__init__()
        self.whole_model, self.other_callbacks, self.compute_metrics = whole_model, other_callbacks, compute_metrics

    def on_train_begin(self, logs: Any = None) -> None:
        for callback in self.other_callbacks:
            if _is_from_tuner(callback) or isinstance(callback, keras.callbacks.ModelCheckpoint):
                callback.set_model(self.whole_model)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if "val_loss" in logs:
            logs.update({f"val_{name}": value for name, value in self.compute_metrics().items() if name != "loss"})


def declare_space(hp: Any, dimensions: Space, recipe: Recipe) -> None:
    """Declare the space in KerasTuner's `hp`."""

    def declare_dimension(name: str, dimension: Dimension, **condition: Any) -> None:
        if isinstance(dimension, Range):
            declare = hp.Int if isinstance(dimension.low, int) else hp.Float
            sampling = "log" if space.is_logarithmic(name, dimension) else "linear"
            declare(name, dimension.low, dimension.high, sampling=sampling, **condition)
        else:
            choices = space.encode_choices(dimension)
            hp.Choice(name, choices if isinstance(choices[0], str) else sorted(choices, reverse=True), **condition)

    # A grid follows this order. With the largest networks first, no core waits long for the last trial; with the
    # rates last, trials that can share a compiled step follow each other.
    depths = space.list_depths(dimensions, recipe)
    for name in sorted(dimensions, key=lambda name: (name != "layers", name != "units", name in space.RATES, name)):
        if name == "units" and recipe.hidden:
            for index in range(1, max(depths) + 1):
                condition = {"parent_name": "layers", "parent_values": [depth for depth in depths if depth >= index]}
                declare_dimension(f"units_{index}", dimensions[name], **(condition if index > min(depths) else {}))
        else:
            declare_dimension(name, dimensions[name])


def _fit_on_user_data(
    model: keras.Model, plan: TrainingPlan, tuner_callbacks: list[Any], arguments: dict[str, Any]
) -> keras.callbacks.History:
    """The data is in the whole model's form, so the input layers and the target's scaling are applied to it here."""
    network, spec = assembly.get_network(model), plan.spec
    input_layers = assembly.create_input_layers(spec, plan.schema)
    if plan.schema.kind == "images":
        x, pixel_layer = arguments["x"], model.get_layer(_PIXEL_LAYER)
        sample = next(iter(x))[0] if isinstance(x, tf.data.Dataset) else np.asarray(x[:100])
        pixel_layer.scale.assign(np.full(plan.schema.shape, 255.0 if np.max(sample) > 1.5 else 1.0))
        input_layers.insert(0, pixel_layer)

    def convert_batch(x: Any, y: Any, *weights: Any) -> tuple[Any, ...]:
        x = assembly.apply_layers(input_layers, tf.cast(x, tf.float32))
        if not plan.schema.classes:
            y = standardize_targets(spec, x, tf.reshape(tf.cast(y, tf.float32), [-1]))
        return x, y, *weights

    def convert_data(data: Any) -> Any:
        if isinstance(data, tf.data.Dataset):
            return data.map(convert_batch)
        return tuple(map(np.asarray, convert_batch(*data))) if isinstance(data, tuple | list) else data

    if arguments.get("y") is None:
        batch_count = arguments.get("steps_per_epoch") or len(arguments["x"])
        arguments |= {"x": convert_data(arguments["x"]), "shuffle": False}
    else:
        arguments["x"], arguments["y"] = convert_data((arguments["x"], arguments["y"]))
        batch_count = math.ceil(len(arguments["x"]) / arguments.setdefault("batch_size", plan.recipe.batch_size))
    if arguments.get("steps_per_epoch") or arguments.get("validation_steps"):
        network.steps_per_execution = 1  # Keras would round them up
    validation = arguments.get("validation_data")
    arguments["validation_data"] = convert_data(validation)
    epoch_count = arguments.setdefault("epochs", math.ceil(plan.step_count / plan.steps_per_epoch))
    _fit_schedule(network, plan, epoch_count * batch_count)

    def compute_metrics() -> dict[str, float]:
        if isinstance(validation, tuple | list):
            batches = [(model.predict(validation[0], batch_size=1024, verbose=0), validation[1])]
        elif isinstance(validation, tf.data.Dataset):
            batches = [(model(x), y) for x, y, *_ in validation.take(arguments.get("validation_steps") or -1)]
        else:
            return {}
        outputs, y = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
        return objective.compute_metrics(outputs, y.ravel().astype(int if plan.schema.classes else float), plan.schema)

    return network.fit(
        **arguments, callbacks=[_ValidationMetrics(model, tuner_callbacks, compute_metrics), *tuner_callbacks]
    )


def _fit_schedule(network: keras.Model, plan: TrainingPlan, step_count: int) -> None:
    if plan.recipe.schedule == "one-cycle" and "optimizer" not in plan.recipe.from_compile:
        plan = dataclasses.replace(plan, recipe=plan.recipe.changed(steps=step_count))
        network.optimizer.learning_rate = compilation.create_learning_rate(plan, plan.recipe.learning_rate, "one-cycle")


def _is_from_tuner(callback: keras.callbacks.Callback) -> bool:
    return type(callback).__module__.startswith("keras_tuner.")
