"""Writing files so that a kill or a full disk leaves the last good version."""

import codecs
import csv
import glob
import io
import itertools
import json
import os
import re
import shutil
import tempfile
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from zoo.errors import InputError, RunError, ZooWarning

_NOT_A_FORMULA = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]+")  # a number, or signs alone
_MAX_MEMORY_BYTES = 2**24


class InUseError(RunError):
    """Windows lets nobody replace a file that another program has open."""


@contextmanager
def replacing(path: Path, retries: int = 20) -> Iterator[Path]:
    """Yield a temporary path to write to. It atomically replaces `path` once it is complete and on the disk."""
    temporary_path = path.with_name(f".draft-{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        _replace_file(temporary_path, path, retries)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | bytearray) -> None:
    with replacing(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> Path:
    """Write a table, and return its path: another one, beside `path`, for as long as Excel has that open."""
    with tempfile.SpooledTemporaryFile(_MAX_MEMORY_BYTES) as content:
        is_ascii = True
        for batch in itertools.batched(itertools.chain([header], rows), max(100_000 // len(header), 1), strict=False):
            text = io.StringIO()
            escaped = ([_escape_cell(value) if type(value) is not float else value for value in row] for row in batch)
            csv.writer(text, lineterminator="\n").writerows(escaped)
            is_ascii &= text.getvalue().isascii()
            content.write(text.getvalue().encode(errors="replace"))
        # Excel takes a file for UTF-8 only if it starts with a byte-order mark.
        return _write_unless_open(path, b"" if is_ascii else codecs.BOM_UTF8, content)


def _write_unless_open(path: Path, prefix: bytes, content: IO[bytes]) -> Path:
    earlier = set(path.parent.glob(f"{glob.escape(path.stem)}.while-open-[1-9]{path.suffix}"))
    for target in (path, *(path.with_stem(f"{path.stem}.while-open-{number}") for number in range(1, 10))):
        with suppress(InUseError):
            with replacing(target, retries=0) as temporary_path, temporary_path.open("wb") as file:
                file.write(prefix)
                content.seek(0)
                shutil.copyfileobj(content, file)
            break
    else:
        raise InUseError(f"Cannot write {path}: another program has it open. Close it there.")
    if target != path and target not in earlier:
        message = f"Another program has {path} open, so its new content is in {target.name}."
        warnings.warn(message, ZooWarning, stacklevel=2)
    for outdated in earlier - {target}:
        with suppress(PermissionError):
            outdated.unlink()
    return target


def check_output(path: Path, overwrite: bool) -> None:
    """Refuse, before any work is done, a file that cannot be written or that would replace the user's."""
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: its folder does not exist or is read-only.")
    if path.exists() and not overwrite and (any(path.iterdir()) if path.is_dir() else path.stat().st_size):
        raise InputError(f"{path} already exists. Choose another name, or add --overwrite.")


def _replace_file(temporary_path: Path, path: Path, retries: int) -> None:
    for remaining in range(retries, -1, -1):
        with suppress(PermissionError):
            temporary_path.replace(path)
            return
        if remaining:
            time.sleep(0.1)  # a virus scanner, or `zoo runs`, soon lets go
    raise InUseError(f"Cannot write {path}: it is protected, or another program has it open.")


def _escape_cell(value: Any) -> Any:
    """Mark as text what a spreadsheet would run as a formula."""
    if (
        isinstance(value, str)
        and value.lstrip(" ").startswith(tuple("=+-@\t\r"))
        and not _NOT_A_FORMULA.fullmatch(value)
    ):
        return f"'{value}"
    return value
