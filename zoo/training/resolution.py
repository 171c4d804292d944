"""Resolve the options to a recipe and its data, and those to a plan.

For one of the zoo's networks this loads no TensorFlow, so bad input is rejected at once.
"""

import dataclasses
from pathlib import Path
from types import ModuleType

import numpy as np
from msgspec.structs import replace

from zoo import data, runs
from zoo.data import Dataset, Source
from zoo.data.images.pixels import Pixels
from zoo.data.messages import KIND_NAMES
from zoo.errors import InputError, unknown
from zoo.models.spec import NetworkSpec, create_default_spec
from zoo.models.user_code import UserNetwork
from zoo.recipes import catalog, settings
from zoo.recipes import recipe as recipes
from zoo.recipes.recipe import Recipe
from zoo.runs import datasets, starting_point
from zoo.system import startup
from zoo.system.progress import ProgressReporter
from zoo.training.options import TrainingOptions
from zoo.training.plan import TrainingPlan, check_memory
from zoo.training.trend import fit_trend

_FINE_TUNING_RECIPE = recipes.FOLDER / "fine-tune.toml"
# The settings that decide the shapes and the meaning of trained weights.
_STRUCTURAL_SETTINGS = ("filters", "hidden", "activation", "preprocessing", "arguments", "image_size", "start_from")


def resolve_recipe(
    options: TrainingOptions, reporter: ProgressReporter, verb: str = "Training"
) -> tuple[Recipe, Source]:
    """Return the recipe with the options applied, and its data, read but not yet split."""
    base_network = None
    if options.user_network:
        inspection = _import_inspection(_peek_device_count(options), reporter)
        base_network = inspection.find_base_network(options.user_network, options.overrides)
    recipe = _load_recipe(options, base_network, "default")
    reporter.log_message(f"{verb} {options.network} on {recipe.data}")
    if recipe.start_from and not options.user_network and Path(recipe.start_from).is_file():
        _import_inspection(recipe.devices, reporter)  # reading the data will load that model
    source = datasets.read_source(recipe, options.arrays)
    _reject_unused_fractions(recipe, source, options)
    recipe = _load_recipe(options, base_network, _select_default_recipe(recipe.recipe_family, source))
    if options.user_network and datasets.has_image_files(source) and not (recipe.image_size or recipe.start_from):
        recipe = replace(recipe, image_size=inspection.find_declared_image_size(recipe, options.user_network, source))
    return recipe, source


def create_plan(
    recipe: Recipe,
    dataset: Dataset,
    user_network: UserNetwork | None = None,
    reporter: ProgressReporter | None = None,
    run_directory: Path | None = None,
) -> TrainingPlan:
    """Check that the recipe suits the data, the network and the machine, so that faults show before a run exists."""
    _check_recipe(recipe, dataset)
    plan = TrainingPlan(recipe, dataset, _create_initial_spec(recipe, dataset, run_directory), user_network)
    check_memory(plan)
    if user_network or recipe.loss or (recipe.start_from and not run_directory):
        inspection = _import_inspection(recipe.devices, reporter or ProgressReporter())
        plan = inspection.inspect_network(plan, check_weights=not run_directory)
    return plan


def _import_inspection(device_count: int, reporter: ProgressReporter) -> ModuleType:
    startup.load()
    from zoo.training import distributed, inspection

    distributed.connect_workers(device_count, reporter)  # TensorFlow allows that only before its first operation
    return inspection


def _peek_device_count(options: TrainingOptions) -> int:
    """Return `devices` before the recipe can be loaded. An invalid value is reported then."""
    path = Path(options.recipe or "").expanduser()
    count = options.overrides.get("devices") or (settings.read(path).get("devices") if path.is_file() else 1)
    return count if isinstance(count, int) and 1 <= count <= 64 else 1


