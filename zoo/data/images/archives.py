"""List and open the files of a directory or a zip in the same way."""

import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from zoo.data import labels, limits
from zoo.data.images import decoding
from zoo.errors import InputError

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)  # the last is for a password
_UTF8_FLAG = 0x800


def list_files(root: Path, is_legacy: bool = False) -> list[str]:
    """Return relative paths in natural order, without hidden files."""
    if root.is_dir():
        paths = list(_walk_directory(root))
    else:
        try:
            with zipfile.ZipFile(root) as archive:
                limits.check_archive(archive, str(root))
                members = [member for member in archive.infolist() if not member.is_dir()]
        except _ZIP_ERRORS as error:
            raise InputError(f"{root} is truncated or is not a zip. Copy or download it again.") from error
        paths = [member.filename if is_legacy else _decode_name(member) for member in members]
    return labels.sort_naturally(path for path in paths if not decoding.is_hidden(PurePosixPath(path)))


@contextmanager
def open_files(root: Path) -> Iterator[Callable[[str], tuple[Any, str]]]:
    """Yield a function that returns a file, as a path or a stream, with its name for error messages."""
    if root.is_dir():
        yield lambda file: (root / file, str(root / file))
        return

    def extract_file(file: str) -> tuple[io.BytesIO, str]:
        member = members.get(file) or archive.getinfo(file)
        if member.file_size > limits.MAX_ZIPPED_IMAGE_BYTES:
            raise InputError(f"{file} in {root} is too large for a zip. Unpack the zip yourself.")
        try:
            return io.BytesIO(archive.read(member)), f"{file} in {root}"
        except _ZIP_ERRORS as error:
            raise InputError(f"Cannot unpack {file} from {root}: {error}. Unpack it yourself.") from error

    with zipfile.ZipFile(root) as archive:
        members = {_decode_name(member): member for member in archive.infolist()}
        yield extract_file


def _decode_name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 names without the flag that says so, and Python then decodes them as code page 437."""
    with suppress(UnicodeError):
        return member.filename if member.flag_bits & _UTF8_FLAG else member.filename.encode("cp437").decode()
    return member.filename


def _walk_directory(root: Path) -> Iterator[str]:
    for directory, children, names in os.walk(root, followlinks=True):
        resolved = Path(directory).resolve()
        # A link to a parent would never end.
        children[:] = [
            name for name in children if name[0] != "." and not resolved.is_relative_to((resolved / name).resolve())
        ]
        relative = Path(directory).relative_to(root).as_posix()
        yield from (f"{relative}/{name}" for name in names)
