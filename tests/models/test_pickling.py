"""A model instance, as a search's worker process receives it."""

import pickle

import cloudpickle
import keras
import numpy as np
import pytest

import zoo
from zoo.models.pickling import PicklableModel

INPUTS = np.random.default_rng(0).normal(2, 3, (16, 3)).astype("float32")


def send_model(model):
    return pickle.loads(cloudpickle.dumps(PicklableModel(model)))


def create_base():
    normalization = keras.layers.Normalization()
    normalization.adapt(INPUTS)
    base = keras.Sequential([keras.Input((3,)), normalization, keras.layers.Dense(4, "tanh")])
    base.trainable = False
    return base


class Scale(keras.Layer):
    def __init__(self, factor):
        super().__init__()
        self.factor = self.add_weight((), keras.initializers.Constant(factor))

    def call(self, x):
        return x * self.factor


class WithoutKeywords(keras.Model):
    def __init__(self, width):
        super().__init__()
        self.blocks = [keras.layers.Dense(width, "relu"), Scale(2.0), keras.layers.Dropout(0.1), keras.layers.Dense(1)]

    def call(self, x):
        for block in self.blocks:
            x = block(x)
        return x


class WithBase(keras.Model):
    def __init__(self, base, **kwargs):
        super().__init__(**kwargs)
        self.base, self.head = base, keras.layers.Dense(1)

    def call(self, x):
        return self.head(self.base(x))


def create_functional():
    inputs = keras.Input((3,))
    return keras.Model(inputs, keras.layers.Dense(1)(create_base()(inputs)) + 1)


def create_functional_with_subclasses():
    inputs, scale = keras.Input((3,)), Scale(0.5)
    return keras.Model(inputs, keras.layers.Dense(1)(scale(create_base()(scale(inputs)))) + 1)


@pytest.mark.parametrize(
    "create_model",
    [
        lambda: WithoutKeywords(4),
        lambda: WithBase(create_base()),
        lambda: keras.Sequential([Scale(3.0), keras.layers.Lambda(lambda x: keras.ops.abs(x)), keras.layers.Dense(1)]),
        create_functional,
        create_functional_with_subclasses,
    ],
    ids=["without_keywords", "layer_argument", "sequential", "functional", "functional_with_subclasses"],
)
def test_a_trained_model_keeps_its_function_and_compile_arguments(create_model):
    model, targets = create_model(), INPUTS[:, :1]
    model.compile(keras.optimizers.SGD(0.001), lambda y, outputs: abs(y - outputs), metrics=["mse"], run_eagerly=True)
    model.fit(INPUTS, targets, verbose=0)
    copy = send_model(model)
    assert (type(copy), len(copy.trainable_weights)) == (type(model), len(model.trainable_weights))
    assert copy.optimizer.get_config() == model.optimizer.get_config()
    assert copy.evaluate(INPUTS, targets, verbose=0) == pytest.approx(model.evaluate(INPUTS, targets, verbose=0))


@pytest.mark.parametrize(
    "add_head", [WithBase, lambda base: keras.Sequential([keras.layers.Flatten(), base, keras.layers.Dense(1)])]
)
def test_an_unbuilt_model_keeps_its_pretrained_weights(add_head):
    base = create_base()
    copy = send_model(add_head(base))
    assert copy(INPUTS).shape == (16, 1)
    assert len(copy.trainable_weights) == 2
    np.testing.assert_allclose(copy.layers[-2](INPUTS), base(INPUTS), rtol=1e-6)


def test_a_stock_layers_subclass_that_its_config_cannot_recreate_is_rejected():
    class Dense(keras.layers.Dense):
        def __init__(self):
            super().__init__(2)

    with pytest.raises(zoo.InputError, match="Pass a function"):
        send_model(keras.Sequential([Dense()]))
