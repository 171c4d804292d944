"""Resolve the options of `zoo.tune` to a search. For a zoo network, this loads no TensorFlow."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from zoo.errors import InputError
from zoo.models.spec import create_default_spec
from zoo.recipes import settings
from zoo.runs import datasets
from zoo.system.progress import ProgressReporter
from zoo.training import resolution
from zoo.training.options import TrainingOptions, parse_options
from zoo.training.plan import TrainingPlan
from zoo.tuning import objective, space, successive_halving
from zoo.tuning.state import Limits, SearchState

_MIN_HYPERBAND_POINTS = 12  # with fewer, its first bracket would be most of a grid
_RESUMABLE_LIMITS = ("trials", "minutes", "jobs")


@dataclass(frozen=True)
class SearchOptions:
    training: TrainingOptions
    limits: Limits
    dimensions: Mapping[str, Any]  # as the user wrote them
    metric: str | None


def parse_search_options(network: Any, keywords: Mapping[str, Any]) -> SearchOptions:
    keywords = {name: value for name, value in keywords.items() if value is not None}
    if "resume" in keywords:  # `parse_options` rejects all the others
        limits = {name: keywords.pop(name) for name in _RESUMABLE_LIMITS if name in keywords}
        return SearchOptions(parse_options(network, keywords), settings.convert(limits, Limits), {}, None)
    if network is None:
        raise InputError("Name the network to tune, also when it starts from a trained one.")
    if "callbacks" in keywords:
        raise InputError("zoo.tune takes no callbacks. Pass them in the `fit` of a keras_tuner.HyperModel.")
    if "executions_per_trial" in keywords:
        keywords["seeds"] = keywords.pop("executions_per_trial")
    limits = {name: keywords.pop(name) for name in Limits.__struct_fields__ if name in keywords}
    metric, dimensions = keywords.pop("metric", None), _pop_dimensions(keywords)
    return SearchOptions(parse_options(network, keywords), settings.convert(limits, Limits), dimensions, metric)


def plan_search(options: SearchOptions, reporter: ProgressReporter) -> tuple[SearchState, TrainingPlan]:
    """Return a search without trials, and the plan of its untuned recipe, from which each trial derives its own."""
    limits, overrides, user_network = options.limits, options.training.overrides, options.training.user_network
    if overrides.get("devices", 1) != 1:
        raise InputError("A search runs each trial on one device. Leave out devices, and use --jobs.")
    recipe, source = resolution.resolve_recipe(options.training, reporter, "Tuning")
    if recipe.devices > 1:
        raise InputError("A search runs each trial on one device. Leave devices out of the recipe, and use --jobs.")
    dataset = datasets.split_source(recipe, source)
    plan = TrainingPlan(recipe, dataset, create_default_spec(dataset.schema), user_network)
    metric, direction = objective.choose_metric(options.metric, dataset, user_network is not None)

    is_hypermodel = _is_hypermodel(plan)
    defaults = space.read_defaults(recipe.recipe_family, dataset.schema.kind)
    fixed_names = overrides.keys() | ({"units", "layers"} if "hidden" in overrides else set())
    default_space = defaults.space | ({"class_weights": ["none", "balanced"]} if metric == "balanced_accuracy" else {})
    default_dimensions = {name: value for name, value in default_space.items() if name not in fixed_names}
    dimensions = space.parse_space(options.dimensions or ({} if is_hypermodel else default_dimensions), recipe)
    if not (dimensions or is_hypermodel):
        raise InputError("The options fix all that this network's search would vary. Name a setting with --search.")
    if (
        limits.strategy == "hyperband"
        and not is_hypermodel
        and space.count_points(dimensions, recipe) < _MIN_HYPERBAND_POINTS
    ):
        raise InputError(f"Hyperband needs {_MIN_HYPERBAND_POINTS} or more points to choose from. Use --strategy grid.")
    # The smallest network must fit in memory, and a user's must take the arguments.
    first_values = {name: space.get_bounds(dimension)[0] for name, dimension in dimensions.items() if user_network}
    if recipe.hidden:
        first_values.pop("units", None)
    smallest = space.apply_values(dimensions, recipe, first_values | space.get_extreme_values(dimensions, recipe, min))
    with suppress(*([Exception] if is_hypermodel else [])):  # its defaults may be the one invalid point
        resolution.create_plan(smallest, dataset, user_network, reporter)

    if not (limits.trials or limits.minutes or limits.strategy == "grid"):
        hyperband_count = sum(bracket[0][0] for bracket in successive_halving.HYPERBAND_BRACKETS)
        limits.trials = hyperband_count if limits.strategy == "hyperband" else defaults.trials
    length = 1 if overrides.keys() & {"epochs", "steps"} else defaults.trial_length
    state = SearchState(
        recipe=recipe,
        fingerprint=dataset.get_fingerprint(),
        space=space.to_grid(dimensions) if limits.strategy == "grid" else dimensions,
        limits=limits,
        steps=math.ceil(plan.step_count * length),
        metric=metric,
        direction=direction,
    )
    return state, plan


def _is_hypermodel(plan: TrainingPlan) -> bool:
    if plan.user_network is None:
        return False
    from zoo.models import construction  # resolving a user's network has loaded TensorFlow

    return construction.load_hypermodel(plan.user_network, plan.schema.outputs, plan.schema.shape) is not None


def _pop_dimensions(keywords: dict[str, Any]) -> dict[str, Any]:
    """Remove the space from the keywords. `search` is a mapping, or a list of "NAME=SPACE"."""
    dimensions = {name: keywords.pop(name) for name in space.OPTIONS if name in keywords}
    search = keywords.pop("search", {})
    if isinstance(search, Mapping):
        pairs = list(search.items())
    else:
        pairs = [tuple(str(text).split("=", 1)) for text in ([search] if isinstance(search, str) else search)]
    for pair in pairs:
        if len(pair) != 2:
            raise InputError(f"--search takes NAME=SPACE, such as batch_size=64,128, not {pair[0]!r}.")
        name = pair[0].strip().replace("-", "_")
        if name in dimensions or name in keywords:
            raise InputError(f"{name} is given twice. Leave one out.")
        dimensions[name] = pair[1]
    return dimensions
