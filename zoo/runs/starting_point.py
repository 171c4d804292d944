"""The trained model that a run starts from, and preparing new data as that model's data was prepared."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from zoo import handwriting, runs
from zoo.data import Dataset, Schema, Source, Split, duplicates
from zoo.data.images import decoding
from zoo.data.images.pixels import Pixels
from zoo.data.messages import KIND_NAMES, format_count
from zoo.data.source import Dependence, Inputs, RawSplit, ReadOptions
from zoo.errors import InputError
from zoo.models.spec import NetworkSpec, create_default_spec
from zoo.recipes import catalog
from zoo.recipes.recipe import Recipe
from zoo.runs import data_files
from zoo.system import files, startup

# A run copies what it needs of its starting point into this subdirectory, so that it outlives that model.
_SUBDIRECTORY = "start"
_MANIFEST = "manifest.json"


class StartingPoint(NamedTuple):
    """What a run needs to know about the model of `start_from`, other than its weights."""

    path: Path
    manifest: runs.Manifest | None  # None for a model file
    schema: Schema
    spec: NetworkSpec
    training_hashes: np.ndarray | None  # None for built-in data, whose hashes are not stored


def read_starting_point(recipe: Recipe, run_directory: Path | None = None) -> StartingPoint:
    """Read the copy in `run_directory` if there is one, and otherwise the model that the recipe names."""
    path = run_directory / _SUBDIRECTORY if run_directory else None
    is_file = catalog.is_model_file(str(recipe.start_from)) and not Path(str(recipe.start_from)).is_dir()
    if path and (path / (runs.NETWORK_SPEC if is_file else _MANIFEST)).exists():
        manifest = None if is_file else runs.read_json(path / _MANIFEST, runs.Manifest)
    elif (path := runs.find_model(str(recipe.start_from))).is_file():
        startup.load()
        from zoo.runs import model_files

        return StartingPoint(path, None, *model_files.describe_model_file(path), np.array([], np.uint64))
    else:
        manifest = runs.read_manifest(path)
    schema = data_files.read_schema(path)
    hashes = data_files.read_training_hashes(path) if (path / runs.TRAINING_HASHES).exists() else None
    return StartingPoint(path, manifest, schema, read_network_spec(path) or create_default_spec(schema), hashes)


def read_network_spec(directory: Path) -> NetworkSpec | None:
    path = directory / runs.NETWORK_SPEC
    return runs.read_json(path, NetworkSpec) if path.exists() else None


def write_starting_point(run_directory: Path, start: StartingPoint) -> None:
    directory = run_directory / _SUBDIRECTORY
    if start.path == directory:
        return
    directory.mkdir(exist_ok=True)
    data_files.write_schema(directory, start.schema)
    if start.training_hashes is not None:
        data_files.write_training_hashes(directory, start.training_hashes)
    if start.manifest is None:  # the file defines the network, which resuming needs
        for path in [start.path] if start.path.is_file() else start.path.iterdir():
            if catalog.is_model_file(path.name):
                with files.replacing(directory / path.name) as temporary_path:
                    shutil.copyfile(path, temporary_path)
    elif start.manifest.recipe.start_from:  # its own data was prepared for its own starting point
        write_starting_point(directory, read_starting_point(start.manifest.recipe, start.path))
    runs.write_json(directory / runs.NETWORK_SPEC, start.spec)
    if start.manifest:
        runs.write_json(directory / _MANIFEST, start.manifest)


def adopt_schema(source: Source, schema: Schema) -> Source:
    """Return the source with its examples encoded by a trained model's schema, instead of an inferred one."""
    if source.kind != schema.kind:
        raise InputError(
            f"{source.name} holds {KIND_NAMES[source.kind]}, but the model of --from takes {KIND_NAMES[schema.kind]}."
        )
    parts = {name: RawSplit(_InputsWithSchema(part.inputs, schema), part.y) for name, part in source.parts.items()}
    return dataclasses.replace(source, parts=parts)


def exclude_trained_examples(dataset: Dataset, source: Source, start: StartingPoint, hashes: np.ndarray) -> Dataset:
    """Remove from the validation and test splits the examples that the starting point was trained on."""
    splits: dict[str, Any] = {}
    notes = list(dataset.notes)
    for name in ("validation", "test"):
        split: Split = getattr(dataset, name)
        is_new = ~duplicates.find_trained(split, None, hashes, start.schema)
        if not is_new.any():
            raise InputError(
                f"The model of --from was trained on the whole {name} split of {source.name}. Give new data."
            )
        splits[name] = split.take(np.flatnonzero(is_new))
        if not is_new.all():
            notes.append(f"{format_count(int((~is_new).sum()), f'{name} example')} left out, which the model has seen")
    schema = dataset.schema
    if start.schema.digits and hasattr(next(iter(source.parts.values())).inputs, "redraw"):
        schema = replace(schema, digits=True)  # letters too are redrawn when the model is used
        notes = [note for note in notes if "resized" not in note] + ["images are redrawn in MNIST's form"]
    all_hashes = np.concatenate([dataset.get_training_hashes(), hashes])
    return dataclasses.replace(dataset, schema=schema, notes=tuple(notes), training_hashes=all_hashes, **splits)


@dataclasses.dataclass(frozen=True)
class _InputsWithSchema(Inputs):
    inputs: Any
    schema: Schema

    @property
    def kind(self) -> Any:  # type: ignore[override]
        return self.inputs.kind

    def infer_schema(self, indices: np.ndarray) -> Schema:
        schema = replace(self.schema, target_mean=0.0, target_scale=1.0, target_offset=0.0)
        if isinstance(self.inputs, Pixels):  # arrays are never redrawn, so they are digits only if they look it
            return replace(schema, digits=schema.digits and self.inputs.infer_schema(indices).digits)
        return schema

    def encode(self, schema: Schema) -> np.ndarray:
        if isinstance(self.inputs, Pixels) and self.inputs.values.shape[1:] != schema.shape:
            return np.stack(
                [decoding.resize_array(image, schema.shape) for image in self.inputs.convert_to_bytes(schema)]
            )
        if self.schema.digits and hasattr(self.inputs, "redraw"):
            return dataclasses.replace(self.inputs, redraw=handwriting.redraw_digit).encode(self.schema)
        return self.inputs.encode(schema)

    def find_dependence(self, x: np.ndarray, y: np.ndarray, schema: Schema, options: ReadOptions) -> Dependence:
        return self.inputs.find_dependence(x, y, schema, options) if not options.is_legacy else Dependence()

    def get_ids(self, schema: Schema) -> list[str] | None:
        return self.inputs.get_ids(schema)
