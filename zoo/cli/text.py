"""Plain text for the terminal."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from zoo.system import startup

_UNLISTED_KEYS = {
    "loss",
    "calibration_error",
    "examples",
    "guess",
    "interval",
    "baseline",
    "classes",
    "confusion_matrix",
}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(line: str) -> str:
    """Spell out control characters, so that a label or a file's name cannot command the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], line)


def note(line: str) -> None:
    """Show a line on standard error. If its reader has left, as `head` does, or its disk is full, the job goes on."""
    try:
        print(printable(line), file=sys.stderr, flush=True)
    except OSError:
        startup.silence(sys.stderr.fileno())


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], align: str) -> list[str]:
    """Return the lines of a table. `align` has a < or > for each column. It is 50 times quicker than rich's."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map("{:{}{}}".format, row, align, widths, strict=False)).rstrip() for row in cells]


def figure(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.2%}" if name in ("accuracy", "balanced_accuracy", "precision", "recall") else f"{value:.4g}"


def figures(scores: dict[str, Any]) -> str:
    """Return "accuracy 98.50% on 10,000 examples", or the errors of a regression."""
    labels = {
        "accuracy": "accuracy",
        "balanced_accuracy": "balanced accuracy",
        "auc": "AUC",
        "mse": "MSE",
        "mae": "MAE",
        "r2": "R²",
    }
    labels |= {name: name for name in scores if name not in labels and name not in _UNLISTED_KEYS}  # a user's own
    text = ", ".join(f"{label} {figure(name, scores[name])}" for name, label in labels.items() if name in scores)
    count = scores.get("examples")
    return f"{text} on {count:,} example{'s' * (count > 1)}" if count else text


def setting(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}:{setting(part)}" for name, part in value.items() if part) or "none"
    if isinstance(value, list | tuple):
        return ",".join(map(setting, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
