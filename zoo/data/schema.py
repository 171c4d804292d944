"""What a data set's arrays mean. Training infers this once, and everything later only applies it."""

from typing import Literal, TypeGuard

import msgspec
import numpy as np

Kind = Literal["images", "table"]
Task = Literal["classification", "regression"]
VERSION = 3  # of `InputFormat`
_BLOCK_VALUES = 50_000  # bounds the float64 temporaries of a large table


class NumberColumn(msgspec.Struct, frozen=True, tag="number"):
    """Gives one feature, (value - mean) / scale. An empty cell has the value `fill`."""

    name: str
    mean: float = 0.0
    scale: float = 1.0
    fill: float = 0.0

    @property
    def width(self) -> int:
        return 1


class CategoryColumn(msgspec.Struct, frozen=True, tag="category"):
    """Gives a feature per category: 1 for the cell's own and 0 for the others. An empty cell is the category ""."""

    name: str
    categories: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.categories)


Column = NumberColumn | CategoryColumn


class InputFormat(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What training inferred about its files. New inputs are read by it, and nothing in it is inferred again."""

    version: int = 2  # the stored format whose rules these are
    encoding: str | None = None
    delimiter: str | None = None
    positional: bool = False  # whether columns are matched by position, as for a model file, which has no names
    id: str | None = None  # the column that names the rows

    # By column:
    decimal_marks: dict[str, str] = {}
    units: dict[str, str] = {}  # a suffix such as "kg", "%", or "seconds" for durations
    dates: dict[str, str] = {}  # the format. A date gives several columns, such as "sold: weekday"
    first_years: dict[str, int] = {}  # of the century that years of two digits lie in
    missing_codes: dict[str, tuple[float, ...]] = {}  # such as -9999
    ranges: dict[str, tuple[float, float]] = {}  # of the training values
    lenient: tuple[str, ...] = ()  # the columns of --numeric, in which text is a missing value

    # Black and white:
    intensity_range: tuple[float, float] | None = msgspec.field(default=None, name="shades")  # in files over 8 bits
    array_range: tuple[int, int] | None = None  # in arrays, unless they were bytes


class Schema(msgspec.Struct, frozen=True, kw_only=True):
    """All that is needed to encode new inputs as the training data was, and to name the predictions."""

    kind: Kind
    shape: tuple[int, ...]  # of one example
    classes: tuple[str, ...] | None = None  # None for regression
    target: str | None = None
    # A regression is trained on (y - target_mean) / target_scale.
    target_mean: float = 0.0
    target_scale: float = 1.0
    # Whether images are normalized as MNIST's digits were, or only resized.
    digits: bool = False
    # A table's features, in order. Without a header, the columns are named "1", "2" and so on.
    columns: tuple[Column, ...] = ()
    # The table's other columns, such as row numbers, which the model does not see.
    ignored: tuple[str, ...] = ()
    reading: InputFormat | None = None  # None in format 1
    # To be added to the model's outputs. It is 0 unless float32 has too few digits for the target, as for a Unix time.
    target_offset: float = 0.0
    # Whether the saved model takes a table's numbers unscaled, and applies each column's mean and scale itself.
    raw_inputs: bool = False

    def get_model_scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the scale that the saved model applies to each feature of a table."""
        pairs = [
            (column.mean, column.scale) if self.is_scaled_in_model(column) else (0.0, 1.0) for column in self.columns
        ]
        mean, scale = np.repeat(pairs, [column.width for column in self.columns], axis=0).T
        return mean, scale

    def is_scaled_in_model(self, column: Column) -> TypeGuard[NumberColumn]:
        """A column that float32 cannot resolve, such as the Unix times of one hour, is scaled before the model."""
        return self.raw_inputs and isinstance(column, NumberColumn) and abs(column.mean) < 2e5 * column.scale

    def to_model_inputs(self, x: np.ndarray) -> np.ndarray:
        """Return encoded examples as the saved model takes them. Images stay uint8."""
        if not self.raw_inputs:
            return x
        mean, scale = self.get_model_scaling()
        inputs, block_size = np.empty(x.shape, np.float32), max(_BLOCK_VALUES // len(mean), 1)
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, len(x), block_size):
                deviations = x[start : start + block_size] * scale
                values = deviations + mean
                # Scaling in float32 and back turns 5 into 4.9999995, which an `Embedding` would truncate to 4.
                integers = np.rint(values)
                is_integer = np.abs(values - integers) <= np.abs(deviations) * np.finfo(np.float32).eps
                inputs[start : start + block_size] = np.where(is_integer, integers, values)
        return inputs

    @property
    def input_format(self) -> InputFormat:
        return self.reading or InputFormat(version=1)

    @property
    def outputs(self) -> int:
        """The number of a network's outputs: a logit for each class, or one value."""
        return len(self.classes) if self.classes else 1

    @property
    def reads_numbers(self) -> bool:
        """Whether each digit of an image is found and classified. Classes such as letters come one to an image."""
        return self.digits and self.classes is not None and set(self.classes) <= set("0123456789")

    def list_input_names(self) -> list[str]:
        """Return the names of the columns that a new table must have."""
        names, dates = [], self.input_format.dates
        for column in self.columns:
            date_name = column.name.rpartition(": ")[0]  # "sold", for "sold: weekday"
            names.append(date_name if date_name in dates else column.name)
        return list(dict.fromkeys(names))
