"""examples/plain_keras.py, with the zoo's components or Keras's own, and with or without its two `compile` arguments.

python keras_script.py zoo|stock compiled|default BATCH_SIZE SEED
"""

import sys
import tempfile
import time

import common

COMPILE_ARGUMENTS = {"compiled": {"steps_per_execution": 50, "jit_compile": True}, "default": {}}


def main(components: str, mode: str, batch_size: int, seed: int) -> None:
    if components == "zoo":  # before Keras, as it sets TensorFlow's environment variables
        from zoo import callbacks, datasets
        from zoo.networks import MLP
    import keras

    keras.utils.set_random_seed(seed)
    if components == "zoo":
        train, validation, test = datasets.load("mnist", batch_size=batch_size, seed=seed)
        fit_arguments, test_arguments = {"x": train, "shuffle": False}, (test,)
        tensorboard_class = callbacks.TensorBoard
    else:
        (x, y), validation, test_arguments = common.splits()
        fit_arguments = {"x": x, "y": y, "batch_size": batch_size}
        tensorboard_class = keras.callbacks.TensorBoard

    with tempfile.TemporaryDirectory() as log_directory:
        start_time = time.perf_counter()
        if components == "zoo":
            model = MLP(hidden=(256, 256))
        else:
            hidden_layers = [keras.layers.Dense(256, "relu") for _ in range(2)]
            model = keras.Sequential([keras.layers.Flatten(), *hidden_layers, keras.layers.Dense(10)])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile("adam", loss, metrics=["accuracy"], **COMPILE_ARGUMENTS[mode])
        model.fit(**fit_arguments, validation_data=validation, epochs=5, callbacks=[tensorboard_class(log_directory)])
        common.report(time.perf_counter() - start_time, model.evaluate(*test_arguments)[1])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
