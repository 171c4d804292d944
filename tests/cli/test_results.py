import pytest

from zoo.cli import results


@pytest.mark.parametrize(("balanced_accuracy", "expected"), [(0.5, "does not beat"), (0.9, "finds none of the other")])
def test_a_model_that_finds_a_rare_class_is_not_called_useless(balanced_accuracy, expected):
    scores = {"accuracy": 0.95, "balanced_accuracy": balanced_accuracy, "examples": 1000, "interval": (0.9, 1)}
    assert expected in "\n".join(results.evaluation(scores | {"baseline": {"guess": "no", "accuracy": 0.98}}))
