"""Start the workers that a runner file asks for."""

import os
from importlib.util import find_spec
from pathlib import Path

from regsearch.errors import InputError
from regsearch.spec.runner import RunnerSpec
from regsearch.workers.local import LocalPool
from regsearch.workers.machine import survey
from regsearch.workers.pool import Pool


def open_pool(
    runner: RunnerSpec,
    *,
    log_folder: Path,
    most: int | None = None,
    target: str = "regsearch.training.serve:serve",
) -> Pool:
    """Workers begin to import `target`, a function `serve(channel, job, slot)`, at once.

    `most` caps the number of local workers, which then share all the cores.
    """
    if runner.cluster:
        if find_spec("distributed") is None:
            raise InputError("A cluster needs Dask: pip install 'regsearch[cluster]'")
        from regsearch.workers.cluster.pool import ClusterPool

        return ClusterPool(runner, runner.cluster, target=target)
    if os.name != "posix":
        raise InputError("Studies run on Linux and macOS. On Windows, use WSL.")
    return LocalPool(runner, survey(), log_folder=log_folder, target=target, most=most)
