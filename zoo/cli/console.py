"""The process's own output and Ctrl-C, so that neither ever ends in a traceback."""

import errno
import json
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from zoo.cli.text import note, printable
from zoo.errors import RunError, ZooWarning
from zoo.system import startup

_BATCH_CHARACTERS = 2**20
_READER_LEFT = (errno.EPIPE, errno.EINVAL)  # the second is how Windows says it


def show_lines(lines: Iterable[str]) -> None:
    for batch in _iterate_batches(map(printable, lines)):
        show("\n".join(batch))


def show_json(document: Any) -> None:
    if not isinstance(document, Iterator):
        show(json.dumps(document))
        return
    separator = "["
    for batch in _iterate_batches(map(json.dumps, document)):
        show(separator + ", ".join(batch), end="")
        separator = ", "
    show("[]" if separator == "[" else "]")


def _iterate_batches(texts: Iterator[str]) -> Iterator[list[str]]:
    """Yield about a megabyte at a time. What a user's network prints meanwhile goes to standard error."""
    while True:
        batch, size = [], 0
        with redirect_stdout(sys.stderr):
            while size < _BATCH_CHARACTERS and (text := next(texts, None)) is not None:
                batch.append(text)
                size += len(text)
        if not batch:
            return
        yield batch


def show(text: str, end: str = "\n") -> None:
    """Print a result. It is no failure if the reader, such as `head`, has seen enough."""
    try:
        print(text, end=end, flush=True)
    except OSError as error:
        startup.silence(sys.stdout.fileno())
        if error.errno not in _READER_LEFT:
            raise RunError(f"Cannot write to standard output: {error.strerror}.") from None


@contextmanager
def warnings_as_lines() -> Iterator[None]:
    with warnings.catch_warnings(action="always", category=ZooWarning):
        warnings.showwarning = lambda message, *where, **more: note(f"Warning: {message}")
        yield


@contextmanager
def whole_process() -> Iterator[None]:
    """Set the process up for one command. After Ctrl-C, whatever error comes out of it is a `KeyboardInterrupt`."""
    interrupted = False

    def interrupt(number: int, frame: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def unraisable(failure: Any) -> None:
        """Python cannot raise from a finalizer, and would print the interruption and go on."""
        if isinstance(failure.exc_value, KeyboardInterrupt):
            note("Interrupted.")
            os._exit(128 + signal.SIGINT)
        sys.__unraisablehook__(failure)

    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as it is for a script's background job
        signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = unraisable
    startup.own_process()
    logging.disable(logging.WARNING)
    # A stream is None if the shell has closed it.
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115
    sys.stderr = sys.stderr or Path(os.devnull).open("w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        yield
    except Exception:
        if interrupted:  # a compiled library that is interrupted as it loads raises ImportError
            raise KeyboardInterrupt from None
        raise
    finally:
        with suppress(OSError):
            sys.stdout.flush()
