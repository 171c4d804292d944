import numpy as np
import pytest

import zoo
from tools import ship_weights
from zoo.data.images.pixels import is_mnist_form
from zoo.handwriting import examples
from zoo.system.litert import LiteModel


def test_made_up_digits_follow_the_seed_and_show_their_labels(mnist):
    first, again, other = (examples.of_digits(mnist.validation, 200, seed) for seed in (5, 5, 6))
    assert np.array_equal(first.x, again.x)
    assert not np.array_equal(first.x, other.x)
    assert is_mnist_form(first.x)
    # The shipped mlp has learned from MNIST alone.
    assert np.mean([int(answer["label"]) for answer in zoo.predict("mlp", first.x)] == first.y) > 0.75


def test_made_up_digits_lengthen_an_epoch_and_leave_the_other_splits_alone(digits_file):
    run = zoo.train("softmax", data=digits_file, made_up_digits=97, epochs=1, batch_size=50, verbose=False)
    assert run.metrics["steps"] == (403 + 97) // 50
    assert (run.metrics["validation"]["examples"], run.metrics["test"]["examples"]) == (100, 301)
    with pytest.raises(zoo.InputError, match="all ten digits"):
        zoo.train("quadratic", made_up_digits=10)


@pytest.mark.slow
def test_the_judge_can_be_trained_again(mnist, tmp_path):
    judge = LiteModel(ship_weights.ship_judge(9000, tmp_path / "judge.tflite").read_bytes())
    x, y = examples.of_marks(mnist.validation, 1000, seed=9)
    assert np.mean(judge(x).argmax(axis=1) == y) > np.mean(y == 10) + 0.05
