"""The limits of the readers. Each is checked before the memory that it guards is allocated."""

from zipfile import ZipFile

from zoo.errors import InputError

MAX_BYTES = 4 * 2**30  # of a file when unpacked, and of a data set as arrays
MAX_PIXELS = 2048 * 2048  # in one image of an array; image files have their own limit, and are shrunk
MAX_ZIPPED_IMAGE_BYTES = 256 * 2**20
MAX_CLASSES = 10_000
MAX_COLUMNS = 200_000


def check_bytes(size: int, description: str) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{description} would take {size / 2**30:,.1f} GiB, and the limit is {MAX_BYTES / 2**30:g} GiB. "
            "Use less data."
        )


def check_archive(archive: ZipFile, name: str) -> None:
    check_bytes(sum(member.file_size for member in archive.infolist()), f"{name}, unpacked,")
