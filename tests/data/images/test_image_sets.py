"""Every form of an image data set gives the arrays that were saved, or a refusal that names the cause."""

import gzip
import shutil
import struct
import zipfile

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from zoo.data import encode_inputs, encode_new_examples, limits, read, split
from zoo.errors import InputError

X = np.random.default_rng(0).integers(0, 256, (30, 16, 16), dtype=np.uint8)
Y = np.arange(30, dtype=np.uint8) % 3
NOTHING = np.array([], np.uint64)
seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def load(source, **options):
    return split(read(source, **options), seed=0, validation_fraction=0.2, test_fraction=0.2)


def encode_idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def save_idx(directory, x=X, y=Y, prefix="train", dot="-", pack=bytes, end=""):
    (directory / f"{prefix}-images{dot}idx3-ubyte{end}").write_bytes(pack(encode_idx(x)))
    (directory / f"{prefix}-labels{dot}idx1-ubyte{end}").write_bytes(pack(encode_idx(y)))
    return directory


def save_csv(directory, header, rows):
    lines = [",".join(map(str, row)) for row in ([header] if header else []) + rows]
    (directory / "data.csv").write_text("\n".join(lines))
    return directory / "data.csv"


def save_npz(directory, name="data.npz", **arrays):
    np.savez(directory / name, **arrays)
    return directory / name


def save_images(directory, x=X, y=Y):
    for i, (image, label) in enumerate(zip(x, y, strict=True)):
        (directory / str(label)).mkdir(exist_ok=True, parents=True)
        Image.fromarray(image).save(directory / str(label) / f"{i}.png")
    return directory


def save_nested_idx(directory):
    for file in list(save_idx(directory).iterdir()):
        content = file.read_bytes()
        file.unlink()
        file.mkdir()
        (file / file.name).write_bytes(content)
    return directory


def save_kmnist(directory):
    save_npz(directory, "kmnist-train-imgs.npz", arr_0=X)
    return save_npz(directory, "kmnist-train-labels.npz", arr_0=Y).parent


def save_zip(directory):
    save_images(directory / "in" / "pets")
    path = shutil.make_archive(directory / "pets", "zip", directory / "in")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/pets/0/._0.png", "junk")
    return path


def save_images_with_csv(directory):
    """As Kaggle publishes images: the test images have no labels, and the same names."""
    for part, images in (("train", X), ("test", 255 - X)):
        (directory / part).mkdir(parents=True)
        for i, image in enumerate(images):
            Image.fromarray(image).save(directory / part / f"p{i}.png")
    (directory / "train.csv").write_text("id,breed\n" + "".join(f"p{i},{label}\n" for i, label in enumerate(Y)))
    (directory / "sample_submission.csv").write_text("id,breed\np0,7\n")
    return directory


