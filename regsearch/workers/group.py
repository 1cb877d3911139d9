"""One worker: a process, or the ranks of a DDP group speaking with one voice."""

import os
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import Lock, Timer

from regsearch.training.messages import Failed, Idle, Ready
from regsearch.workers.environment import rank_environments
from regsearch.workers.pool import Lost
from regsearch.workers.process import Exited, Process
from regsearch.workers.seats import Seat
from regsearch.workers.warden import Warden
from regsearch.workers.wire import BadGpu, BadJob, Setup, pack

# When a rank dies the others fail in their next collective, and their word may come first.
_GRACE_SECONDS = 0.3


class Chorus:
    """Merges the messages of a group's ranks into the events of one worker."""

    def __init__(self, ranks: int) -> None:
        # For each rank, the `Ready` and `Idle` messages that are not yet passed on.
        self._pauses = [0] * ranks
        self._held: deque[object] = deque()
        self._failure: Failed | None = None
        self._death: str | None = None
        self._running = ranks
        self._cut_off = False

    @property
    def failed(self) -> bool:
        return self._failure is not None

    def cut_off(self) -> None:
        """From now on, exits are our doing."""
        self._cut_off = True

    def hear(self, rank: int, message: object) -> list[object]:
        alone = len(self._pauses) == 1
        match message:
            case Exited():
                if not self._cut_off and self._death is None:
                    self._death = f"{'The worker' if alone else f'Rank {rank}'} {message.reason}"
                self._running -= 1
                return [] if self._running else self._last_words()
            case BadJob() | BadGpu():
                return [message]
            case Failed() if not alone:
                self._failure = self._failure or message
                return []
            case Ready() | Idle():
                if self.failed:
                    return []
                self._pauses[rank] += 1
        if rank == 0:
            self._held.append(message)
        return self._release()

    def _release(self) -> list[object]:
        # Were rank 0 alone to say `Idle`, another's late failure would be blamed on the next fit.
        events = []
        while self._held:
            if isinstance(self._held[0], Ready | Idle):
                if not all(self._pauses):
                    break
                self._pauses = [count - 1 for count in self._pauses]
            events.append(self._held.popleft())
        return events

    def _last_words(self) -> list[object]:
        if self._failure and self._death is None:
            return [self._failure, Lost("A rank failed, so its whole group was ended.")]
        return [Lost(self._death or "The worker was ended.")]


class Group:
    def __init__(
        self,
        name: str,
        seat: Seat,
        *,
        target: str,
        log_folder: Path,
        scratch: Path,
        warden: Warden,
        deliver: Callable[[object], None],
    ) -> None:
        self.seat = seat
        self._deliver = deliver
        self._chorus = Chorus(len(seat.slots))
        self._processes: list[Process] = []
        self._lock = Lock()
        with self._lock:
            for slot, environment in zip(
                seat.slots, rank_environments(seat, os.environ), strict=True
            ):
                process = Process(
                    environment=environment | {"REGSEARCH_SCRATCH": str(scratch)},
                    log=log_folder
                    / (f"{name}.rank{slot.rank}.log" if slot.rank else f"{name}.log"),
                    warden=warden,
                    deliver=partial(self._hear, slot.rank),
                )
                process.send(pack(Setup(target, slot, scratch / f"{name}.rendezvous")))
                self._processes.append(process)

    def send(self, payload: bytes) -> None:
        for process in self._processes:
            process.send(payload)

    def kill(self) -> None:
        self._chorus.cut_off()
        for process in self._processes:
            process.kill()

    def join(self, timeout: float) -> None:
        for process in self._processes:
            process.join(timeout)

    def _hear(self, rank: int, message: object) -> None:
        with self._lock:
            had_failed = self._chorus.failed
            for event in self._chorus.hear(rank, message):
                self._deliver(event)
            # Either way, the other ranks may be waiting in a collective for ever.
            if isinstance(message, Exited):
                self.kill()
            elif self._chorus.failed and not had_failed:
                Timer(_GRACE_SECONDS, self.kill).start()
