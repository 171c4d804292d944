"""Version 0.1.0 made these runs on synthetic data, which today is split and read otherwise.

The table has repeated rows, a column of years, dates, an outlier, heights such as 5'10, and the labels Ash, ash and
NA. Some images are duplicates. The search's target is a column named `class`, which was taken for amounts.
"""

import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT

import zoo
from zoo.runs import data_files

RUNS = {"table-run": "table.csv", "pictures-run": "pictures", "search/best": "prices.csv"}


@pytest.fixture(autouse=True)
def copy_stored_runs(tmp_path):
    shutil.copytree(ROOT / "tests/stored/format-1/own-data", tmp_path, dirs_exist_ok=True)


def read_json(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize("run", RUNS)
def test_a_run_evaluates_to_its_stored_metrics_and_predicts_the_same(run):
    expected = read_json(f"{run}/metrics.json")["test"]
    for metrics in (zoo.evaluate(run), zoo.evaluate(run, RUNS[run])):
        assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    actual = [row.get("confidence", row.get("value")) for row in zoo.predict(run, RUNS[run])]
    assert actual == pytest.approx(read_json("answers.json")[run], rel=1e-4)


@pytest.mark.parametrize("run", ["table-run", "pictures-run"])
def test_an_unfinished_run_continues_with_its_old_splits_and_features(run):
    before, expected = read_json(f"{run}/run.json")["fingerprint"], read_json(f"{run}/metrics.json")["test"]
    for name in ("metrics.json", "model.keras", "history.csv"):
        Path(run, name).unlink()
    assert zoo.train(resume=run, verbose=False).metrics["test"]["examples"] == expected["examples"]
    assert read_json(f"{run}/run.json")["fingerprint"] == before
    assert zoo.evaluate(run)["examples"] == expected["examples"]


def test_an_unfinished_search_continues_with_its_old_splits_and_features():
    columns, state = data_files.read_schema(Path("search/best")).columns, read_json("search/search.json")
    shutil.rmtree("search/best")
    state |= {"trials": state["trials"][:1], "events": state["events"][:2], "over": False}
    Path("search/search.json").write_text(json.dumps(state))
    search = zoo.tune(resume="search", verbose=False)
    assert len(search.trials) == 3  # with the untuned recipe
    assert data_files.read_schema(Path("search/best")).columns == columns
    assert zoo.evaluate("search/best")["mse"] == pytest.approx(search.run.metrics["test"]["mse"], rel=1e-4)


def test_changed_data_is_still_refused():
    Path("table.csv").write_text(Path("table.csv").read_text().replace("9000.5", "9.5"))
    with pytest.raises(zoo.InputError, match="has changed"):
        zoo.evaluate("table-run")


def test_a_finished_search_opens_as_it_is_and_takes_more_trials():
    before, old = Path("search/search.json").read_bytes(), read_json("search/search.json")["trials"]
    opened = zoo.tune(resume="search", verbose=False)
    assert (opened.best["score"], opened.default) == (old[0]["score"], None)
    assert Path("search/search.json").read_bytes() == before

    search = zoo.tune(resume="search", trials=4, verbose=False)
    tuned = sorted((trial for trial in search.trials if trial["trial"]), key=lambda trial: trial["trial"])
    assert [trial["hyperparameters"] for trial in tuned[:2]] == [trial["hyperparameters"] for trial in old]
    assert len({str(trial["hyperparameters"]) for trial in tuned}) == 4
    assert search.run.metrics["validation"]["mse"] <= search.default["score"]
    assert opened.run.metrics in [read_json(path) for path in Path("search").glob("best*/metrics.json")]
