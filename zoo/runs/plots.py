"""Which plots a run gets. They are drawn in a second process, which loads matplotlib while TensorFlow is loading."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from zoo.data import Dataset, NumberColumn
from zoo.errors import ZooWarning
from zoo.runs import scores
from zoo.system import files
from zoo.system.workers import Worker

_MISTAKES = 24
_UNITS = 64
_POINTS = 2000


class Plotter:
    """A plot that fails is only a warning, so that it never costs a trained model."""

    def __init__(self, renderer: str = "zoo.runs.figures:render") -> None:
        self._pending: list[Path] = []
        self._worker: Worker | None = None
        try:
            self._worker = Worker(renderer)
        except (OSError, NotImplementedError) as error:  # the machine allows no more processes, or no semaphores
            warnings.warn(f"Cannot start the process that draws the plots: {error}", ZooWarning, stacklevel=2)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._worker:
            self._worker.stop()

    def draw(self, directory: Path, figure: str, *arguments: Any) -> None:
        """Start drawing `directory/FIGURE.png` with the function of that name in `zoo.runs.figures`."""
        if self._worker:
            self._pending.append(directory / f"{figure}.png")
            self._worker.submit(figure, *arguments)

    def finished(self) -> list[Path]:
        """Wait for the plots, write them, and return the paths of those that could be drawn."""
        if not self._worker:
            return []
        paths, self._pending = self._pending, []
        drawn = []
        for path in paths:
            try:
                png = self._worker.result()
                files.write_bytes(path, png)
            except Exception as error:
                warnings.warn(f"Cannot draw {path}: {type(error).__name__}: {error}", ZooWarning, stacklevel=2)
            else:
                drawn.append(path)
        return drawn


def draw_results(
    plotter: Plotter,
    directory: Path,
    dataset: Dataset,
    outputs: np.ndarray,
    predict: Callable[[np.ndarray], np.ndarray],
) -> None:
    """Start the plots that show how the model did on the test split, whose `outputs` are given."""
    schema, (x, y) = dataset.schema, dataset.test
    target = schema.target or "target"
    if schema.target_offset:
        target += f" - {schema.target_offset:.0f}"
    if schema.classes:
        if len(schema.classes) <= scores.MATRIX_CLASSES:
            plotter.draw(directory, "confusion_matrix", scores.confusion_matrix(outputs, y), schema.classes)
        if schema.kind == "images":
            log_probabilities, predictions = scores.log_softmax(outputs), outputs.argmax(axis=1)
            wrong = np.flatnonzero(predictions != y)
            worst = wrong[np.argsort(log_probabilities[wrong, y[wrong]])[:_MISTAKES]]
            names = np.array(schema.classes)
            probabilities = np.exp(log_probabilities[worst].max(axis=1))
            plotter.draw(
                directory, "worst_mistakes", x[worst], names[y[worst]], names[predictions[worst]], probabilities
            )
    elif schema.shape == (1,) and isinstance(column := schema.columns[0], NumberColumn):
        x, y = dataset.train
        grid = np.linspace(x.min(), x.max(), 400, dtype=np.float32)
        stride = len(x) // _POINTS + 1
        points = (x[::stride, 0] * column.scale + column.mean, y[::stride])
        curve = (grid * column.scale + column.mean, predict(grid[:, None])[:, 0])
        plotter.draw(directory, "fitted_curve", points, curve, column.name, target)
    else:
        stride = len(x) // _POINTS + 1
        plotter.draw(directory, "predictions", y[::stride], outputs[::stride, 0], target)


def draw_first_layer(
    plotter: Plotter, directory: Path, kernel: np.ndarray, images: np.ndarray, classes: tuple[str, ...] | None
) -> None:
    """Start drawing a kernel as one image for each output, if it has such a shape. `classes` names the outputs."""
    image_shape = images.shape[1:]
    if kernel.shape[:-1] == (np.prod(image_shape),):  # a dense layer: each unit has a weight for each pixel
        kind = "class" if classes else "unit"
        # A pixel that seldom changes has little say, yet its weight is often the largest, and would hide the rest.
        spread = images[:: len(images) // 1000 + 1].std(axis=0)
        kernel = kernel.reshape(*image_shape, -1) * spread[..., np.newaxis]
    elif kernel.ndim == 4 and kernel.shape[2] == image_shape[2]:
        kind = "filter"
    else:
        return
    plotter.draw(directory, "first_layer", np.moveaxis(kernel, -1, 0)[:_UNITS], kernel.shape[-1], kind, classes)
