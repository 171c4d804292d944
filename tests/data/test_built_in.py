import hashlib
import struct
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from helpers import ROOT

from zoo.data import built_in, encode_new_examples, read, split
from zoo.errors import InputError


def load(source, seed=0):
    return split(read(source), seed=seed, validation_fraction=0.1, test_fraction=0.1)


def test_mnist_is_split_as_in_the_tutorials_and_recognised_by_its_pixels():
    data = load("mnist")
    assert [len(part.y) for part in (data.train, data.validation, data.test)] == [55_000, 5_000, 10_000]
    assert data.validation.y[:5].tolist() == [5, 0, 4, 1, 9] and data.test.y[:5].tolist() == [7, 2, 1, 0, 4]
    x, y = data.test.x[:200], data.test.y[:200]
    assert data.schema.digits and load((x, y)).schema.digits and not load((255 - x, y)).schema.digits


def test_the_quadratic_is_noisy_points_on_a_parabola():
    data = load("quadratic")
    np.testing.assert_allclose(data.train.x[:, 0], np.linspace(-1, 1, 300), atol=1e-7)
    assert np.std(data.test.y - (data.test.x[:, 0] ** 2 - 0.5)) == pytest.approx(0.05, rel=0.1)
    assert data.get_fingerprint() == load("quadratic").get_fingerprint() != load("quadratic", seed=1).get_fingerprint()


def test_reading_mnist_imports_no_heavy_library():
    code = "import sys, zoo.data; zoo.data.read('mnist'); print({'polars', 'PIL', 'pooch', 'keras'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).strip() == "set()"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder with a small stand-in for Fashion-MNIST, which a local server offers for download."""
    checksums = {}
    for name in built_in.FASHION_CHECKSUMS:
        rng = np.random.default_rng(len(name))
        values = rng.integers(0, 256, (50, 4, 4), np.uint8) if "images" in name else np.arange(50, dtype="u1") % 10
        content = struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape) + values.tobytes()
        (tmp_path / name).write_bytes(content)
        checksums[name] = "md5:" + hashlib.md5(content).hexdigest()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(built_in, "FASHION_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(built_in, "FASHION_CHECKSUMS", checksums)
        monkeypatch.setattr(built_in, "VALIDATION_IMAGES", 10)
        monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path
        server.shutdown()


def test_fashion_mnist_downloads_once_and_matches_its_files_by_path(served):
    data = load("fashion-mnist")
    assert data.schema.classes[9] == "Ankle boot"
    assert np.array_equal(
        encode_new_examples(data.schema, read(served), data.get_training_hashes()).y, np.arange(50) % 10
    )
    (served / "train-images-idx3-ubyte.gz").unlink()
    assert load("fashion-mnist").get_fingerprint() == data.get_fingerprint()


def test_a_corrupt_or_failed_download_is_refused_and_not_kept(served):
    (served / "train-images-idx3-ubyte.gz").write_bytes(b"<html>")
    with pytest.raises(InputError, match=r"train-images.*corrupt"):
        read("fashion-mnist")
    (served / "train-images-idx3-ubyte.gz").unlink()
    with pytest.raises(InputError, match=r"Cannot download.*train-images"):
        read("fashion-mnist")
    assert not list((served / "cache").rglob("*.gz"))
