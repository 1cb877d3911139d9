"""Keeps a pool's workers busy with tasks, and notices the ones that die or hang."""

import errno
import math
import os
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from regsearch.errors import InputError, StudyError
from regsearch.search.signals import Signals
from regsearch.training.messages import (
    Description,
    Event,
    Failed,
    Idle,
    Ready,
    Request,
    Scored,
    Verdict,
)
from regsearch.workers.pool import Lost, Pool

POLL_SECONDS = 0.1
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def no_room(problem: str) -> StudyError:
    return StudyError(
        f"{problem}. Every finished trial is kept. "
        "Free some space, and run the same command to resume."
    )


class Task(ABC):
    @property
    def moot(self) -> bool:
        """Whether to drop it instead of beginning it."""
        return False

    @abstractmethod
    def begin(self) -> Request:
        """Called as the task goes to a worker."""

    @abstractmethod
    def hear(self, event: Event) -> Verdict | None:
        pass

    @abstractmethod
    def recover(self, fault: Failed | Lost) -> Sequence["Task"]:
        """What to try instead."""


class Question(Task):
    """A request with one answer. It is made when it is sent, since it can hold large weights."""

    def __init__(self, doing: str, request: Callable[[], Request]) -> None:
        self.doing, self.request = doing, request
        self.answer: Description | Scored | None = None
        self.losses = 0

    def begin(self) -> Request:
        return self.request()

    def hear(self, event: Event) -> None:
        if isinstance(event, Description | Scored):
            self.answer = event

    def recover(self, fault: Failed | Lost) -> Sequence[Task]:
        if isinstance(fault, Lost):
            self.losses += 1
            if self.losses < 2:
                return [self]
            raise StudyError(f"A worker was lost twice while {self.doing}: {fault.reason}")
        if fault.kind == "input":
            raise InputError(fault.message)
        raise StudyError(f"An error came while {self.doing}:\n{fault.traceback}")


@dataclass
class _Shift:
    task: Task
    began: float
    failed: bool = False


class Crew:
    def __init__(
        self,
        pool: Pool,
        *,
        signals: Signals,
        say: Callable[[str], None],
    ) -> None:
        self.pool, self.signals, self.say = pool, signals, say
        self.task_timeout = math.inf
        self.queue: deque[Task] = deque()
        self.idle: deque[str] = deque()
        self.busy: dict[str, _Shift] = {}
        self.devices: dict[str, Ready] = {}
        # Called often while the crew works.
        self.tick: Callable[[], None] = lambda: None

    def work(
        self,
        tasks: Sequence[Task] = (),
        *,
        wanted: Callable[[], bool] = lambda: False,
        more: Callable[[], Sequence[Task]] = tuple,
        overdue: Callable[[], bool] = lambda: False,
    ) -> None:
        """Run tasks, calling `more` whenever a worker has none, for as long as more are `wanted`.

        Once `overdue`, whatever is still running is dropped.
        """
        self.queue.extend(tasks)
        with self.signals.deferred():
            while self.busy or self.queue or wanted():
                self.signals.check()
                if overdue():
                    self.queue.clear()
                    for worker in list(self.busy):
                        self._dismiss(worker)
                    return
                while self.idle and (self.queue or wanted()):
                    if not self.queue:
                        self.queue.extend(more())
                    if not self.queue or (task := self.queue.popleft()).moot:
                        continue
                    worker = self.idle.popleft()
                    self.busy[worker] = _Shift(task, time.monotonic())
                    self.pool.send(worker, task.begin())
                for worker, event in self.pool.poll(POLL_SECONDS):
                    self._hear(worker, event)
                self._replace_hung()
                self.tick()

    def _hear(self, worker: str, event: Event | Lost) -> None:
        if isinstance(event, Ready):
            self.devices[worker] = event
            self.idle.append(worker)
        elif isinstance(event, Lost):
            self.devices.pop(worker, None)
            if worker in self.idle:
                self.idle.remove(worker)
            self._recover(self.busy.pop(worker, None), event)
        elif worker not in self.busy:
            return
        elif isinstance(event, Idle):
            del self.busy[worker]
            self.idle.append(worker)
        elif isinstance(event, Failed):
            self._recover(self.busy[worker], event)
        elif verdict := self.busy[worker].task.hear(event):
            self.pool.send(worker, verdict)

    def _recover(self, shift: _Shift | None, fault: Failed | Lost) -> None:
        # A DDP group that failed is lost straight afterwards; that is one fault.
        if shift is None or shift.failed:
            return
        shift.failed = True
        if isinstance(fault, Lost):
            self.say(f"A worker was lost: {fault.reason.splitlines()[0]}")
        elif any(os.strerror(number) in fault.message for number in NO_ROOM):
            # No trial is at fault, so none is spent.
            raise no_room(f"A worker can't write: {fault.message}")
        self.queue.extendleft(reversed(shift.task.recover(fault)))

    def _replace_hung(self) -> None:
        now = time.monotonic()
        for worker in [
            w for w, shift in self.busy.items() if now - shift.began > self.task_timeout
        ]:
            reason = f"it ran past trial_timeout ({self.task_timeout:g} s)."
            self._recover(self._dismiss(worker), Lost(reason))

    def _dismiss(self, worker: str) -> _Shift:
        self.pool.replace(worker)
        self.devices.pop(worker, None)
        return self.busy.pop(worker)
