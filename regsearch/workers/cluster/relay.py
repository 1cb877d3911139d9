"""What runs inside a Dask worker: a local pool, steered from afar."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Event, Thread
from uuid import uuid4

from distributed import Worker
from distributed.comm import Comm

from regsearch.errors import InputError, StudyError
from regsearch.workers.cluster.line import (
    RELAY_ROUTE,
    Begin,
    Chunk,
    Forward,
    Line,
    Open,
    Replace,
    Report,
)
from regsearch.workers.local import LocalPool
from regsearch.workers.machine import survey


def install(dask_worker: Worker) -> None:
    async def relay(comm: Comm) -> None:
        line = Line(comm)
        try:
            with suppress(OSError):
                await _Relay(line, dask_worker).run()
        finally:
            line.close()

    dask_worker.handlers[RELAY_ROUTE] = relay


class _Relay:
    """Lives as long as its line. It never blocks the event loop, which sends Dask's heartbeats."""

    def __init__(self, line: Line, dask_worker: Worker) -> None:
        self._line, self._dask_worker = line, dask_worker
        self._outbox: asyncio.Queue[Report | Exception] = asyncio.Queue()
        self._over = Event()
        self._loop = asyncio.get_running_loop()

    async def run(self) -> None:
        speaker = asyncio.create_task(self._speak())
        try:
            await self._listen()
        except (InputError, StudyError) as error:
            self._outbox.put_nowait(error)
            # The owner hangs up when it has read this.
            while True:
                await self._line.receive()
        finally:
            self._over.set()
            speaker.cancel()

    async def _speak(self) -> None:
        with suppress(OSError):
            while True:
                await self._line.send(await self._outbox.get())

    async def _listen(self) -> None:
        machine = replace(await asyncio.to_thread(survey), cores=self._dask_worker.state.nthreads)
        await self._line.send(machine)
        order: Open = await self._line.receive()
        logs = Path(self._dask_worker.local_directory, f"regsearch-logs-{uuid4().hex[:8]}")
        pool = await asyncio.to_thread(
            LocalPool, order.runner, machine, log_folder=logs, target=order.target
        )
        Thread(target=self._watch, args=(pool,), daemon=True).start()
        dataset = pool.scratch / "dataset"
        while True:
            match await self._line.receive():
                case Forward(worker, message):
                    pool.send(worker, message)
                case Replace(worker):
                    await asyncio.to_thread(pool.replace, worker)
                case Chunk(file, data):
                    await asyncio.to_thread(_append, dataset / file, data)
                case Begin(job, has_dataset):
                    pool.start_packed(job, dataset if has_dataset else None)

    def _watch(self, pool: LocalPool) -> None:
        def report(message: Report | Exception) -> None:
            self._loop.call_soon_threadsafe(self._outbox.put_nowait, message)

        size = 0
        try:
            while not self._over.is_set():
                events = pool.poll(0.2 if size else 0)
                if events or pool.size != size:
                    size = pool.size
                    report(Report(size, events))
        except Exception as error:
            report(error)
        finally:
            pool.close()


def _append(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("ab") as file:
            file.write(data)
    except OSError as error:
        raise StudyError(f"The data could not be stored: {error}") from error
