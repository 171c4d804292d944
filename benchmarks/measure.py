"""Running one command, and measuring its time and memory."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from zoo.system import hardware

ROOT = Path(__file__).parents[1]
ZOO = (sys.executable, "-m", "zoo")


@dataclass
class Measurement:
    wall: float
    megabytes: float  # the peak of the process and its children together
    result: Any  # the JSON on the last line of its output


def measure(command: Sequence[Any], folder: Path | None = None, status: int = 0, **variables: str) -> Measurement:
    # `import zoo` has set TensorFlow's variables in this process, and the peers are to run as they come.
    inherited = {name: value for name, value in os.environ.items() if name != "TF_ENABLE_ONEDNN_OPTS"}
    environment = inherited | {"PYTHONPATH": str(ROOT)} | variables
    with tempfile.TemporaryDirectory() as scratch:
        started, peak = time.perf_counter(), [0]
        process = psutil.Popen(
            list(map(str, command)),
            cwd=folder or scratch,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        threading.Thread(target=_watch_memory, args=(process, peak), daemon=True).start()
        output, errors = process.communicate()
        wall = time.perf_counter() - started
    if process.returncode != status:
        raise RuntimeError(f"{command} ended with {process.returncode}:\n{errors.decode()[-2000:]}")
    last = output.splitlines()[-1] if output else b""
    return Measurement(wall, peak[0] / 1e6, json.loads(last) if last[:1] in (b"{", b"[") else None)


def _watch_memory(process: psutil.Popen, peak: list[int]) -> None:
    while process.returncode is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak[0] = max(peak[0], sum(member.memory_info().rss for member in family))
        time.sleep(0.1)


def spread(values: Iterable[float], digits: int = 2) -> str:
    """Return "median (lowest–highest)"."""
    values = sorted(values)
    median = f"{statistics.median(values):.{digits}f}"
    return f"{median} ({values[0]:.{digits}f}–{values[-1]:.{digits}f})" if len(values) > 1 else median


def markdown(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def machine() -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in ("keras", "keras-tuner"))
    cpu = f"{hardware.cpu_name()}, {hardware.cores()} cores, {'with' if hardware.has_bfloat16() else 'no'} bfloat16"
    return f"{cpu}, {hardware.memory() / 2**30:.0f} GiB; Python {sys.version.split()[0]}, {versions}"
