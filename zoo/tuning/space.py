"""What a search may vary, and how one choice of values becomes a recipe."""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from zoo.errors import InputError
from zoo.recipes import catalog, settings
from zoo.recipes import recipe as recipes
from zoo.recipes.recipe import Recipe

Values = dict[str, Any]
OPTIONS = ("units", "layers", "dropout", "learning_rate")  # these have an option of their own, beside --search
RATES = ("dropout", "weight_decay", "learning_rate")  # trials that differ only in these share a compiled step
_SHAPE_OPTIONS = ("units", "layers")
_MAX_DEPTH = 16
# All trials are scored on the same split, on one device, and report alike.
_FIXED_SETTINGS = (
    *("network", "name", "description", "published", "seed", "data", "target", "task", "ignore", "categorical"),
    *("numeric", "encoding", "validation_fraction", "test_fraction", "devices", "report_every", "score_train"),
    *("split", "group", "examples", "start_from", "arguments", "base_network", "from_compile", "image_size"),
)


class Range(msgspec.Struct, frozen=True):
    low: int | float
    high: int | float
    logarithmic: bool | None = None  # by default, wherever it can be


Dimension = tuple[Any, ...] | Range  # choices, or everything in between
Space = dict[str, Dimension]


class Defaults(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The content of a search.toml."""

    space: dict[str, Any]
    trials: recipes.Count
    trial_length: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0  # of a random, grid or Bayesian trial
    table: Defaults | None = None  # in place of these, for a table


def read_defaults(network: str, kind: str) -> Defaults:
    """Return the network's own search settings for this kind of data, or else the general ones."""
    path = recipes.FOLDER / (f"{network}/search.toml" if network in catalog.NETWORKS else "search.toml")
    path = path if path.exists() else recipes.FOLDER / "search.toml"
    defaults = settings.convert(settings.read(path), Defaults, str(path))
    return defaults.table if defaults.table and kind == "table" else defaults


def parse_space(requested: Mapping[str, Any], recipe: Recipe) -> Space:
    """Read choices ("1,2" or a list), ranges ("1:2") and single values, and check each against the recipe."""
    if fixed := sorted(requested.keys() & _FIXED_SETTINGS):
        raise InputError(f"{fixed[0]} must be the same for all trials, so it cannot be searched.")
    for first, second in (("hidden", "units"), ("hidden", "layers"), ("epochs", "steps")):
        if first in requested and second in requested:
            raise InputError(f"{first} and {second} set the same thing. Search only one of them.")
    space = {name: _parse_dimension(name, value, recipe) for name, value in requested.items()}
    if recipe.hidden and "layers" in space:
        low, high = min(get_bounds(space["layers"])), max(get_bounds(space["layers"]))
        if not 1 <= low <= high <= _MAX_DEPTH:
            raise InputError(f"--layers must be from 1 to {_MAX_DEPTH}.")
        if isinstance(space["layers"], Range):
            space["layers"] = tuple(range(low, high + 1))
    for name, dimension in space.items():
        for value in get_bounds(dimension):
            try:
                apply_values(space, recipe, {"units_1" if name == "units" and recipe.hidden else name: value})
            except InputError:
                if name in _SHAPE_OPTIONS and not recipe.hidden:
                    problem = f"The {recipe.network} network has no hidden layers. Leave out --units and --layers."
                    raise InputError(problem) from None
                raise
    return space


def get_bounds(dimension: Dimension) -> tuple[Any, ...]:
    """Return the choices, or a range's two ends."""
    return (dimension.low, dimension.high) if isinstance(dimension, Range) else dimension


def is_logarithmic(name: str, dimension: Range) -> bool:
    if dimension.logarithmic is not None:
        return dimension.logarithmic
    return dimension.low > 0 and name != "dropout"


def list_depths(space: Space, recipe: Recipe) -> list[int]:
    """Return the numbers of hidden layers to choose from. A network without `hidden` counts as one layer."""
    return list(get_bounds(space.get("layers", (len(recipe.hidden),)))) if recipe.hidden else [1]


def count_points(space: Space, recipe: Recipe) -> float:
    """Return the number of points in the space, which is infinite if it has a range of floats."""
    counts = {name: _count_values(dimension) for name, dimension in space.items()}
    if not recipe.hidden:
        return math.prod(counts.values())
    shapes = sum(counts.get("units", 1) ** depth for depth in list_depths(space, recipe))
    return shapes * math.prod(count for name, count in counts.items() if name not in _SHAPE_OPTIONS)


def to_grid(space: Space) -> Space:
    """Return the space with each range replaced by its ends and its middle."""
    grid = dict(space)
    for name, dimension in space.items():
        if isinstance(dimension, Range):
            middle = (
                math.sqrt(dimension.low * dimension.high)
                if is_logarithmic(name, dimension)
                else (dimension.low + dimension.high) / 2
            )
            middle = round(middle) if isinstance(dimension.low, int) else float(f"{middle:.3g}")
            grid[name] = tuple(dict.fromkeys((dimension.low, middle, dimension.high)))
    return grid


def get_extreme_values(space: Space, recipe: Recipe, select: Callable[..., Any]) -> Values:
    """Return the values of the smallest network in the space if `select` is `min`, or of the largest if `max`."""
    sizes = space.keys() & {"batch_size", *(("hidden", "filters") if recipe.hidden else ())}
    values = {name: select(get_bounds(space[name]), key=_sum_sizes) for name in sizes}
    if recipe.hidden and "layers" in space:
        values["layers"] = select(list_depths(space, recipe))
    if recipe.hidden and "units" in space:
        values |= {
            f"units_{index + 1}": select(get_bounds(space["units"]))
            for index in range(select(list_depths(space, recipe)))
        }
    return values


def apply_values(space: Space, recipe: Recipe, values: Values) -> Recipe:
    """Return the recipe of a trial. A value that is not from `space` is a hyperparameter of a user's hypermodel."""
    names = {*space, *list_hyperparameter_names(space, recipe)}
    changes = {name: value for name, value in values.items() if name in names}
    if (hidden := recipe.hidden) and "hidden" not in changes:
        depth = changes.pop("layers", len(hidden))
        widths = [*hidden, *[hidden[-1]] * depth]  # a layer that the recipe lacks is as wide as its last
        changes["hidden"] = [changes.pop(f"units_{index + 1}", widths[index]) for index in range(depth)]
    recipe = recipe.changed(published="", **changes)
    arguments = {name: value for name, value in values.items() if name not in names}
    return msgspec.structs.replace(recipe, arguments=recipe.arguments | arguments)


def list_hyperparameter_names(space: Space, recipe: Recipe) -> list[str]:
    """Return the space's names, with `units` expanded to one for each hidden layer."""
    if not (recipe.hidden and "units" in space):
        return list(space)
    unit_names = [f"units_{index + 1}" for index in range(max(list_depths(space, recipe)))]
    return [name for name in space if name != "units"] + unit_names


def get_recipe_values(space: Space, recipe: Recipe) -> Values:
    """Return what the recipe itself has for the settings that are searched."""
    recipe_values = msgspec.to_builtins(recipe)
    recipe_values |= {
        f"distortion.{name}": value for name, value in recipe_values["distortion"].items()
    } | recipe.arguments
    values = {name: recipe_values[name] for name in space if recipe_values.get(name) is not None}
    if recipe.hidden and "layers" in space:
        values["layers"] = len(recipe.hidden)
    if recipe.hidden and "units" in space:
        values |= {f"units_{index}": units for index, units in enumerate(recipe.hidden, 1)}
    return json.loads(json.dumps(values, sort_keys=True))  # with lists for tuples, as when it is read back


def encode_choices(choices: tuple[Any, ...]) -> list[Any]:
    """Return the choices as KerasTuner takes them: all integers, all floats or all text."""
    if all(type(choice) is int for choice in choices):
        return list(choices)
    if all(map(_is_number, choices)):
        return [float(choice) for choice in choices]
    return [choice if isinstance(choice, str) else json.dumps(choice) for choice in choices]


def encode_values(space: Space, values: Values) -> Values:
    encoded = dict(values)
    for name, choices in space.items():
        if name in values and not isinstance(choices, Range):
            encoded[name] = encode_choices(choices)[choices.index(values[name])]
    return encoded


def decode_values(space: Space, encoded: Values) -> Values:
    values = {name: encoded[name] for name in sorted(encoded) if not name.startswith("tuner/")}
    for name, choices in space.items():
        if name in values and not isinstance(choices, Range) and values[name] in encode_choices(choices):
            values[name] = choices[encode_choices(choices).index(values[name])]
    return values


def _sum_sizes(size: int | list[int]) -> int:
    return sum(size) if isinstance(size, list) else size


def _count_values(dimension: Dimension) -> float:
    if not isinstance(dimension, Range):
        return len(dimension)
    return dimension.high - dimension.low + 1 if isinstance(dimension.low, int) else math.inf


def _parse_dimension(name: str, value: Any, recipe: Recipe) -> Dimension:
    if isinstance(value, Range):
        return value
    is_range = False
    if isinstance(value, str):
        parts = [_parse_value(part) for part in value.split(":")]
        is_range = len(parts) > 1 and all(map(_is_number, parts))  # "normal:0.1" is a word
        if not is_range:
            listed = _parse_value(f"[{value}]")  # bare words make no list in TOML, and are read one by one
            parts = listed if isinstance(listed, list) else [_parse_value(part) for part in value.split(",")]
    else:
        plain = json.loads(json.dumps(value, default=settings.plain))
        parts = plain if isinstance(plain, list) else [plain]

    option = f"--{name.replace('_', '-')}" if name in OPTIONS else f"--search {name}"
    expected = "values"
    is_valid = bool(parts) and not any(part in ("", None) for part in parts) and (len(parts) == 2 or not is_range)
    if name in _SHAPE_OPTIONS and recipe.hidden:
        expected, is_valid = "whole numbers", is_valid and all(type(part) is int for part in parts)
    elif isinstance(get_recipe_values({name: ()}, recipe).get(name), float):
        expected, is_valid = "numbers", is_valid and all(map(_is_number, parts))
        parts = [float(part) for part in parts] if is_valid else parts
    if not is_valid:
        raise InputError(f"{option} takes {expected}, as choices A,B,C, a range LOW:HIGH or one value, not {value!r}.")
    if is_range and parts[0] > parts[1]:
        raise InputError(f"{option} {value} is an empty range. Put the low end first.")
    if is_range and parts[0] < parts[1]:
        return Range(*encode_choices(tuple(parts)))
    return tuple(part for index, part in enumerate(parts) if part not in parts[:index])


def _parse_value(text: str) -> Any:
    """Return a value as --set reads it, or a number such as 5. that is none in TOML."""
    value = settings.parse(text.strip())
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)
