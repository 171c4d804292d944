import os
from pathlib import Path

import pytest
from helpers import finish, start

FULL_DISK = Path("/dev/full")


@pytest.mark.slow
def test_a_run_goes_on_to_its_end_when_the_reader_of_its_output_has_left():
    reading, writing = os.pipe()
    os.close(reading)
    words = ("train", "quadratic", "--steps", 5, "--run-dir", "run")
    process = start(*words, stdout=writing, stderr=writing, PYTHONUNBUFFERED="")
    os.close(writing)
    finish(process)
    assert Path("run/metrics.json").exists()
    assert Path("run/learning_curves.png").exists()


@pytest.mark.skipif(os.name == "nt" or not FULL_DISK.exists(), reason="only Linux has such a file")
@pytest.mark.parametrize("command", ["list", "--help"])
def test_a_full_disk_under_standard_output_is_one_line_and_a_failure(command):
    with FULL_DISK.open("w") as full:
        _, errors = finish(start(command, stdout=full, PYTHONUNBUFFERED=""), 1)
    assert errors == "Error: Cannot write to standard output: No space left on device.\n"


def test_closed_streams_are_no_failure():
    assert finish(start("list", before="import sys; sys.stdout = sys.stderr = None")) == ("", "")


@pytest.mark.parametrize(
    ("module", "action"),
    [
        ("argparse", "interrupt()"),
        ("zoo.cli.console", "interrupt()"),
        ("numpy", "as_a_compiled_library()"),
        ("numpy", "Finalizer()"),
    ],
)
def test_ctrl_c_during_the_first_imports_is_one_line(module, action):
    before = f"""
import signal, sys

def interrupt():
    signal.raise_signal(signal.SIGINT)

def as_a_compiled_library():
    try:
        interrupt()
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None

class Finalizer:
    def __del__(self):
        interrupt()

class Finder:
    def find_spec(self, name, *rest):
        if name == {module!r}:
            {action}

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
"""
    assert finish(start("train", "mlp", before=before), 130) == ("", "Interrupted.\n")
