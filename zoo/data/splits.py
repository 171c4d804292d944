"""From a source to a data set: create the missing splits, infer the schema from the training split, and apply it."""

import dataclasses

import numpy as np
from msgspec.structs import replace

from zoo.data import duplicates
from zoo.data.dataset import Dataset, Split
from zoo.data.messages import format_count, format_list
from zoo.data.schema import Schema
from zoo.data.source import Dependence, RawSplit, Source
from zoo.errors import InputError

type SplitIndices = dict[str, np.ndarray]


def split(source: Source, *, seed: int, validation_fraction: float = 0.15, test_fraction: float = 0.2) -> Dataset:
    """Keep the splits that the source provides, and take the others out of its training examples."""
    if source.generate:
        return source.generate(seed)
    pool, provided = get_pool(source)
    _check_targets(source, pool.y)
    fractions = {"test": test_fraction, "validation": validation_fraction}
    fractions = {name: fraction for name, fraction in fractions.items() if name not in provided}
    indices = assign_randomly(source, pool.y, fractions, seed)
    schema = _infer_schema(source, pool, indices["train"])
    encoded, notes = encode_split(pool, schema), list[str]()

    # Dependent examples show only once they are encoded. If there are any, the splits and the schema are made again.
    if fractions:
        dependence = pool.inputs.find_dependence(encoded.x, pool.y, schema, source.options)
        originals = duplicates.find_originals(encoded)
        duplicate_count = int(np.count_nonzero(originals != np.arange(len(originals))))
        notes += dependence.notes
        if duplicate_count:
            notes.append(f"{format_count(duplicate_count, 'repeated example')} kept in one split with the first")
        if notes:
            indices = _assign_dependent_examples(source, pool.y, originals, dependence, fractions, seed)
            if (final_schema := _infer_schema(source, pool, indices["train"])) != schema:
                schema, encoded = final_schema, encode_split(pool, final_schema)

    splits = {name: encoded if len(rows) == len(pool.y) else encoded.take(rows) for name, rows in indices.items()}
    splits |= {name: encode_split(part, schema) for name, part in provided.items()}
    if provided and not source.is_standard:
        notes += _remove_duplicates(splits, source.name)
    hashes = compute_training_hashes(pool, schema, encoded, indices, splits)
    notes = [*source.notes, *pool.inputs.describe_inferences(schema), *notes]
    return Dataset(source.name, schema, splits["train"], splits["validation"], splits["test"], tuple(notes), hashes)


def subsample_training_split(dataset: Dataset, example_count: int, seed: int) -> Dataset:
    """Keep that many training examples, with each class in proportion. A larger sample includes a smaller."""
    y, classes = dataset.train.y, dataset.schema.classes
    min_count = len(classes) if classes else 2
    if not min_count <= example_count <= len(y):
        raise InputError(
            f"examples must be from {min_count} to {len(y):,}, the size of the training split, not {example_count:,}."
        )
    train = dataset.train.take(np.sort(_shuffle_indices(y, seed, stratify=bool(classes))[:example_count]))
    return dataclasses.replace(dataset, train=train, training_hashes=dataset.get_training_hashes())


def get_pool(source: Source) -> tuple[RawSplit, dict[str, RawSplit]]:
    """Return the examples that are to be split, and the other splits that the source provides."""
    parts = dict(source.parts)
    if "train" not in parts and len(parts) > 1:
        raise InputError(f"{source.name} has a validation and a test split, but nothing to train on. Add it.")
    return parts.pop("train" if "train" in parts else next(iter(parts))), parts


def encode_split(part: RawSplit, schema: Schema) -> Split:
    y = part.y if schema.classes else (part.y - schema.target_offset).astype(np.float32)
    return Split(part.inputs.encode(schema), y)


def compute_training_hashes(
    pool: RawSplit, schema: Schema, encoded: Split, indices: SplitIndices, splits: dict[str, Split]
) -> np.ndarray | None:
    """Return the hashes that identify a table's training and validation rows. Images have their own."""
    if schema.kind != "table":
        return None
    trained = np.concatenate([rows for name, rows in indices.items() if name != "test"])
    hashes = duplicates.compute_row_hashes(encoded, pool.inputs.get_ids(schema), trained, schema)
    if "validation" in indices:
        return hashes
    validation = splits["validation"]
    return np.append(hashes, duplicates.compute_row_hashes(validation, None, np.arange(len(validation.y)), schema))


def add_targets(schema: Schema, source: Source, y: np.ndarray) -> Schema:
    digits = schema.digits and source.classes is not None and set(source.classes) <= set("0123456789")
    schema = replace(schema, classes=source.classes, target=source.target, digits=digits)
    if source.classes:
        return schema
    return replace(schema, target_mean=float(y.mean(dtype=float)), target_scale=float(y.std(dtype=float)) or 1.0)