def _load_recipe(options: TrainingOptions, base_network: str | None, default_name: str) -> Recipe:
    overrides = dict(options.overrides) | ({"seed": 0} if options.seed_count else {})
    if options.start_from or overrides.keys() - {"seed", "devices"}:
        overrides["published"] = ""  # it was measured with other settings
    if options.start_from:
        recipe = _load_fine_tuning_recipe(options, options.start_from, base_network, default_name)
        recipe = replace(recipe, examples=None) if "data" in overrides else recipe
    else:
        recipe = recipes.load(options.network, options.recipe or default_name, default_name, base_network)
    new_data = overrides.get("data", recipe.data) if options.arrays is None else options.arrays
    if data.has_columns(recipe.data) and not data.has_columns(new_data):  # these described the recipe's own table
        recipe = replace(
            recipe, target=None, task=None, ignore=(), categorical=(), numeric=(), encoding=None, group=None
        )
    return recipe.changed(**overrides)


def _load_fine_tuning_recipe(
    options: TrainingOptions, path: Path, base_network: str | None, default_name: str
) -> Recipe:
    """Return the recipe of the run at `path` as fine-tune.toml changes it, or the user's with its architecture."""
    network = options.network
    if path.is_file():
        original = recipes.load(network, default_name, base_network=base_network)
        original = replace(
            original, preprocessing="none", members=original.members and 1, distortion=recipes.Distortion()
        )
    else:
        original = runs.read_manifest(path).recipe
    if original.network != network and not (catalog.is_own(original.network) and catalog.is_own(network)):
        if original.network != base_network:
            raise InputError(
                f"--from {path} is a run of {original.network}, so {network} cannot start from its weights."
            )
        original = replace(original, base_network=base_network)
    changes = {"name": "fine-tune", "published": "", "freeze": False, "devices": 1, "precision": "auto", "eager": False}
    changes |= {"momentum": None, "start_from": path.name if path.parent == runs.SHIPPED else str(path.resolve())}
    recipe = replace(original, network=network).changed(
        str(_FINE_TUNING_RECIPE), **settings.read(_FINE_TUNING_RECIPE) | changes
    )
    recipe = recipes.prefer_compile(recipe)
    if options.recipe is None:
        return recipe
    requested = recipes.load(network, options.recipe, recipe, recipe.base_network)
    return replace(requested, **{name: getattr(recipe, name) for name in _STRUCTURAL_SETTINGS})


def _select_default_recipe(family: str, source: Source) -> str:
    """Return the recipe that replaces `default`, which was tuned for MNIST's digits or for the quadratic."""
    if source.name == recipes.load(family).data:
        return "default"
    name, inputs = "table", next(iter(source.parts.values())).inputs
    if source.kind == "images":
        name = (
            "default"
            if isinstance(inputs, Pixels) and inputs.infer_schema(np.arange(min(len(inputs.values), 200))).digits
            else "pictures"
        )
    return name if name in recipes.names(family) else "default"


def _reject_unused_fractions(recipe: Recipe, source: Source, options: TrainingOptions) -> None:
    """Reject a fraction that was set for a split which the data provides, unless it matches that split."""
    is_from_file = not options.start_from and str(options.recipe or "default") not in recipes.names(
        recipe.recipe_family
    )
    for split in ("validation", "test"):
        setting, parts = f"{split}_fraction", source.parts
        fraction = getattr(recipe, setting)
        is_changed = is_from_file and fraction != getattr(recipes.load(recipe.recipe_family), setting)
        is_provided = split in parts and "train" in parts
        actual = len(parts[split].y) / (len(parts[split].y) + len(parts["train"].y)) if is_provided else fraction
        if (setting in options.overrides or is_changed) and (
            recipe.data == "quadratic" or abs(actual - fraction) > 0.005
        ):
            raise InputError(
                f"{source.name} brings its own {split} split, so {setting} would do nothing. Leave it out."
            )


