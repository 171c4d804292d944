"""A large value stays large, a trend continues, and predictions say when a value is out of range."""

import csv
import datetime
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import zoo
from zoo import cli
from zoo.inference import predict


@pytest.fixture(scope="module")
def payments(tmp_path_factory):
    amounts = np.random.default_rng(0).lognormal(4, 1, 400).round(2)
    frame = pl.DataFrame({"amount": amounts, "label": np.where(amounts > 150, "+", "-")})
    return zoo.train("mlp", data=frame, steps=150, run_dir=tmp_path_factory.mktemp("run"), verbose=False)


def test_a_huge_value_stays_huge_and_is_flagged(payments):
    small, huge = zoo.predict(payments, pl.DataFrame({"amount": [20.0, 1e6]}))
    assert (small["label"], small["unsure"], "out_of_range" in small) == ("-", False, False)
    assert (huge["label"], huge["unsure"], huge["out_of_range"]) == ("+", True, ["amount"])


def test_predictions_are_the_same_in_blocks_and_in_every_output(payments, monkeypatch, capsys):
    Path("new.csv").write_text("amount\n" + "20\n300\n?\n1000000\n" * 5)
    expected = zoo.predict(payments, "new.csv")
    assert [prediction["label"] for prediction in expected[:4]] == ["-", "+", None, "+"]
    monkeypatch.setattr(predict, "_BLOCK_VALUES", 3 * 16)
    monkeypatch.setattr(predict, "_MAX_DICT_ENTRIES", 0)
    assert dict(zoo.predict(payments, "new.csv")[17]["probabilities"]) == pytest.approx(
        expected[17]["probabilities"], abs=2e-6
    )
    assert cli.main(["predict", str(payments.path), "new.csv", "--json", "--output", "out.csv"]) == 0
    with Path("out.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row, streamed, prediction in zip(rows, json.loads(capsys.readouterr().out), expected, strict=True):
        assert streamed.keys() == prediction.keys()
        assert (row["label"] or None) == streamed["label"] == prediction["label"]
        assert row["out_of_range"] == "".join(prediction.get("out_of_range", ()))


def test_the_baseline_of_other_data_comes_from_the_training_labels(payments):
    scores = zoo.evaluate(payments, pl.DataFrame({"amount": [200.5, 300.5, 400.5, 20.5], "label": list("+++-")}))
    assert scores["baseline"] == {"guess": "-", "accuracy": 0.25}


def test_a_trend_continues_in_the_run_and_in_its_saved_model():
    weeks = np.arange(208)
    sales = 1000 + 10 * weeks + np.random.default_rng(0).normal(0, 15, 208)
    dates = [datetime.date(2020, 1, 5) + datetime.timedelta(weeks=week) for week in weeks.tolist()]
    frame = pl.DataFrame({"date": dates, "sales": sales})
    run = zoo.train("mlp", data=frame[:156], target="sales", steps=200, verbose=False)
    assert run.metrics["test"]["r2"] > 0.8
    values = [prediction["value"] for prediction in zoo.predict(run.path, frame[156:])]
    assert 1 - np.mean((values - sales[156:]) ** 2) / sales[156:].var() > 0.8


def test_an_outlier_in_training_does_not_ruin_a_linear_model():
    x = np.random.default_rng(0).normal(size=(300, 1))
    y = (x[:, 0] > 0).astype(int)
    x[::50] = 1e9
    assert zoo.train("softmax", data=(x, y), steps=100, verbose=False).metrics["test"]["accuracy"] > 0.9


def test_running_out_of_memory_is_one_line(monkeypatch, capsys):
    monkeypatch.setattr(predict, "read_inputs", lambda *arguments: np.empty(2**60, np.uint8))
    assert cli.main(["predict", "compact", "any.png"]) == 1
    assert capsys.readouterr().err.startswith("Error: Out of memory")
