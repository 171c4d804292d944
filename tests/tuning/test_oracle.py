"""Which trials the oracle assigns, and which is selected, for synthetic scores."""

import itertools
import math
from collections import Counter
from pathlib import Path

import keras
import keras_tuner
import msgspec
import pytest

from zoo.models.spec import create_default_spec
from zoo.models.user_code import UserNetwork
from zoo.recipes import recipe
from zoo.training.plan import TrainingPlan
from zoo.tuning import selection, space
from zoo.tuning.oracle import LENGTH_KEY, NUMBER_KEY, RESULT_KEY, SuccessiveHalvingOracle
from zoo.tuning.state import Limits, SearchState, TrialRecord, TrialResult, read_state


@pytest.fixture
def create_oracle(mnist):
    def create(strategy, dimensions, trials=None, seed=0, steps=1440, hypermodel=None):
        base = recipe.load("model()") if hypermodel else recipe.load("mlp").changed(hidden=[256, 256])
        base = base.changed(seed=seed, steps=steps, batch_size=250)
        limits, parsed = Limits(strategy=strategy, trials=trials), space.parse_space(dimensions, base)
        state = SearchState(recipe=base, fingerprint="", space=parsed, limits=limits, steps=steps, metric="accuracy")
        user_network = hypermodel and UserNetwork(definition=hypermodel)
        plan = TrainingPlan(base, mnist, create_default_spec(mnist.schema), user_network)
        return SuccessiveHalvingOracle(state, plan, Path())

    return create


def score_dropout(values):
    return 1 - abs(values["dropout"] - 0.2)


def end_trial(oracle, trial, score):
    """Report a result through KerasTuner's protocol, as a tuner does."""
    trial.hyperparameters.values[RESULT_KEY] = msgspec.json.encode(TrialResult(error=None if score else "no")).decode()
    if score:
        oracle.update_trial(trial.trial_id, {"score": score})
    trial.status = "COMPLETED" if score else "FAILED"
    oracle.end_trial(trial)
    assert oracle.error is None


def run_search(oracle, compute_score=score_dropout, tuner_count=2, max_trainings=math.inf):
    """Return each training but the untuned one, as its values, its length and the number of busy tuners."""
    running, trainings = {}, []
    while not oracle.is_over and len(trainings) < max_trainings:
        for tuner_id in sorted(set(map(str, range(tuner_count))) - running.keys()):
            if (trial := oracle.create_trial(tuner_id)).status == "RUNNING":
                running[tuner_id] = trial
        if running:
            busy_count, trial = len(running), running.pop(next(iter(running)))
            metadata = trial.hyperparameters.values
            values = oracle.state.find_trial(metadata[NUMBER_KEY]).hyperparameters
            end_trial(oracle, trial, compute_score(values))
            trainings += [(values, metadata[LENGTH_KEY], busy_count)] if metadata[NUMBER_KEY] else []
    assert oracle.error is None
    return trainings


def list_trials(oracle):
    return [(trial.hyperparameters, trial.length) for trial in oracle.state.list_tuned_trials()]


def test_a_grid_runs_every_point_once_and_in_parallel(create_oracle):
    oracle = create_oracle("grid", {"units": "8,16", "layers": [1, 2], "dropout": "0.1,0.3"})
    assert [busy_count for *_, busy_count in run_search(oracle)] == [2] * 11 + [1]
    recipes = [space.apply_values(oracle.state.space, oracle.state.recipe, values) for values, _ in list_trials(oracle)]
    shapes = [(8,), (16,), *itertools.product((8, 16), repeat=2)]
    assert sorted((item.hidden, item.dropout) for item in recipes) == sorted(itertools.product(shapes, (0.1, 0.3)))
    assert oracle.state.find_trial(0).status == "completed"


def test_random_search_depends_only_on_the_seed_even_seed_0(create_oracle):
    oracles = [create_oracle("random", {"dropout": "0:0.5", "units": "8:512"}, 5, seed) for seed in (0, 0, 1)]
    for oracle in oracles:
        run_search(oracle)
    assert list_trials(oracles[0]) == list_trials(oracles[1])
    assert not any(trial in list_trials(oracles[0]) for trial in list_trials(oracles[2]))


@pytest.mark.parametrize("tuner_count", [1, 32])
@pytest.mark.parametrize(
    ("strategy", "trial_count", "expected"),
    [("hyperband", 17, {1 / 9: 9, 1 / 3: 8, 1: 6}), ("race", 10, {1 / 16: 10, 1 / 4: 2}), ("race", 2, {1: 2})],
)
def test_the_best_are_promoted_despite_failures(create_oracle, strategy, trial_count, expected, tuner_count):
    oracle = create_oracle(strategy, {"dropout": "0:0.5"}, trial_count)
    trainings = run_search(oracle, lambda values: values["dropout"] < 0.45 and score_dropout(values), tuner_count)
    assert Counter(length for _, length, _ in trainings) == expected
    best = max((values for values, length, _ in trainings if length == min(expected)), key=score_dropout)
    assert (best, max(expected)) in list_trials(oracle)