def _create_initial_spec(recipe: Recipe, dataset: Dataset, run_directory: Path | None) -> NetworkSpec:
    """Return what follows from the settings and from `start_from`. A user's network is probed for the rest."""
    schema = dataset.schema
    spec = create_default_spec(schema)
    if recipe.image_dimensions:
        shape = (*recipe.image_dimensions, schema.shape[2])
        spec = replace(spec, input_shape=shape, image_shape=shape)
    if recipe.hidden and recipe.preprocessing != "none" and schema.kind == "table" and not schema.classes:
        spec = replace(spec, trend=fit_trend(dataset))
    if recipe.start_from:
        start = starting_point.read_starting_point(recipe, run_directory)
        spec = replace(spec, pixel_range=start.spec.pixel_range, centers_pixels=start.spec.centers_pixels, trend={})
        if not start.spec.scales_features:
            spec = replace(spec, scales_features=False)
        if not schema.classes and not start.schema.classes and start.schema.target in (schema.target, None):
            # The trained head fits the old scaling. It is kept unless the new targets lie elsewhere.
            mean, scale = (
                start.spec.target_mean + start.schema.target_offset - schema.target_offset,
                start.spec.target_scale,
            )
            is_similar = abs(mean - schema.target_mean) < scale and 0.5 < scale / schema.target_scale < 2
            if is_similar or (start.spec.target_mean, scale) == (0, 1):
                spec = replace(spec, target_mean=mean, target_scale=scale, trend=start.spec.trend)
    return replace(spec, pixel_range=recipe.pixel_range, centers_pixels=False) if recipe.pixel_range else spec


def _check_recipe(recipe: Recipe, dataset: Dataset) -> None:
    schema = dataset.schema
    if schema.kind not in catalog.entry(recipe.network).accepts:
        alternatives = ", ".join(name for name, entry in catalog.NETWORKS.items() if schema.kind in entry.accepts)
        if recipe.data == settings.ARRAYS and schema.kind == "table":
            alternatives += ", or give x the shape (N, height, width)"
        problem = f"{recipe.data} holds {KIND_NAMES[schema.kind]}, which the {recipe.network} network cannot take."
        raise InputError(f"{problem} Use {alternatives}.")
    zoo_settings = (recipe.weights, recipe.biases, recipe.preprocessing, recipe.log_gradient_norm)
    if catalog.is_own(recipe.recipe_family) and zoo_settings != ("glorot_uniform", "zeros", "none", False):
        raise InputError(
            "weights, biases, preprocessing and log_gradient_norm set up the zoo's networks. Set yours up in its code."
        )
    if recipe.distortion and schema.kind != "images":
        raise InputError(f"{recipe.data} is a table, and only images can be distorted. Remove [distortion].")
    if (recipe.image_size or recipe.pixel_range) and schema.kind != "images":
        raise InputError(f"{recipe.data} is a table, so image_size and pixel_range do not apply. Leave them out.")
    if recipe.made_up_digits and not (schema.reads_numbers and len(set(dataset.train.y.tolist())) == 10):
        raise InputError(f"made_up_digits needs all ten digits in MNIST's form, and {recipe.data} has not.")
    if recipe.class_weights != "none" and not schema.classes:
        raise InputError(f"{recipe.data} is a regression, which has no classes to weigh. Remove class_weights.")
    if isinstance(recipe.class_weights, dict) and schema.classes:
        for name in recipe.class_weights:
            if name not in schema.classes:
                raise unknown("class in class_weights", name, schema.classes)


def reload_plan(
    directory: Path,
    manifest: runs.Manifest,
    dataset: Dataset,
    user_network: UserNetwork | None,
    reporter: ProgressReporter,
) -> TrainingPlan:
    """Return the plan of an unfinished run, with what was inferred when it began."""
    if spec := starting_point.read_network_spec(directory):
        plan = TrainingPlan(manifest.recipe, dataset, spec, user_network)
    else:
        plan = create_plan(manifest.recipe, dataset, user_network, reporter, directory)
        if manifest.format < 3:  # which scaled the data alike for every network
            default = create_default_spec(dataset.schema)
            scaling = {
                name: getattr(default, name)
                for name in ("pixel_range", "scales_features", "target_mean", "target_scale")
            }
            plan = dataclasses.replace(plan, spec=replace(plan.spec, notes=(), trend={}, **scaling))
    return dataclasses.replace(plan, fixed_interval=manifest.report_interval)
