"""What a network expects and returns. It is inferred once, before training, and stored with the run."""

import math
from typing import Any, Literal

import msgspec

from zoo.data import Schema

type Activation = Literal["linear", "softmax", "sigmoid"]
# Labels of shape (N,), as floats of shape (N, 1), or one-hot.
type LabelFormat = Literal["index", "column", "one_hot"]
_SCORING_VALUES = 200_000  # input values in a batch: 255 MNIST images, whose activations stay in the cache


class NetworkSpec(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Shapes are those of one example."""

    input_shape: tuple[int, ...]
    image_shape: tuple[int, ...] | None = None  # (height, width, channels), before any reshape to `input_shape`
    channels_first: bool = False
    pixel_range: Literal[1, 255] = 1
    centers_pixels: bool = False  # whether pixels run from -1 to 1 instead
    scales_features: bool = True  # False if the network takes a table's raw numbers

    output_shape: tuple[int, ...]
    activation: Activation | None = None  # of a classifier's outputs; None for a regression
    label_format: LabelFormat = "index"
    # A regression learns (y - target_mean) / target_scale, less each standardized feature times its slope in `trend`.
    target_mean: float = 0.0
    target_scale: float = 1.0
    trend: dict[int, float] = {}

    uses_compiled_metrics: bool = False
    has_custom_step: bool = False
    has_custom_validation: bool = False  # whether `test_step` or `metrics` may bypass the compiled metrics
    supports_xla: bool = False
    max_steps_per_execution: int = 256
    notes: tuple[str, ...] = ()  # each inference and its reason, for the summary


def list_slopes(spec: NetworkSpec) -> list[float]:
    """Return the trend's slope for each feature, or an empty list if there is no trend."""
    return [spec.trend.get(index, 0.0) for index in range(spec.input_shape[0])] if spec.trend else []


def standardize_targets(spec: NetworkSpec, x: Any, y: Any) -> Any:
    """Return what a regression's network learns, for arrays or tensors. `x` is what the network receives."""
    y = (y - spec.target_mean) / spec.target_scale
    return y - sum(slope * x[:, index] for index, slope in spec.trend.items()) if spec.trend else y


def describe_pixel_range(spec: NetworkSpec) -> str:
    return "pixels from -1 to 1" if spec.centers_pixels else f"pixels from 0 to {spec.pixel_range}"


def create_default_spec(schema: Schema) -> NetworkSpec:
    """Return the spec of a network that takes the data as it is, and returns logits or a standardized value."""
    return NetworkSpec(
        input_shape=schema.shape,
        image_shape=schema.shape if schema.kind == "images" else None,
        output_shape=(schema.outputs,),
        activation="linear" if schema.classes else None,
        target_mean=schema.target_mean,
        target_scale=schema.target_scale,
    )


def get_scoring_batch_size(schema: Schema) -> int:
    width = max(math.prod(schema.shape), schema.outputs)  # the loss makes several copies of the logits
    return min(max(_SCORING_VALUES // width, 1), 4096)
