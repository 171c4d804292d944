from pathlib import Path

import numpy as np
import pytest
from helpers import children

import zoo
from zoo import cli
from zoo.runs import plots
from zoo.system.workers import Worker

MATRIX = (np.eye(2, dtype=int), ["a", "b"])


def test_a_plot_that_fails_is_a_warning_with_its_cause_and_the_others_are_drawn():
    with plots.Plotter() as plotter:
        plotter.draw(Path(), "learning_curves", None, 1)
        plotter.draw(Path(), "confusion_matrix", *MATRIX)
        with pytest.warns(zoo.ZooWarning, match="learning_curves.png: TypeError"):
            assert plotter.finished() == list(Path().iterdir()) == [Path("confusion_matrix.png")]


def test_a_drawing_process_that_dies_is_a_warning():
    with plots.Plotter() as plotter:
        children()[0].kill()
        plotter.draw(Path(), "confusion_matrix", *MATRIX)
        with pytest.warns(zoo.ZooWarning, match="process ended"):
            assert plotter.finished() == []


def fail_to_start(function):
    raise OSError(38, "Function not implemented")


@pytest.mark.parametrize(
    ("worker", "cause"), [(lambda function: Worker("broken:render"), "'broken'"), (fail_to_start, "not implemented")]
)
def test_a_run_without_its_plots_still_has_its_model(worker, cause, monkeypatch, capsys):
    monkeypatch.setattr(plots, "Worker", worker)
    assert cli.main(["train", "quadratic", "--steps", "5", "--run-dir", "run"]) == 0
    assert any(line.startswith("Warning: ") and cause in line for line in capsys.readouterr().err.splitlines())
    assert zoo.load("run")(np.zeros((3, 1))).shape == (3, 1)
