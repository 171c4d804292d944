"""Write predictions as a CSV file, and as a sheet of images."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from zoo.data.images import decoding
from zoo.errors import InputError
from zoo.inference.inputs import Input
from zoo.inference.predict import PredictionResult, format_prediction
from zoo.system import files

MAX_SHEET_IMAGES = 300


def write_csv(result: PredictionResult, path: Path) -> Path:
    """Write the predictions. Those for one file of many images are laid out as Kaggle takes a submission."""
    schema, inputs = result.schema, result.inputs
    if schema.kind == "images" and schema.classes and len(inputs) == 1 and inputs[0].image is None:
        labels = (prediction["label"] for prediction in result.iterate_predictions("none"))
        return files.write_csv(path, ("ImageId", "Label"), enumerate(labels, 1))
    all_examples, classes = [item.examples for item in inputs if item.examples], schema.classes or ()
    keys = ["id"] if any(examples.ids for examples in all_examples) else []
    keys += ["input", "label", "confidence", "unsure"] if classes else ["input", "value"]
    flag_keys = [key for key in ("unseen", "out_of_range") if any(getattr(item, key) for item in all_examples)]
    last_keys = ["error"] if any(item.error for item in inputs) else []
    header = [(schema.input_format.id or key) if key == "id" else key for key in (*keys, *flag_keys, *last_keys)]

    def create_row(prediction: dict[str, Any]) -> list[Any]:
        probabilities = prediction.get("probabilities") or [None] * len(classes)
        flags = [", ".join(prediction.get(key, ())) for key in flag_keys]
        cells = [*map(prediction.get, keys), *flags, *map(prediction.get, last_keys)]
        return [*cells, *(probabilities.values() if isinstance(probabilities, dict) else probabilities)]

    rows = map(create_row, result.iterate_predictions("list"))
    return files.write_csv(path, [*header, *(f"P({name})" for name in classes)], rows)


def write_sheet(result: PredictionResult, path: Path) -> None:
    """Draw each of the first images, with a box around each digit, beside the network's input."""
    from zoo.runs import figures

    image_inputs = [item for item in result.inputs if item.image is not None and not item.error][:MAX_SHEET_IMAGES]
    if not image_inputs:
        raise InputError("--sheet shows images, and none of the inputs is one.")
    predictions = replace(result, inputs=image_inputs).predictions
    max_digit_count = max(0 if item.x is None else len(item.x) for item in image_inputs)
    side, columns = 112, min(max(len(image_inputs), 2), 6)
    if max_digit_count > 1:  # Numbers need room, and a full page more, unless there are many.
        side, columns = 800 if max_digit_count > 30 and len(image_inputs) <= 20 else 400, min(len(image_inputs), 2)
    max_caption_length = side // 4 + 8
    pairs, captions = [], []
    for item, prediction in zip(image_inputs, predictions, strict=True):
        pairs.append(np.hstack([_draw_boxes(item, prediction.get("digits", []), side), _tile_examples(item.x, side)]))
        text = format_prediction(prediction)
        text = text if len(text) <= max_caption_length else f"{text[: max_caption_length - 18]}…{text[-16:]}"
        captions.append(f"{item.name[-max_caption_length:]}\n{text}")
    title = "Each image, and the network's input"
    files.write_bytes(path, figures.render("sheet", pairs, captions, title, columns, inches=side / 100))


def _draw_boxes(item: Input, digits: list[dict[str, Any]], side: int) -> np.ndarray:
    """Return the image in a square, with each digit's box and label: green if it is sure, and red if not."""
    image = item.image
    image = decoding.open_image(image, item.name, min_side=side) if isinstance(image, Path) else image
    assert image
    size = np.array(image.size) * image.info.get("reduced_by", 1)
    zoom = side / size.max()
    corner = (side - size * zoom) / 2
    square = Image.new("RGB", (side, side), "lightgrey")
    square.paste(image.resize(np.ceil(size * zoom).astype(int).tolist()), corner.astype(int).tolist())
    draw = ImageDraw.Draw(square)
    for digit in digits:
        box = np.array(digit["box"]) * zoom + np.tile(corner, 2) + (-2, -2, 2, 2)
        color = "crimson" if digit["unsure"] else "green"
        draw.rectangle(box.tolist(), outline=color)
        left, top = max(box[0], 0), max(box[1] - 11, 0)
        draw.rectangle((left, top, left + 9, top + 11), color)
        draw.text((left + 2, top - 1), digit["label"], "white", font_size=11)
    return np.asarray(square)


def _tile_examples(x: np.ndarray | None, side: int) -> np.ndarray:
    """Return the examples as a square of tiles."""
    if x is None:
        return np.zeros((side, side, 3), np.uint8)
    column_count = math.ceil(math.sqrt(len(x)))
    tiles = np.pad(x, ((0, -len(x) % column_count), (0, 0), (0, 0), (0, 0)))
    grid = np.vstack([np.hstack(row) for row in tiles.reshape(-1, column_count, *x.shape[1:])])
    image = Image.fromarray(np.broadcast_to(grid, (*grid.shape[:2], 3)))
    return np.asarray(ImageOps.pad(image, (side, side), Image.Resampling.NEAREST))
