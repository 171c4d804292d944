"""Helper processes, from loky's pool. They open no port, and end with their parent, even after kill -9.

The standard library's pools would run the user's script again in each worker.
"""

import functools
import os
import pkgutil
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager
from multiprocessing import parent_process, resource_tracker
from typing import Any

import loky
import psutil
from loky.backend import resource_tracker as loky_tracker
from loky.process_executor import ShutdownExecutorError

from zoo.system import startup

_SIGNALS = (signal.SIGINT, signal.SIGTERM)  # these reach a whole process group, but the parent decides what they mean
_ENVIRONMENT = {
    "PYTHONSAFEPATH": "1",  # or a random.py in the working folder would be imported in place of Python's own
    "PYTHONWARNINGS": "ignore",  # such as the list of semaphores that loky tidies away after a kill
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # a worker may keep data between calls, so only its owner may replace it
}


class WorkerDiedError(Exception):
    """The process ended in the middle of a call."""


class Worker:
    """Calls `function`, named as "module:name", in a process of its own, which imports that module straight away."""

    def __init__(self, function: str, environment: dict[str, str] | None = None) -> None:
        _start_trackers()
        self._function = function
        self._futures: deque[Future[Any]] = deque()
        self._pool = loky.ProcessPoolExecutor(
            max_workers=1,
            initializer=_initialize_worker,
            initargs=(os.getpid(),),
            env=_ENVIRONMENT | (environment or {}),
        )
        with _block_signals():
            self._pool.submit(_import_function, function)  # if this fails, so does each call, with the same error

    def submit(self, *arguments: Any) -> None:
        try:
            future = self._pool.submit(_call_function, self._function, *arguments)
        except RuntimeError as error:  # it has died or was stopped, which `result` reports
            future = Future()
            future.set_exception(error)
        self._futures.append(future)

    def result(self) -> Any:
        """Wait for the result of the oldest call, and raise it if it is an exception."""
        try:
            return self._futures.popleft().result()
        except (BrokenExecutor, ShutdownExecutorError) as error:
            raise WorkerDiedError("its process ended without a result") from error

    def memory(self) -> int:
        """Return the bytes that the process holds once its calls are done, or 0 if it has ended."""
        try:
            return self._pool.submit(_get_memory_usage).result()
        except RuntimeError:
            return 0

    def stop(self) -> None:
        self._pool.shutdown(kill_workers=True)


@functools.cache
def _start_trackers() -> None:
    """Start the two small processes that tidy up after loky. They take their settings from our environment alone."""
    previous = {name: os.environ[name] for name in _ENVIRONMENT if name in os.environ}
    os.environ.update(_ENVIRONMENT)
    try:
        loky_tracker.ensure_running()
        if os.name == "posix":
            resource_tracker.ensure_running()
    finally:
        for name in _ENVIRONMENT:
            del os.environ[name]
        os.environ.update(previous)


@contextmanager
def _block_signals() -> Iterator[None]:
    """A process that starts in here inherits the block, so it is safe from Ctrl-C before it has run any code."""
    if sys.platform == "win32":
        yield
        return
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


# The rest runs in the worker.


def _initialize_worker(parent: int) -> None:
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    for descriptor in (1, 2):  # what a library prints stays out of the parent's output
        startup.silence(descriptor)
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    startup.own_process()


def _exit_with_parent(parent: int) -> None:
    if sys.platform == "win32":  # where an orphan keeps its parent's id
        parent_process().join()
    else:
        while os.getppid() == parent:
            time.sleep(0.2)
    os._exit(1)


def _import_function(function: str) -> None:
    pkgutil.resolve_name(function)


def _call_function(function: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(function)(*arguments)


def _get_memory_usage() -> int:
    return psutil.Process().memory_info().rss
