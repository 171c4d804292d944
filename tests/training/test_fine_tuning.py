import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import zoo
from zoo import cli

NO_UPDATE = {"steps": 1, "learning_rate": 1e-30, "weight_decay": 0, "verbose": False}


def test_more_epochs_begin_at_the_runs_own_weights_on_its_own_splits_and_outlive_it():
    x = np.random.default_rng(0).normal(size=(200, 2))
    np.savetxt("table.csv", np.c_[x, 100 * x[:, 0] + 500], delimiter=",", header="a,b,y", comments="")
    first = zoo.train("quadratic", data="table.csv", steps=30, seed=3, verbose=False)
    second = zoo.train(start_from=first, seed=4, **NO_UPDATE)
    third = zoo.train(start_from=second, **NO_UPDATE)
    shutil.rmtree(first.path), shutil.rmtree(second.path)
    assert third.metrics["test"] == pytest.approx(first.metrics["test"], rel=1e-4)
    assert zoo.evaluate(third.path)["mse"] == third.metrics["test"]["mse"]


def test_the_head_is_kept_for_classes_of_the_same_name_and_freezing_trains_only_the_head(trained, mnist):
    start, (x, y) = trained("compact"), mnist.test
    is_selected = np.isin(y[:400], (3, 7, 8))
    data = (x[:400][is_selected], np.where(y[:400][is_selected] == 8, "eight", y[:400][is_selected].astype(str)))
    kernel = zoo.train("compact", data=data, start_from=start, calibrate=False, **NO_UPDATE).network.head.kernel.numpy()
    trained_kernel = start.network.head.kernel.numpy()
    np.testing.assert_array_equal(kernel[:, :2], trained_kernel[:, [3, 7]])
    assert not np.allclose(kernel[:, 2], trained_kernel[:, 8])

    frozen = zoo.train("compact", data=data, start_from=start, freeze=True, steps=5, verbose=False)
    assert all(map(np.array_equal, frozen.network.get_weights()[:-2], start.network.get_weights()[:-2], strict=True))
    assert not np.array_equal(frozen.network.head.kernel, kernel)


def test_nothing_is_scored_that_the_starting_model_was_trained_on(trained, mnist):
    x, y = mnist.train.x, mnist.train.y
    run = zoo.train(
        data=((x[1000:1100], y[1000:1100]), (x[393:423], y[393:423])), start_from=trained("softmax"), **NO_UPDATE
    )
    assert run.metrics["test"]["examples"] == 20  # the starting model was trained on the first 403
    assert zoo.evaluate(run, (x[:410], y[:410]))["examples"] == 7


@pytest.mark.slow
def test_photos_are_prepared_as_the_shipped_weights_need_them(mnist):
    for index, (pixels, label) in enumerate(zip(*(part[:60] for part in mnist.test), strict=True)):
        page = Image.new("RGB", (150, 110), "white")
        page.paste(Image.fromarray(255 - pixels[..., 0]).resize((70, 70)), (index, index // 2))
        Path(f"photos/{'a' if label == 0 else label}").mkdir(parents=True, exist_ok=True)
        page.save(f"photos/{'a' if label == 0 else label}/{index}.png")
    run = zoo.train("compact", data="photos", start_from="compact", steps=10, verbose=False)
    assert run.metrics["test"]["accuracy"] > 0.8
    assert zoo.predict(run, "photos/7/0.png")[0]["label"] == "7"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("mlp --from compact", "a run of compact"),
        ("compact --from compact --hidden 8", "other layers"),
        ("compact --freeze", "needs --from"),
        ("compact --from compact --data quadratic", "takes images"),
    ],
)
def test_an_incompatible_starting_model_is_refused(command, message, capsys):
    assert cli.main(["train", *command.split()]) == 2
    assert message in capsys.readouterr().err
    assert not Path("logs").exists()


