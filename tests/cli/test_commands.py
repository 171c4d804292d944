import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, finish, start

from zoo import cli
from zoo.cli.text import printable
from zoo.recipes import catalog


@pytest.mark.slow
def test_train_py_prints_one_json_document_and_no_noise():
    command = [sys.executable, ROOT / "train.py", "quadratic", "--json"]
    environment = os.environ | {"KERAS_BACKEND": "jax"}  # meant for the user's other programs
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    result = json.loads(process.stdout)
    assert result == json.loads(Path(result["run_dir"], "metrics.json").read_text()) | {"run_dir": result["run_dir"]}
    assert process.stderr.startswith("Training quadratic")
    assert "step 1,000/1,000" in process.stderr
    assert not any(noise in process.stderr for noise in ("oneDNN", "WARNING", "Warning", "cuda", "\x1b", "\r"))


def test_the_result_has_the_weights_the_score_and_the_tensorboard_command(capsys):
    assert cli.main(["train", "quadratic", "--steps", "5", "--run-dir", "my run"]) == 0
    output, progress = capsys.readouterr()
    assert all(part in output for part in ("hidden_1/kernel", "Test         MSE", "tensorboard --logdir"))
    assert "hidden_1  Dense" in progress


INVALID_COMMANDS = [
    ("train", "Name a network"),
    ("train mpl", "Did you mean 'mlp'"),
    ("train mlp --recipe tutorail", "Did you mean 'tutorial'"),
    ("train mlp --epoch 3", "Did you mean '--epochs'"),
    ("train mlp --data minst", "Did you mean 'mnist'"),
    ("train mlp --dropout 1.5", "dropout cannot be 1.5"),
    ("train mlp --batch-size 0", "batch_size cannot be 0"),
    ("train mlp --hidden a,b", "--hidden"),
    ("train mlp --epochs 1 --steps 1", "either epochs or steps"),
    ("train mlp --seed 1 --seeds 2", "--seeds cannot be combined"),
    ("train softmax --hidden 8", "no 'hidden' setting"),
    ("train mlp --hidden 1000000,1000000", "GB of memory"),
    ("train cnn --data quadratic", "cannot take"),
    ("train quadratic --run-dir ../file/run", "Cannot create"),
    ("train --resume nowhere", "not a run"),
    ("train mlp --resume nowhere", "Leave out mlp"),
    ("tune softmax --units 8,16", "no hidden layers"),
    ("tune mlp --dropout 0.5:0.1", "empty range"),
    ("tune mlp --dropout 0:1", "dropout cannot be 1.0"),
    ("tune mlp --units ,", "--units takes whole numbers"),
    ("tune mlp --layers 0,1", "--layers must be"),
    ("tune mlp --units 1000000,2000000", "GB of memory"),
    ("tune mlp --strategy hyperband --units 8,16", "--strategy grid"),
    ("train mlp --data=", "name is empty"),
    ("export compact --format onnx --output ..", "holds other files"),
    ("tune mlp --search batch_size", "NAME=SPACE"),
    ("tune mlp --search bach_size=8,16", "Did you mean 'batch_size'"),
    ("tune mlp --search seed=1,2", "cannot be searched"),
    ("tune mlp --search optimizer=adam,sdg", "Did you mean 'sgd'"),
    ("tune mlp --search batch_size=8,16 --batch-size 8", "given twice"),
    ("tune mlp --trials 0", "trials cannot be 0"),
    ("tune mlp --strategy gird", "Did you mean 'grid'"),
    ("evaluate nowhere", "not a run"),
    ("predict compact nothing.png", "does not exist"),
    ("export compact --format onx --output x", "Did you mean 'onnx'"),
]


@pytest.fixture
def empty_directory(monkeypatch):
    Path("file").touch()
    Path("empty").mkdir()
    monkeypatch.chdir("empty")


@pytest.mark.usefixtures("empty_directory")
@pytest.mark.parametrize(("words", "message"), INVALID_COMMANDS)
def test_bad_input_is_refused_with_nothing_written(words, message, capsys):
    assert cli.main(words.split()) == 2
    output, errors = capsys.readouterr()
    assert message in errors
    assert not output
    assert not list(Path().iterdir())


@pytest.mark.usefixtures("empty_directory")
def test_input_errors_listings_and_help_load_no_tensorflow(trained):
    commands = [(words.split(), 2) for words, _ in INVALID_COMMANDS]
    commands += [(["list"], 0), (["runs", str(trained("softmax").path)], 0)]
    check = f"""
import sys
sys.modules["tensorflow"] = None
from zoo.cli import main
for words, status in {commands!r}:
    assert main(words) == status, words
"""
    assert "--learning-rate" in finish(start("train", "--help", before=check))[0]


def test_list_shows_every_network_and_recipe(capsys):
    assert cli.main(["list"]) == 0
    output = capsys.readouterr().out
    assert all(name in output for name in (*catalog.NETWORKS, "tutorial-short", "accurate", "fashion-mnist"))


def test_seeds_report_their_mean_spread_and_range(capsys):
    assert cli.main(["train", "quadratic", "--steps", "20", "--seeds", "3", "--run-dir", "all", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    errors = [run["test"]["mse"] for run in result["runs"]]
    expected = {
        "mean": statistics.mean(errors),
        "std": statistics.stdev(errors),
        "min": min(errors),
        "max": max(errors),
    }
    assert result["summary"]["test"]["mse"] == pytest.approx(expected)
    assert [run["seed"] for run in result["runs"]] == [0, 1, 2]

    Path("all/seed-1/metrics.json").unlink()
    assert cli.main(["train", "--resume", "all"]) == 0
    assert f"mean {expected['mean']:.4g}" in capsys.readouterr().out


def test_runs_shows_the_settings_that_differ_and_survives_a_damaged_run(trained, capsys):
    for name in ("a", "b", "c"):
        shutil.copytree(trained("softmax").path, f"logs/{name}")
    manifest = Path("logs/b/run.json")
    manifest.write_text(manifest.read_text().replace('"batch_size": 32', '"batch_size": 64'))
    Path("logs/c/metrics.json").write_text("{")
    assert cli.main(["runs"]) == 0
    _, first, second, third = capsys.readouterr().out.splitlines()
    assert (first.split()[-1], second.split()[-1]) == ("batch_size=32", "batch_size=64")
    assert f"{trained('softmax').metrics['test']['accuracy']:.2%}" in first
    assert "damaged" in third


def test_a_users_text_cannot_command_the_terminal():
    assert printable("é [red]\x1b[2J\n") == "é [red]\\x1b[2J\\n"
