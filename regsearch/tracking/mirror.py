"""Keeping a copy of a study up to date from a thread, however slow or absent its home is."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, Protocol

from regsearch.spec.secrets import redact

# Seconds between batches, so that trials which end together share a transaction.
PACE = 0.5
LONGEST_BACKOFF = 10.0
# Seconds without progress after which `close` gives up.
PATIENCE = 15.0

# Trials by their number, and whatever else a target needs by a name.
Key = int | str

# Two threads that import overlapping packages can each be handed the other's half-built modules.
_IMPORTING = threading.Lock()


class Target(Protocol):
    """Where the copy lives. Only the mirror's thread calls these."""

    def prepare(self) -> None:
        """Import what is needed, and write nothing."""

    def write(self, changes: Mapping[Key, Any]) -> None:
        """The first call, and the first after each `reset`, is given everything."""

    def reset(self) -> None:
        """Forget what was written, and let go of connections."""

    def is_refusal(self, error: Exception) -> bool:
        """Whether waiting is unlikely to help."""


class _MirrorThread(threading.Thread):
    pass


def in_mirror_thread() -> bool:
    return isinstance(threading.current_thread(), _MirrorThread)


def _from_elsewhere(record: logging.LogRecord) -> bool:
    return not in_mirror_thread()


def _silence_logging() -> None:
    """Libraries log their retries and errors, addresses included. Other threads keep theirs."""
    names = ("", "mlflow", "alembic", "optuna")
    handlers = [handler for name in names for handler in logging.getLogger(name).handlers]
    for handler in filter(None, [*handlers, logging.lastResort]):
        handler.addFilter(_from_elsewhere)


class Mirror:
    """Holds the latest item for each key, and sends a target those that it lacks.

    After any error the target starts again from what it finds in its store, just as it does after
    a crash, so there is one way to recover and no write is ever repeated blindly.
    """

    def __init__(self, *, label: str, warn: Callable[[str], None]) -> None:
        self._label = label
        self._warn = warn
        self._changed = threading.Condition()
        self._items: dict[Key, Any] = {}
        self._due: dict[Key, float] = {}
        self._said: set[str] = set()
        self._writing = self._closing = self._ended = self._patient = False
        self._failures = self._refusals = 0
        self._progressed = self._rested = time.monotonic()

    def start(self, target: Target) -> None:
        self._thread = _MirrorThread(
            target=self._run, args=(target,), name="regsearch-mirror", daemon=True
        )
        self._thread.start()

    def put(self, changes: Mapping[Key, Any], *, delay: float = 0) -> None:
        """Send these within `delay` seconds, unless newer ones replace them first."""
        due = time.monotonic() + delay
        with self._changed:
            self._items.update(changes)
            for key in changes:
                self._due[key] = min(due, self._due.get(key, due))
            self._changed.notify_all()

    def close(self, timeout: float | None) -> bool:
        """Send what is left, and say whether all of it arrived."""
        began = time.monotonic()
        with self._changed:
            self._closing = True
            self._rested = self._progressed = began
            self._changed.notify_all()
            try:
                while (self._due or self._writing) and not self._ended and self._refusals < 3:
                    now = time.monotonic()
                    if timeout is not None:
                        left = began + timeout - now
                    else:
                        left = PATIENCE if self._patient else self._progressed + PATIENCE - now
                    if left <= 0:
                        break
                    self._changed.wait(min(left, 0.5))
                return not (self._due or self._writing)
            finally:
                self._ended = True
                self._changed.notify_all()

    def progress(self) -> None:
        """For the target, after each write that arrived. Stops it once `close` has given up."""
        if self._ended:
            raise TimeoutError("The study has ended.")
        self._progressed = time.monotonic()

    @contextmanager
    def patiently(self) -> Iterator[None]:
        """For the target, around one long step whose silence doesn't mean an absent server."""
        self._patient = True
        try:
            yield
            self.progress()
        finally:
            self._patient = False

    def say(self, message: str) -> None:
        """Warn, but once."""
        if message not in self._said:
            self._said.add(message)
            # A closed terminal must not stop the records.
            with suppress(Exception):
                self._warn(redact(message))

    def _run(self, target: Target) -> None:
        # Early, while the study starts. An error comes again, and is told, with the first write.
        with suppress(Exception):
            self._prepare(target)
        while (changes := self._take()) is not None:
            try:
                if self._failures:
                    self._prepare(target, patient=False)
                target.write(changes)
            except Exception as error:
                self._failed(target, error)
            else:
                self._succeeded()
        with suppress(Exception):
            target.reset()

    def _prepare(self, target: Target, *, patient: bool = True) -> None:
        with self.patiently() if patient else nullcontext(), _IMPORTING:
            target.prepare()
        _silence_logging()

    def _take(self) -> dict[Key, Any] | None:
        with self._changed:
            while not self._ended:
                if not self._due:
                    self._changed.wait()
                    continue
                now = time.monotonic()
                first = 0 if self._closing else min(self._due.values())
                if (wait := max(first, self._rested) - now) > 0:
                    self._changed.wait(wait)
                    continue
                keys = [key for key, due in self._due.items() if self._closing or due <= now]
                for key in keys:
                    del self._due[key]
                self._writing = True
                return {key: self._items[key] for key in keys}
        return None

    def _succeeded(self) -> None:
        if self._failures > 1:
            self.say(f"{self._label} is up to date again.")
            self._said.discard(self._complaint)
        with self._changed:
            self._failures = self._refusals = 0
            self._writing = False
            self._progressed = time.monotonic()
            self._rested = self._progressed + (0 if self._closing else PACE)
            self._changed.notify_all()

    def _failed(self, target: Target, error: Exception) -> None:
        refused = False
        with suppress(Exception):
            target.reset()
            refused = target.is_refusal(error)
        self._failures += 1
        # One failure is often a lost race or a deleted run, which the next attempt settles.
        if self._failures == 2 and not self._ended:
            reason = redact(" ".join(str(error).split()) or type(error).__name__)[:400]
            self._complaint = (
                f"{self._label} can't be written: {reason.rstrip('.')}. Training goes on, and the "
                "records are sent when it answers, or the next time this study is run."
            )
            self._said.discard(f"{self._label} is up to date again.")
            self.say(self._complaint)
        with self._changed:
            self._refusals = self._refusals + 1 if refused and self._closing else 0
            self._due = dict.fromkeys(self._items, 0.0)
            self._writing = False
            longest = 0.1 if self._refusals else 1.0 if self._closing else LONGEST_BACKOFF
            self._rested = time.monotonic() + min(0.1 * 2 ** min(self._failures, 10), longest)
            self._changed.notify_all()
