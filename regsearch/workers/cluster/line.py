"""The stream between a study's owner and one Dask worker, and what passes over it.

Trials are not Dask tasks, which cannot be spoken to and are rerun behind their owner's back. Each
Dask worker gets one ordered stream instead, whose closing tells each end that the other is gone.
It passes through the scheduler, which may be the only address that the owner can reach.
"""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distributed import Client
from distributed.comm import Comm, connect

from regsearch.spec.runner import RunnerSpec
from regsearch.training.messages import Event
from regsearch.workers.pool import Lost

RELAY_ROUTE = "regsearch_relay"
_TUNNEL_ROUTE = "regsearch_tunnel"


@dataclass(frozen=True)
class Open:
    """The owner's answer to the relay's first message, which is its `Machine`."""

    runner: RunnerSpec
    target: str


@dataclass(frozen=True)
class Chunk:
    """The next part of one of the dataset's files."""

    file: str
    data: bytes


@dataclass(frozen=True)
class Begin:
    job: bytes
    has_dataset: bool


@dataclass(frozen=True)
class Forward:
    worker: str
    message: bytes


@dataclass(frozen=True)
class Replace:
    worker: str


@dataclass(frozen=True)
class Report:
    """From the relay. If it cannot go on, it sends the exception instead."""

    size: int
    events: list[tuple[str, Event | Lost]]


class Line:
    def __init__(self, comm: Comm) -> None:
        self._comm = comm

    async def send(self, message: object) -> None:
        await self._comm.write({"pickle": pickle.dumps(message)})

    async def receive(self) -> Any:
        """Raises `OSError` once the other end is gone."""
        return pickle.loads((await self._comm.read())["pickle"])

    def close(self) -> None:
        self._comm.abort()


async def dial(client: Client, worker_address: str) -> Line:
    await client.run_on_scheduler(_tunnel_installer(), _TUNNEL_ROUTE, RELAY_ROUTE)
    comm = await connect(client.scheduler.address, **client.connection_args)
    await comm.write({"op": _TUNNEL_ROUTE, "address": worker_address, "reply": False})
    return Line(comm)


def _tunnel_installer() -> Callable[..., None]:
    # A nested function is pickled by value, so the scheduler needs no regsearch.
    def install(tunnel_route: str, relay_route: str, dask_scheduler: Any) -> None:
        import asyncio
        from contextlib import suppress

        async def carry(source: Comm, sink: Comm) -> None:
            try:
                with suppress(OSError):
                    while True:
                        await sink.write(await source.read())
            finally:
                sink.abort()

        async def tunnel(comm: Comm, address: str) -> None:
            try:
                far = await connect(address, **dask_scheduler.connection_args)
                await far.write({"op": relay_route, "reply": False})
                await asyncio.gather(carry(comm, far), carry(far, comm))
            finally:
                comm.abort()

        dask_scheduler.handlers[tunnel_route] = tunnel

    return install
