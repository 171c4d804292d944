import csv
import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import children, events, finish, free_ports, is_alive, listening, start, wait_for

import zoo
from zoo.tuning import successive_halving

GRID = ["quadratic", "--strategy", "grid", "--units", "2,4,6,8,10,12,14,16"]


def list_ended_trials(directory="search"):
    path = Path(directory, "search.json")
    return (
        [trial for trial in json.loads(path.read_text())["trials"] if trial["status"] != "running"]
        if path.exists()
        else []
    )


def test_a_search_ranks_on_validation_survives_failures_and_trains_the_best_trial(digits_file):
    Path("poor.toml").write_text("hidden = [8]\nlearning_rate = 1e-6")
    search = zoo.tune(
        "mlp",
        recipe="poor.toml",
        data=digits_file,
        units=[2, 32],
        layers=1,
        learning_rate=[0.01, 1e37],
        epochs=10,
        strategy="grid",
        metric="accuracy",
        verbose=False,
    )
    assert [trial["status"] for trial in search.trials] == ["completed"] * 3 + ["failed"] * 2
    assert "diverged" in search.trials[-1]["reason"]
    assert search.default["hyperparameters"] == {"layers": 1, "learning_rate": 1e-6, "units_1": 8}
    assert search.best["hyperparameters"] == {"layers": 1, "learning_rate": 0.01, "units_1": 32}
    assert search.best["score"] == search.run.metrics["validation"]["accuracy"]
    assert search.gain["value"] == pytest.approx(search.best["score"] - search.default["score"])
    assert 0 < search.gain["interval"][0] < search.gain["value"] < search.gain["interval"][1]

    repeated = zoo.train("mlp", recipe=search.best["recipe"], verbose=False)
    assert repeated.metrics["test"] == search.run.metrics["test"]
    with (search.path / "trials.csv").open() as file:
        assert [int(row["trial"]) for row in csv.DictReader(file)] == [trial["trial"] for trial in search.trials]
    assert (search.path / "search.png").exists()
    trial = search.path / "trials" / f"{search.best['trial']:03}"
    curve = [value for tag, _, _, value in events(trial) if tag == "trial/val_accuracy"]
    assert len(curve) >= 5
    assert curve[-1] == pytest.approx(search.best["score"], abs=0.011)
    assert sum(path.stat().st_size for path in trial.rglob("*") if path.is_file()) < 20_000
    assert not children()


@pytest.mark.slow
def test_imbalanced_classes_rank_by_balanced_accuracy_and_seeds_are_averaged(capsys):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    data = (x, (x[:, 0] + 0.7 * rng.normal(size=3000) > 2.2).astype(int))
    options = {"data": data, "search": {"class_weights": ["none", "balanced"]}, "steps": 100, "jobs": 1}
    search = zoo.tune("softmax", **options)
    assert "ranked by balanced accuracy" in capsys.readouterr().err
    assert (search.metric, search.best["hyperparameters"]) == ("balanced_accuracy", {"class_weights": "balanced"})
    assert search.best["score"] == pytest.approx(search.run.metrics["validation"]["balanced_accuracy"])

    averaged = zoo.tune("softmax", seeds=2, metric="loss", verbose=False, **options)
    assert averaged.best["hyperparameters"]["class_weights"] == "none"
    assert 0 < abs(averaged.best["score"] / averaged.run.metrics["validation"]["loss"] - 1) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("untuned_rate", "searched_rates"), [(1e-5, "3e-3:3e-2"), (0.02, "1e-6:1e-5")])