def test_a_loaded_model_stands_for_its_run_and_any_other_must_be_saved_first(trained):
    run = trained("softmax")
    model = zoo.load(run.path)
    assert zoo.evaluate(model)["loss"] == zoo.evaluate(run.path / "model.keras")["loss"] == run.metrics["test"]["loss"]
    head = model.layers[-2].head
    head.set_weights([0 * array for array in head.get_weights()])
    assert zoo.evaluate(model)["loss"] == pytest.approx(np.log(10))
    with pytest.raises(zoo.InputError, match=r"Save it with model\.save"):
        zoo.evaluate(keras.Sequential())


class Nested(keras.Model):
    """Keras lists the layers of a nested model in reverse, and with `width=4` both have the same shapes."""

    def __init__(self, outputs, width=4):
        super().__init__()
        first, last = keras.layers.Dense(width, "relu", name="first"), keras.layers.Dense(outputs, name="last")
        self.body = keras.Sequential([first, last])

    def call(self, x):
        return self.body(x)


@pytest.mark.parametrize("width", [4, pytest.param(16, marks=pytest.mark.slow)])
def test_a_nested_model_keeps_its_weights_in_order_and_freezing_trains_its_last_layer(width):
    x = np.random.default_rng(0).normal(size=(200, 4))
    data = (x, np.array(list("abcd"))[x.argmax(axis=1)])
    start = zoo.train(Nested, data=data, width=width, steps=20, verbose=False)
    unchanged = zoo.train(Nested, data=data, start_from=start, **NO_UPDATE)
    np.testing.assert_allclose(unchanged.model(x), start.model(x), rtol=1e-4, atol=1e-6)

    frozen = zoo.train(Nested, data=data, start_from=start, freeze=True, steps=3, verbose=False)
    is_unchanged = map(np.array_equal, frozen.network.get_weights(), start.network.get_weights(), strict=True)
    assert list(is_unchanged) == [True, True, False, False]


class Projection(keras.Layer):
    def build(self, input_shape):
        self.kernel = self.add_weight((input_shape[-1], 5))

    def call(self, x):
        return keras.ops.matmul(x, self.kernel)


class WithBareWeights(keras.Model):
    def __init__(self, outputs):
        super().__init__()
        self.gain, self.projection, self.head = self.add_weight((), "ones"), Projection(), keras.layers.Dense(outputs)

    def call(self, x):
        return self.head(self.projection(x) * self.gain)


@pytest.mark.filterwarnings("ignore::zoo.ZooWarning")
def test_weights_of_a_custom_layer_and_of_the_model_itself_are_loaded_and_frozen():
    x = np.random.default_rng(0).normal(size=(100, 3))
    start = zoo.train(WithBareWeights, data=(x, x.argmax(axis=1)), steps=3, verbose=False)
    data = (x, np.where(x[:, 0] > 0, "a", "b"))
    run = zoo.train(WithBareWeights, data=data, start_from=start, freeze=True, steps=3, verbose=False)
    assert all(map(np.array_equal, run.network.get_weights()[:2], start.network.get_weights()[:2], strict=True))
    assert [weight.shape for weight in run.network.trainable_weights] == [(5, 2), (2,)]


@pytest.mark.parametrize("network", ["softmax", lambda: keras.Sequential([keras.layers.Dense(1)])], ids=["zoo", "user"])
def test_fine_tuning_on_a_target_with_another_mean_predicts_in_its_units(network):
    x = np.random.default_rng(0).normal(size=(600, 2))
    options = {"steps": 100, "learning_rate": 0.1, "weight_decay": 0, "verbose": False}
    start = zoo.train(network, data=(x[:300], 100 * x[:300, 0] + 500), **options)
    run = zoo.train(network, data=(x[300:], 100 * x[300:, 0] + 9000), start_from=start, steps=20, verbose=False)
    rows = np.float32([[1, 0], [-1, 0]])
    for model in (run.model, zoo.load(run.path)):
        np.testing.assert_allclose(model(rows), [[9100], [8900]], atol=15)
