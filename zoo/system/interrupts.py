"""Holding back Ctrl-C and SIGTERM until a job can stop cleanly."""

import os
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from zoo.errors import Interrupted


class Interrupts:
    """Inside this context, the first signal is only noted in `received`. A second one interrupts at once."""

    def __init__(self, job: str, directory: Path, network: Sequence[str] = ()) -> None:
        self.received = 0
        self._resume = command(job, *network, "--resume", str(directory))
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._handle_signal) or signal.SIG_DFL
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def check(self) -> None:
        if self.received:
            raise Interrupted(f"Interrupted. Go on with: {self._resume}", self.received)

    def _handle_signal(self, number: int, frame: object) -> None:
        self.check()
        self.received = number


def command(job: str, *arguments: str) -> str:
    """Return a command for the user to paste, spelled the way that they started this one."""
    script = Path(sys.argv[0])
    if script.name in ("train.py", "tune.py"):
        return shell_line("python", str(script.with_name(f"{job}.py")), *arguments)
    return shell_line(*(["zoo"] if script.stem == "zoo" else ["python", "-m", "zoo"]), job, *arguments)


def shell_line(*words: str) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
