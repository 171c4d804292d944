"""Text files: Unicode, Windows-1252, or an encoding that the user names."""

import zlib
from pathlib import Path

from zoo.data import limits
from zoo.errors import InputError

_CHUNK_BYTES = 2**24


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), str(path))[0]


def read_bytes(path: Path) -> bytes:
    """Return the content of a file, decompressed if it is gzipped."""
    from isal import igzip, igzip_lib

    try:
        limits.check_bytes(path.stat().st_size, str(path))
        with path.open("rb") as file:
            if not file.peek(2).startswith(b"\x1f\x8b"):
                return file.read()
            with igzip.open(file) as archive:  # the size in its trailer wraps at 4 GiB, so it is measured first
                size = 0
                while chunk := archive.read(_CHUNK_BYTES):
                    size += len(chunk)
                    limits.check_bytes(size, f"{path}, unpacked,")
        with igzip.open(path) as archive:
            return archive.read()
    except (OSError, EOFError, zlib.error, igzip_lib.IsalError) as error:  # type: ignore[misc]
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def decode_text(
    content: bytes, name: str, encoding: str | None = None, code_page: str | None = None
) -> tuple[str, str]:
    """Return the text and its encoding. Without `encoding`, that is Unicode or else `code_page`."""
    import charset_normalizer

    if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{name} is an archive or a workbook, not text. Export it as CSV, or restore its suffix.")
    # A free guess among all code pages garbles short files. The matches are in this order, and the first is taken.
    candidates = [encoding] if encoding else ["utf_8", "utf_16", code_page or "cp1252"]
    matches = charset_normalizer.from_bytes(content, cp_isolation=candidates, threshold=10, enable_fallback=False)
    match = min(matches, key=lambda match: not match.encoding.startswith("utf"), default=None)
    if match is None or str(match).count("\0") > 1 + len(content) // 1000:
        hint = "Check --encoding" if encoding else "If it is a table, give --encoding"
        raise InputError(f"{name} is not text in {encoding or f'UTF-8, UTF-16 or {candidates[-1]}'}. {hint}.")
    return str(match), match.encoding