def assign_randomly(source: Source, y: np.ndarray, fractions: dict[str, float], seed: int) -> SplitIndices:
    """Return the indices of "train" and of each split in `fractions`."""
    if not fractions:
        return {"train": np.arange(len(y))}
    if not (all(fraction > 0 for fraction in fractions.values()) and sum(fractions.values()) < 1):
        settings = " and ".join(f"{name}_fraction = {fraction}" for name, fraction in fractions.items())
        raise InputError(
            f"{settings} would leave a split of {source.name} empty. Use fractions above 0, under 1 in all."
        )
    sizes = {name: max(1, round(fraction * len(y))) for name, fraction in fractions.items()}
    if len(y) - sum(sizes.values()) < (len(source.classes) if source.classes else 2):
        classes = f" of {len(source.classes):,} classes" if source.classes else ""
        hint = "Add examples, or check --target and --task." if source.target else "Add examples."
        raise InputError(f"{source.name} has {format_count(len(y), 'example')}{classes}, too few to split. {hint}")
    order, indices = _shuffle_indices(y, seed, stratify=bool(source.classes)), {}
    for name, size in sizes.items():
        order, indices[name] = order[:-size], np.sort(order[-size:])
    return {"train": np.sort(order), **indices}


def _assign_dependent_examples(
    source: Source, y: np.ndarray, originals: np.ndarray, dependence: Dependence, fractions: dict[str, float], seed: int
) -> SplitIndices:
    """Assign whole units: a group, or an example, with its duplicates. A unit is named by its first example."""
    units = originals
    if dependence.groups is not None:
        _, first_indices, group_indices = np.unique(dependence.groups, return_index=True, return_inverse=True)
        members = np.arange(len(y))
        units = duplicates.find_components(len(y), np.tile(members, 2), np.r_[originals, first_indices[group_indices]])
    firsts, sizes = np.unique(units, return_counts=True)
    if dependence.groups is None and dependence.order is None:
        assigned = assign_randomly(source, y[firsts], fractions, seed)
        return {name: np.flatnonzero(np.isin(units, firsts[chosen])) for name, chosen in assigned.items()}

    if dependence.order is None:
        ranks = np.argsort(_shuffle_indices(y[firsts], seed, stratify=bool(source.classes)))
    else:  # examples of the same time have one rank
        unit_times = np.full(len(y), np.inf)
        np.minimum.at(unit_times, units, dependence.order)
        ranks = np.unique(unit_times[firsts], return_inverse=True)[1]
    ends, example_ranks = np.bincount(ranks, sizes).cumsum(), ranks[np.searchsorted(firsts, units)]
    indices, stop, remaining = dict[str, np.ndarray](), len(ends), 1.0
    for name, fraction in fractions.items():
        remaining -= fraction
        min_start = len(fractions) - len(indices)  # a rank for each earlier split
        start = min(max(int(np.abs(ends - remaining * len(y)).argmin()) + 1, min_start), stop - 1)
        indices[name], stop = np.flatnonzero((example_ranks >= start) & (example_ranks < stop)), start
    train = np.flatnonzero(example_ranks < stop)
    if not len(train) or y[train].min() == y[train].max():
        raise InputError(
            f"{source.name} leaves too little to train on with this split: {'; '.join(dependence.notes)}. "
            "Add examples, or give --set split=random without a group."
        )
    return {"train": train, **indices}


def _shuffle_indices(y: np.ndarray, seed: int, stratify: bool) -> np.ndarray:
    """Return a random order. With `stratify`, each class is spread evenly, so that any slice is a stratified sample."""
    order = np.random.default_rng(seed).permutation(len(y))
    if not stratify:
        return order
    y, counts = y[order], np.bincount(y)
    ranks = np.empty(len(y))  # of each example within its class
    ranks[np.argsort(y, kind="stable")] = np.arange(len(y)) - np.repeat(counts.cumsum() - counts, counts)
    # One example of every class goes to the front, which is the training split.
    return order[np.argsort(np.where(ranks == 0, 0, (ranks + 0.5) / counts[y]), kind="stable")]


def _infer_schema(source: Source, pool: RawSplit, train: np.ndarray) -> Schema:
    y, schema = pool.y[train], pool.inputs.infer_schema(train)
    if not source.classes and y.std() < 1e-4 * abs(y.mean()):
        schema = replace(schema, target_offset=float(np.round(y.mean())))
    return add_targets(schema, source, y - schema.target_offset)


def _remove_duplicates(splits: dict[str, Split], data_name: str) -> list[str]:
    """Remove from the validation and test splits what an earlier split has too, and return notes on it."""
    notes, known = [], np.array([], np.uint64)
    for earlier, name in (("train", "validation"), ("validation", "test")):
        known = np.append(known, splits[earlier].compute_hashes()[duplicates.find_distinctive(splits[earlier])])
        is_repeated = np.isin(splits[name].compute_hashes(), known)
        if is_repeated.all():
            raise InputError(f"{data_name}: every {name} example duplicates a training example. Give others, or none.")
        if is_repeated.any():
            splits[name] = splits[name].take(np.flatnonzero(~is_repeated))
            count = format_count(int(is_repeated.sum()), f"{name} example")
            notes.append(f"left out {count} that the model learns from")
    return notes


def _check_targets(source: Source, y: np.ndarray) -> None:
    if y.min() == y.max():
        value = f"class, {source.classes[y[0]]!r}" if source.classes else f"value of the target, {y[0]:g}"
        hint = "Check --target." if source.target else "Add examples of another."
        raise InputError(f"{source.name} has a single {value}, so there is nothing to learn. {hint}")
    if source.classes:
        counts = np.bincount(y, minlength=len(source.classes))
        if absent := [source.classes[index] for index in np.flatnonzero(counts == 0)]:
            raise InputError(
                f"{source.name} has no training examples of {format_list(absent)}. Add some, or remove them."
            )
