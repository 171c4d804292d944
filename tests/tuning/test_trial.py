"""One trial, trained in this process. For a user's hypermodel, the oracle is stock Keras."""

import keras
import keras_tuner
import numpy as np
import pytest

import zoo
from zoo.training import model_factory
from zoo.tuning.trial import TrialTrainer


@pytest.fixture
def create_trainer(plan_search):
    def create(network, **keywords):
        state, plan = plan_search(network, **keywords)
        return TrialTrainer(plan, state.space, state.metric)

    return create


@pytest.fixture
def regression_data():
    x = np.random.default_rng(0).normal(size=(200, 3)).astype("float32")
    return x, x.sum(axis=1)


def test_trials_that_differ_in_rates_share_a_network_and_score_as_runs(digits_file, create_trainer, monkeypatch):
    rates = {"dropout": [0.1, 0.4], "learning_rate": [0.002, 0.01], "weight_decay": [0.1, 5.0]}
    trainer = create_trainer("mlp", data=digits_file, hidden=[16], steps=30, search=rates)
    plans, build_network = [], model_factory.build_network
    monkeypatch.setattr(model_factory, "build_network", lambda plan: plans.append(plan) or build_network(plan))
    for index in (0, 1):
        values = {name: choices[index] for name, choices in rates.items()}
        result = trainer.train_trial(1, values)
    assert len(plans) == 1
    run = zoo.train("mlp", data=digits_file, hidden=[16], steps=30, calibrate=False, verbose=False, **values)
    assert result.history[-1]["val_loss"] == pytest.approx(run.metrics["validation"]["loss"], rel=1e-4)
    times = [row["time"] for row in result.history]
    assert len(set(times)) == len(times) >= 15


def test_each_execution_has_its_own_seed(create_trainer):
    trainer = create_trainer("quadratic", steps=20, learning_rate=[0.01, 0.1])
    scores = [trainer.train_trial(1, {"learning_rate": 0.01}, execution=execution).score for execution in (0, 1, 0)]
    assert scores[0] == scores[2] != scores[1]


def build_linear_model(hp):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    if hp.Choice("optimizer", ["adam", "sgd"]) == "adam":
        optimizer = keras.optimizers.Adam(0.05)
    else:
        optimizer = keras.optimizers.SGD(0.05, clipnorm=hp.Choice("clipnorm", [10.0, 0.1]))
    model.compile(optimizer, hp.Choice("loss", ["log_cosh", "huber"]))
    return model


@pytest.mark.parametrize(
    "values",
    [
        {"optimizer": "adam", "loss": "log_cosh"},
        {"optimizer": "sgd", "clipnorm": 10.0, "loss": "huber"},
        {"optimizer": "sgd", "clipnorm": 0.1, "loss": "log_cosh"},
    ],
)
def test_a_trial_trains_with_what_build_compiled(regression_data, plan_search, values):
    state, plan = plan_search(build_linear_model, data=regression_data, steps=6, batch_size=1000)
    result = TrialTrainer(plan, state.space, state.metric).train_trial(1, values)
    hp = keras_tuner.HyperParameters()
    hp.values = dict(values)
    model, (train, validation) = build_linear_model(hp), (plan.dataset.train, plan.dataset.validation)
    model.fit(*train, batch_size=1000, epochs=6, verbose=0)
    expected = np.mean((model.predict(validation.x, verbose=0)[:, 0] - validation.y) ** 2)
    assert (result.error, result.score) == (None, pytest.approx(expected, rel=1e-4))


class ArgumentsFit(keras_tuner.HyperModel):
    def build(self, hp):
        return build_linear_model(hp)

    def fit(self, hp, model, x, y, **kwargs):
        return model.fit(x, y * hp.Choice("sign", [1, -1]), batch_size=hp.Choice("batch", [70, 1000]), **kwargs)


class LoopFit(ArgumentsFit):
    def fit(self, hp, model, x, y, validation_data):
        for _ in range(3):
            model.train_on_batch(x, y)
        return {"val_gap": 0.25}


def test_a_users_fit_is_called_as_it_is(regression_data, create_trainer):
    trainer = create_trainer(ArgumentsFit, data=regression_data, epochs=4)
    default, flipped = trainer.train_trial(0, {}), trainer.train_trial(1, {"sign": -1, "batch": 1000})
    assert [config["config"]["name"] for config in default.fit_space] == ["sign", "batch"]
    assert ([row["step"] for row in flipped.history], default.steps > 4) == ([1, 2, 3, 4], True)
    assert default.score < np.var(regression_data[1]) < flipped.score


def test_a_custom_loop_can_return_the_metric(regression_data, create_trainer):
    result = create_trainer(LoopFit(), data=regression_data, metric="gap:min").train_trial(0, {})
    assert (result.error, result.score, result.steps, len(result.history)) == (None, 0.25, 3, 1)


@pytest.mark.parametrize(
    "create_result",
    [lambda: 0.25, lambda: keras.ops.convert_to_tensor(0.25), lambda: {"gap": np.float32(0.25), "note": "text"}],
    ids=["number", "tensor", "dictionary"],
)
def test_a_number_that_fit_returns_is_the_requested_metric(regression_data, create_trainer, create_result):
    class ResultFit(ArgumentsFit):
        def fit(self, hp, model, x, y):
            return create_result()

    result = create_trainer(ResultFit(), data=regression_data, metric="gap:min").train_trial(0, {})
    assert (result.error, result.score) == (None, 0.25)


def test_a_metric_that_a_callback_logs_can_rank(regression_data, create_trainer):
    class CallbackFit(ArgumentsFit):
        def fit(self, hp, model, *args, callbacks, **kwargs):
            logger = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(f1=9, val_f1=epoch))
            return model.fit(*args, callbacks=[logger, *callbacks], **kwargs)

    result = create_trainer(CallbackFit(), data=regression_data, metric="val_f1", epochs=3).train_trial(0, {})
    assert (result.error, result.score) == (None, 2)


@pytest.mark.parametrize(
    ("error_class", "is_fatal"),
    [(ValueError, False), (keras_tuner.errors.FailedTrialError, False), (keras_tuner.errors.FatalError, True)],
)
def test_only_a_fatal_error_ends_the_search(regression_data, create_trainer, error_class, is_fatal):
    def build(hp):
        if hp.Boolean("invalid"):
            raise error_class("too large")
        return build_linear_model(hp)

    result = create_trainer(build, data=regression_data).train_trial(1, {"invalid": True})
    assert ("too large" in result.error, result.is_fatal) == (True, is_fatal)


def test_a_misspelled_hyperparameter_is_rejected(regression_data):
    with pytest.raises(zoo.InputError, match="clipnorm"):
        zoo.train(build_linear_model, data=regression_data, arguments={"optimizer": "sgd", "clipnrom": 0.1})
