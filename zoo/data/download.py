"""Files that are downloaded once, checked, and kept in the user's cache directory."""

import os
from pathlib import Path

from zoo.errors import InputError


def download(name: str, url: str, checksums: dict[str, str]) -> Path:
    """Return the directory that holds the files of `checksums`, after fetching any that are missing or damaged."""
    import pooch

    directory = Path(os.environ.get("ZOO_CACHE") or pooch.os_cache("keras-model-zoo")) / name
    downloader = pooch.HTTPDownloader(timeout=20)
    hint = f"Try again, or fetch the files yourself and give their directory to --data instead of {name}."
    for file, checksum in checksums.items():
        try:
            pooch.retrieve(url + file, checksum, fname=file, path=directory, downloader=downloader)
        except OSError as error:
            reason = error.strerror or type(error).__name__  # the full text runs to several lines
            raise InputError(f"Cannot download {url}{file} to {directory}: {reason}. {hint}") from error
        except ValueError as error:
            raise InputError(f"The download of {url}{file} is corrupt: its checksum is wrong. {hint}") from error
    return directory
