"""Following a Dask cluster's workers as they join and leave. All of it runs on one event loop."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from distributed import Client, Security

from regsearch.errors import InputError, StudyError
from regsearch.workers.cluster import relay
from regsearch.workers.cluster.host import Cargo, Host
from regsearch.workers.cluster.line import Open, dial
from regsearch.workers.machine import Machine
from regsearch.workers.seats import assign_seats

logger = logging.getLogger(__name__)

_SWEEP_SECONDS = 0.5


class Fleet:
    def __init__(
        self, order: Open, cargo: "asyncio.Future[Cargo]", deliver: Callable[[str, object], None]
    ) -> None:
        self.hosts: dict[str, Host] = {}
        self._order, self._cargo, self._deliver = order, cargo, deliver
        self._numbers = count()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        # Addresses whose fault another try would only repeat.
        self._barred: set[str] = set()

    async def follow(self, address: str, security: Security | None) -> None:
        """Runs until cancelled, or raises `StudyError`."""
        client = Client(address, security=security, asynchronous=True, set_as_default=False)
        try:
            try:
                await client
            except Exception as error:
                cause = f" ({error.__cause__})" if error.__cause__ else ""
                raise StudyError(
                    f"Could not connect to the Dask scheduler at {address}: {error}{cause}"
                ) from error
            if not await client.nthreads():
                logger.warning("Waiting for Dask workers to join %s.", address)
            # The client tries for a while to reconnect before it closes.
            while client.status not in ("closing", "closed"):
                if client.status == "running":
                    with suppress(OSError):
                        self._sweep(client, set(await client.nthreads()))
                await asyncio.sleep(_SWEEP_SECONDS)
            raise StudyError(f"The Dask scheduler at {address} is gone.")
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)
            await client.close(timeout=2)

    def _sweep(self, client: Client, addresses: set[str]) -> None:
        self._barred &= addresses
        for address, task in list(self._tasks.items()):
            if task.done():
                del self._tasks[address]
            elif address not in addresses:
                # A frozen machine closes no connection, but the scheduler gives up on it.
                task.cancel()
        for address in sorted(addresses - self._barred - self._tasks.keys()):
            self._tasks[address] = asyncio.create_task(self._employ(client, address))

    async def _employ(self, client: Client, address: str) -> None:
        host = Host(f"dask-{next(self._numbers)}", address, self._deliver)
        self.hosts[host.name] = host
        reason = f"The Dask worker at {address} is gone."
        try:
            await self._attach(client, host)
        except OSError as error:
            logger.warning("Lost the Dask worker at %s: %s", address, error)
        except Exception as error:
            reason = f"The Dask worker at {address} cannot be used. {error}"
            self._barred.add(address)
            # One misconfigured machine should not stop a study that the others can finish.
            if len(self.hosts) > 1:
                logger.warning("%s", reason)
            else:
                kind = InputError if isinstance(error, InputError) else StudyError
                self._deliver(host.name, kind(reason))
        finally:
            del self.hosts[host.name]
            host.abandon(reason)

    async def _attach(self, client: Client, host: Host) -> None:
        try:
            await client.run(relay.install, workers=[host.address])
        except ImportError as error:
            raise StudyError(f"Install regsearch[cluster] there ({error}).") from error
        line = await dial(client, host.address)
        try:
            await self._claim_gpus(host, await line.receive())
            await line.send(self._order)
            await host.converse(line, self._cargo)
        finally:
            line.close()

    async def _claim_gpus(self, host: Host, machine: Machine) -> None:
        seats = assign_seats(self._order.runner, machine)
        wanted = {gpu.uuid for seat in seats for gpu in seat.gpus}

        def rivals() -> list[str]:
            return [other.address for other in self.hosts.values() if other.gpus & wanted]

        if rivals():
            logger.warning(
                "The Dask worker at %s stays idle while %s uses the same GPUs. Start one Dask "
                "worker on each machine, or give each its own CUDA_VISIBLE_DEVICES.",
                host.address,
                ", ".join(rivals()),
            )
        while rivals():
            await asyncio.sleep(_SWEEP_SECONDS)
        host.gpus = wanted
