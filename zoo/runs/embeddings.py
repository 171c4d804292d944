"""Write the last hidden layer's activations for some test examples, as TensorBoard's Projector reads them."""

import io
import math
from pathlib import Path

import keras
import numpy as np
from PIL import Image

from zoo.data import Schema, Split
from zoo.models import assembly, flattening
from zoo.models.spec import NetworkSpec
from zoo.system import files

_MAX_EXAMPLES = 1000
_MAX_MULTIPLICATIONS = 4e9  # about a tenth of a second. A slow network gets fewer examples
_MAX_DIMENSIONS = 4096
_THUMBNAIL_SIDE = 48


def write_embeddings(
    network: keras.Model, spec: NetworkSpec, schema: Schema, test: Split, outputs: np.ndarray, directory: Path
) -> None:
    """Write the Projector's files to a TensorBoard run. `outputs` are the model's for the whole test split."""
    if (body := _remove_head(network, spec)) is None:
        return
    affordable_count = max(int(_MAX_MULTIPLICATIONS / flattening.count_multiplications(body, spec.input_shape)), 50)
    count = min(len(test.y), _MAX_EXAMPLES, affordable_count)
    indices = np.linspace(0, len(test.y) - 1, count).astype(int)  # evenly spaced, as a split may be sorted by class
    x, y, outputs = test.x[indices], test.y[indices], outputs[indices]
    input_layers = assembly.create_input_layers(spec, schema)
    embed = assembly.Predictor(
        lambda batch, training: body(assembly.apply_layers(input_layers, batch), training=training), schema
    )
    vectors = embed(x).reshape(count, -1).astype("<f4")
    content = bytearray(vectors.tobytes())
    content[0] = 0xFF  # TensorBoard reads the file as binary only if it is invalid UTF-8. This is a lowest byte
    files.write_bytes(directory / "vectors.bytes", content)

    if schema.classes:
        names = [" ".join(name.split()) for name in schema.classes]  # a tab or a line break would shift the table
        pairs = zip(y, outputs.argmax(axis=1), strict=True)
        lines = ["label\tprediction\tcorrect", *(f"{names[a]}\t{names[b]}\t{int(a == b)}" for a, b in pairs)]
    else:
        values = np.column_stack([y, outputs[:, 0]]).astype(float) + schema.target_offset
        lines = ["label\tprediction", *(f"{target:.9g}\t{prediction:.9g}" for target, prediction in values)]
    files.write_text(directory / "labels.tsv", "\n".join(lines))

    config = f'tensor_name: "last hidden layer" tensor_path: "vectors.bytes" tensor_shape: {list(vectors.shape)}'
    config += ' metadata_path: "labels.tsv"'
    if schema.kind == "images":
        png, size = _create_sprite(x)
        files.write_bytes(directory / "pictures.png", png)
        config += f' sprite {{ image_path: "pictures.png" single_image_dim: {size} }}'
    files.write_text(directory / "projector_config.pbtxt", f"embeddings {{ {config} }}\n")


def _remove_head(network: keras.Model, spec: NetworkSpec) -> keras.Model | None:
    """Return the network up to its head's input, if it has a hidden layer and a graph of its layers."""
    try:
        head = flattening.find_head(network, spec.input_shape, math.prod(spec.output_shape))
        body = keras.Model(network.inputs[0], head.input)
        has_hidden_layer = any("kernel" in weight.name for weight in body.weights)
        return body if has_hidden_layer and math.prod(body.output.shape[1:]) <= _MAX_DIMENSIONS else None
    except AttributeError, IndexError, TypeError, ValueError:
        return None


def _create_sprite(images: np.ndarray) -> tuple[bytes, list[int]]:
    """Return a PNG with the images in a square grid, and the width and height of each."""
    stride, side = math.ceil(max(images.shape[1:3]) / _THUMBNAIL_SIDE), math.ceil(math.sqrt(len(images)))
    thumbnails = images[:, ::stride, ::stride]
    _, height, width, channels = thumbnails.shape
    grid = np.zeros((side * side, height, width, channels), np.uint8)
    grid[: len(thumbnails)] = thumbnails
    sprite = grid.reshape(side, side, height, width, channels).swapaxes(1, 2).reshape(side * height, side * width, -1)
    png = io.BytesIO()
    Image.fromarray(sprite if channels == 3 else sprite[..., 0]).save(png, "png", compress_level=1)
    return png.getvalue(), [width, height]