FLAT = X.reshape(30, -1).tolist()
FIRST = [[label, *row] for label, row in zip(Y, FLAT, strict=True)]
LAST = [[*row, label] for label, row in zip(Y, FLAT, strict=True)]
PIXELS = [f"pixel{i}" for i in range(256)]
FORMS = {
    "arrays": lambda _: (X, Y),
    "0 to 1, one-hot": lambda _: (X[..., None] / 255, np.eye(3)[Y]),
    "-1 to 1": lambda _: (X / 127.5 - 1, Y),
    "csv -1 to 1": lambda directory: save_csv(
        directory, None, [[row[0], *np.divide(row[1:], 127.5) - 1] for row in FIRST]
    ),
    "frame": lambda _: pl.DataFrame(np.array(FIRST), ["label", *PIXELS]),
    "csv of labels": save_images_with_csv,
    "zipped csv of labels": lambda directory: shutil.make_archive(
        directory / "all", "zip", save_images_with_csv(directory / "in")
    ),
    "doubled": lambda directory: save_images(directory / "train" / "train").parents[1],
    "text labels": lambda _: (X, Y.astype(str)),
    "idx": save_idx,
    "idx gzipped": lambda directory: save_idx(directory, dot=".", pack=gzip.compress, end=".gz"),
    "idx nested": save_nested_idx,
    "emnist": lambda directory: save_idx(directory, X.transpose(0, 2, 1), prefix="emnist-digits-train"),
    "keras npz": lambda directory: save_npz(directory, x_train=X, y_train=Y),
    "medmnist": lambda directory: save_npz(directory, train_images=X, train_labels=Y[:, None]),
    "kmnist": save_kmnist,
    "kaggle": lambda directory: save_csv(directory, ["label", *PIXELS], FIRST),
    "no header": lambda directory: save_csv(directory, None, FIRST),
    "csv 0 to 1": lambda directory: save_csv(directory, None, [[row[0], *np.divide(row[1:], 255)] for row in FIRST]),
    "grid": lambda directory: save_csv(
        directory, ["label", *(f"{r + 1}x{c + 1}" for r, c in np.ndindex(16, 16))], FIRST
    ),
    "openml": lambda directory: save_csv(directory, [f'"{name}"' for name in [*PIXELS, "class"]], LAST),
    "folders": save_images,
    "zip": save_zip,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_saved_images_and_labels(form, tmp_path):
    data = load(FORMS[form](tmp_path))
    actual = [(x.tobytes(), y) for part in (data.train, data.validation, data.test) for x, y in zip(*part, strict=True)]
    assert sorted(actual) == sorted((x.tobytes(), y) for x, y in zip(X, Y, strict=True))
    assert (data.schema.shape, data.schema.classes, data.schema.digits) == ((16, 16, 1), ("0", "1", "2"), False)


def test_provided_splits_are_kept(tmp_path):
    save_idx(save_idx(tmp_path, X[:21], Y[:21]), X[21:], Y[21:], prefix="t10k")
    save_images(tmp_path / "p" / "training", X[:21], Y[:21])
    save_images(tmp_path / "p" / "testing", X[21:], Y[21:])
    save_images(tmp_path / "q" / "training_set", X[:21], Y[:21])
    save_images(tmp_path / "q" / "test_set", X[21:], Y[21:])
    for source in (tmp_path, tmp_path / "p", tmp_path / "q", ((X[:21], Y[:21]), (X[21:], Y[21:]))):
        assert {x.tobytes() for x in load(source).test.x} == {x.tobytes() for x in X[21:]}


def test_labels_of_directories_and_arrays_are_never_merged(tmp_path):
    names = np.array(["A", "a", "NA"])[Y]
    assert read((X, names)).classes == ("A", "a", "NA")
    with zipfile.ZipFile(tmp_path / "letters.zip", "w") as archive:  # not every disk tells A from a
        for i, name in enumerate(names):
            archive.writestr(f"{name}/{i}.png", "")
    assert read(tmp_path / "letters.zip").classes == ("A", "a", "NA")


def test_split_directories_are_no_classes_but_trains_are(tmp_path):
    with pytest.raises(InputError, match=r"no labels.*CSV"):
        read(save_images(tmp_path / "flat", y=["train", "test"] * 15))
    assert read(save_images(tmp_path / "vehicles", y=["train", "bus"] * 15)).classes == ("bus", "train")


def test_every_unreadable_image_is_named_at_once(tmp_path):
    for name in ("0/3.png", "2/5.png"):
        (save_images(tmp_path / "all") if name[0] == "0" else tmp_path / "all").joinpath(name).write_bytes(b"")
    with pytest.raises(InputError, match=r"0/3\.png, 2/5\.png"):
        load(tmp_path / "all")


def test_deep_images_share_one_range_so_that_dark_ones_stay_dark(tmp_path):
    deep = np.where(Y[:, None, None] == 0, X, X.astype(np.uint16) * 16)
    data = load(save_images(tmp_path, deep))
    assert [int(data.train.x[data.train.y == label].max()) for label in (0, 1)] == [16, 254]


def test_emnist_letters_are_named(tmp_path):
    assert read(save_idx(tmp_path, y=Y + 1, prefix="emnist-letters-train")).classes == ("a", "b", "c")


def test_directory_classes_sort_by_number_and_photos_shrink(tmp_path):
    photos = np.random.default_rng(0).integers(0, 256, (9, 96, 128, 3), dtype=np.uint8)
    schema = load(save_images(tmp_path, photos, [10, 2, 1] * 3)).schema
    assert (schema.classes, schema.shape) == (("1", "2", "10"), (48, 64, 3))


@seeded
@given(st.data())
def test_a_damaged_file_is_refused_and_never_misread(tmp_path_factory, data):
    directory = tmp_path_factory.mktemp("damaged")
    if data.draw(st.booleans()):
        source = file = save_npz(directory, x=X, y=Y)
    else:
        source, file = save_idx(directory, pack=gzip.compress), directory / "train-images-idx3-ubyte"
    content = bytearray(file.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    content[at:] = b"" if data.draw(st.booleans()) else bytes([content[at] ^ 0xFF]) + content[at + 1 :]
    file.write_bytes(content)
    try:
        assert (read(source).parts["train"].inputs.values[..., 0] == X).all()
    except InputError as error:
        assert file.name in str(error)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (encode_idx(X)[:-1], "truncated after 7,679"),
        (encode_idx(X) + b"0", "holds more"),
        (encode_idx(X[:29]), "29 examples, but .* 30 labels"),
        (struct.pack(">4I", 0x803, 2**31, 28, 28), "limit is 4 GiB"),
        (b"<html>", "does not start as an IDX"),
    ],
    ids=["short", "long", "counts", "huge", "html"],
)
def test_bad_idx_is_refused_by_name(content, message, tmp_path):
    (save_idx(tmp_path) / "train-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(InputError, match=f"train-images.*{message}"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda directory: save_npz(directory, x=np.array([{}]), y=Y), "Python objects"),
        (lambda directory: save_npz(directory, x=X), "needs examples and labels"),
        (lambda directory: save_csv(directory, PIXELS, FLAT), "no labels"),
        (
            lambda directory: save_csv(directory, ["label", *PIXELS], [*FIRST, [1, 300, *FLAT[0][1:]]]),
            "line 32.*pixel0",
        ),
        (lambda _: (X, Y * 0), "single class"),
        (lambda _: (X - 128.0, Y), "from 0 to 255"),
        (lambda _: (np.zeros((2, 2049, 2048), np.uint8), Y[:2]), "limit"),
        (lambda _: (np.zeros((10_001, 1, 1)), np.arange(10_001)), "10,000 classes"),
    ],
)
def test_bad_images_are_refused(make, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(make(tmp_path))


@pytest.mark.parametrize("form", ["zip", "keras npz"])
def test_an_archive_is_refused_by_its_unpacked_size(form, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 1_000)
    with pytest.raises(InputError, match="unpacked"):
        read(FORMS[form](tmp_path))


def test_a_target_that_means_nothing_is_refused(tmp_path):
    for source in ("mnist", (X, Y), save_idx(tmp_path)):
        with pytest.raises(InputError, match="Drop --target"):
            read(source, target="label")


def test_evaluation_leaves_out_seen_images_and_matches_classes_by_name():
    data = load((X, Y))
    assert np.array_equal(encode_new_examples(data.schema, read((X, Y)), data.get_training_hashes()).x, data.test.x)
    assert set(encode_new_examples(data.schema, read((X[Y == 2], Y[Y == 2])), NOTHING).y) == {2}
    for other, message in [(data.train, "every example"), ((X[:, :8], Y), "16x16x1"), ((X, Y + 1), "not know: 3")]:
        with pytest.raises(InputError, match=message):
            encode_new_examples(data.schema, read(other), data.get_training_hashes())


def test_unlabelled_images_come_in_file_order(tmp_path):
    schema = load((X, Y)).schema
    files = [save_csv(tmp_path, PIXELS, FLAT), save_idx(tmp_path) / "train-images-idx3-ubyte", save_npz(tmp_path, a=X)]
    for source in (*files, X, X.reshape(30, -1) / 255):
        assert np.array_equal(encode_inputs(schema, source).x, X[..., None])
    assert encode_inputs(schema, X[0]).x.shape == (1, 16, 16, 1)


@pytest.mark.parametrize("directory", ["birds", "birds in flight"])
def test_a_tables_name_says_which_splits_images_it_labels(tmp_path, directory):
    root, labels = tmp_path / directory, {"train": Y[:20], "test": 2 - Y[:10]}
    for name, y in labels.items():
        (root / name).mkdir(parents=True)
        for i in range(len(y)):
            Image.fromarray(X[i]).save(root / name / f"{i}.png")
        pl.DataFrame({"file": [f"{i}.png" for i in range(len(y))], "label": y}).write_csv(root / f"{name}.csv")
    assert {name: part.y.tolist() for name, part in read(root).parts.items()} == {
        name: y.tolist() for name, y in labels.items()
    }


def test_a_frame_of_pixels_is_told_which_row_has_no_label():
    frame = pl.DataFrame({f"pixel{i}": [0, 9, 200] for i in range(4)} | {"label": [1, None, 0]})
    with pytest.raises(InputError, match="row 2 has no label"):
        read(frame)
