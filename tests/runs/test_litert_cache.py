import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pillow_heif
import pytest
from helpers import ROOT, contents, finish, start
from PIL import Image

import zoo
from tools import ship_weights
from zoo import runs
from zoo.inference import formats, stored_model
from zoo.inference.stored_model import find_stored_model
from zoo.runs import data_files, litert_cache

WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = sys.modules['keras'] = None"
NEEDS_ITS_CODE = """
import keras
import tensorflow as tf

class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.last = keras.layers.Dense(10)

    def call(self, x):
        return self.last(tf.reshape(x, (-1, 784)))
"""
pytestmark = pytest.mark.filterwarnings("ignore::zoo.ZooWarning")


@pytest.fixture
def x(mnist):
    return mnist.test.x[:300]


@pytest.fixture
def run(trained):
    return Path(shutil.copytree(trained("softmax").path, "run", ignore=shutil.ignore_patterns("*.tflite")))


def list_copies(directory):
    return sorted(Path(directory).glob("model-*.tflite"))


def compute_outputs_without_cache(model, x, network=None):
    stored_model._open_litert_copy.cache_clear()
    return find_stored_model(model, network).compute_outputs(x)


def compute_expected(model, x):
    return pytest.approx(model(x / np.float32(255)).numpy(), abs=1e-4)


def test_every_network_predicts_through_its_copy_as_keras_does(trained, network, x):
    run = trained(network)
    x = np.linspace(-1, 1, 300, dtype=np.float32)[:, None] if network == "quadratic" else x / np.float32(255)
    assert find_stored_model(run).compute_outputs(x) == pytest.approx(run.model(x).numpy(), abs=1e-4)
    assert [path.stat().st_size > 0 for path in list_copies(run)] == [True]


@pytest.mark.slow
def test_the_first_call_is_silent_and_the_second_gives_the_same_outputs_without_tensorflow(run, x):
    np.save("x.npy", x)
    script = f"import json, logging, zoo; print(json.dumps(zoo.predict({str(run.resolve())!r}, sys.argv[1])))"
    script += "; assert not logging.root.handlers"
    first, second = (
        subprocess.run(
            [sys.executable, "-c", f"{before}; {script}", Path("x.npy").resolve()], cwd=ROOT, capture_output=True
        )
        for before in ("import sys", WITHOUT_TENSORFLOW)
    )
    assert (first.stderr, second.stderr) == (b"", b"")
    assert first.stdout == second.stdout
    assert len(json.loads(first.stdout)) == len(x)


@pytest.mark.parametrize(("name", "unused"), [("seven.jpg", "pillow_heif"), ("seven.heic", "polars")])
@pytest.mark.slow
def test_the_shipped_weights_read_a_photo_without_the_libraries_that_it_does_not_need(name, unused, x):
    pillow_heif.register_heif_opener()
    Image.fromarray(255 - x[0, ..., 0]).resize((200, 200)).save(name)
    before = f"{WITHOUT_TENSORFLOW}; sys.modules.update(dict.fromkeys(['filelock', 'loky', {unused!r}]))"
    output, errors = finish(start("predict", "compact", name, "--json", before=before))
    assert (json.loads(output)[0]["label"], errors) == ("7", "")


@pytest.mark.parametrize("name", ["softmax", "mlp", "compact"])
def test_the_shipped_copies_are_current(name, x):
    assert len(list_copies(runs.SHIPPED / name)) == 1
    assert litert_cache.read_copy(runs.SHIPPED / name, find_stored_model(name).read_source())
    assert find_stored_model(name).compute_outputs(x) == compute_expected(zoo.load(name), x)


def test_shipping_creates_a_directory_that_predicting_never_writes_to(x, monkeypatch):
    run = Path(shutil.copytree(runs.SHIPPED / "softmax", "run"))
    Path("package").mkdir()
    monkeypatch.setattr(runs, "SHIPPED", Path("package"))
    (copy,) = list_copies(ship_weights.ship_run(run))
    assert litert_cache.read_copy(copy.parent, (run / "model.keras").read_bytes())
    copy.unlink()
    before = contents("package")
    assert find_stored_model("softmax").compute_outputs(x) == compute_expected(zoo.load(run), x)
    assert contents("package") == before


def test_a_changed_model_gets_a_new_copy_and_a_users_export_stays(run, x):
    find_stored_model(run).compute_outputs(x)
    (old,) = list_copies(run)
    (run / "model.tflite").write_bytes(b"mine")
    model = zoo.load(run)
    model.layers[-2].head.bias.assign_add(np.arange(10.0))
    assert find_stored_model(model).compute_outputs(x) == compute_expected(model, x)
    assert list_copies(run) == [old]

    model.save(run / "model.keras")
    assert find_stored_model(run).compute_outputs(x) == compute_expected(model, x)
    assert len(list_copies(run)) == 1 and not old.exists()
    assert (run / "model.tflite").read_bytes() == b"mine"


