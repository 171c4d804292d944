"""A recipe with its data, and everything that follows from the two, such as the steps at which a run reports."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from zoo.data import Dataset, Schema
from zoo.data.messages import format_count
from zoo.errors import InputError
from zoo.models.spec import NetworkSpec
from zoo.models.user_code import UserNetwork
from zoo.recipes.recipe import Recipe
from zoo.system import hardware

# A weight, its gradient, Adam's two moments and a copy for the checkpoint, in float32.
_BYTES_PER_PARAMETER = 20
_REPORT_COUNT = 20  # approximately, if `report_every` is 0 and there are very few or very many epochs


@dataclass(frozen=True)
class TrainingPlan:
    """Whatever depends on the data's size is derived here, so that the recipe suits other data too."""

    recipe: Recipe
    dataset: Dataset
    spec: NetworkSpec
    user_network: UserNetwork | None = None
    fixed_interval: int | None = None  # replaces the recipe's report interval: on resuming, or for a user's callbacks
    preprocessing_configs: Sequence[Any] = ()  # on resuming, those of the layers that came from `start_from`

    def __post_init__(self) -> None:
        object.__setattr__(self, "dataset", self.dataset.clip_outliers())

    @functools.cached_property
    def schema(self) -> Schema:
        """The schema of the saved model."""
        schema = self.dataset.schema
        is_scaled = any(
            getattr(column, "mean", 0) != 0 or getattr(column, "scale", 1) != 1 for column in schema.columns
        )
        return msgspec.structs.replace(schema, raw_inputs=is_scaled)

    @property
    def examples_per_epoch(self) -> int:
        return len(self.dataset.train.y) + self.recipe.made_up_digits

    @property
    def batch_size(self) -> int:
        return min(self.recipe.batch_size, self.examples_per_epoch)

    @functools.cached_property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.examples_per_epoch / self.batch_size)

    @property
    def epoch_count(self) -> int | None:
        return self.recipe.epochs and max(self.recipe.epochs, math.ceil(self.recipe.min_steps / self.steps_per_epoch))

    @functools.cached_property
    def step_count(self) -> int:
        return self.recipe.steps or (self.epoch_count or 0) * self.steps_per_epoch

    @functools.cached_property
    def report_interval(self) -> int:
        """The steps of one Keras epoch, which is one row of the history."""
        interval = self.recipe.report_every or self.steps_per_epoch
        if self._is_extended:
            interval = self.steps_per_epoch * math.ceil(self.step_count / self.steps_per_epoch / _REPORT_COUNT)
        elif self._is_short:
            min_count = math.ceil(_REPORT_COUNT * self.steps_per_epoch / self.step_count)  # of reports in an epoch
            divisors = [count for count in range(min_count, 2 * min_count) if self.steps_per_epoch % count == 0]
            interval = math.ceil(self.steps_per_epoch / min(divisors, default=min_count))
        return min(self.fixed_interval or interval, self.step_count)

    @functools.cached_property
    def validation_freq(self) -> int | list[int]:
        """The reports that validate, counted from 1, as `fit` takes them. The last one always does."""
        interval, report_count = self.report_interval, math.ceil(self.step_count / self.report_interval)
        if self.recipe.validate == "end":
            return [report_count]
        is_by_epoch = (self.recipe.validate == "epoch" or self._is_short) and not self._is_extended
        if not is_by_epoch or self.steps_per_epoch <= interval:
            return 1
        epoch_ends = range(self.steps_per_epoch, self.step_count, self.steps_per_epoch)
        reports = {report_count, *(math.ceil(step / interval) for step in epoch_ends)}
        has_few_epochs = self.step_count <= 3 * self.steps_per_epoch
        if has_few_epochs and self.recipe.validate == "report" and not self.recipe.early_stopping:
            period = max(self.step_count // interval // 5, 1)  # five points draw a curve
            reports.update(range(period, report_count, period))
        return sorted(reports)

    @property
    def needs_sample_validation(self) -> bool:
        """Whether `validate = "epoch"` would give one point, which is no curve, for one of the zoo's classifiers."""
        recipe, takes_data_as_is = self.recipe, not self.user_network and self.spec.image_shape == self.schema.shape
        has_one_point = recipe.validate == "epoch" and self.step_count <= self.steps_per_epoch
        stops_early = recipe.early_stopping or recipe.restore_best_weights
        return bool(
            has_one_point
            and takes_data_as_is
            and self.schema.classes
            and self.spec.pixel_range == 1
            and not stops_early
        )

    @property
    def _is_extended(self) -> bool:
        """Whether `min_steps` added epochs, which are then too many to report each."""
        return self.epoch_count != self.recipe.epochs

    @property
    def _is_short(self) -> bool:
        """Whether a report for each epoch would give too few points for a curve."""
        return not self.recipe.report_every and self.step_count < 10 * self.steps_per_epoch

    @functools.cached_property
    def class_weights(self) -> list[float] | None:
        """Each class's weight in the loss, scaled so that the mean over the training examples is 1."""
        requested, classes = self.recipe.class_weights, self.dataset.schema.classes
        if requested == "none" or not classes:
            return None
        counts = np.bincount(self.dataset.train.y, minlength=len(classes))
        if isinstance(requested, dict):
            weights = np.array([requested.get(name, 1.0) for name in classes])
        else:
            weights = 1 / np.maximum(counts, 1)
        return (weights / np.average(weights, weights=counts)).tolist()

    @property
    def has_class_sample_weights(self) -> bool:
        """Whether the class weights arrive as `sample_weight`, as a user's loss or step needs them.

        For the zoo's networks they are part of the loss, which leaves `sample_weight` free to mask padding.
        """
        return bool(self.class_weights and self.user_network)

    @property
    def uses_compiled_loss(self) -> bool:
        return "loss" in self.recipe.from_compile

    def get_identity(self) -> dict[str, Any]:
        """Return what the machines that share this plan must agree on. The data may be at another path on each."""
        return msgspec.to_builtins(self.recipe) | {"data": self.dataset.get_fingerprint()}

    def describe_recipe(self) -> str:
        recipe = self.recipe
        length = format_count(self.epoch_count, "epoch") if self.epoch_count else format_count(self.step_count, "step")
        facts = [length, f"batch {self.batch_size:,}"]
        if "optimizer" in recipe.from_compile:
            facts.append("the network's own optimizer")
        else:
            preposition = "up to" if recipe.schedule == "one-cycle" else "at"
            facts.append(f"{recipe.optimizer} {preposition} {recipe.learning_rate:.3g}")
            facts += [
                f"{name} {getattr(recipe, name):g}"
                for name in ("momentum", "clipnorm")
                if getattr(recipe, name) is not None
            ]
        facts += [recipe.precision, f"seed {recipe.seed}"]
        if recipe.start_from:
            facts.append(f"from {recipe.start_from}{', training only the head' if recipe.freeze else ''}")
        if recipe.eager:
            facts.append("eager")
        return f"Recipe {recipe.name}: {', '.join(facts)}"

    def describe_loss(self) -> str:
        """State what the reported loss is, and what affects it."""
        recipe, classes = self.recipe, self.dataset.schema.classes
        dropout = recipe.dropout or recipe.arguments.get("dropout")
        dropout = round(dropout, 4) if isinstance(dropout, float) else dropout
        is_smoothed = classes and recipe.label_smoothing and not self.uses_compiled_loss
        conditions = {
            f"label smoothing of {recipe.label_smoothing:g} keeps it above 0": is_smoothed,
            f"the optimizer minimizes {recipe.loss}, which the history calls objective": recipe.loss,
            "in training, it is measured on augmented images": recipe.distortion,
            f"in training, it is measured with dropout of {dropout}": dropout,
            "the optimizer minimizes its sum over a batch": recipe.loss_reduction == "sum",
            "the classes are weighted, except in the final scores": self.class_weights,
        }
        loss = "the mean cross-entropy" if classes else "the mean squared error, in the target's units"
        return "; ".join([f"Loss: {loss}", *(text for text, applies in conditions.items() if applies)])


def check_memory(plan: TrainingPlan) -> None:
    required, available = estimate_memory(plan), hardware.memory()
    if required > available:
        architecture = plan.recipe.architecture()
        sizes = ", ".join(
            f"{name} {list(architecture[name])}" for name in ("filters", "hidden") if name in architecture
        )
        raise InputError(
            f"Training with {sizes or 'this input'} and a batch of {plan.batch_size:,} needs at least "
            f"{required / 1e9:,.0f} GB of memory, and this machine has {available / 1e9:.0f} GB. Choose smaller sizes."
        )


def estimate_memory(plan: TrainingPlan) -> int:
    """Return a lower bound on the bytes that the weights and one batch's activations take."""
    recipe, input_shape = plan.recipe, plan.spec.input_shape
    input_count, parameter_count, activation_count = math.prod(input_shape), 0, 0
    if recipe.filters:
        pixel_count = math.prod(input_shape[:2])
        parameter_count = sum(9 * before * after for before, after in itertools.pairwise(recipe.filters))
        activation_count = recipe.filters[0] * pixel_count // 4
        input_count = recipe.filters[-1] * max(pixel_count // 200, 1)
    widths = [input_count, *(recipe.hidden or ()), plan.dataset.schema.outputs]
    parameter_count += sum(before * after for before, after in itertools.pairwise(widths))
    return _BYTES_PER_PARAMETER * parameter_count + 8 * plan.batch_size * (activation_count + sum(widths))
