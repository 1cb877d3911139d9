"""The runner file: where a study runs."""

from pathlib import Path
from typing import Literal

from regsearch.spec.study import Record


class ClusterSpec(Record):
    address: str
    tls_ca_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None


class RunnerSpec(Record):
    devices: Literal["auto", "cpu"] | tuple[int, ...] = "auto"
    # The total on this machine; by default one a core, or `workers_per_device` a GPU.
    workers: int | None = None
    workers_per_device: int = 1
    devices_per_trial: int = 1
    trial_timeout: float | None = None
    cluster: ClusterSpec | None = None
    # Addresses, with ${VARIABLES} already filled in.
    storage: str | None = None
    tracking_uri: str | None = None
