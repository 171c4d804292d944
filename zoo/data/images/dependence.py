"""Detect images that depend on each other: the frames of a video, and near-duplicates."""

import numpy as np

from zoo.data.duplicates import find_components
from zoo.data.messages import format_count
from zoo.data.schema import Schema
from zoo.data.source import Dependence, ReadOptions

_THUMBNAIL_SIDE = 16
# Squared distances, as fractions of the median between two images of a class.
_MAX_FRAME_DISTANCE, _MAX_DUPLICATE_DISTANCE = 0.4, 0.02
_BLOCK_SIZE = 2048  # images that are compared with each other, so that the time grows linearly
_MIN_CLASS_SIZE = 10
_RANDOM_HINT = "(or give --set split=random)"


def find_image_dependence(x: np.ndarray, y: np.ndarray, schema: Schema, options: ReadOptions) -> Dependence:
    """Frames are split by their order within each class, and near-duplicates stay together."""
    classes = y if schema.classes else np.zeros(len(y), int)
    members = np.split(np.argsort(classes, kind="stable"), np.bincount(classes).cumsum()[:-1])
    order = np.empty(len(y))
    for indices in members:
        order[indices] = np.arange(len(indices)) / len(indices)
    if options.split == "ordered":
        return Dependence(None, order, ("the test split has the last images of each class",))
    members = [indices for indices in members if len(indices) >= _MIN_CLASS_SIZE]
    if options.split == "random" or schema.digits or not members or x[0].size < 64:
        return Dependence()

    thumbnails, rng = _create_thumbnails(x), np.random.default_rng(0)
    frame_count, pairs = 0, []
    for indices in members:
        images = thumbnails[indices]
        typical_distance = _measure_neighbor_distance(rng.permutation(images))
        frame_count += len(indices) * (_measure_neighbor_distance(images) < _MAX_FRAME_DISTANCE * typical_distance)
        pairs.append(indices[_find_close_pairs(images, _MAX_DUPLICATE_DISTANCE * typical_distance)])
    is_sorted_by_target = not schema.classes and abs(np.corrcoef(order, np.argsort(np.argsort(y)))[0, 1]) > 0.99
    if frame_count >= len(y) / 3 and not is_sorted_by_target:
        note = f"neighboring images are alike, as in a video, so the test split has each class's last {_RANDOM_HINT}"
        return Dependence(None, order, (note,))
    groups = find_components(len(y), *np.hstack(pairs))
    count = len(y) - len(np.unique(groups))
    # In a continuum of similar images, such as synthetic shapes, the pairs link up into most of a class.
    if not count or any(np.bincount(groups[indices]).max() > len(indices) / 4 for indices in members):
        return Dependence()
    return Dependence(groups, None, (f"{format_count(count, 'near-duplicate')} kept in one split {_RANDOM_HINT}",))


def _create_thumbnails(x: np.ndarray) -> np.ndarray:
    """Return (N, values): the mean of each cell of a grid over the image, less the image's own mean."""
    height, width = (max(side // _THUMBNAIL_SIDE, 1) for side in x.shape[1:3])
    rows, columns = x.shape[1] // height, x.shape[2] // width
    thumbnails = np.zeros((len(x), rows, columns, x.shape[3]), np.float32)
    for top, left in np.ndindex(height, width):
        thumbnails += x[:, top::height, left::width][:, :rows, :columns]
    thumbnails = thumbnails.reshape(len(x), -1)
    return thumbnails - thumbnails.mean(axis=1, keepdims=True)


def _measure_neighbor_distance(images: np.ndarray) -> float:
    return float(np.median(np.square(np.diff(images[:_BLOCK_SIZE], axis=0)).sum(axis=1)))


def _find_close_pairs(images: np.ndarray, max_distance: float) -> np.ndarray:
    """Return (2, pairs). Close images have nearly the same norm, so only those of similar norms are compared."""
    norms, pairs = np.square(images).sum(axis=1), []
    for block in np.array_split(np.argsort(norms), -(-len(images) // _BLOCK_SIZE)):
        distances = norms[block, None] + norms[block] - 2 * images[block] @ images[block].T
        close = np.array(np.nonzero(distances < max_distance))
        pairs.append(block[close[:, (close[0] < close[1]) & (distances[tuple(close)] > 1e-6 * norms[block[close[0]]])]])
    return np.hstack(pairs)
