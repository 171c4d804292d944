import keras
import numpy as np
import pytest

from zoo import optimizers


@pytest.mark.parametrize("options", [{"weight_decay": 0.1}, {"amsgrad": True}, {"gradient_accumulation_steps": 2}])
def test_adam_takes_the_steps_of_keras_own_for_dense_and_sparse_gradients(options):
    results = []
    for kind in (optimizers.Adam, keras.optimizers.Adam):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.layers.Embedding(5, 3), keras.layers.Flatten(), keras.layers.Dense(1)])
        model.compile(kind(0.01, **options), "mse")
        model.fit(np.arange(12).reshape(6, 2) % 5, np.arange(6.0), batch_size=1, shuffle=False, verbose=0)
        results.append(np.concatenate([weights.ravel() for weights in model.get_weights()]))
    np.testing.assert_allclose(*results, atol=1e-5)


def test_one_cycle_rises_to_the_rate_and_falls_to_zero_also_after_saving():
    optimizer = optimizers.Adam(optimizers.OneCycle(1.0, steps=10, warmup=0.2), beta_1=0.8)
    config = keras.optimizers.deserialize(keras.optimizers.serialize(optimizer)).get_config()
    schedule = keras.optimizers.schedules.deserialize(config["learning_rate"])
    expected = [1 / 2, 1, *(np.arange(8, 0, -1) / 9), 0, 0]
    np.testing.assert_allclose([schedule(step) for step in range(12)], expected, rtol=1e-6)
    assert config["beta_1"] == 0.8
