"""The runner file: where a study runs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from regsearch.spec.fields import Count, Duration
from regsearch.spec.secrets import redact
from regsearch.spec.study import Record


class _WithAddresses(Record):
    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        for name, value in super().__repr_args__():
            yield name, redact(value) if isinstance(value, str) else value


class ClusterSpec(_WithAddresses):
    address: str
    tls_ca_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None


class RunnerSpec(_WithAddresses):
    devices: Literal["auto", "cpu"] | tuple[int, ...] = "auto"
    # The total on this machine; by default one a core, or `workers_per_device` a GPU.
    workers: Count | None = None
    workers_per_device: Count = 1
    devices_per_trial: Count = 1
    trial_timeout: Duration = None
    cluster: ClusterSpec | None = None
    # Addresses, with ${VARIABLES} already filled in.
    storage: str | None = None
    tracking_uri: str | None = None
