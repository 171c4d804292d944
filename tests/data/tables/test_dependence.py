"""One subject's rows and later dates do not cross the split, and ordinary tables are still split at random."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from zoo.errors import InputError

DAYS = [datetime.date(2021, 1, 1) + datetime.timedelta(day) for day in range(400)]


def create_visits(name, seed=0):
    """Sixty subjects with five rows each. A subject's label is random, and `height` identifies the subject."""
    rng, subjects = np.random.default_rng(seed), np.repeat(np.arange(60), 5)
    columns = {
        name: [f"s{subject}" for subject in subjects],
        "height": (150 + np.arange(60) / 2)[subjects],
        "pulse": rng.normal(70, 10, 60)[subjects] + rng.normal(size=300),
        "age": rng.integers(20, 80, 60)[subjects],
        "label": rng.choice(["yes", "no"], 60)[subjects],
    }
    return pl.DataFrame(columns).sample(fraction=1, shuffle=True, seed=seed)


def list_feature_values(dataset, name):
    index = [column.name for column in dataset.schema.columns].index(name)
    start = sum(column.width for column in dataset.schema.columns[:index])
    return [set(split.x[:, start].tolist()) for split in (dataset.train, dataset.validation, dataset.test)]


def is_disjoint(sets):
    return len(set.union(*sets)) == sum(map(len, sets))


@pytest.mark.parametrize("name", ["patient_id", "Subject", "chart", None])
def test_a_subjects_rows_stay_in_one_split(load_dataset, name):
    frame = create_visits(name or "dropped").drop("dropped", strict=False)
    dataset = load_dataset(frame)
    assert is_disjoint(list_feature_values(dataset, "height"))
    assert (len(dataset.test.y), dataset.schema.ignored) == (60, (name,) if name else ())
    assert "stay in one split" in dataset.describe()
    assert not is_disjoint(list_feature_values(load_dataset(frame, split="random"), "height"))


def test_group_names_any_column(load_dataset):
    frame = create_visits("shop").with_columns(label=pl.Series(np.random.default_rng(1).integers(0, 2, 300)))
    assert not is_disjoint(list_feature_values(load_dataset(frame), "height"))
    assert is_disjoint(list_feature_values(load_dataset(frame, group="shop"), "height"))
    with pytest.raises(InputError, match="Did you mean 'shop'"):
        load_dataset(frame, group="shp")


def test_a_category_that_decides_the_target_stays_a_feature(load_dataset):
    rng = np.random.default_rng(0)
    cities = rng.integers(0, 30, 600)
    frame = pl.DataFrame({"city": [f"c{city}" for city in cities], "size": rng.normal(size=600), "y": cities % 2})
    assert load_dataset(frame).schema.list_input_names() == ["city", "size"]


@pytest.mark.parametrize("form", ["dates", "shuffled", "day numbers", "classes", "panel"])
def test_a_drifting_target_is_tested_on_its_latest_rows(load_dataset, form):
    rng = np.random.default_rng(0)
    walk = rng.normal(size=400).cumsum()
    frame = pl.DataFrame({"date": DAYS, "noise": rng.normal(size=400), "y": walk})
    if form == "shuffled":
        frame = frame.sample(fraction=1, shuffle=True, seed=0)
    elif form == "day numbers":
        frame = frame.drop("date").with_row_index("day", 100)
    elif form == "classes":
        frame = frame.with_columns(y=pl.Series(np.sin(np.arange(400) / 9) > 0))
    elif form == "panel":  # at any date, the stores differ more than each one drifts
        frame = pl.concat(
            frame.with_columns(store=pl.lit(f"s{store}"), y=pl.Series(rng.normal(size=400).cumsum() + 1000 * store))
            for store in range(5)
        )
    dataset = load_dataset(frame)
    train, validation, test = list_feature_values(dataset, "day" if form == "day numbers" else "date: days since 1970")
    assert max(train) < min(validation) <= max(validation) < min(test)
    assert len(dataset.test.y) == len(frame) // 5
    assert "latest rows" in dataset.describe()


