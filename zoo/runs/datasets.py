"""Load the data set that a recipe describes, for a new run or for a stored one."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from zoo import data
from zoo.data import Dataset, Schema, Source
from zoo.data.schema import VERSION
from zoo.data.source import RawSplit
from zoo.errors import InputError
from zoo.recipes import settings
from zoo.recipes.recipe import Recipe
from zoo.runs import starting_point
from zoo.runs.starting_point import StartingPoint

_DATA_SETTINGS = (
    *("data", "target", "task", "validation_fraction", "test_fraction"),
    *("ignore", "categorical", "numeric", "image_size", "split", "group"),
)


def read_source(
    recipe: Recipe, arrays: object = None, run_directory: Path | None = None, is_legacy: bool = False
) -> Source:
    """Read the recipe's data, which are `arrays` if it was passed in Python. With `start_from`, read it as that did."""
    if not recipe.start_from:
        return _read_data(recipe, arrays, is_legacy=is_legacy)
    start = starting_point.read_starting_point(recipe, run_directory)
    if dataset := _reload_if_same_data(start, recipe, arrays):  # its splits stay as they were, whatever the seed
        return dataclasses.replace(_read_data(recipe, arrays), generate=lambda seed: dataset)
    source = _read_data(recipe, arrays, start.schema, is_legacy)
    adopted_source = starting_point.adopt_schema(source, start.schema)
    hashes = start.training_hashes
    if hashes is None and start.manifest:
        hashes = reload_dataset(start.manifest.recipe, start.manifest.fingerprint).get_training_hashes()

    def split_for_seed(seed: int) -> Dataset:
        dataset = split_source(replace(recipe, examples=None, seed=seed), adopted_source)
        return starting_point.exclude_trained_examples(dataset, source, start, np.asarray(hashes, np.uint64))

    return dataclasses.replace(source, generate=split_for_seed)


def split_source(recipe: Recipe, source: Source) -> Dataset:
    if recipe.image_dimensions and has_image_files(source):
        parts = {
            name: RawSplit(dataclasses.replace(part.inputs, image_size=recipe.image_dimensions), part.y)  # type: ignore[type-var]
            for name, part in source.parts.items()
        }
        source = dataclasses.replace(source, parts=parts)
    dataset = data.split(
        source, seed=recipe.seed, validation_fraction=recipe.validation_fraction, test_fraction=recipe.test_fraction
    )
    return data.subsample_training_split(dataset, recipe.examples, recipe.seed) if recipe.examples else dataset


def has_image_files(source: Source) -> bool:
    return all(hasattr(part.inputs, "image_size") for part in source.parts.values())


def reload_dataset(
    recipe: Recipe,
    fingerprint: str,
    arrays: object = None,
    schema: Schema | None = None,
    run_directory: Path | None = None,
) -> Dataset:
    """Return the data set of a stored run or search. Raise an InputError if it no longer has that `fingerprint`.

    A run's stored `schema` tells whether its data was read by the rules of an earlier format.
    """
    try:
        dataset = split_source(recipe, read_source(recipe, arrays, run_directory))
        if (actual := dataset.get_fingerprint()) == fingerprint:
            return dataset
        error = InputError(
            f"The data in {recipe.data} has changed since the run began: expected fingerprint {fingerprint[:8]}, "
            f"received {actual[:8]}. Restore the data or start a new run."
        )
    except InputError as read_error:
        error = read_error
    # The best run of a stored search has the search's data, whenever it was trained.
    if recipe.data not in data.BUILT_IN and not (
        schema and schema.input_format.version >= VERSION and not recipe.start_from
    ):
        for dataset in _iterate_legacy_datasets(recipe, arrays, schema, run_directory):
            if dataset.get_fingerprint() == fingerprint:
                return dataset
    raise error


def _iterate_legacy_datasets(
    recipe: Recipe, arrays: object, schema: Schema | None, run_directory: Path | None
) -> Iterator[Dataset]:
    from zoo.runs.migrations import datasets as migrations  # which loads polars

    with suppress(InputError):
        source = read_source(recipe, arrays, run_directory, is_legacy=True)
        yield split_source(recipe, migrations.apply_format_2_roles(source))
    with suppress(InputError):
        if schema and schema.reading:  # a cell may be read differently now, but the schema says how it was
            source = _read_data(recipe, arrays, schema, is_legacy=True)
            yield split_source(recipe, starting_point.adopt_schema(source, schema))
    if not (schema and schema.reading):
        yield from migrations.iterate_format_1_datasets(recipe, arrays, schema)


def _reload_if_same_data(start: StartingPoint, recipe: Recipe, arrays: object) -> Dataset | None:
    if start.manifest is None:
        return None
    start_recipe = start.manifest.recipe
    if any(getattr(start_recipe, name) != getattr(recipe, name) for name in _DATA_SETTINGS):
        return None
    try:
        dataset = reload_dataset(start_recipe, start.manifest.fingerprint, arrays, start.schema, start.path)
    except InputError:
        return None
    if start_recipe.examples:
        return split_source(replace(start_recipe, examples=None), read_source(start_recipe, arrays, start.path))
    return dataset


def _read_data(recipe: Recipe, arrays: object, schema: Schema | None = None, is_legacy: bool = False) -> Source:
    if arrays is None and recipe.data == settings.ARRAYS:
        raise InputError("This recipe's data were arrays. Pass them again in Python, as data=(x, y) or a data frame.")
    return data.read(
        recipe.data if arrays is None else arrays,
        target=recipe.target,
        task=recipe.task,
        ignore=recipe.ignore,
        categorical=recipe.categorical,
        numeric=recipe.numeric,
        encoding=recipe.encoding,
        split="random" if is_legacy else recipe.split,
        group=recipe.group,
        schema=schema,
        is_legacy=is_legacy,
    )
