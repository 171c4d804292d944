"""The data sets that have a name."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from zoo.data.arrays import Pair, create_source
from zoo.data.dataset import Dataset, Split
from zoo.data.download import download
from zoo.data.images.idx import read_idx
from zoo.data.schema import Kind, NumberColumn, Schema, Task
from zoo.data.source import Inputs, RawSplit, ReadOptions, Source
from zoo.errors import InputError

BUILT_IN = {
    "mnist": "70,000 handwritten digits, 28x28 grayscale (bundled)",
    "fashion-mnist": "70,000 images of clothes in 10 classes, 28x28 grayscale (downloaded once, 30 MB)",
    "quadratic": "Noisy points on y = x^2 - 0.5, for regression (drawn from the seed)",
}

FASHION_URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
FASHION_CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
}
FASHION_CLASSES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip
VALIDATION_IMAGES = 5_000

QUADRATIC = Schema(kind="table", shape=(1,), target="y", columns=(NumberColumn("x"),))


def read_built_in(name: str, target: str | None, task: Task | None) -> Source:
    expected_target, expected_task = ("y", "regression") if name == "quadratic" else (None, "classification")
    if target not in (None, expected_target):
        raise InputError(f"{name} has no column {target!r}: it has its own targets. Drop --target.")
    if task not in (None, expected_task):
        raise InputError(f"{name} is a {expected_task} task. Drop --task.")
    if name == "quadratic":
        x, y = _generate_quadratic(0).test
        return Source(name, {"test": RawSplit(Points(x), y)}, None, "y", generate=_generate_quadratic)
    if name == "mnist":
        return _read_like_mnist(name, Path(__file__).parent / "mnist")
    return replace(_read_like_mnist(name, download(name, FASHION_URL, FASHION_CHECKSUMS)), classes=FASHION_CLASSES)


def _read_like_mnist(name: str, directory: Path) -> Source:
    x, y, x_test, y_test = (read_idx(directory / file) for file in FASHION_CHECKSUMS)  # both sets use these names
    pairs = {
        "train": Pair(x[VALIDATION_IMAGES:], y[VALIDATION_IMAGES:], name, name),
        "validation": Pair(x[:VALIDATION_IMAGES], y[:VALIDATION_IMAGES], name, name),
        "test": Pair(x_test, y_test, name, name),
    }
    return replace(create_source(name, pairs, ReadOptions(task="classification")), is_standard=True)


def _generate_quadratic(seed: int) -> Dataset:
    rng = np.random.default_rng(seed)

    def add_targets(x: np.ndarray) -> Split:
        y = x**2 - 0.5 + rng.normal(0, 0.05, len(x))
        return Split(x[:, np.newaxis].astype(np.float32), y.astype(np.float32))

    train = add_targets(np.linspace(-1, 1, 300))
    validation, test = (add_targets(rng.uniform(-1, 1, 1_000)) for _ in range(2))
    return Dataset("quadratic", QUADRATIC, train, validation, test)


@dataclass(frozen=True)
class Points(Inputs):
    """The quadratic's inputs, which need the table library only to meet a model trained on a table."""

    kind: ClassVar[Kind] = "table"
    x: np.ndarray

    def infer_schema(self, indices: np.ndarray) -> Schema:
        return QUADRATIC

    def encode(self, schema: Schema) -> np.ndarray:
        from zoo.data.tables import encoding, raw_table

        return encoding.encode_table(raw_table.RawTable.from_array(self.x, "quadratic"), schema).x
