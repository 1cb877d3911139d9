"""Refusing data that would not fit in memory, before trying to hold it."""

from pathlib import Path

import psutil

from regsearch.errors import InputError

# Text is held about four times over while it is decoded, cut into cells and parsed.
FILE_SHARE = 0.25
# The encoded table shares memory with the parsed columns, and later with the networks.
TABLE_SHARE = 0.5

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def memory() -> int:
    """Bytes of memory in this machine or, where it has less, this container."""
    total = int(psutil.virtual_memory().total)
    try:
        return min(total, int(_CONTAINER_LIMIT.read_text()))
    except (OSError, ValueError):
        return total


def largest_file() -> int:
    return int(FILE_SHARE * memory())


def check_file(path: Path, size: int) -> None:
    """`size` is in bytes, after unpacking."""
    if size > largest_file():
        raise InputError(
            f"{path.name} holds more than {_amount(largest_file())}, which is {FILE_SHARE:.0%} of "
            "this machine's memory and the most that can be read. Use fewer rows or columns."
        )


def check_table(rows: int, features: int, advice: str) -> None:
    size, limit = 4 * rows * features, TABLE_SHARE * memory()
    if size > limit:
        raise InputError(
            f"{rows:,} rows of {features:,} features would take {_amount(size)}, and the limit is "
            f"{_amount(limit)}, {TABLE_SHARE:.0%} of this machine's memory. {advice}"
        )


def _amount(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