def test_a_short_recipe_is_not_shortened(create_oracle):
    oracle = create_oracle("race", {"dropout": "0:0.5"}, 10, steps=100)
    assert {length for _, length, _ in run_search(oracle)} == {1}


@pytest.mark.parametrize("strategy", ["race", "random", "grid", "hyperband"])
def test_a_stored_search_resumes_with_the_same_trials(create_oracle, strategy):
    dimensions = {"dropout": [0.1, 0.2, 0.3, 0.4], "units": [8, 16, 32]}
    uninterrupted, interrupted = create_oracle(strategy, dimensions, 14), create_oracle(strategy, dimensions, 14)
    run_search(uninterrupted)
    run_search(interrupted, max_trainings=10)
    resumed = SuccessiveHalvingOracle(read_state(Path(), 1440), interrupted.plan, Path())
    run_search(resumed)
    assert list_trials(resumed) == list_trials(uninterrupted)
    assert len(resumed.state.rank_trials()) == 15


def test_a_silent_tuners_trial_is_reassigned_and_its_late_result_ignored(create_oracle):
    oracle = create_oracle("grid", {"dropout": [0.1, 0.3]})
    lost = oracle.create_trial("silent")
    assert oracle.expire_tuners(timeout_seconds=60) == []
    assert oracle.expire_tuners(timeout_seconds=-1) == ["silent"]
    run_search(oracle)
    end_trial(oracle, lost, 0.001)
    assert [trial.score for trial in oracle.state.rank_trials()] == pytest.approx([0.9, 0.9, 0.8])


@pytest.mark.slow
def test_bayesian_search_converges_on_the_best_value(create_oracle):
    oracle = create_oracle("bayesian", {"dropout": "0:0.9"}, 11)
    run_search(oracle)
    assert oracle.state.rank_trials()[0].hyperparameters["dropout"] == pytest.approx(0.2, abs=0.04)


def test_bayesian_search_stays_in_its_range_and_never_repeats_a_point(create_oracle):
    oracle = create_oracle("bayesian", {"units": "4:10"}, 9)
    points = [tuple(values.values()) for values, *_ in run_search(oracle, lambda values: sum(values.values()))]
    assert len(set(points)) == len(points) == 9
    assert all(len(widths) == 2 and 4 <= min(widths) <= max(widths) <= 10 for widths in points)


def test_any_setting_can_be_searched_with_numbers_words_or_lists(create_oracle):
    dimensions = {"hidden": "[8],[8,4]", "weights": "he_normal,normal:0.1", "weight_decay": "0:1"}
    oracle = create_oracle("random", dimensions | {"batch_size": "16:64"}, 20)
    points = [values for values, *_ in run_search(oracle, lambda values: 1.0)]
    recipes = [space.apply_values(oracle.state.space, oracle.state.recipe, values) for values in points]
    assert {item.hidden for item in recipes} == {(8,), (8, 4)}
    assert {item.weights for item in recipes} == {"he_normal", "normal:0.1"}
    assert all(0 < item.weight_decay < 1 and 16 <= item.batch_size <= 64 for item in recipes)


class ConditionalHyperModel(keras_tuner.HyperModel):
    def build(self, hp):
        for index in range(hp.Choice("depth", [1, 2])):  # an implicit condition
            hp.Choice(f"units_{index}", [8, 64])
        if hp.Choice("optimizer", ["adam", "sgd"]) == "sgd":
            with hp.conditional_scope("optimizer", ["sgd"]):
                hp.Boolean("nesterov")
        return keras.Sequential()


@pytest.mark.parametrize("strategy", ["grid", "random", "race"])
def test_a_trial_has_only_active_values_and_none_repeats(create_oracle, strategy):
    oracle = create_oracle(strategy, {}, 100, steps=10, hypermodel=ConditionalHyperModel())
    run_search(oracle, lambda values: 1.0)
    points = [trial.hyperparameters for trial in oracle.state.trials]
    assert len({str(sorted(values.items())) for values in points}) == len(points) == (2 + 4) * (1 + 2)
    assert all(("units_1" in values) == (values["depth"] == 2) for values in points)
    assert all(("nesterov" in values) == (values["optimizer"] == "sgd") for values in points)


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([(0.90, 50, 1), (0.95, 90, 1), (0.949, 20, 1), (0.94, 10, 1)], 2),  # the smaller of two that are tied
        ([(0.95, 50, 1), (0.951, 90, 1), (0.949, 20, 1)], 0),  # but none that is worse than the untuned recipe
        ([(0.90, 50, 1), (0.99, 10, 1 / 3), (0.92, 90, 1)], 2),  # only the longest trainings are compared
    ],
)
def test_the_best_trial_is_the_smallest_among_ties(create_oracle, results, expected):
    trials = [
        TrialRecord(number=number, hyperparameters={}, score=score, margin=0.01, parameters=parameters, length=length)
        for number, (score, parameters, length) in enumerate(results)
    ]
    assert selection.choose_best_trial(create_oracle("race", {"dropout": "0:0.5"}).state, trials).number == expected
