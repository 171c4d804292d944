"""Batch arrays with `tf.data`. The order and the augmentation depend only on the seed and the step."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops.map_op import _MapDataset as MapDataset

from zoo import data as data_reader
from zoo.data.dataset import ALIGNMENT, allocate_aligned
from zoo.errors import InputError

# Takes a batch of images as they are stored, and a seed of two integers, as stateless random operations do.
type Augmentation = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
# Takes x as it is stored, y and, if batches are padded, the sample weights. Returns the batch for `fit`.
type BatchTransform = Callable[..., tuple[tf.Tensor, ...]]
_PREFETCH_BYTES = 20_000_000
skip_autograph = tf.autograph.experimental.do_not_convert  # converting a function takes longer than tracing it


def convert_to_float(x: tf.Tensor) -> tf.Tensor:
    """Scale uint8 pixels to the range 0 to 1, and pass floats through."""
    return tf.cast(x, tf.float32) * (1 / 255) if x.dtype == tf.uint8 else x


def _convert_batch(x: tf.Tensor, *targets_and_weights: tf.Tensor) -> tuple[tf.Tensor, ...]:
    return convert_to_float(x), *targets_and_weights


def load(
    data: Any = "mnist",
    batch_size: int = 100,
    seed: int = 0,
    target: str | None = None,
    augmentation: Augmentation | None = None,
) -> tuple[tf.data.Dataset, tf.data.Dataset, tf.data.Dataset]:
    """Return the training, validation and test splits as batches of `(x, y)`. `data` is whatever `--data` takes."""
    dataset = data_reader.split(data_reader.read(data, target=target), seed=seed)
    train, validation, test = dataset.train, dataset.validation, dataset.test
    if offset := dataset.schema.target_offset:  # float32 has too few digits for this target
        train, validation, test = (
            split._replace(y=split.y.astype(np.float64) + offset) for split in (train, validation, test)
        )
    return (
        shuffled(*train, batch_size, seed, augmentation),
        in_order(*validation, batch_size),
        in_order(*test, batch_size),
    )


def shuffled(
    x: np.ndarray, y: np.ndarray, batch_size: int, seed: int = 0, augmentation: Augmentation | None = None
) -> tf.data.Dataset:
    """Return one epoch of batches. Each iteration over it is the next epoch, in a new order."""
    with tf.device("CPU"):
        epoch_count = tf.Variable(0, dtype=tf.int64, trainable=False)
    next_epoch = tf.data.Dataset.range(1).map(skip_autograph(lambda _: epoch_count.assign_add(1) - 1))
    batches = _create_batches(x, y, batch_size, _convert_batch, next_epoch, seed, augmentation)
    return batches.apply(tf.data.experimental.assert_cardinality(math.ceil(len(x) / batch_size)))


def in_order(
    x: np.ndarray, y: np.ndarray, batch_size: int, *, transform: BatchTransform = _convert_batch
) -> tf.data.Dataset:
    """Return the batches in the arrays' own order."""
    return _create_batches(x, y, batch_size, transform)


def repeated(
    x: np.ndarray,
    y: np.ndarray,
    batch_size: int,
    seed: int | None = 0,
    augmentation: Augmentation | None = None,
    first_step: int = 0,
    *,
    pad: bool = False,
    transform: BatchTransform = _convert_batch,
) -> tf.data.Dataset:
    """Return the epochs of `shuffled` end to end, from `first_step` on, for a `fit` with `steps_per_epoch`.

    Without a `seed`, each epoch is in the arrays' own order.

    With `pad`, batches are `(x, y, sample_weight)`, and an epoch's last is padded with examples of weight zero. The
    step then has one shape, and batch normalization never takes its statistics from one or two examples.
    """
    first_epoch, skip_count = divmod(first_step, math.ceil(len(x) / batch_size))
    epochs = tf.data.Dataset.range(first_epoch, 2**62).repeat()  # the number of batches would overflow if finite
    return _create_batches(x, y, batch_size, transform, epochs, seed, augmentation, skip_count, pad)


def _create_batches(
    x: np.ndarray,
    y: np.ndarray,
    batch_size: int,
    transform: BatchTransform,
    epochs: tf.data.Dataset | None = None,
    seed: int | None = None,
    augmentation: Augmentation | None = None,
    skip_count: int = 0,
    pad: bool = False,
) -> tf.data.Dataset:
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise InputError(f"batch_size must be an integer of 1 or more. Received: {batch_size!r}.")
    if len(x) != len(y):
        raise InputError(f"x and y must have the same length. Received: {len(x):,} and {len(y):,}.")
    example_count, batch_count = len(x), math.ceil(len(x) / batch_size)
    examples, targets = _convert_to_tensor(x), _convert_to_tensor(y)

    def plan_epoch(epoch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return each batch's indices, (batch_count, batch_size), its size without padding, and its step."""
        order = tf.range(example_count)
        if seed is not None:
            order = tf.random.experimental.stateless_shuffle(order, tf.stack([tf.cast(seed, tf.int64), epoch]))
        indices = tf.gather(order, tf.range(batch_count * batch_size) % example_count)  # the last batch wraps around
        sizes = tf.minimum(batch_size, example_count - batch_size * tf.range(batch_count))
        steps = epoch * batch_count + tf.range(batch_count, dtype=tf.int64)
        return tf.reshape(indices, (batch_count, batch_size)), sizes, steps

    def gather_batch(indices: tf.Tensor, size: tf.Tensor, step: tf.Tensor) -> tuple[tf.Tensor, ...]:
        if example_count % batch_size and not pad:
            indices = indices[:size]
        batch = tf.gather(examples, indices)
        if augmentation:
            batch = augmentation(batch, tf.stack([tf.constant(2**32 + (seed or 0), tf.int64), step]))
        if pad:
            return transform(batch, tf.gather(targets, indices), tf.sequence_mask(size, batch_size, tf.float32))
        return transform(batch, tf.gather(targets, indices))

    options = tf.data.Options()
    options.autotune.enabled = False  # its thread delays the end of `fit` by seconds
    options.experimental_optimization.apply_default_optimizations = False  # each new iterator would wait for them
    options.threading.max_intra_op_parallelism = 1  # the other cores are busy with the step
    if epochs is None or seed is None:  # one plan serves every epoch, and an iterator starts three times as fast
        plan = tf.data.Dataset.from_tensor_slices(plan_epoch(tf.constant(0, tf.int64)))
        plan = plan if epochs is None else plan.repeat().skip(skip_count)
    else:
        plan = epochs.map(skip_autograph(plan_epoch)).unbatch().skip(skip_count)
    # This is `plan.map(gather_batch)` without a handoff between threads, which costs as much as the gather.
    batches = MapDataset(plan, skip_autograph(gather_batch), use_inter_op_parallelism=False)
    x_spec = batches.element_spec[0]
    batch_bytes = batch_size * x_spec.dtype.size * (x_spec.shape[1:].num_elements() or x[0].size)
    return batches.prefetch(min(_PREFETCH_BYTES // batch_bytes + 1, 128)).with_options(options)


def _convert_to_tensor(array: np.ndarray) -> tf.Tensor:
    """Return a tensor on the array's own memory if that is aligned. `tf.constant` would make two copies."""
    array = np.asarray(array)
    if array.ctypes.data % ALIGNMENT or not (array.flags.c_contiguous and array.flags.writeable):
        array, original = allocate_aligned(array.shape, array.dtype), array
        array[...] = original
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
