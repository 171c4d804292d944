"""Each feature's job done with stock Keras or a plain library call, as the baseline for `features.py`.

Every function imports its own libraries, because the whole process is timed.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

SHIPPED = Path(__file__).parents[1] / "zoo" / "pretrained" / "compact" / "model.keras"


def read(path: str) -> tuple[Any, Any]:
    import numpy as np

    if path.endswith(".npz"):
        with np.load(path) as archive:
            return archive["x"], archive["y"]
    if path.startswith("idx"):
        images = np.fromfile(f"{path}/train-images-idx3-ubyte", np.uint8, offset=16)
        return images.reshape(-1, 28, 28), np.fromfile(f"{path}/train-labels-idx1-ubyte", np.uint8, offset=8)
    if path.startswith("table"):
        import polars as pl

        table = pl.read_csv(path) if path.endswith(".csv") else pl.read_parquet(path)
        x = table.drop("label").to_dummies("colour").to_numpy().astype(np.float32)
        return (x - x.mean(axis=0)) / x.std(axis=0), (table["label"] == "yes").to_numpy().astype(np.int32)
    if path.endswith(".csv"):
        rows = np.loadtxt(path, np.uint8, delimiter=",", skiprows=1)
        return rows[:, -784:].reshape(-1, 28, 28), rows[:, 0]
    from PIL import Image

    files = sorted(Path(path).glob("*/*.png"))
    return np.stack([np.asarray(Image.open(file)) for file in files]), np.array(
        [int(file.parent.name) for file in files]
    )


def network(name: str, outputs: int, hidden: tuple[int, ...], dropout: float) -> Any:
    """Return the zoo's architecture as a Sequential of stock layers."""
    import keras
    from keras import layers

    stack = []
    if name == "cnn":
        for filters in (32, 64):
            stack += [layers.Conv2D(filters, 5, padding="same", activation="relu"), layers.MaxPooling2D()]
    if name == "compact":
        stack += [layers.Conv2D(32, 6, 2, activation="relu"), layers.MaxPooling2D(padding="same")]
        stack += [layers.Conv2D(64, 3), layers.MaxPooling2D(padding="same"), layers.BatchNormalization(), layers.ReLU()]
    stack.append(layers.Flatten())
    for units in hidden:
        stack += [layers.Dense(units), *([layers.BatchNormalization()] if name == "compact" else []), layers.ReLU()]
        stack += [layers.Dropout(dropout)] if dropout else []
    return keras.Sequential([*stack, layers.Dense(outputs)])


def fit(model: Any, x: Any, y: Any, compile_arguments: dict[str, Any] | None = None, **options: Any) -> None:
    import keras

    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, metrics=["accuracy"], **compile_arguments or {})
    model.fit(x, y, verbose=0, **options)


def train(name: str, data: str, epochs: int, batch_size: int, hidden: tuple[int, ...], dropout: float = 0.0) -> None:
    train_model(lambda outputs: network(name, outputs, hidden, dropout), data, epochs, batch_size)


def lenet(outputs: int) -> Any:
    import runpy

    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / "lenet.py"))["lenet"](outputs)


def train_model(create: Callable[[int], Any], data: str, epochs: int, batch_size: int) -> None:
    """Train on 65%, validate on 15%, score on 20% and save, as the zoo does, with TensorBoard but without plots."""
    import tempfile

    import keras
    import numpy as np

    x, y = read(data)
    order = np.random.default_rng(0).permutation(len(y))
    x = x.reshape(*x.shape[:3], -1) / np.float32(255) if x.dtype == np.uint8 else x
    train, validation, test = ((x[rows], y[rows]) for rows in np.split(order, [int(0.65 * len(y)), int(0.8 * len(y))]))
    model = create(int(y.max()) + 1)
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = {"validation_data": validation, "validation_batch_size": 256}
        fit(
            model,
            *train,
            batch_size=batch_size,
            epochs=epochs,
            callbacks=[keras.callbacks.TensorBoard(folder)],
            **options,
        )
        model.evaluate(*test, batch_size=256, verbose=0)
        model.save(f"{folder}/model.keras")


def tune(data: str, units: list[int], epochs: int) -> None:
    import tempfile

    import keras
    import keras_tuner

    def build(hp: Any) -> Any:
        model = network("mlp", 10, (hp.Choice("first", units), hp.Choice("second", units)), 0.0)
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
        return model

    x, y = read(data)
    x, y = x[: int(0.8 * len(y))] / 255, y[: int(0.8 * len(y))]
    options = {"epochs": epochs, "batch_size": 250, "validation_split": 0.1875, "verbose": 0}
    with tempfile.TemporaryDirectory() as folder:
        tuner = keras_tuner.GridSearch(build, "val_accuracy", directory=folder)
        tuner.search(x, y, **options)
        build(tuner.get_best_hyperparameters()[0]).fit(x, y, **options)


def load(path: str | Path = SHIPPED) -> Any:
    import keras

    import zoo.networks  # noqa: F401

    return keras.saving.load_model(path)


def evaluate() -> None:
    from benchmarks.peers import common

    load("run/model.keras").evaluate(*common.mnist("t10k"), batch_size=256, verbose=0)


def predict(path: str, model: str | Path = SHIPPED) -> None:
    """Answer pictures by a plain resize, which misreads most of them, or the rows of a CSV."""
    import numpy as np
    from PIL import Image

    if path.endswith(".heic"):
        import pillow_heif

        pillow_heif.register_heif_opener()
    if path.endswith(".csv"):
        x = read(path)[0]
    else:
        files = sorted(Path(path).iterdir()) if Path(path).is_dir() else [Path(path)]
        x = 255 - np.stack([np.asarray(Image.open(file).convert("L").resize((28, 28))) for file in files])
    x = x[..., None] / np.float32(255) if x.dtype == np.uint8 else x
    print(*load(model).predict(x, batch_size=256, verbose=0).argmax(axis=1))


def export(format: str) -> None:
    import numpy as np

    model = load()
    model(np.zeros((1, 28, 28, 1), np.float32))
    name = {"savedmodel": "tf_saved_model"}.get(format, format)
    model.export(f"plain.{'tflite' if format == 'litert' else format}", format=name, verbose=False)


def runs() -> None:
    import json

    for path in sorted(Path("runs").glob("*/*.json")):
        print(path, len(json.loads(path.read_text())))
