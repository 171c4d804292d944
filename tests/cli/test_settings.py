import json
import typing
from pathlib import Path

import keras
import pytest
from PIL import Image

import zoo
from zoo import cli, data, runs
from zoo.models.spec import create_default_spec
from zoo.recipes import recipe, settings
from zoo.training import compilation
from zoo.training.plan import TrainingPlan


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3", 3),
        ("1e-3", 0.001),
        (".5", 0.5),
        ("True", True),
        ("[1, 2]", [1, 2]),
        ("1,2", [1, 2]),
        ("normal:1", "normal:1"),
    ],
)
def test_a_value_is_toml_or_a_bare_word(text, value):
    assert settings.parse(text) == value


def test_set_reaches_settings_tables_and_arguments_and_the_header_names_what_shapes_the_loss(digits_file, capsys):
    pairs = "optimizer=RMSprop momentum=0.5 activation=tanh examples=50 distortion.shift=1 label-smoothing=0.2 name=12"
    words = ["train", "mlp", "--data", str(digits_file), "--steps", "3", "--run-dir", "run", "--set", *pairs.split()]
    assert cli.main(words) == 0
    header = capsys.readouterr().err
    assert all(part in header for part in ("50 train,", "momentum 0.5", "label smoothing of 0.2", "augmented"))
    stored = runs.read_manifest(Path("run")).recipe
    assert (stored.optimizer, stored.distortion.shift, stored.name) == ("rmsprop", 1, "12")
    assert zoo.load("run").get_layer("mlp").get_layer("hidden_1").activation is keras.activations.tanh
    assert zoo.evaluate("run")["loss"] == json.loads(Path("run/metrics.json").read_text())["test"]["loss"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--optimizer sgd", "--set optimizer=VALUE"),
        ("--width 3", "--set NAME=VALUE"),
        ("--set optimiser=sgd", "Did you mean 'optimizer'"),
        ("--set activation=tan", "Did you mean 'tanh'"),
        ("--set epochs", "NAME=VALUE"),
        ("--epochs 1 --set epochs=2", "given twice"),
        ("--set optimizer=adagrad momentum=0.9", "adagrad has no momentum"),
        ("--set examples=3", "from 10 to 55,000"),
    ],
)
def test_an_invalid_setting_gets_a_hint(words, message, capsys):
    assert cli.main(["train", "mlp", *words.split()]) == 2
    assert message in capsys.readouterr().err


def test_every_optimizer_of_keras_is_offered_with_its_momentum(mnist):
    names = set(typing.get_args(recipe.Optimizer))
    classes = [
        value
        for value in vars(keras.optimizers).values()
        if isinstance(value, type) and issubclass(value, keras.Optimizer)
    ]
    assert {value.__name__.lower() for value in classes if not value.__name__.endswith("Optimizer")} == names
    for name in names - set(recipe.WITHOUT_MOMENTUM):
        changed = recipe.load("mlp").changed(optimizer=name, momentum=0.25)
        config = compilation.create_optimizer(
            TrainingPlan(changed, mnist, create_default_spec(mnist.schema))
        ).get_config()
        assert config.get("momentum", config.get("beta_1")) == 0.25


def test_fewer_examples_keep_the_classes_in_proportion_and_nest(mnist):
    few, more = (data.subsample_training_split(mnist, count, seed=0).train for count in (20, 1000))
    assert set(few.y) == set(range(10))
    assert set(few.compute_hashes()) < set(more.compute_hashes())
    assert all(abs((more.y == digit).mean() - (mnist.train.y == digit).mean()) < 0.002 for digit in range(10))


def test_runs_are_plotted_over_each_other(trained, capsys):
    directory = trained("softmax").path.parent
    trained("quadratic")
    assert cli.main(["runs", str(directory), "--plot", "runs.png"]) == 0
    assert Image.open("runs.png").width == 1000
    assert cli.main(["runs", str(directory), "--plot", "runs.png"]) == 2
    assert "--overwrite" in capsys.readouterr().err
