import statistics

import pytest

import zoo
from zoo import cli


def test_runs_that_differ_only_in_their_seed_are_grouped(capsys):
    options = {"steps": 5, "verbose": False}
    seeds = zoo.train("quadratic", seeds=2, **options)
    other = zoo.train("quadratic", seed=2, learning_rate=0.5, **options)
    rows = {row["run_dir"]: row for row in zoo.list_runs()}
    errors, group = [run.metrics["test"]["mse"] for run in seeds], rows[str(seeds[0].path)]["seeds"]
    assert (group["seeds"], group["run_dirs"]) == ([0, 1], [str(run.path) for run in seeds])
    assert group["test"]["mse"]["std"] == pytest.approx(statistics.stdev(errors))
    assert "seeds" not in rows[str(other.path)]
    assert cli.main(["runs"]) == 0
    assert f"MSE {statistics.mean(errors):.4g} ± {statistics.stdev(errors):.4g}" in capsys.readouterr().out
