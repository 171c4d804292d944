"""The ranking metric, the importance of each setting, and search.png."""

import itertools

import numpy as np
import pytest
import sklearn.metrics
from helpers import create_plan

import zoo
from zoo.recipes import recipe
from zoo.tuning import figure, importance, objective, space
from zoo.tuning.state import Limits, SearchState, TrialRecord


def create_state(points, scores, strategy="grid", margin=0.002):
    base = recipe.load("mlp")
    choices = {name: tuple(dict.fromkeys(values[name] for values in points)) for name in points[0]}
    trials = [
        TrialRecord(number=number, hyperparameters=values, score=float(score), margin=margin, status="completed")
        for number, (values, score) in enumerate(zip(points, scores, strict=True), 1)
    ]
    limits = Limits(strategy=strategy)
    return SearchState(
        recipe=base, fingerprint="", space=choices, limits=limits, steps=100, metric="accuracy", trials=trials
    )


def create_grid():
    points = [{"width": width, "dropout": rate} for width, rate in itertools.product((8, 32, 128), (0.0, 0.1, 0.2))]
    scores = np.repeat([0.9, 0.92, 0.931], 3) + np.random.default_rng(0).normal(0, 0.0005, 9)
    return points, scores


def test_on_a_grid_importance_is_the_share_of_the_main_effect():
    points, scores = create_grid()
    analysis, table = importance.analyze_search(create_state(points, scores), 100), scores.reshape(3, 3)
    expected = {"width": table.mean(1).var() / table.var(), "dropout": table.mean(0).var() / table.var()}
    assert analysis.importance == pytest.approx(expected, abs=1e-5)
    assert analysis.effects["width"] == {"size": pytest.approx(np.ptp(table.mean(1))), "best": 128, "significant": True}
    assert analysis.conclusion.endswith(f"width: {100 * np.ptp(table.mean(1)):.2f} points; dropout: within noise.")


def test_an_optimum_inside_a_range_is_found_among_random_trials():
    rng = np.random.default_rng(1)
    points = [{"learning_rate": 10 ** rng.uniform(-4, -1), "dropout": rng.uniform(0, 0.5)} for _ in range(20)]
    scores = [0.95 - 0.02 * (np.log10(values["learning_rate"]) + 2.5) ** 2 + rng.normal(0, 0.002) for values in points]
    analysis = importance.analyze_search(create_state(points, scores, "random"), 100)
    assert analysis.importance["learning_rate"] > 0.8 > 0.1 > analysis.importance["dropout"]
    assert 1e-3 < analysis.effects["learning_rate"]["best"] < 1e-2
    assert not analysis.effects["dropout"]["significant"]


def test_only_trials_of_equal_length_are_compared():
    points, scores = create_grid()
    state = create_state(points, scores, "race")
    expected = importance.analyze_search(state, 100).importance
    state.brackets = [[(9, 0.25), (3, 1.0)]]
    for trial in state.trials:
        trial.bracket_index, trial.length, trial.round_scores = 0, 0.25, [trial.score]
        if trial.hyperparameters["dropout"] == 0.1:
            trial.length, trial.score, trial.round_scores = 1.0, 0.99, [trial.score, 0.99]
    analysis = importance.analyze_search(state, 100)
    assert analysis.importance == expected
    assert "9 trials of 25% of the full length" in analysis.conclusion


def test_too_few_trials_give_no_importance():
    points, scores = create_grid()
    analysis = importance.analyze_search(create_state(points[::4], scores[::4]), 100)
    assert analysis.importance is None
    assert "too few trials" in analysis.conclusion


def test_the_figure_shows_only_varied_settings_and_a_heat_map_for_a_grid_of_two():
    points, scores = create_grid()
    points = [values | {"batch_size": 64} for values in points]
    heat_map = figure.draw_search(create_state(points, scores)).axes[0]
    assert (heat_map.get_xlabel(), heat_map.get_ylabel()) == ("dropout", "width")
    np.testing.assert_allclose(heat_map.images[0].get_array(), scores.reshape(3, 3))
    panels = figure.draw_search(create_state(points, scores, "random")).axes
    assert [axes.get_xlabel() for axes in panels] == ["dropout", "width"]


def test_the_heat_map_names_a_selected_untuned_recipe():
    state = create_state(*create_grid())
    state.trials.append(TrialRecord(number=0, hyperparameters={}, score=0.95, status="completed"))
    state.best_trial = 0
    assert figure.draw_search(state).axes[0].get_title().endswith("The untuned recipe: 95.00%, selected")


def create_binary_dataset(positive_fraction):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 3))
    return create_plan("mlp", data=(x, (rng.random(1000) < positive_fraction).astype(int))).dataset


@pytest.mark.parametrize(
    ("positive_fraction", "requested", "expected"),
    [
        (0.5, None, ("accuracy", "max")),
        (0.05, None, ("balanced_accuracy", "max")),
        (0.05, "val_auc", ("auc", "max")),
        (0.5, "loss", ("loss", "min")),
    ],
)
def test_the_metric_and_its_direction(positive_fraction, requested, expected):
    assert objective.choose_metric(requested, create_binary_dataset(positive_fraction), False) == expected


def test_a_metric_that_the_data_lacks_is_rejected():
    with pytest.raises(zoo.InputError, match="This data has mse, mae, r2, loss"):
        zoo.tune("quadratic", metric="auc", verbose=False)


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "auc", "loss"])
def test_scores_match_scikit_learn(metric):
    schema, rng = create_binary_dataset(0.2).schema, np.random.default_rng(2)
    y = (rng.random(300) < 0.2).astype(int)
    logits = rng.normal(size=(300, 2)).round(1) + np.eye(2)[y]
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    expected = {
        "accuracy": sklearn.metrics.accuracy_score(y, logits.argmax(1)),
        "balanced_accuracy": sklearn.metrics.balanced_accuracy_score(y, logits.argmax(1)),
        "auc": sklearn.metrics.roc_auc_score(y, logits[:, 1] - logits[:, 0]),
        "loss": sklearn.metrics.log_loss(y, probabilities),
    }[metric]
    assert objective.compute_metrics(logits, y, schema)[metric] == pytest.approx(expected, abs=1e-3)
    assert objective.compute_example_scores(metric, logits, y, schema).mean() == pytest.approx(expected)


def test_a_range_becomes_its_ends_and_its_middle_in_a_grid():
    parsed = space.parse_space({"learning_rate": "1e-4:1e-2", "dropout": "0:0.4"}, recipe.load("mlp"))
    assert space.to_grid(parsed) == {"learning_rate": (1e-4, 1e-3, 1e-2), "dropout": (0.0, 0.2, 0.4)}