def test_a_date_without_drift_is_split_at_random_unless_requested(load_dataset):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"sold": DAYS, "size": (size := rng.normal(size=400)), "y": size + rng.normal(size=400)})
    train, _, test = list_feature_values(load_dataset(frame), "sold: days since 1970")
    assert min(test) < max(train)
    train, _, test = list_feature_values(load_dataset(frame, split="ordered"), "sold: days since 1970")
    assert max(train) < min(test)


def test_ordered_arrays_are_split_by_position(load_dataset):
    dataset = load_dataset((np.arange(100.0), np.arange(100) / 2), split="ordered")
    assert dataset.test.y.tolist() == (np.arange(80, 100) / 2).tolist()


@pytest.mark.parametrize("name", ["ts", "saleDate", "Time (s)", "time_sec", "days", "elapsed"])
def test_a_number_named_as_a_time_orders_the_split(load_dataset, name):
    frame = pl.DataFrame({name: np.arange(400) + 0.5, "y": np.random.default_rng(0).normal(size=400).cumsum()})
    if name in ("ts", "saleDate"):  # these are times in any order
        frame = frame.sample(fraction=1, shuffle=True, seed=0)
    train, _, test = list_feature_values(load_dataset(frame), name)
    assert max(train) < min(test)


def test_an_ignored_date_still_orders_the_split(load_dataset):
    walk = np.random.default_rng(0).normal(size=400).cumsum()
    dataset = load_dataset(pl.DataFrame({"date": DAYS, "lag": np.roll(walk, 1), "y": walk}).reverse(), ignore=["date"])
    assert dataset.test.y.tolist() == pytest.approx(walk[:319:-1])


@pytest.mark.parametrize("name", ["country", "store", "store_id"])
def test_a_panel_of_short_series_keeps_its_series_and_is_tested_on_its_latest_years(load_dataset, name):
    rng, series = np.random.default_rng(0), np.repeat(np.arange(30), 15)
    y = rng.normal(size=(30, 15)).cumsum(axis=1) + rng.normal(size=(30, 1)) * 20
    keys = [f"c{key}" for key in series] if name == "country" else series
    dataset = load_dataset(pl.DataFrame({name: keys, "year": np.tile(np.arange(2000, 2015), 30), "y": y.ravel()}))
    train, _, test = list_feature_values(dataset, "year")
    assert max(train) < min(test)
    assert dataset.schema.list_input_names() == [name, "year"]


def test_the_months_of_a_time_series_are_no_subjects(load_dataset):
    months, walk = np.arange(400), np.random.default_rng(0).normal(size=400).cumsum()
    frame = pl.DataFrame({"year": 1990 + months // 12, "month": [f"m{month % 12}" for month in months], "y": walk})
    dataset = load_dataset(frame)
    assert dataset.schema.list_input_names() == ["year", "month"]
    assert "latest rows" in dataset.describe()


@pytest.mark.parametrize("name", ["animal", "customer", "household", "subject"])
def test_a_few_categories_are_no_subjects(load_dataset, name):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({name: rng.choice(list("abcdef"), 300), "size": rng.normal(size=300), "y": rng.random(300)})
    assert load_dataset(frame).schema.list_input_names() == [name, "size"]


def test_a_category_within_another_is_no_subject(load_dataset):
    rng = np.random.default_rng(0)
    cities = rng.integers(0, 20, 400)
    names = {"city": [f"c{city}" for city in cities], "state": [f"s{city // 4}" for city in cities]}
    frame = pl.DataFrame(names | {"size": rng.normal(size=400), "y": rng.normal(0, 9, 20)[cities] + rng.random(400)})
    assert load_dataset(frame).schema.list_input_names() == ["city", "state", "size"]


def test_the_levels_of_an_index_name_subjects_and_times(load_dataset):
    visits = pd.DataFrame(create_visits("patient").to_dict(as_series=False)).set_index("patient")
    assert "each value of patient" in load_dataset(visits).describe()
    index = pd.MultiIndex.from_product([["a", "b"], pd.to_datetime(DAYS)], names=["store", "date"])
    dataset = load_dataset(pd.DataFrame({"y": np.random.default_rng(0).normal(size=800).cumsum()}, index))
    assert dataset.schema.list_input_names() == ["store", "date"]
    assert "latest rows" in dataset.describe()
