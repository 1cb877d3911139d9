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
# Or after this many failures in a row, since an attempt can make progress and fail every time.
MOST_FAILURES = 20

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


def reason_of(error: BaseException) -> str:
    """The root cause, in one line with no password. Each library on the way adds a paragraph."""
    while (cause := error.__cause__ or error.__context__) and type(cause).__module__.startswith(
        ("sqlalchemy", "requests", "urllib3")
    ):
        error = cause
    error = getattr(error, "orig", None) or error
    line = redact(" ".join(str(error).split()) or type(error).__name__).rstrip(".?")
    return line if len(line) <= 600 else f"{line[:300]} ... {line[-200:]}"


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
        self.label = label
        self._warn = warn
        self._changed = threading.Condition()
        self._items: dict[Key, Any] = {}
        self._due: dict[Key, float] = {}
        self._said: set[str] = set()
        self._writing = self._closing = self._ended = self._patient = False
        self._failures = self._refusals = 0
        # Why the last write failed; and what was said of that, if it is still so.
        self._reason: str | None = None
        self._complaint: str | None = None
        self._refusal_told = False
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

    def send_again(self) -> None:
        """For the target: its next write is given everything."""
        with self._changed:
            self._due = dict.fromkeys(self._items, 0.0)

    def close(self, timeout: float | None) -> bool:
        """Send what is left, and say whether all of it arrived."""
        began = time.monotonic()
        with self._changed:
            self._closing, failed_before = True, self._failures
            self._rested = self._progressed = began
            self._changed.notify_all()
            try:
                while (self._due or self._writing) and not self._ended and self._refusals < 3:
                    now = time.monotonic()
                    if timeout is not None:
                        left = began + timeout - now
                    elif self._failures >= failed_before + MOST_FAILURES:
                        break
                    else:
                        left = PATIENCE if self._patient else self._progressed + PATIENCE - now
                    if left <= 0:
                        break
                    self._changed.wait(min(left, 0.5))
                return not (self._due or self._writing)
            finally:
                self._ended = True
                self._changed.notify_all()

    def shortfall(self) -> str | None:
        """What to tell the user after `close` gave up, unless they have been told."""
        if self._refusal_told:
            return None
        if self._reason:
            return redact(
                f"{self.label} lacks records of this study: {self._reason}. Once that is "
                "put right, run the study again to send them."
            )
        return redact(
            f"{self.label} lacks records of this study, which weren't written in time. "
            "To try again, run the study again."
        )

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
        if self._complaint:
            self.say(f"{self.label} can be written again.")
            self._said.discard(self._complaint)
        self._reason, self._complaint, self._refusal_told = None, None, False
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
        if not self._ended:
            self._reason = reason_of(error)
        # One failure is often a lost race or a deleted run, which the next attempt settles.
        if self._failures == 2 and not self._closing:
            self._refusal_told = refused
            outlook = (
                "with no more records there until that is put right. If the study has ended by "
                "then, run it again to send them"
                if refused
                else "and regsearch keeps trying until the study ends"
            )
            self._complaint = (
                f"{self.label} can't be written: {self._reason}. Training goes on, {outlook}."
            )
            self._said.discard(f"{self.label} can be written again.")
            self.say(self._complaint)
        with self._changed:
            self._refusals = self._refusals + 1 if refused and self._closing else 0
            self.send_again()
            self._writing = False
            longest = 0.1 if self._refusals else 1.0 if self._closing else LONGEST_BACKOFF
            self._rested = time.monotonic() + min(0.1 * 2 ** min(self._failures, 10), longest)
            self._changed.notify_all()
