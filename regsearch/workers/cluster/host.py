"""One Dask worker, seen from the owner's event loop."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from regsearch.errors import StudyError
from regsearch.training.messages import Ready
from regsearch.workers.cluster.line import Begin, Chunk, Forward, Line, Replace
from regsearch.workers.pool import Lost

_CHUNK_BYTES = 8 << 20

# A pickled job and its dataset's folder.
Cargo = tuple[bytes, Path | None]


class Host:
    def __init__(self, name: str, address: str, deliver: Callable[[str, object], None]) -> None:
        self.name, self.address = name, address
        self.size = 0
        # UUIDs, which are unique across machines.
        self.gpus: set[str] = set()
        self.outbox: asyncio.Queue[Forward | Replace] = asyncio.Queue()
        self._deliver = deliver
        self._ready: set[str] = set()

    async def converse(self, line: Line, cargo: "asyncio.Future[Cargo]") -> None:
        """Pass messages both ways. Ends only by raising: `OSError` if the line is lost."""
        tasks = [
            asyncio.create_task(self._speak(line, cargo)),
            asyncio.create_task(self._listen(line)),
        ]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    def abandon(self, reason: str) -> None:
        for worker in self._ready:
            self._deliver(f"{self.name}/{worker}", Lost(reason))

    async def _speak(self, line: Line, cargo: "asyncio.Future[Cargo]") -> None:
        job, dataset = await asyncio.shield(cargo)
        chunks = _chunks(dataset) if dataset else iter(())
        # The listener reports a lost line, once it has read what came before.
        with suppress(OSError):
            while chunk := await asyncio.to_thread(next, chunks, None):
                await line.send(chunk)
            await line.send(Begin(job, has_dataset=dataset is not None))
            while True:
                order = await self.outbox.get()
                if isinstance(order, Replace):
                    self._ready.discard(order.worker)
                await line.send(order)

    async def _listen(self, line: Line) -> None:
        while True:
            report = await line.receive()
            if isinstance(report, Exception):
                raise report
            self.size = report.size
            for worker, event in report.events:
                if isinstance(event, Ready):
                    self._ready.add(worker)
                elif isinstance(event, Lost):
                    self._ready.discard(worker)
                    event = Lost(f"On {self.address}: {event.reason}")
                self._deliver(f"{self.name}/{worker}", event)


def _chunks(folder: Path) -> Iterator[Chunk]:
    try:
        for path in folder.iterdir():
            with path.open("rb") as file:
                # The first may be empty, for an empty file.
                yield Chunk(path.name, file.read(_CHUNK_BYTES))
                while data := file.read(_CHUNK_BYTES):
                    yield Chunk(path.name, data)
    except OSError as error:
        raise StudyError(f"The data could not be read for sending: {error}") from error
