"""What training infers about images is stored, and dependent images stay in one split."""

import io
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from zoo.data import Schema, encode_inputs, read, split
from zoo.data.images import decoding


def load(source, **options):
    return split(read(source, **options), seed=0)


def create_images(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 16, 16), np.uint8)


def write_images(paths, images):
    for path, image in zip(paths, images, strict=True):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1 / 255, 0), (2 / 255, -1), (0.999, 0)])
def test_an_images_encoding_does_not_depend_on_its_batch(scale, offset):
    images = create_images(40)
    images[1], images[2] = images[1] > 128, images[2] // 2 + 128  # nearly black, and bright
    values = images * scale + offset
    schema = load((values, np.arange(40) % 2)).schema
    for index in range(3):
        np.testing.assert_array_equal(encode_inputs(schema, values[index]).x[0, ..., 0], images[index])


def test_one_color_image_among_many_makes_the_data_color():
    write_images([f"data/{index % 2}/{index}.png" for index in range(600)], create_images(600))
    for index in (7, 9, 11):
        Image.new("RGB", (16, 16), (200, index, 0)).save(f"data/1/{index}.png")
    assert load("data").schema.shape == (16, 16, 3)


def test_a_16_bit_copy_keeps_its_brightness():
    gray = np.random.default_rng(0).integers(40, 61, (8, 8)).astype(np.uint16)
    Image.fromarray(gray * 257).save(png := io.BytesIO(), "PNG")
    Image.fromarray((255 - gray) * 257).save(tiff := io.BytesIO(), "TIFF")
    white_is_zero = tiff.getvalue().replace(struct.pack("<HHIH", 262, 3, 1, 1), struct.pack("<HHIH", 262, 3, 1, 0))
    for content in (png.getvalue(), white_is_zero):
        np.testing.assert_array_equal(decoding.open_image(io.BytesIO(content), "image"), gray)


def test_a_zip_of_macos_has_its_class_names():
    class UnflaggedInfo(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(), self.flag_bits & ~0x800

    with zipfile.ZipFile("data.zip", "w") as archive:
        for index, image in enumerate(create_images(20)):
            Image.fromarray(image).save(file := io.BytesIO(), "PNG")
            archive.writestr(UnflaggedInfo(f"{('猫', 'Käse')[index % 2]}/{index}.png"), file.getvalue())
    assert load("data.zip").schema.classes == ("Käse", "猫")


def test_sessions_stay_in_one_split_and_a_directory_beside_the_splits_is_named():
    images = create_images(120)
    images[:, 0, 0] = np.arange(120) // 6
    write_images([f"data/train/{index // 60}/day{index // 6}/{index}.png" for index in range(120)], images)
    write_images(["data/sample/train/0/1.png"], images[:1])
    dataset = load("data")
    sessions = [set(part.x[:, 0, 0, 0]) for part in (dataset.train, dataset.validation, dataset.test)]
    assert sum(map(len, sessions)) == len(set.union(*sessions)) == 20
    assert "sample/" in dataset.describe()


def test_numbers_in_a_label_table_are_a_regression_and_a_column_can_group():
    images = create_images(40)
    images[:, 0, 0] = np.arange(40) // 4
    write_images([f"data/{index}.png" for index in range(40)], images)
    rows = "".join(f"{index}.png,{index / 7:.2f},p{index // 4}\n" for index in range(40))
    Path("data/labels.csv").write_text(f"file,diameter,patient\n{rows}")
    dataset = load("data", target="diameter", group="patient")
    assert dataset.schema.classes is None
    assert not set(dataset.test.x[:, 0, 0, 0]) & set(dataset.train.x[:, 0, 0, 0])


def test_the_last_frames_of_a_video_are_the_test_split():
    rng = np.random.default_rng(0)
    frames = (128 + rng.normal(0, 4, (2, 50, 16, 16)).cumsum(axis=1)).clip(0, 255).astype(np.uint8)
    data = (frames.reshape(100, 16, 16), np.repeat([0, 1], 50))
    np.testing.assert_array_equal(load(data).test.x[..., 0], frames[:, 40:].reshape(20, 16, 16))
    assert "video" not in load(data, split="random").describe()


def test_near_duplicates_stay_in_one_split():
    originals, rng = create_images(60), np.random.default_rng(1)
    order = rng.permutation(180) % 60
    images = (originals[order] + rng.normal(0, 3, (180, 16, 16))).clip(0, 255).astype(np.uint8)
    images[:, 0, 0] = order
    dataset = load((images, order % 2))
    assert not set(dataset.test.x[:, 0, 0, 0]) & set(dataset.train.x[:, 0, 0, 0])
    assert "120 near-duplicates" in dataset.describe()


def test_a_digit_of_zeros_and_ones_is_scaled_anywhere_in_its_batch():
    schema, images = Schema(kind="images", shape=(16, 16, 1), digits=True), create_images(3)
    images[2] = images[2] > 128
    x = encode_inputs(schema, images).x[..., 0]
    np.testing.assert_array_equal(x, [images[0], images[1], images[2] * 255])
