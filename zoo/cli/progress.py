"""Showing a job's progress on standard error: a bar in a terminal, and plain lines anywhere else."""

import math
import sys
import time
from typing import TYPE_CHECKING

from zoo.cli.text import note, table
from zoo.system.progress import ProgressReporter

if TYPE_CHECKING:
    from rich.progress import Progress

_LINE_SECONDS = 2.0


class TerminalReporter(ProgressReporter):
    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._last_line, self._last_status = -math.inf, ""
        self._layers_shown = False

    def log_message(self, message: str) -> None:
        note(message)

    def show_layers(self, rows: list[tuple[str, str, tuple[int, ...], int]]) -> None:
        if self._layers_shown:  # once is enough for several seeds
            return
        self._layers_shown = True
        cells = [(name, kind, "×".join(map(str, shape)), f"{count:,}") for name, kind, shape, count in rows]
        cells.append(("total", "", "", f"{sum(row[3] for row in rows):,}"))
        for line in ("", *table(("layer", "type", "output", "parameters"), cells, "<<<>"), ""):
            self.log_message(line)

    def update_progress(self, completed: float, total: float, status: str) -> None:
        if sys.stderr.isatty() and not self.shares_terminal:
            self._bar = self._bar or _start_bar(completed, total)
            self._bar.update(self._bar.task_ids[0], completed=completed, total=total, description=status)
        elif status != self._last_status and (
            completed >= total or time.monotonic() - self._last_line >= _LINE_SECONDS
        ):
            self._last_line, self._last_status = time.monotonic(), status
            self.log_message(status)

    def close_progress(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None


def _start_bar(completed: float, total: float) -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (
        BarColumn(bar_width=None),
        TimeRemainingColumn(compact=True),
        "left",
        TextColumn("{task.description}", markup=False),
    )
    bar = Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False)
    bar.add_task("", completed=int(completed), total=total)
    bar.start()
    return bar
