"""Decode image files, as phones and drawing programs save them, into the arrays that a network takes."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path, PurePath
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from zoo.data.schema import Schema
from zoo.errors import InputError

# Pillow knows many more formats, some of which start other programs. It is offered only these.
FORMATS = {
    "PNG": (".png",),
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".pbm", ".pgm", ".ppm", ".pnm"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif"),
}
SUFFIXES = frozenset(suffix for suffixes in FORMATS.values() for suffix in suffixes)
MAX_PIXELS = 120_000_000  # Phones save 12 to 50 megapixels, and a few 108.
_MIN_HANDWRITING_SIDE = 1400  # pixels on the short side that a photo of handwriting is decoded with, at least

IntensityRange = tuple[float, float]  # the values of black and white in an image of more than 8 bits
_PHOTOMETRIC_TAG = 262
_RANGE_BY_TYPE = (0.0, math.inf)  # stands for 1, 255 or 65,535, by the image's type


def is_hidden(path: PurePath) -> bool:
    """Tell whether a relative path is clutter that an operating system left among the images."""
    clutter = ("__macosx", "thumbs.db", "desktop.ini")
    return any((part.startswith(".") and part != "..") or part.lower() in clutter for part in path.parts)


def open_for_model(file: Path | BinaryIO, name: str, schema: Schema) -> Image.Image:
    """Decode an image as the model's training images were."""
    if schema.digits:
        return open_image(file, name, min_side=_MIN_HANDWRITING_SIDE)
    return open_image(file, name, min_side=max(schema.shape[:2]), intensity_range=get_intensity_range(schema))


def get_intensity_range(schema: Schema) -> IntensityRange | None:
    if schema.digits:
        return None
    if schema.reading is None:
        return _RANGE_BY_TYPE
    # After training on 8 bits, a deeper image is scaled by its type, whatever its own brightest pixel is.
    return schema.reading.intensity_range or (_RANGE_BY_TYPE if schema.reading.version >= 3 else None)


def resize_image(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """Return a flattened image, stretched to uint8 (height, width, channels)."""
    height, width, channels = shape
    fitted = image.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BILINEAR)
    return np.array(fitted).reshape(shape)


def resize_array(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return uint8 (height, width, channels), stretched to another such shape."""
    return resize_image(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), shape)


def open_image(
    file: Path | BinaryIO, name: str, *, min_side: int | None = None, intensity_range: IntensityRange | None = None
) -> Image.Image:
    """Decode and flatten an image. Errors call it `name`.

    With `min_side`, a large JPEG is decoded at a half, a quarter or an eighth of its size, which is much faster,
    so long as each side keeps that many pixels. `info["reduced_by"]` says how much smaller it is.
    """
    with _read_header(file, name) as image:
        longest_side = max(image.size)
        if min_side:
            image.draft(None, (min_side, min_side))
        flattened = flatten_image(image, intensity_range)
        flattened.info["reduced_by"] = longest_side / max(flattened.size)
        return flattened


def read_mode(file: Path | BinaryIO, name: str) -> str:
    """Return Pillow's mode, from the header alone."""
    with _read_header(file, name) as image:
        return image.mode


@contextmanager
def _read_header(file: Path | BinaryIO, name: str) -> Iterator[Image.Image]:
    try:
        # Pillow warns of sizes that are checked here, and of damaged tags that do no harm.
        # Given a path, it maps an uncompressed TIFF into memory, and then garbles one that is stored on its side.
        with (
            warnings.catch_warnings(action="ignore"),
            file.open("rb") if isinstance(file, Path) else nullcontext(file) as stream,
            _open_stream(stream) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise InputError(f"{name} has more than {MAX_PIXELS // 1_000_000} megapixels. Save a smaller copy.") from None
    except UnidentifiedImageError:
        raise InputError(f"{name} is not an image in a known format ({', '.join(FORMATS)}).") from None
    except Exception as error:  # each decoder has its own exceptions for a damaged file
        reason = getattr(error, "strerror", None) or f"it is damaged or cut short ({str(error).strip()})"
        raise InputError(f"Cannot read the image {name}: {reason}.") from error


def flatten_image(image: Image.Image, intensity_range: IntensityRange | None = None) -> Image.Image:
    """Return an image as a viewer shows it: upright and opaque, in mode "L" or "RGB"."""
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _convert_to_eight_bits(image, intensity_range)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = _composite_on_background(image.convert("RGBA"))
    return image.convert(mode)


def _open_stream(stream: BinaryIO) -> Image.Image:
    """Load HEIF's decoder only for a file that none of Pillow's own knows."""
    try:
        return Image.open(stream, formats=[name for name in FORMATS if name != "HEIF"])
    except UnidentifiedImageError:
        from pillow_heif import register_heif_opener

        register_heif_opener()
        return Image.open(stream, formats=["HEIF"])


def _convert_to_eight_bits(image: Image.Image, intensity_range: IntensityRange | None) -> Image.Image:
    """Without `intensity_range`, white is the largest value of the fewest bits that hold the image's values."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    if getattr(image, "tag_v2", {}).get(_PHOTOMETRIC_TAG) == 0 and image.mode.startswith("I;16"):  # WhiteIsZero
        values = 65_535 - values
    low, high = float(values.min()), float(values.max())
    if intensity_range == _RANGE_BY_TYPE:
        is_deep = image.mode.startswith("I;16") or high > 255
        intensity_range = (0, 65_535 if is_deep else 1 if image.mode == "F" and high <= 1 else 255)
    elif intensity_range is None and high > 255 and not (values % 257).any():  # bytes that were widened to 16 bits
        intensity_range = (0, 65_535)
    black, white = intensity_range or (min(low, 0), 1 if high < 1.5 else 2 ** math.ceil(math.log2(high + 1)) - 1)
    result = Image.fromarray(((values - black) / ((white - black) / 255)).clip(0, 255).round().astype(np.uint8))
    result.info["intensity_range"] = (black, white)
    return result


def _composite_on_background(image: Image.Image) -> Image.Image:
    """Lay an RGBAn image on black or on white, whichever keeps its ink in sight."""
    alpha = image.getchannel("A")
    if alpha.getextrema() == (255, 255):
        return image
    counts = np.array(image.convert("L").histogram(mask=alpha))  # of each intensity, among the pixels that show
    levels = np.flatnonzero(counts)
    is_light = counts[128:].sum() > counts[:128].sum()
    # Bare ink needs the opposite background. A sheet with ink on it needs more of its own intensity around it.
    is_sheet = counts.sum() > 0.6 * image.width * image.height and levels[-1] - levels[0] > 64
    background = Image.new("RGB", image.size, "black" if is_light != is_sheet else "white")
    background.paste(image, mask=alpha)
    return background
