"""`zoo.HyperModel` under KerasTuner's own tuners."""

import keras
import keras_tuner
import numpy as np
import pytest

import zoo
from zoo import datasets


@pytest.mark.parametrize("has_user_data", [False, True])
def test_a_stock_tuner_takes_the_hypermodel(digits_file, has_user_data):
    hypermodel = zoo.HyperModel("mlp", data=digits_file, units=[1, 32], layers=1, batch_size=50)
    tuner = keras_tuner.GridSearch(hypermodel, "val_accuracy", directory="tuner")
    train, validation, test = datasets.load(digits_file, batch_size=50)
    tuner.search(**({"x": train, "validation_data": validation} if has_user_data else {}), epochs=4, verbose=0)
    assert [trial.status for trial in tuner.oracle.trials.values()] == ["COMPLETED"] * 2
    assert hypermodel.recipe(tuner.get_best_hyperparameters()[0]).hidden == (32,)
    assert tuner.get_best_models()[0].evaluate(test, verbose=0, return_dict=True)["accuracy"] > 0.5


def test_executions_differ_in_their_seed_and_the_best_model_predicts_as_it_evaluates(digits_file, mnist):
    (x, y), losses = mnist.train, []
    validation = (x[500:800], y[500:800])

    class LossRecorder(keras.callbacks.Callback):  # KerasTuner copies its callbacks, but not their closure
        def on_train_end(self, logs=None):
            losses.append(logs["val_loss"])

    hypermodel = zoo.HyperModel("mlp", data=digits_file, units=[32, 33], layers=1, batch_size=50)
    tuner = keras_tuner.RandomSearch(hypermodel, "val_accuracy", 1, executions_per_trial=2, directory="tuner")
    tuner.search(x[:400], y[:400], validation_data=validation, epochs=2, verbose=0, callbacks=[LossRecorder()])
    assert len(set(losses)) == 2
    model = tuner.get_best_models()[0]
    expected = np.mean(model.predict(validation[0], verbose=0).argmax(axis=1) == validation[1])
    assert model.evaluate(*validation, verbose=0, return_dict=True)["accuracy"] == pytest.approx(expected)
    assert expected > 0.5  # on uint8 pixels, like those that it was trained on


def test_a_stock_tuner_ranks_by_auc():
    import sklearn.metrics

    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 3)).astype("float32")
    y = (x[:, 0] + rng.normal(size=600) > 1.5).astype(int)
    hypermodel = zoo.HyperModel("mlp", data=(x, y), units=[4, 8], layers=1)
    tuner = keras_tuner.RandomSearch(hypermodel, keras_tuner.Objective("val_auc", "max"), 1, directory="tuner")
    tuner.search(x[:400], y[:400], validation_data=(x[400:], y[400:]), epochs=2, verbose=0)
    logits = tuner.get_best_models()[0].predict(x[400:], verbose=0)
    expected = sklearn.metrics.roc_auc_score(y[400:], logits[:, 1] - logits[:, 0])
    assert tuner.oracle.get_best_trials()[0].score == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_stock_hyperband_continues_the_trials_that_it_promotes(digits_file):
    hypermodel = zoo.HyperModel("softmax", data=digits_file, batch_size=50)
    tuner = keras_tuner.Hyperband(hypermodel, "val_accuracy", max_epochs=3, seed=1, directory="tuner")
    tuner.search(verbose=0)
    trials = tuner.oracle.trials.values()
    assert {trial.status for trial in trials} == {"COMPLETED"}
    assert any(trial.hyperparameters["tuner/initial_epoch"] for trial in trials)
