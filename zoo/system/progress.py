"""The interface through which a job reports its progress. Only the command line's implementation prints."""

import os
import sys
from typing import NoReturn

from zoo.errors import ZooError


class ProgressReporter:
    """Progress reporter whose methods are no-ops. `zoo.cli.progress` has the one for a terminal."""

    shares_terminal = False  # with the user's `print` or debugger, whose output a progress bar would corrupt

    def log_message(self, message: str) -> None:
        """Report a line of plain text."""

    def show_layers(self, rows: list[tuple[str, str, tuple[int, ...], int]]) -> None:
        """Report each layer's name, type, output shape and parameter count."""

    def update_progress(self, completed: float, total: float, status: str) -> None:
        """Report how much of the work is complete."""

    def close_progress(self) -> None:
        """Report that the work tracked by `update_progress` has ended."""

    def abort_process(self, error: ZooError) -> NoReturn:
        """Exit from a background thread. The main thread is blocked in TensorFlow, where no exception reaches it."""
        try:
            self.close_progress()
            print(f"Error: {error}", file=sys.stderr, flush=True)
        finally:  # also if standard error is closed
            os._exit(1)
