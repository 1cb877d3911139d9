"""Ctrl-C and SIGTERM, turned into an exception at a moment when it is safe."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from regsearch.errors import Interrupted

# `timeout` and batch systems signal a process and then its group. That is one request, not two.
ECHO_SECONDS = 1.0


class Signals:
    def __init__(self) -> None:
        self.received: int | None = None
        self.received_at = 0.0
        self.deferring = False

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        again = self.received is not None
        if again and time.monotonic() - self.received_at < ECHO_SECONDS:
            return
        self.received, self.received_at = number, time.monotonic()
        if again or not self.deferring:
            self.check()

    def check(self) -> None:
        if self.received is not None:
            raise Interrupted(self.received)

    @contextmanager
    def caught(self) -> Iterator[None]:
        # Only the main thread may set handlers, and only it is interrupted.
        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        except Exception:
            # An import that is interrupted can raise an error of its own instead.
            self.check()
            raise
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """A first signal now waits for `check`, so that no record is left half made."""
        self.deferring = True
        try:
            yield
        finally:
            self.deferring = False
        self.check()
