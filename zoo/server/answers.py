"""What each POST returns, given a model and the request's body."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from zoo.data.images import decoding
from zoo.errors import InputError, ZooError
from zoo.inference.activations import compute_activations
from zoo.inference.inputs import Input, Upload
from zoo.inference.predict import PredictionResult, predict_inputs, predict_sources
from zoo.server.offer import Model
from zoo.server.responses import data_url

MOST_SEEN = 200  # digits of one picture
PREVIEW_SIDE = 1200
# A layer is cut down to this many channels, pixels on a side of each, or units.
MOST_CHANNELS, LONGEST_SIDE, MOST_UNITS = 64, 32, 1024


def predict(model: Model, upload: Upload) -> list[dict[str, Any]]:
    """Return what `zoo predict --json` prints."""
    return _prediction(model, upload).predictions


def explain(models: Sequence[Model], upload: Upload) -> list[dict[str, Any]]:
    """Return each model's answers, and what it saw. One that fails gets an `error`, unless all of them fail."""
    results: list[dict[str, Any]] = []
    found: dict[Any, list[Input]] = {}  # by classes. Finding the digits is most of the work, and is done once
    for model in models:
        schema = model.schema
        try:
            if schema.digits and schema.classes in found:
                predicted = predict_inputs(model.stored, found[schema.classes])
            else:
                predicted = _prediction(model, upload)
        except ZooError as error:
            results.append({"error": str(error)})
            continue
        if schema.digits:
            found[schema.classes] = predicted.inputs
        results.append({"answers": predicted.predictions, "seen": _seen(predicted)})
    if all("error" in result for result in results):
        raise InputError(results[0]["error"])
    return results


def layers(model: Model, upload: Upload, example: int) -> list[dict[str, Any]]:
    """Return each layer's activations for one of the digits or rows, which are counted from 0."""
    x = _prediction(model, upload).inputs[0].x
    if x is None:
        return []
    if example >= len(x):
        raise InputError(f"There is no example {example}. Give one from 0 to {len(x) - 1}.")
    return [
        {"name": layer.name, "type": layer.type, "shape": layer.values.shape, "values": _to_draw(layer.values)}
        for layer in compute_activations(model.stored, x[example])
    ]


def preview(upload: Upload) -> dict[str, Any]:
    """Return a small, upright copy of a picture and its full size. A browser cannot show HEIC or TIFF by itself."""
    image = decoding.open_image(io.BytesIO(upload.content), upload.name)
    width, height = image.size
    image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    return {"width": width, "height": height, "url": data_url(image, "jpeg")}


def warm_up(model: Model) -> None:
    """Read one stroke, so that the user's first one does not wait for the model and the libraries to load."""
    sheet, file = Image.new("L", (200, 200), "white"), io.BytesIO()
    sheet.paste("black", (95, 40, 105, 160))
    sheet.save(file, "png")
    explain([model], Upload("stroke", file.getvalue()))


def _prediction(model: Model, upload: Upload) -> PredictionResult:
    if model.schema.kind == "table":
        return _prediction_for_rows(model, upload)
    if not upload.content:
        raise InputError("The request is empty. Send a picture as its body, or as the form field 'file'.")
    if upload.content.startswith((b"[", b"{")):
        raise InputError("This model takes a picture, not rows. Choose another with ?model=NAME, from GET /models.")
    return predict_sources(model.stored, upload)


def _prediction_for_rows(model: Model, upload: Upload) -> PredictionResult:
    """Name the rows after the request, which is all that the client knows of."""
    from zoo.server import rows  # late, as pictures need no polars

    try:
        predicted = predict_sources(model.stored, rows.parse_rows(upload.content, model.schema))
    except InputError as error:
        raise InputError(str(error).replace("The request, row", "Row")) from None
    for number, answer in enumerate(predicted.predictions, 1):
        answer["input"] = f"{upload.name}:{number}"
    return predicted


def _seen(predicted: PredictionResult) -> list[str]:
    """Return the network's input as PNGs: each digit of a picture, or all of it resized."""
    x = predicted.inputs[0].x
    if x is None or predicted.schema.kind == "table":
        return []
    images = x[:MOST_SEEN, ..., 0] if x.shape[3] == 1 else x[:MOST_SEEN]
    return [data_url(Image.fromarray(pixels), "png") for pixels in images]


def _to_draw(values: np.ndarray) -> list[Any]:
    """Return (height, width, channels) as a list of maps, and any other shape as a list of units."""
    if values.ndim == 3:
        every = math.ceil(max(values.shape[:2]) / LONGEST_SIDE)
        shown = values[::every, ::every, :MOST_CHANNELS].transpose(2, 0, 1)
    else:
        shown = values.ravel()[:MOST_UNITS]
    return np.nan_to_num(shown).astype(float).round(3).tolist()
