"""A pool of worker processes on this machine."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from threading import RLock
from typing import cast

from regsearch.errors import InputError, StudyError
from regsearch.spec.runner import RunnerSpec
from regsearch.training.messages import Event, Job, Ready, Request, Verdict
from regsearch.workers.environment import import_paths
from regsearch.workers.group import Group
from regsearch.workers.inbox import Inbox
from regsearch.workers.machine import Machine
from regsearch.workers.pool import Lost
from regsearch.workers.seats import Seat, assign_seats
from regsearch.workers.warden import Warden
from regsearch.workers.wire import Assignment, BadGpu, BadJob, pack, pack_job

logger = logging.getLogger(__name__)

_START_ATTEMPTS = 3


@contextmanager
def _explaining_refusal() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StudyError(f"A worker could not be started: {error}") from error


@dataclass
class _Worker:
    group: Group
    # How many in a row have died in this seat before they were ready.
    false_starts: int
    ready: bool = False


class LocalPool:
    """One thread may `poll` while others call the rest."""

    def __init__(
        self,
        runner: RunnerSpec,
        machine: Machine,
        *,
        log_folder: Path,
        target: str,
        most: int | None = None,
    ) -> None:
        seats = assign_seats(runner, machine, most)
        self._runner, self._machine, self._most = runner, machine, most
        self._log_folder, self._target = log_folder.absolute(), target
        self._workers: dict[str, _Worker] = {}
        self._numbers = count()
        self._assignment: bytes | None = None
        self._inbox = Inbox()
        self._lock = RLock()
        with _explaining_refusal():
            # Private, and deleted however this process ends.
            self.scratch = Path(tempfile.mkdtemp(prefix="regsearch-"))
            self._warden = Warden(self.scratch)
        try:
            for seat in seats:
                self._launch(seat)
        except BaseException:
            self.close()
            raise

    @property
    def size(self) -> int:
        return len(self._workers)

    def start(self, job: Job) -> None:
        self.start_packed(pack_job(job), job.dataset)

    def start_packed(self, job: bytes, dataset: Path | None) -> None:
        """`start`, for a relay that must not import what the job refers to."""
        with self._lock:
            self._assignment = pack(Assignment(job, dataset, import_paths()))
            for worker in self._workers.values():
                worker.group.send(self._assignment)

    def send(self, worker: str, message: Request | Verdict | bytes) -> None:
        if found := self._workers.get(worker):
            found.group.send(pack(message))

    def poll(self, timeout: float) -> list[tuple[str, Event | Lost]]:
        return self._inbox.take(timeout, self._screen)

    def replace(self, worker: str) -> None:
        with self._lock:
            if worker in self._workers:
                self._launch(self._dismiss(worker))

    def close(self) -> None:
        with self._lock:
            groups = [worker.group for worker in self._workers.values()]
            self._workers.clear()
        for group in groups:
            group.kill()
        for group in groups:
            group.join(timeout=2)
        self._warden.close()

    def _launch(self, seat: Seat, false_starts: int = 0) -> None:
        name = f"worker-{next(self._numbers)}"
        with _explaining_refusal():
            self._log_folder.mkdir(parents=True, exist_ok=True)
            group = Group(
                name,
                seat,
                target=self._target,
                log_folder=self._log_folder,
                scratch=self.scratch,
                warden=self._warden,
                deliver=partial(self._inbox.put, name),
            )
        self._workers[name] = _Worker(group, false_starts)
        if self._assignment:
            group.send(self._assignment)

    def _dismiss(self, name: str) -> Seat:
        group = self._workers.pop(name).group
        group.kill()
        return group.seat

    def _screen(self, name: str, message: object) -> Event | Lost | None:
        with self._lock:
            worker = self._workers.get(name)
            if worker is None:
                return None
            match message:
                case Ready():
                    worker.ready = True
                case Lost():
                    false_starts = 0 if worker.ready else worker.false_starts + 1
                    if false_starts == _START_ATTEMPTS:
                        raise StudyError(
                            f"Workers keep dying before they are ready. {message.reason}"
                        )
                    self._launch(self._dismiss(name), false_starts)
                case BadJob():
                    raise StudyError(
                        f"A worker could not load the study ({message.reason}). Every module "
                        "that the study's classes refer to must be importable by the workers."
                    )
                case BadGpu():
                    self._give_up_gpu(name, message.reason)
            return cast(Event | Lost, message) if worker.ready else None

    def _give_up_gpu(self, name: str, reason: str) -> None:
        if self._runner.devices != "auto":
            raise InputError(f"devices asks for a GPU that cannot be used: {reason}.")
        self._dismiss(name)
        if self._workers:
            logger.warning("Going on without %s: %s.", name, reason)
            return
        logger.warning("Training on the CPU: %s.", reason)
        for seat in assign_seats(self._runner, replace(self._machine, gpus=()), self._most):
            self._launch(seat)
