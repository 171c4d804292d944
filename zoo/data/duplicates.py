"""Tell a duplicate of an example from another example that is equal by chance."""

import numpy as np
import xxhash

from zoo.data.dataset import Split, hash_rows
from zoo.data.schema import NumberColumn, Schema

_MAX_EXPECTED_COUNT = 0.05  # a row is distinctive if its table would hold fewer rows like it by chance
_PREFIX_ROW_COUNT = 32  # a file that starts with this many of another's rows is that file, truncated or extended
_SIGNATURE_WIDTH = 12
_MAX_CANDIDATE_PAIRS = 20_000_000


def find_distinctive(split: Split) -> np.ndarray:
    """Mark the examples that could recur only as duplicates. In a table of few values, rows merely coincide."""
    count = len(split.y)
    if split.x.ndim > 2:
        return np.ones(count, bool)
    expected_counts = np.full(count, float(count))
    for column in (*split.x.T, split.y):
        _, value_indices, counts = np.unique(column, return_inverse=True, return_counts=True)
        expected_counts *= counts[value_indices] / count
        if expected_counts.max() < _MAX_EXPECTED_COUNT:
            break
    return expected_counts < _MAX_EXPECTED_COUNT


def find_originals(split: Split) -> np.ndarray:
    """Return the index of the first example that each one duplicates, which for most is its own."""
    _, first_indices, groups = np.unique(split.compute_hashes(), return_index=True, return_inverse=True)
    indices = np.arange(len(groups))
    if len(first_indices) == len(groups):
        return indices
    return np.where(find_distinctive(split), first_indices[groups], indices)


def find_components(node_count: int, sources: np.ndarray, destinations: np.ndarray) -> np.ndarray:
    """Return for each node of a graph the lowest node that it is connected to."""
    roots = np.arange(node_count)
    while (roots[sources] != roots[destinations]).any():
        pairs = np.sort([roots[sources], roots[destinations]], axis=0)
        np.minimum.at(roots, pairs[1], pairs[0])
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return roots


def compute_row_hashes(table: Split, ids: list[str] | None, trained: np.ndarray, schema: Schema) -> np.ndarray:
    """Return the hashes by which `find_trained` recognizes the rows `trained` of a table, in its file's order."""
    hashes, is_distinctive = table.compute_hashes(), find_distinctive(table)
    common = trained[~is_distinctive[trained]]
    arrays = [hashes[trained[is_distinctive[trained]]]]
    if len(common):
        arrays += [context_hashes[common] for context_hashes in _hash_in_context(hashes)]
    if ids:
        id_hashes = _hash_ids(ids)
        arrays += [id_hashes[trained], (id_hashes + _hash_signatures(table, schema))[trained]]
        arrays.append((id_hashes + hashes)[common])
    return np.concatenate(arrays)


def find_trained(examples: Split, ids: list[str] | None, training_hashes: np.ndarray, schema: Schema) -> np.ndarray:
    """Mark the examples that a model was trained or validated on."""
    hashes = examples.compute_hashes()
    is_trained = np.isin(hashes, training_hashes)
    id_hashes = _hash_ids(ids or [])
    has_known_id = np.isin(id_hashes, training_hashes)
    # Two files may both number their rows from 1. The IDs are the same only if their rows agree beyond chance.
    for values in (_hash_signatures(examples, schema), hashes) if (count := has_known_id.sum()) else ():
        actual, baseline = (
            np.isin((id_hashes + np.roll(values, shift))[has_known_id], training_hashes).sum() for shift in (0, 1)
        )
        is_certain = actual == count and (actual > baseline or actual < 3)
        if is_certain or actual - baseline > max(0.3 * (count - baseline), 3 * baseline**0.5, 2):
            return is_trained | has_known_id
    return is_trained | max((np.isin(context, training_hashes) for context in _hash_in_context(hashes)), key=np.sum)