@pytest.mark.parametrize(
    "damage",
    [lambda content: b"", lambda content: content[:999], lambda content: content[:9000] + b"\x7f" * 8 + content[9008:]],
)
def test_a_damaged_copy_is_replaced(damage, run, x):
    expected = find_stored_model(run).compute_outputs(x)
    (copy,) = list_copies(run)
    copy.write_bytes(damaged := damage(copy.read_bytes()))
    assert np.array_equal(compute_outputs_without_cache(run, x), expected)
    assert [path.read_bytes() != damaged for path in list_copies(run)] == [True]


def test_a_damaged_model_is_reported_although_its_copy_is_whole(run, x):
    zoo.predict(run, x)
    (run / "model.keras").unlink()
    with pytest.raises(zoo.InputError, match="missing or truncated"):
        zoo.predict(run, x)


def test_a_read_only_directory_gives_the_same_outputs(run, x, monkeypatch):
    def raise_permission_error(*arguments):
        raise PermissionError

    with monkeypatch.context() as patch:  # permissions do not bind root
        patch.setattr(litert_cache, "write_copy", raise_permission_error)
        first = find_stored_model(run).compute_outputs(x)
    assert not list_copies(run)
    assert np.array_equal(first, compute_outputs_without_cache(run, x))


def test_threads_share_several_models_from_their_first_call_on(run, x):
    def compute_batch(number):
        return find_stored_model([run, "mlp", "compact"][number % 3]).compute_outputs(x[number : 2 * number + 1])

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(compute_batch, range(90)))
    assert all(np.array_equal(outputs, compute_batch(number)) for number, outputs in enumerate(together))
    assert len(list_copies(run)) == 1


@pytest.mark.slow
def test_two_first_calls_at_once_agree_and_leave_one_whole_copy(run, x):
    np.save("x.npy", x)
    first, second = map(finish, [start("predict", run, "x.npy", "--json") for _ in range(2)])
    assert first == second == finish(start("predict", run, "x.npy", "--json", before=WITHOUT_TENSORFLOW))
    assert len(list_copies(run)) == 1


@pytest.mark.slow
def test_the_copy_of_a_network_that_needs_its_code_is_replaced_when_the_code_changes(digits_file, x):
    Path("mine.py").write_text(NEEDS_ITS_CODE)
    run = zoo.train("mine.py", data=digits_file, steps=5, verbose=False)
    np.save("x.npy", x)
    before = find_stored_model(run).compute_outputs(x)
    assert before == compute_expected(run.model, x)
    finish(start("predict", run.path, "x.npy", "--network", "mine.py", before=WITHOUT_TENSORFLOW))
    Path("mine.py").write_text(NEEDS_ITS_CODE.replace("return ", "return -1 * "))
    assert find_stored_model(run).compute_outputs(x) == pytest.approx(-before, abs=1e-4)


def test_keras_runs_a_model_that_does_not_convert_and_conversion_is_tried_once(digits_file, x, monkeypatch, capfd):
    Path("mine.py").write_text(NEEDS_ITS_CODE.replace("reshape(x,", "reshape(tf.math.lgamma(x + 1),"))
    run = zoo.train("mine.py", data=digits_file, steps=5, verbose=False)
    capfd.readouterr()
    assert find_stored_model(run).compute_outputs(x) == compute_expected(run.model, x)
    assert capfd.readouterr() == ("", "")
    monkeypatch.delattr(formats, "create_litert_copy")
    assert compute_outputs_without_cache(run, x) == compute_expected(run.model, x)


def test_a_copy_that_has_other_outputs_is_refused(run):
    noisy = keras.Sequential([zoo.load(run), keras.layers.Lambda(lambda y: y + keras.random.normal((10,), seed=1))])
    assert formats.create_litert_copy(noisy, data_files.read_schema(run)) == b""


@pytest.mark.parametrize("network", ["mlp", "softmax"])
def test_outliers_in_a_table_give_the_same_outputs_as_in_keras(network):
    rows = np.random.default_rng(0).normal(size=(200, 3))
    run = zoo.train(network, data=(rows, rows[:, 0] * 1e6), steps=20, verbose=False)
    outliers = np.float32([[299, -301, 0], [1e20, 3e38, -3e38], [np.inf, 0, 1]])  # in standard deviations
    expected = run.model(data_files.read_schema(run.path).to_model_inputs(outliers)).numpy()
    assert find_stored_model(run).compute_outputs(outliers) == pytest.approx(expected, rel=1e-4)
    assert list_copies(run)[0].stat().st_size
