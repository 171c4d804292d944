import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import ROOT, children, finish, is_alive, listening, wait_for

from zoo.system.workers import Worker, WorkerDiedError


def run_script(text, **options):
    """Start a user's script, which has no `if __name__` guard, from outside the working directory."""
    Path("scripts").mkdir()
    Path("scripts/mine.py").write_text(f"from zoo.system.workers import Worker\n{text}")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, "-u", "scripts/mine.py"], env=environment, text=True, **pipes, **options)


def test_results_come_in_order_and_an_error_is_the_real_one():
    worker = Worker("math:sqrt")
    for number in (4, -1, 9):
        worker.submit(number)
    assert worker.result() == 2
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        worker.result()
    assert worker.result() == 3
    assert worker.memory() > 1_000_000
    worker.stop()
    assert not children()


def test_a_module_that_cannot_be_imported_is_named():
    worker = Worker("no_such_module:draw")
    worker.submit()
    with pytest.raises(ModuleNotFoundError, match="no_such_module"):
        worker.result()
    worker.stop()


def test_a_worker_has_its_own_environment_and_leaves_the_parents_unchanged():
    before = dict(os.environ)
    worker = Worker("os:getenv", {"ZOO_TEST": "own"})
    worker.submit("ZOO_TEST")
    assert worker.result() == "own"
    assert dict(os.environ) == before
    worker.stop()


def test_arrays_that_arrive_while_numpy_is_being_imported_do_no_harm():
    worker = Worker("numpy:sum")
    worker.submit(np.ones(1_000_000))
    assert worker.result() == 1_000_000
    worker.stop()


def test_a_dead_worker_fails_this_call_and_every_later_one():
    worker = Worker("os:_exit")
    for _ in range(2):
        worker.submit(1)
        with pytest.raises(WorkerDiedError):
            worker.result()
    assert worker.memory() == 0
    worker.stop()


def test_stopping_waits_neither_for_a_call_nor_for_data_on_its_way():
    worker = Worker("time:sleep")
    worker.submit(1000)
    worker.submit(bytes(20_000_000))
    worker.stop()
    with pytest.raises(WorkerDiedError):
        worker.result()
    assert not children()


def test_a_worker_runs_neither_the_users_script_nor_files_in_the_working_directory_and_prints_nothing():
    for name in ("random", "loky", "signal"):
        Path(f"{name}.py").write_text("open('imported', 'w')")
    process = run_script("print('once')\nw = Worker('builtins:print')\nw.submit('noise')\nw.result()\nw.stop()")
    assert finish(process) == ("once\n", "")
    assert not Path("imported").exists()


@pytest.mark.slow
def test_a_busy_worker_opens_no_port_and_ends_quietly_when_its_parent_is_killed():
    process = run_script("w = Worker('time:sleep')\nw.submit(0)\nw.submit(1000)\nw.result()\nprint()\nw.result()")
    process.stdout.readline()
    family = psutil.Process(process.pid).children(recursive=True)
    assert family
    assert listening(process) == []
    process.kill()
    wait_for(lambda: not any(map(is_alive, family)))
    assert process.communicate()[1] == ""


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_spares_a_worker_that_has_only_just_started(number):
    script = f"""
import os, signal
signal.signal({number}, lambda *_: None)
w = Worker("math:sqrt")
os.killpg(os.getpid(), {number})
w.submit(4)
print(w.result())
w.stop()
"""
    assert finish(run_script(script, start_new_session=True)) == ("2.0\n", "")