def test_only_a_trial_that_leads_the_untuned_recipe_gets_the_full_length(
    digits_file, monkeypatch, untuned_rate, searched_rates
):
    monkeypatch.setattr(successive_halving, "_MIN_INPUT_VALUES", 0)
    Path("base.toml").write_text(f"learning_rate = {untuned_rate}\nsteps = 200")
    options = {"recipe": "base.toml", "data": digits_file, "trials": 3, "jobs": 1, "verbose": False}
    search, is_improved = zoo.tune("softmax", learning_rate=searched_rates, **options), untuned_rate < 1e-3
    assert sorted(trial["steps"] for trial in search.trials) == [50, 50, 200 if is_improved else 50, 200]
    assert (search.default["steps"], search.best["trial"] != 0) == (200, is_improved)
    assert (search.gain["interval"][0] > 0) == is_improved
    assert [path.name for path in search.path.glob("best*")] == ["best"]
    assert search.best["score"] == search.run.metrics["validation"][search.metric]


def test_if_all_trials_fail_the_cause_is_given():
    with pytest.raises(zoo.RunError, match=r"All 2 trials failed.*diverged"):
        zoo.tune("quadratic", recipe="tutorial", learning_rate=[1000, 2000], jobs=1, verbose=False)


def test_a_time_budget_ends_a_search_that_would_never_end():
    with pytest.raises(zoo.RunError, match="No trial ended within"):
        zoo.tune("quadratic", steps=10**8, minutes=0.02, verbose=False)
    assert not children()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals")
@pytest.mark.slow
def test_a_killed_search_leaves_no_process_and_keeps_every_finished_trial():
    process = start("tune", *GRID, "--run-dir", "search", "--jobs", 2)
    wait_for(list_ended_trials, process)
    assert listening(process) == []
    workers = psutil.Process(process.pid).children(recursive=True)
    assert len(children(process)) == 2
    process.kill()
    assert "Warning" not in finish(process, -9)[1]
    wait_for(lambda: not any(map(is_alive, workers)))

    first = list_ended_trials()
    process = start("tune", "--resume", "search", "--jobs", 1)
    wait_for(lambda: len(list_ended_trials()) > len(first), process)
    count = len(list_ended_trials())
    children(process)[0].kill()  # as the system does when memory runs out
    wait_for(lambda: len(list_ended_trials()) > count, process)
    process.send_signal(signal.SIGINT)
    assert "tune --resume search" in finish(process, 130)[1]

    result = json.loads(finish(start("tune", "--resume", "search", "--json"))[0])
    assert sorted(trial["hyperparameters"]["units_1"] for trial in result["trials"] if trial["trial"]) == list(
        range(2, 17, 2)
    )
    assert {(trial["trial"], trial["seconds"]) for trial in first} <= {
        (trial["trial"], trial["seconds"]) for trial in result["trials"]
    }
    assert ["memory" in trial["reason"] for trial in result["trials"] if trial["status"] == "failed"] == [True]


@pytest.mark.slow
def test_machines_share_a_search_and_a_dead_workers_trial_is_run_again():
    (port,) = free_ports(1)
    shared = {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": str(port), "ZOO_CLUSTER_TIMEOUT": "21"}

    def start_tuner(name, *arguments):
        return start(
            "tune", *GRID, "--run-dir", name, "--jobs", 1, "--json", *arguments, KERASTUNER_TUNER_ID=name, **shared
        )

    chief, killed, mismatched = start_tuner("chief"), start_tuner("tuner0"), start_tuner("tuner9", "--seed", 1)
    wait_for(lambda: list_ended_trials("chief"), chief, killed)
    assert [address.ip.removeprefix("::ffff:") for address in listening(chief)] == ["127.0.0.1"]
    count = len(list_ended_trials("chief"))
    wait_for(lambda: len(list_ended_trials("chief")) > count, chief, killed)
    time.sleep(0.15)  # into its next trial
    killed.kill()
    survivor = start_tuner("tuner1")
    assert "tuner9 differs from the chief in seed" in finish(mismatched, 2)[1]
    output, errors = finish(chief)
    finish(survivor)
    assert "Lost tuner0" in errors
    assert [trial["status"] for trial in json.loads(output)["trials"]] == ["completed"] * 9
    assert sorted(path.name for path in Path().iterdir()) == ["chief"]
