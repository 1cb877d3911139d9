"""Writing files so that a crash or a full disk leaves the old contents or the new."""

import os
import sys
from pathlib import Path


def write_atomically(path: Path, contents: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(contents.encode() if isinstance(contents, str) else contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def is_standard_output(path: Path) -> bool:
    return str(path) in ("-", "/dev/stdout", "/dev/fd/1")


def write_output(path: Path, contents: bytes) -> None:
    """To a path that the user named: through a link, into a pipe or a device, or as `-`."""
    if is_standard_output(path):
        sys.stdout.flush()
        sys.stdout.buffer.write(contents)
        sys.stdout.buffer.flush()
    elif path.exists() and not path.is_file():
        path.write_bytes(contents)
    else:
        write_atomically(Path(os.path.realpath(path)), contents)
