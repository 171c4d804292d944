import json

import keras
import numpy as np
import pytest
from helpers import events

from zoo import callbacks
from zoo.networks import MLP


class StockSubclass(keras.Model):
    def __init__(self):
        super().__init__(name="mlp")
        self.head = keras.layers.Dense(10, name="output")

    def call(self, x):
        return self.head(x)


@pytest.mark.parametrize("model_class", [MLP, StockSubclass])
def test_a_plain_fit_gets_both_graphs_beside_keras_own_curves(model_class):
    x, y, model = np.ones((8, 3)), np.ones((8, 10)), model_class()
    model.compile("adam", "mse")
    history = model.fit(x, y, epochs=2, verbose=0, callbacks=[callbacks.TensorBoard("mine")]).history
    logged = events("mine/train")
    (operations,) = [values for _, _, plugin, values in logged if plugin == "graph"]
    (layers,) = [values for _, _, plugin, values in logged if plugin == "graph_keras_model"]
    assert any(name.endswith("/MatMul") and "output" in name for name in operations)
    assert json.loads(layers)["config"]["layers"][-1]["name"] == "output"
    assert [value for tag, _, _, value in logged if tag == "epoch_loss"] == pytest.approx(history["loss"])
