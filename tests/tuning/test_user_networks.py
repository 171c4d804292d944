import shutil
import threading
from pathlib import Path

import keras
import keras_tuner
import pytest
from helpers import ROOT, finish, run_json, start

import zoo
from zoo import runs


class Stack(keras_tuner.HyperModel):
    def build(self, hp):
        model = keras.Sequential([keras.layers.Flatten()])
        for index in range(hp.Int("depth", 1, 2)):
            model.add(keras.layers.Dense(hp.Choice(f"units_{index}", [4, 32]), "relu"))
        model.add(keras.layers.Dense(10))
        model.compile(keras.optimizers.RMSprop(hp.Float("lr", 1e-3, 1e-2, sampling="log")))
        return model

    def fit(self, hp, model, *args, **kwargs):
        return model.fit(*args, batch_size=hp.Choice("batch", [16, 64]), **kwargs)


def create_definition(form):
    """These are local, and so as impossible for a worker to import as those of a script or a notebook."""

    class Small(keras.Model):
        def __init__(self, width=1):
            super().__init__()
            self.stack = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(width), keras.layers.Dense(10)])

        def call(self, x):
            return self.stack(x)

    if form == "hypermodel":
        return Stack(), {}
    if form == "model":
        return Small(width=8), {"learning_rate": [0.01, 0.02]}
    return Small if form == "class" else lambda width=1: Small(width), {"search": {"width": [16, 32]}}


@pytest.mark.slow
@pytest.mark.parametrize("form", ["class", "function", "model", "hypermodel"])
def test_a_network_from_python_is_tuned_and_takes_more_trials(digits_file, form):
    network, options = create_definition(form)
    first = zoo.tune(network, data=digits_file, steps=40, trials=1, jobs=1, verbose=False, **options)
    with pytest.raises(zoo.InputError, match="needs the network"):
        zoo.tune(resume=first.path, trials=2)
    search = zoo.tune(network, resume=first.path, trials=2, verbose=False)
    assert [trial["status"] for trial in search.trials] == ["completed"] * 3
    assert search.run.metrics["validation"]["accuracy"] >= search.default["score"]
    assert search.run.network.count_params() == search.best["parameters"]


def test_a_network_that_cannot_be_pickled_is_rejected(digits_file):
    hypermodel = Stack()
    hypermodel.lock = threading.Lock()
    with pytest.raises(zoo.InputError, match="cannot be sent to a worker process: cannot pickle"):
        zoo.tune(hypermodel, data=digits_file, trials=1, jobs=1, verbose=False)


@pytest.mark.slow
def test_a_network_in_a_file_is_tuned_by_its_arguments(digits_file):
    shutil.copy(ROOT / "examples" / "lenet.py", ".")
    arguments = ("tune", "lenet.py", "--data", digits_file, "--set", "steps=30", "--jobs", 1, "--run-dir", "search")
    assert "neither a setting nor an argument" in finish(start(*arguments, "--search", "widht=2,4"), 2)[1]
    run_json(*arguments, "--search", "width=2,4", "--search", "activation=relu,tanh", "--trials", 1)
    output, _ = finish(start("tune", "lenet.py", "--resume", "search", "--trials", 4))
    assert "4 trials and the untuned recipe" in output
    assert "lenet.py --recipe" in output
    assert runs.read_manifest(Path("search/best")).recipe.network == "lenet.py"


@pytest.mark.slow
def test_a_function_of_hp_in_a_file_is_searched_and_an_invalid_point_only_fails(digits_file):
    Path("deep.py").write_text(
        "import keras\n"
        "def build(hp):\n"
        "    blocks = [keras.layers.Conv2D(2, 5, 2) for _ in range(hp.Choice('depth', [4, 2, 1]))]\n"
        "    head = [keras.layers.Flatten(), keras.layers.Dense(10)]\n"
        "    return keras.Sequential([keras.Input((28, 28, 1)), *blocks, *head])\n"
    )
    result = run_json("tune", "deep.py", "--data", digits_file, "--epochs", 1, "--strategy", "grid", "--jobs", 1)
    statuses = {trial["hyperparameters"]["depth"]: trial["status"] for trial in result["trials"]}
    assert statuses == {4: "failed", 2: "completed", 1: "completed"}
    repeated = run_json("train", "deep.py", "--recipe", result["best"]["recipe"])
    assert repeated["test"] == result["best"]["test"]
