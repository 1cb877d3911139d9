"""Where a pool's threads leave events for `poll`."""

import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

from regsearch.training.messages import Event
from regsearch.workers.pool import Lost


class Inbox:
    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[str, object]] = SimpleQueue()
        self._error: Exception | None = None

    def put(self, worker: str, message: object) -> None:
        self._queue.put((worker, message))

    def take(
        self, timeout: float, screen: Callable[[str, object], Event | Lost | None]
    ) -> list[tuple[str, Event | Lost]]:
        """All that has come and passes `screen`, waiting up to `timeout` for the first.

        If `screen` raises, the events before it are returned first: they may be finished work.
        """
        deadline = time.monotonic() + timeout
        events: list[tuple[str, Event | Lost]] = []
        # Bounded, so that workers who never pause cannot keep the caller here.
        waiting = 0
        while self._error is None and (waiting or not events):
            try:
                worker, message = self._queue.get(timeout=max(0, deadline - time.monotonic()))
            except Empty:
                break
            waiting = waiting - 1 if waiting else self._queue.qsize()
            try:
                if event := screen(worker, message):
                    events.append((worker, event))
            except Exception as error:
                self._error = error
        if self._error and not events:
            raise self._error
        return events
