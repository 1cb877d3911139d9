"""A pool whose workers are on a Dask cluster."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Any, cast

from distributed import Security

from regsearch.errors import InputError
from regsearch.spec.runner import ClusterSpec, RunnerSpec
from regsearch.training.messages import Event, Job, Ready, Request, Verdict
from regsearch.workers.cluster.fleet import Fleet
from regsearch.workers.cluster.host import Cargo
from regsearch.workers.cluster.line import Forward, Open, Replace
from regsearch.workers.inbox import Inbox
from regsearch.workers.pool import Lost
from regsearch.workers.wire import pack, pack_job

# The rest of a runner file may hold passwords, which workers have no use for.
_SHARED_SETTINGS = {"devices", "workers", "workers_per_device", "devices_per_trial"}


class ClusterPool:
    """Connects in the background, so `poll` is what raises if the scheduler cannot be reached."""

    def __init__(self, runner: RunnerSpec, cluster: ClusterSpec, *, target: str) -> None:
        security = _security(cluster)
        order = Open(RunnerSpec(**runner.model_dump(include=_SHARED_SETTINGS)), target)
        self._inbox = Inbox()
        self._alive: set[str] = set()
        self._loop = asyncio.new_event_loop()
        self._cargo: asyncio.Future[Cargo] = self._loop.create_future()
        self._fleet = Fleet(order, self._cargo, self._inbox.put)
        self._following = self._loop.create_task(self._fleet.follow(cluster.address, security))
        self._thread = Thread(target=self._run, name="regsearch-cluster", daemon=True)
        self._thread.start()

    @property
    def size(self) -> int:
        return sum(host.size for host in list(self._fleet.hosts.values()))

    def start(self, job: Job) -> None:
        self._soon(self._cargo.set_result, (pack_job(job), job.dataset))

    def send(self, worker: str, message: Request | Verdict) -> None:
        host, _, name = worker.partition("/")
        self._post(host, Forward(name, pack(message)))

    def poll(self, timeout: float) -> list[tuple[str, Event | Lost]]:
        return self._inbox.take(timeout, self._screen)

    def replace(self, worker: str) -> None:
        self._alive.discard(worker)
        host, _, name = worker.partition("/")
        self._post(host, Replace(name))

    def close(self) -> None:
        self._alive.clear()
        self._soon(self._following.cancel)
        self._thread.join(5)

    def _run(self) -> None:
        async def follow() -> None:
            with suppress(asyncio.CancelledError):
                await self._following

        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(follow())
        except Exception as error:
            self._inbox.put("", error)

    def _post(self, host: str, order: Forward | Replace) -> None:
        if found := self._fleet.hosts.get(host):
            self._soon(found.outbox.put_nowait, order)

    def _soon(self, action: Callable[..., object], *arguments: Any) -> None:
        # If the loop has closed, `poll` tells why.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(action, *arguments)

    def _screen(self, worker: str, message: object) -> Event | Lost | None:
        if isinstance(message, Exception):
            raise message
        if isinstance(message, Ready):
            self._alive.add(worker)
        if worker not in self._alive:
            return None
        if isinstance(message, Lost):
            self._alive.discard(worker)
        return cast(Event | Lost, message)


def _security(cluster: ClusterSpec) -> Security | None:
    """None leaves it to Dask's own configuration."""
    files = {
        "tls_ca_file": cluster.tls_ca_file,
        "tls_cert": cluster.tls_cert,
        "tls_key": cluster.tls_key,
    }
    if not any(files.values()):
        return None
    for key, path in files.items():
        if path is None or not path.is_file():
            raise InputError(f"cluster.{key} must be a file for TLS to be used, got {path}.")
    if not cluster.address.startswith("tls://"):
        raise InputError(
            f"With TLS files, cluster.address must start with tls://, got {cluster.address}."
        )
    return Security(
        require_encryption=True,
        tls_ca_file=str(cluster.tls_ca_file),
        tls_client_cert=str(cluster.tls_cert),
        tls_client_key=str(cluster.tls_key),
    )
