"""No copy of a training example is scored, and no example goes unscored for resembling one."""

import numpy as np
import polars as pl
import pytest

from zoo.data import Split, encode_new_examples, read, split
from zoo.errors import InputError


def load(source, **options):
    return split(read(source, **options), seed=0, validation_fraction=0.15, test_fraction=0.2)


def create_shift_table(count, seed, first_id=None):
    """A table with only 12 different rows."""
    rng = np.random.default_rng(seed)
    values = {"shift": ["day", "night"], "line": ["x", "y", "z"], "label": ["late", "punctual"]}
    frame = pl.DataFrame({name: rng.choice(choices, count) for name, choices in values.items()})
    return frame if first_id is None else frame.with_row_index("id", first_id)


def count_scored_rows(data, frame):
    return len(encode_new_examples(data.schema, read(frame, schema=data.schema), data.get_training_hashes()).y)


@pytest.mark.parametrize("shape", [(5,), (4, 4)], ids=["rows", "images"])
def test_duplicates_stay_in_one_split_and_are_counted(shape):
    x, y = np.random.default_rng(0).random((100, *shape)), np.arange(100) % 2
    data = load((np.concatenate([x, x, x]), np.tile(y, 3)))
    actual = [{example.tobytes() for example in part.x} for part in (data.train, data.validation, data.test)]
    assert [len(part) for part in actual] == [65, 15, 20] and len(set.union(*actual)) == 100
    assert "200 repeated examples" in data.describe()


def test_a_provided_test_split_loses_its_duplicates_of_training_examples():
    x, y = np.random.default_rng(0).random((60, 4, 4)), np.arange(60) % 2
    assert len(load(((x[:40], y[:40]), (x[30:], y[30:]))).test.y) == 20
    with pytest.raises(InputError, match="every test example"):
        load(((x, y), (x, y)))


def test_rows_that_merely_coincide_are_dealt_one_by_one():
    data = load(create_shift_table(400, 0))
    assert len(data.test.y) == 80 and "repeated" not in data.describe()


@pytest.mark.parametrize(("trained_ids", "new_ids"), [(None, None), (1, 1000), (1, 1), (1, None)])
def test_new_rows_that_equal_training_rows_are_all_scored(trained_ids, new_ids):
    assert count_scored_rows(load(create_shift_table(400, 0, trained_ids)), create_shift_table(300, 1, new_ids)) == 300


@pytest.mark.parametrize("first_id", [None, 1])
def test_the_training_rows_are_known_in_a_longer_or_a_shuffled_file(first_id):
    frame = create_shift_table(500, 0, first_id)
    data = load(frame[:400])
    assert count_scored_rows(data, frame) == 80 + 100
    assert count_scored_rows(data, frame[:400].reverse()) == 80


def test_ids_tell_the_training_rows_in_any_part_of_the_file():
    frame = create_shift_table(400, 0, 1)
    data = load(frame)
    assert count_scored_rows(data, frame[::2]) + count_scored_rows(data, frame[1::2]) == 80


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_rounded_copy_of_the_training_rows_is_recognized(has_ids):
    def create_frame(seed):
        rng = np.random.default_rng(seed)
        frame = pl.DataFrame(
            {"a": rng.normal(500, 200, 200), "b": rng.normal(50, 20, 200), "y": rng.integers(0, 2, 200)}
        )
        return frame.with_row_index("id", 1) if has_ids else frame

    dataset = load(create_frame(0))
    rows = Split(*map(np.concatenate, zip(dataset.train, dataset.validation, strict=True)))
    for seed, expected_count in ((0, 40), (1, 200)):  # the other file has the same IDs, for other rows
        source = read(create_frame(seed).with_columns(pl.col("a", "b").round(0)), schema=dataset.schema)
        new = encode_new_examples(
            dataset.schema, source, dataset.get_training_hashes(), None, None if has_ids else rows
        )
        assert len(new.y) == expected_count


def test_a_rounded_copy_is_recognized_despite_missing_values_and_unchanged_rows():
    values = np.random.default_rng(0).normal(500, 200, (200, 3))
    values[:5], values[5:45, 0] = values[:5].round(1), np.nan
    dataset = load(pl.DataFrame(values, ["a", "b", "y"]))
    rows = Split(*map(np.concatenate, zip(dataset.train, dataset.validation, strict=True)))
    source = read(pl.DataFrame(values.round(1), ["a", "b", "y"]), schema=dataset.schema)
    assert len(encode_new_examples(dataset.schema, source, dataset.get_training_hashes(), None, rows).y) == 40
