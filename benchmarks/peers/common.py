"""What the peers share. Each prints one JSON line, and times what `seconds.train` does: from creating the model to
the end of the last step, with the validations in between, but without imports, reading the data or the final scoring.
"""

import gzip
import json
from pathlib import Path

import numpy as np

MNIST = Path(__file__).parents[2] / "zoo" / "data" / "mnist"
VALIDATION = 5000


def mnist(part: str) -> tuple[np.ndarray, np.ndarray]:
    """Return "train" or "t10k" as floats from 0 to 1, shaped (N, 28, 28), and labels."""
    images, labels = (
        np.frombuffer(gzip.decompress((MNIST / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=offset)
        for name, offset in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return images.reshape(-1, 28, 28) / np.float32(255), labels.astype(np.int64)


def splits() -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the tutorials' training, validation and test splits."""
    x, y = mnist("train")
    return [(x[VALIDATION:], y[VALIDATION:]), (x[:VALIDATION], y[:VALIDATION]), mnist("t10k")]


def report(seconds: float, accuracy: float) -> None:
    print(json.dumps({"seconds": seconds, "accuracy": float(accuracy)}))
