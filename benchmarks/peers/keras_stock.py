"""Keras and KerasTuner as their guides teach them. python keras_stock.py mlp|search SEED"""

import sys
import tempfile
import time
from typing import Any

import common
import keras


def compiled(widths: list[int], dropout: float, rate: Any, decay: float | None = None, **options: Any) -> keras.Model:
    model = keras.Sequential([keras.Input((28, 28)), keras.layers.Flatten()])
    for units in widths:
        model.add(keras.layers.Dense(units, "relu", **options))
        if dropout:
            model.add(keras.layers.Dropout(dropout))
    model.add(keras.layers.Dense(10, **options))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate, epsilon=1e-8, weight_decay=decay), loss, metrics=["accuracy"])
    return model


def mlp(train: Any, validation: Any, test: Any) -> None:
    started = time.perf_counter()
    normal = {"class_name": "RandomNormal", "config": {"stddev": 1.0}}
    model = compiled([256, 256], 0.0, 0.01, kernel_initializer=normal, bias_initializer=normal)
    every_epoch_but_the_last = list(range(1, 15))
    model.fit(*train, 100, 15, verbose=0, validation_data=validation, validation_freq=every_epoch_but_the_last)
    common.report(time.perf_counter() - started, model.evaluate(*test, 500, verbose=0)[1])


def search(train: Any, validation: Any, test: Any) -> None:
    import keras_tuner

    def build(hp: Any) -> keras.Model:
        rate = keras.optimizers.schedules.CosineDecay(0.0, 1320, warmup_target=0.005, warmup_steps=330)
        widths = [hp.Choice(f"units_{position}", [128, 512]) for position in (1, 2)]
        return compiled(widths, hp.Choice("dropout", [0.1, 0.3]), rate, decay=0.05)

    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        tuner = keras_tuner.GridSearch(build, "val_accuracy", directory=folder)
        tuner.search(*train, batch_size=100, epochs=3, validation_data=validation, verbose=0)
        common.report(time.perf_counter() - started, tuner.oracle.get_best_trials()[0].score)


if __name__ == "__main__":
    keras.utils.set_random_seed(int(sys.argv[2]))
    {"mlp": mlp, "search": search}[sys.argv[1]](*common.splits())
