"""The environment variables of a worker's processes."""

import os
import socket
import sys
from collections.abc import Mapping

from regsearch.workers.seats import Seat

# Lightning would take any of these to mean that a launcher has made it one rank of a larger job.
_LAUNCHER_PREFIXES = ("SLURM_", "TORCHELASTIC_", "OMPI_", "PMI_", "PMIX_", "JSM_", "LSB_")
_RANK_VARIABLES = {
    "GLOBAL_RANK",
    "GROUP_RANK",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "NODE_RANK",
    "RANK",
    "WORLD_SIZE",
}
_THREAD_VARIABLES = (
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# Otherwise glibc hands each large tensor back to the kernel and faults it in again at the next
# step, which takes longer than a small model's arithmetic. Older versions refuse an mmap threshold
# over 32 MiB. These are not mere defaults, because Dask's nanny sets the opposite for its workers.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(512 << 20)}
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # Threads that spin for each other are hundreds of times slower once a core has other work.
    "OMP_WAIT_POLICY": "PASSIVE",
    # But with no spin at all, waking them makes a small step up to four times slower.
    "GOMP_SPINCOUNT": "3000",
    # A split that is made from a set of names must be the same in every worker.
    "PYTHONHASHSEED": "0",
    # So that the log holds a killed worker's last words.
    "PYTHONUNBUFFERED": "1",
    "PYTHONFAULTHANDLER": "1",
}


def import_paths() -> tuple[str, ...]:
    return tuple(os.path.abspath(path) for path in sys.path)


def rank_environments(seat: Seat, inherited: Mapping[str, str]) -> list[dict[str, str]]:
    shared = _DEFAULTS | {
        name: value
        for name, value in inherited.items()
        if name not in _RANK_VARIABLES and not name.startswith(_LAUNCHER_PREFIXES)
    }
    shared |= _MALLOC
    shared["PYTHONPATH"] = os.pathsep.join(import_paths())
    shared["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.selector for gpu in seat.gpus)
    shared |= dict.fromkeys(_THREAD_VARIABLES, str(seat.slots[0].threads))
    if len(seat.slots) == 1:
        return [shared]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    shared |= {
        "WORLD_SIZE": str(len(seat.slots)),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(_free_port()),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
    return [shared | dict.fromkeys(("RANK", "LOCAL_RANK"), str(slot.rank)) for slot in seat.slots]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