def find_rounded_copies(examples: Split, trained: Split, schema: Schema) -> np.ndarray:
    """Mark the rows that are training rows with fewer decimals, as after an export from a spreadsheet."""
    scalings = [
        (column.mean, column.scale, column.fill) if isinstance(column, NumberColumn) else (0, 1, np.nan)
        for column in schema.columns
    ]
    widths = [*(column.width for column in schema.columns), 1]
    means, scales, fills = np.repeat([*scalings, (0, 1, np.nan)], widths, axis=0).T
    new, old = (np.column_stack(split) * scales + means for split in (examples, trained))
    noise = 1e-6 * (np.abs(old).max(axis=0) + scales)  # of float32
    resolutions = _find_resolutions(new, fills, noise)
    is_rounded = resolutions > _find_resolutions(old, fills, noise)
    is_copy = np.zeros(len(new), bool)
    if not is_rounded.any():
        return is_copy
    tolerances = noise + np.where(is_rounded, resolutions / 2, 0)
    key = max(range(new.shape[1]), key=lambda column: len(np.unique(new[:10_000, column])))
    old = old[np.argsort(old[:, key])]

    def match_rows(rows: np.ndarray) -> np.ndarray:
        starts, stops = (np.searchsorted(old[:, key], rows[:, key] + sign * tolerances[key]) for sign in (-1, 1))
        counts = (stops - starts).clip(max=_MAX_CANDIDATE_PAIRS // len(rows))
        new_indices = np.repeat(np.arange(len(rows)), counts)
        old_indices = np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)
        for column, tolerance in enumerate(tolerances):
            is_close = np.abs(rows[new_indices, column] - old[old_indices, column]) <= tolerance
            new_indices, old_indices = new_indices[is_close], old_indices[is_close]
        return np.isin(np.arange(len(rows)), new_indices)

    # In dense data, new rows match too. Training rows moved by a rounding step show how often.
    matches, baseline = match_rows(new), match_rows(new + np.where(is_rounded, resolutions, 0))
    return matches if matches.sum() > 2 * baseline.sum() + 2 else is_copy


def _find_resolutions(values: np.ndarray, fills: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return for each column the largest power of ten that divides all its values, or 0."""
    resolutions, sample = np.zeros(values.shape[1]), values[:2000]
    is_imputed = np.abs(sample - fills) <= noise  # which is never rounded
    for step in 10.0 ** np.arange(-5, 4):
        is_multiple = np.abs(sample - np.round(sample / step) * step) <= noise
        is_typical = (is_multiple & ~is_imputed).sum(axis=0) > 0.9 * (~is_imputed).sum(axis=0)
        resolutions[is_typical & (step > 20 * noise)] = step
    return resolutions


def _hash_signatures(table: Split, schema: Schema) -> np.ndarray:
    """Hash the class, and on which side of its mean each of the first features lies. Rounding seldom changes that."""
    target = table.y if schema.classes else table.y > schema.target_mean
    starts = np.cumsum([0, *(column.width for column in schema.columns[:_SIGNATURE_WIDTH])])
    return hash_rows(np.column_stack([table.x[:, : min(starts[-1], 256)] > 0, target]).astype(np.int16))


def _hash_in_context(hashes: np.ndarray) -> list[np.ndarray]:
    """Hash each row with the rows above it, and with all the rows in any order. The sums wrap around."""
    count = len(hashes)
    prefix_hashes = np.cumsum(hashes * np.arange(1, 2 * count, 2, dtype=np.uint64))
    order = np.argsort(hashes, kind="stable")
    occurrences = np.empty(count, np.uint64)  # 0 for a row's first, 1 for its second
    occurrences[order] = np.arange(count) - np.searchsorted(hashes[order], hashes[order])
    return [prefix_hashes + prefix_hashes[:_PREFIX_ROW_COUNT].sum(), hashes + occurrences + hashes.sum()]


def _hash_ids(ids: list[str]) -> np.ndarray:
    return np.array([xxhash.xxh3_64_intdigest(name.encode()) for name in ids], np.uint64)
