"""Format counts, shapes and lists for summaries and error messages."""

from collections.abc import Sequence

KIND_NAMES = {"images": "images", "table": "a table"}


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Sequence[str], max_count: int = 12) -> str:
    """Join the names, and omit the middle of a long list."""
    return ", ".join(names if len(names) <= max_count else [*names[: max_count - 2], "...", names[-1]])
