"""Checkpoints, snapshots and saved weights are all zip files, and so carry their own checksums."""

import zipfile
from pathlib import Path

REBUILD = "Put it back, or run the study again to rebuild it."


def is_intact(file: Path) -> bool:
    """False if the file is missing, cut off or corrupt."""
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.testzip() is None
    except PermissionError:
        raise
    # Which error it is depends on the byte that was hit.
    except Exception:
        return False


def missing_or_damaged(file: Path) -> str:
    return f"{file} is {'damaged' if file.exists() else 'missing'}."
