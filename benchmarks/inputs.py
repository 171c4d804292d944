"""Inputs for the feature benchmarks, small and large, made from MNIST and from seeded noise."""

import shutil
import struct
from pathlib import Path

import numpy as np
import pillow_heif
import polars as pl
from PIL import Image, ImageDraw, ImageOps

import zoo
from zoo import data


def photo(path: Path, size: tuple[int, int] = (4000, 3000)) -> Path:
    """Save a seven on grainy, unevenly lit paper."""
    width, height = size
    paper = np.linspace(150, 220, width)[:, None] + np.random.default_rng(0).normal(0, 3, (height, width, 1))
    picture = Image.fromarray((paper * (1, 0.97, 0.9)).astype(np.uint8))
    corners = [(0.4 * width, 0.25 * height), (0.62 * width, 0.25 * height), (0.48 * width, 0.75 * height)]
    ImageDraw.Draw(picture).line(corners, (30, 30, 80), max(width // 90, 2))
    picture.save(path, quality=90, compress_level=1)
    return path


def write_all(folder: Path) -> None:
    mnist = data.split(data.read("mnist"), seed=0, validation_fraction=0.1, test_fraction=0.1)
    x = np.concatenate([mnist.validation.x, mnist.train.x])[..., 0]
    y = np.concatenate([mnist.validation.y, mnist.train.y]).astype(np.uint8)
    random = np.random.default_rng(0)

    np.savez(folder / "mnist.npz", x=x, y=y)
    np.savez(folder / "small.npz", x=x[:3000], y=y[:3000])
    np.savez(folder / "mirrored.npz", x=x[:3000, :, ::-1], y=y[:3000])
    np.savez(folder / "colour.npz", x=random.integers(0, 256, (10_000, 32, 32, 3), np.uint8), y=np.arange(10_000) % 100)
    for name, times in (("idx-60000", 1), ("idx-600000", 10)):
        (folder / name).mkdir()
        for part, array in (("images-idx3", np.tile(x, (times, 1, 1))), ("labels-idx1", np.tile(y, times))):
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            (folder / name / f"train-{part}-ubyte").write_bytes(header + array.tobytes())

    pixels = pl.DataFrame(x.reshape(len(x), -1), [f"pixel{index}" for index in range(784)], orient="row")
    pixels[:42_000].insert_column(0, pl.Series("label", y[:42_000])).write_csv(folder / "train.csv")
    pixels[-28_000:].write_csv(folder / "test.csv")
    for count in (100_000, 1_000_000):
        numbers = random.normal(size=(count, 10)).round(4)
        table = pl.DataFrame(numbers).with_columns(
            colour=random.choice(["red", "green", "blue"], count), label=np.where(numbers.sum(axis=1) > 0, "yes", "no")
        )
        table.write_csv(folder / f"table-{count}.csv")
    table.write_parquet(folder / "table-1000000.parquet")
    table[:10].write_csv(folder / "table-10.csv")
    zoo.train("mlp", data=folder / "table-100000.csv", epochs=1, run_dir=folder / "table-run", verbose=False)
    zoo.predict(folder / "table-run", folder / "table-10.csv")

    for index in range(10_000):
        (folder / "classes" / str(y[index])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(x[index]).save(folder / "classes" / str(y[index]) / f"{index}.png")
    (folder / "drawings").mkdir()
    for index in range(1000):
        ImageOps.invert(Image.fromarray(x[index])).resize((200, 200)).save(folder / "drawings" / f"{index}.jpg")
    pillow_heif.register_heif_opener()
    for suffix in ("jpg", "png", "heic"):
        photo(folder / f"photo.{suffix}")
    (folder / "photos").mkdir()
    for index in range(100):
        shutil.copy(folder / "photo.jpg", folder / "photos" / f"{index}.jpg")
    lines = [np.hstack(list(x[start : start + 20])) for start in range(0, 600, 20)]
    ImageOps.invert(Image.fromarray(np.pad(np.vstack(lines), 28))).resize((2464, 3584)).save(folder / "sheet.jpg")

    run = zoo.train("mlp", run_dir=folder / "run", verbose=False)
    assert not isinstance(run, list)
    zoo.predict(run, folder / "photo.jpg")  # a run is quick from its second call on
    for index in range(1000):
        (folder / "runs" / str(index)).mkdir(parents=True)
        for name in ("run.json", "metrics.json"):
            shutil.copy(run.path / name, folder / "runs" / str(index))
