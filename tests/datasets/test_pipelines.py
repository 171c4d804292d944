import itertools

import numpy as np
import pytest
import tensorflow as tf

import zoo
from zoo import datasets

X, Y = np.arange(23, dtype=np.float32)[:, None], np.arange(23, dtype=np.int32)


def list_labels(batches):
    return [batch[1].numpy().tolist() for batch in batches]


def test_load_gives_finite_batches_of_floats(mnist):
    train, validation, test = datasets.load("mnist", batch_size=300)
    assert [len(split) for split in (train, validation, test)] == [184, 17, 34]
    x, y = (np.concatenate(parts) for parts in zip(*test.as_numpy_iterator(), strict=True))
    np.testing.assert_allclose(x, mnist.test.x / 255, rtol=1e-6)
    assert (x.dtype, y.tolist()) == (np.float32, mnist.test.y.tolist())


def test_load_takes_a_table_and_refuses_a_bad_batch_size(tmp_path):
    (tmp_path / "t.csv").write_text("size,kind\n" + "".join(f"{row / 7},{'ab'[row % 2]}\n" for row in range(100)))
    assert [sum(map(len, list_labels(split))) for split in datasets.load("t.csv", 16, target="kind")] == [65, 15, 20]
    with pytest.raises(zoo.InputError, match="batch_size"):
        datasets.load("t.csv", 0, target="kind")


def test_load_gives_a_large_target_in_its_own_units(tmp_path):
    rows = "".join(f"{row / 7},{1.7e9 + 13 * row + 0.5}\n" for row in range(100))
    (tmp_path / "t.csv").write_text(f"size,time\n{rows}")
    targets = [y for split in datasets.load("t.csv", target="time") for batch in list_labels(split) for y in batch]
    assert sorted(targets) == [1.7e9 + 13 * row + 0.5 for row in range(100)]


def test_arrays_of_different_lengths_are_rejected():
    with pytest.raises(zoo.InputError, match="23 and 30"):
        datasets.shuffled(X, np.arange(30), 5)


def test_each_pass_has_every_example_once_in_an_order_of_the_seed_and_the_epoch():
    def list_epochs(seed):
        batches = datasets.shuffled(X, Y, 5, seed)
        return [list_labels(batches), list_labels(batches)]

    first, second = list_epochs(0)
    assert [len(batch) for batch in first] == [5, 5, 5, 5, 3]
    assert sorted(itertools.chain(*first)) == sorted(itertools.chain(*second)) == list(range(23))
    assert first != second
    assert list_epochs(0) == [first, second]
    assert list_epochs(2**32 - 1)[0] not in (first, second)
    assert list_labels(datasets.repeated(X, Y, 5, first_step=3).take(7)) == [*first[3:], *second]


@pytest.mark.parametrize("batch_size", [5, 6])
def test_repeated_batches_declare_an_infinite_cardinality(batch_size):
    assert datasets.repeated(X, Y, batch_size).cardinality() == tf.data.INFINITE_CARDINALITY


def test_a_short_batch_is_padded_with_examples_of_weight_zero():
    *_, (_, y, weights) = datasets.repeated(X, Y, 5, seed=None, pad=True).take(5)
    assert (y.numpy().tolist(), weights.numpy().tolist()) == ([20, 21, 22, 0, 1], [1, 1, 1, 0, 0])


def test_augmentation_moves_digits_within_its_limits_and_follows_from_the_step(mnist):
    def load_images(augmentation, first_step=0):
        batches = datasets.repeated(mnist.train.x[:300], mnist.train.y[:300], 50, 0, augmentation, first_step)
        return np.concatenate([x for x, _ in batches.take(6 - first_step)])

    plain, moved = load_images(None), load_images(datasets.RandomAffine(shift=2))
    centres = [(x.sum(axis=(1, 3)) * np.arange(28)).sum(axis=1) / x.sum(axis=(1, 2, 3)) for x in (plain, moved)]
    shifts = centres[1] - centres[0]
    assert -2.3 < shifts.min() < -1.7 < 1.7 < shifts.max() < 2.3
    np.testing.assert_array_equal(load_images(datasets.RandomAffine(shift=2), first_step=3), moved[150:])


def test_flipping_mirrors_about_half_and_scaling_keeps_the_centre():
    images = np.tile(np.random.default_rng(0).random((1, 5, 7, 3), np.float32), (100, 1, 1, 1))
    flipped = datasets.RandomAffine(flip=True)(tf.constant(images), (1, 2)).numpy()
    mirrored = np.isclose(flipped, images[:, :, ::-1]).all(axis=(1, 2, 3))
    assert 35 < mirrored.sum() < 65
    np.testing.assert_allclose(flipped[~mirrored], images[~mirrored])
    scaled = datasets.RandomAffine(scale=0.3, shear=0.3)(tf.constant(images), (1, 2)).numpy()
    np.testing.assert_allclose(scaled[:, 2, 3], images[:, 2, 3], atol=1e-5)
    assert not np.allclose(scaled, images)


def test_jitter_moves_its_share_of_the_batches_by_up_to_a_pixel():
    images = np.zeros((2, 5, 5, 3), np.uint8)
    images[:, 2, 2] = (1, 2, 3)
    moved = np.array([datasets.RandomJitter(0.5)(tf.constant(images), (0, step)) for step in range(300)])
    positions = [tuple(np.argwhere(batch[0, ..., 0])[0]) for batch in moved]
    assert set(positions) == set(itertools.product((1, 2, 3), repeat=2))
    assert positions.count((2, 2)) / 300 == pytest.approx(0.5 + 0.5 / 9, abs=0.08)
    assert (moved.sum(axis=(2, 3)) == (1, 2, 3)).all()
