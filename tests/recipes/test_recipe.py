from pathlib import Path

import pytest

from zoo import InputError
from zoo.recipes import recipe


def test_every_built_in_recipe_loads_and_round_trips_through_its_file(network):
    for name in recipe.names(network):
        loaded = recipe.load(network, name)
        Path("copy.toml").write_text(loaded.to_toml(), encoding="utf-8")
        assert recipe.load(network, "copy.toml") == loaded
        assert loaded.description


@pytest.mark.parametrize(
    ("network", "name", "expected"),
    [
        ("softmax", "tutorial", ("normal:1", "constant:0.1", "mean", "sgd", 0.5, 100, None, 1000)),
        ("mlp", "tutorial", ("normal:1", "normal:1", "mean", "adam", 0.01, 100, 15, None)),
        ("cnn", "tutorial", ("truncated_normal:0.1", "constant:0.1", "sum", "adam", 1e-4, 50, None, 2000)),
        ("cnn", "tutorial-short", ("truncated_normal:0.1", "constant:0.1", "mean", "adam", 1e-4, 50, None, 1000)),
        ("quadratic", "tutorial", ("normal:1", "zeros", "mean", "sgd", 0.1, 300, None, 1000)),
    ],
)
def test_tutorials_keep_their_settings_whatever_the_default_recipe_does(network, name, expected):
    loaded = recipe.load(network, name)
    names = ("weights", "biases", "loss_reduction", "optimizer", "learning_rate", "batch_size", "epochs", "steps")
    assert tuple(getattr(loaded, name) for name in names) == expected
    assert (loaded.schedule, loaded.precision, loaded.betas, loaded.epsilon) == (
        "constant",
        "float32",
        (0.9, 0.999),
        1e-8,
    )
    assert (loaded.preprocessing, loaded.whitening) == ("none", False)
    assert not (loaded.label_smoothing or loaded.weight_decay or loaded.distortion or loaded.min_steps)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_a_windows_editor_changes_only_what_it_names(encoding):
    Path("mine.TOML").write_text("# café\r\nsteps = 7\r\nhidden = [5]\r\n", encoding=encoding, newline="")
    loaded = recipe.load("mlp", "mine.TOML")
    assert (loaded.name, loaded.steps, loaded.epochs, loaded.hidden) == ("mine", 7, None, (5,))
    assert loaded.learning_rate == recipe.load("mlp").learning_rate


def test_a_data_path_in_a_file_is_relative_to_that_file():
    Path("project").mkdir()
    Path("project/mine.toml").write_text('data = "table.csv"')
    assert recipe.load("mlp", "project/mine.toml").data == str(Path("project/table.csv").resolve())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rte = 1", "Did you mean 'learning_rate'"),
        ("[distortion]\nshfit = 1", "Did you mean 'shift'"),
        ('optimizer = "adamm"', "Did you mean 'adam'"),
        ('weights = "normal:"', "Did you mean 'normal:0.1'"),
        ('weights = "normal:wide"', "normal:wide"),
        ('weights = "normal:nan"', "normal:nan"),
        ("dropout = 1.0", "dropout cannot be 1.0"),
        ("learning_rate = nan", "learning_rate cannot be nan"),
        ("hidden = []", "hidden cannot be"),
        ("epochs = 1\nsteps = 1", "either epochs or steps"),
        ("filters = [8]", "no 'filters' setting"),
        ('network = "cnn"', "a recipe for 'cnn'"),
        ("dropout = 0,5", "not valid TOML"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(text, message):
    Path("bad.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        recipe.load("mlp", "bad.toml")


def test_the_recipe_file_of_an_earlier_run_gains_nothing_from_todays_default():
    loaded = recipe.load("compact", Path(__file__).parents[1] / "stored/format-1/finished/recipe.toml")
    assert (loaded.preprocessing, loaded.whitening, loaded.frozen, loaded.calibrate) == ("none", False, (), False)


def test_every_recipe_calibrates_but_the_tutorials(network):
    for name in recipe.names(network):
        assert recipe.load(network, name).calibrate != name.startswith("tutorial")
