"""Score a trained model on its run's test split, or on other data."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from zoo import data, handwriting, runs
from zoo.data import Schema, Source, Split, Task
from zoo.errors import InputError
from zoo.inference.stored_model import StoredModel
from zoo.recipes import settings
from zoo.runs import data_files, scores
from zoo.runs.datasets import reload_dataset
from zoo.system.progress import ProgressReporter


def evaluate_model(
    stored: StoredModel, source: object, reporter: ProgressReporter, encoding: str | None = None
) -> dict[str, Any]:
    """Return the metrics. An example that the run was trained on is never scored."""
    if isinstance(source, str | Path):
        source = settings.locate_data(str(source), Path())
    load_split = _load_split_for_model_file if stored.is_model_file else _load_split_for_run
    (x, y), schema = load_split(stored, source, reporter, encoding)
    outputs = stored.compute_keras_outputs(x)
    metrics = scores.score(outputs, y, schema) | {"interval": list(scores.interval(outputs, y, schema))}
    # A model file does not record its training labels, so its baseline is the best constant for these examples.
    guess = (
        scores.find_best_guess(y, schema)
        if stored.is_model_file
        else runs.read_metrics(stored.path)["baseline"]["guess"]
    )
    metrics["baseline"] = scores.score_guess(guess, y, schema)
    if schema.classes:
        metrics["classes"] = scores.per_class(outputs, y, schema.classes)
        if len(schema.classes) <= scores.MATRIX_CLASSES:
            metrics["confusion_matrix"] = scores.confusion_matrix(outputs, y).tolist()
    return metrics


def _load_split_for_run(
    stored: StoredModel, source: object, reporter: ProgressReporter, encoding: str | None
) -> tuple[Split, Schema]:
    directory, schema = stored.path, stored.read_schema()
    manifest = runs.read_manifest(directory)
    recipe = manifest.recipe
    if source is None:
        return reload_dataset(recipe, manifest.fingerprint, None, schema, directory).test, schema
    # It may be the run's own data, moved or saved again.
    path = source if isinstance(source, str) else None
    if recipe.data not in data.BUILT_IN or path == recipe.data:
        with suppress(InputError):
            moved, arrays = replace(recipe, data=path or settings.ARRAYS), None if path else source
            return reload_dataset(moved, manifest.fingerprint, arrays, schema, directory).test, schema
    other = _read_like(source, schema, schema.target or recipe.target, encoding)
    split = _encode_new_examples(other, schema, *_load_training_examples(directory, manifest, schema))
    reporter.log_message(f"Scoring the {len(split.y):,} examples of {other.name} that the model was not trained on")
    return split, schema


def _load_split_for_model_file(
    stored: StoredModel, source: object, reporter: ProgressReporter, encoding: str | None
) -> tuple[Split, Schema]:
    if source is None:
        raise InputError(f"{stored.path} is a model without a test split. Give it one with --data.")
    schema = stored.read_schema()
    other = _read_like(source, schema, None, encoding)
    if (
        schema.classes
        and other.classes
        and len(other.classes) == len(schema.classes)
        and other.classes != schema.classes
    ):
        schema = replace(schema, classes=other.classes)  # a model file has no class names
        reporter.log_message(f"Taking the model's outputs as the classes in this order: {', '.join(other.classes)}")
    split = _encode_new_examples(other, replace(schema, target=other.target), np.array([], np.uint64))
    reporter.log_message(
        f"Scoring {len(split.y):,} examples of {other.name}. {stored.path.name} does not record what it was trained on."
    )
    if notes := stored.describe_model_file()[1].notes:
        reporter.log_message(f"Network {stored.path.name}: {'; '.join(notes)}")
    return split, schema


def _read_like(source: object, schema: Schema, target: str | None, encoding: str | None) -> Source:
    task: Task = "classification" if schema.classes else "regression"
    return data.read(
        source,
        target=target if data.has_columns(source) else None,
        task=None if isinstance(source, str) and source in data.BUILT_IN else task,
        encoding=encoding,
        schema=schema,
    )


def _encode_new_examples(source: Source, schema: Schema, hashes: np.ndarray, rows: Split | None = None) -> Split:
    return data.encode_new_examples(schema, source, hashes, handwriting.redraw_digit if schema.digits else None, rows)


def _load_training_examples(
    directory: Path, manifest: runs.Manifest, schema: Schema
) -> tuple[np.ndarray, Split | None]:
    """Return their hashes and, for a table whose file is still there, the rows themselves."""
    if manifest.recipe.data in data.BUILT_IN and not manifest.recipe.start_from:
        return reload_dataset(manifest.recipe, manifest.fingerprint).get_training_hashes(), None
    if schema.kind == "table":
        with suppress(InputError):
            dataset = reload_dataset(manifest.recipe, manifest.fingerprint, None, schema, directory)
            rows = Split(*map(np.concatenate, zip(dataset.train, dataset.validation, strict=True)))
            return dataset.get_training_hashes(), rows  # the stored hashes of an earlier format tell less
    return data_files.read_training_hashes(directory), None
