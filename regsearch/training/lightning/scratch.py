"""A worker's temporary files, in a folder that its pool deletes however the worker ends."""

import os
import tempfile
from pathlib import Path
from typing import Any

from filelock import FileLock

from regsearch.modules.patching import overrides


def scratch_folder() -> Path:
    return Path(os.environ.get("REGSEARCH_SCRATCH") or tempfile.gettempdir())


def prepare_once(owner: Any, job_id: str, *, again: bool = False) -> bool:
    """Call `prepare_data` unless a worker on this machine has. Says whether it was called."""
    if not (hasattr(owner, "prepare_data") and overrides(owner, "prepare_data")):
        return False
    name = f"regsearch-{job_id}-{type(owner).__name__}"
    done = scratch_folder() / f"{name}.prepared"
    # Under Dask a machine may have several pools, each with a scratch folder of its own.
    shared = Path(tempfile.gettempdir())
    lock = shared / f"{name}.lock"
    with FileLock(lock):
        try:
            if not again and (done.exists() or any(shared.glob(f"regsearch-*/{done.name}"))):
                return False
            owner.prepare_data()
            done.touch()
        finally:
            lock.unlink(missing_ok=True)
    return True


def agrees_with_other_workers(key: str, value: str) -> bool:
    """Whether the first worker of this pool to ask under this key had the same value."""
    if "REGSEARCH_SCRATCH" not in os.environ:
        return True
    file = scratch_folder() / f"regsearch-{key}.agreed"
    with FileLock(f"{file}.lock"):
        if not file.exists():
            file.write_text(value)
        return file.read_text() == value
