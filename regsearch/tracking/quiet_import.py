"""Importing MLflow, and setting it up for our threads without changing it for the user's."""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from regsearch.tracking.mirror import in_mirror_thread

_READ_AT_IMPORT = ("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_DISABLE_AGENT_HINT")

# Each applies unless the user has set the variable.
_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": True,
    "MLFLOW_DISABLE_AGENT_HINT": True,
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": True,
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": False,
    # MLflow's own retries sleep for four minutes in all. The mirror retries instead.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": 0,
}


@contextmanager
def collector_paused() -> Iterator[None]:
    """For steps that make many lasting objects, which set off collections that find nothing."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@cache
def import_mlflow() -> None:
    first = "mlflow" not in sys.modules
    added = [name for name in _READ_AT_IMPORT if first and name not in os.environ]
    os.environ.update(dict.fromkeys(added, "true"))
    try:
        with collector_paused():
            from mlflow import environment_variables
    finally:
        for name in added:
            os.environ.pop(name, None)
    # MLflow takes these from the environment alone, which all threads share.
    for name, value in _SETTINGS.items():
        if (variable := getattr(environment_variables, name, None)) is not None:
            variable.get = partial(_setting, name, value, variable.get)


def _setting(name: str, ours: Any, theirs: Callable[[], Any]) -> Any:
    return ours if in_mirror_thread() and name not in os.environ else theirs()
