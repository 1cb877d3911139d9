"""Writing a study's records part by part, so that one which fails costs no other."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from enum import StrEnum

from regsearch.tracking import mirror

TRIES = 3
# Names to list in a message.
_MOST = 8


class Kind(StrEnum):
    """Parts of one kind tend to fail for one reason."""

    run = "of the study's run, "
    trial = "the whole record of trial "
    file = "the artifact "
    model = "the "


class Parts:
    """Which parts are missing, and why. It outlasts the connections to a store."""

    def __init__(self) -> None:
        self._reasons: dict[tuple[Kind, str], str] = {}
        self._tries: Counter[tuple[Kind, str]] = Counter()
        # Why an upload hung. No other is tried after that.
        self._hang: str | None = None

    def attempt(
        self,
        kind: Kind,
        names: Sequence[str],
        write: Callable[[], object],
        *,
        check: Callable[[], None],
    ) -> None:
        """`check` raises if the fault is with the whole store, which is no part's failure."""
        parts, upload = [(kind, name) for name in names], kind in (Kind.file, Kind.model)
        if all(self._tries[part] >= TRIES for part in parts):
            return
        if upload and self._hang:
            self._fail(parts, self._hang, tries=TRIES)
            return
        began = time.monotonic()
        try:
            write()
        except Exception as error:
            hung = upload and time.monotonic() - began > mirror.PATIENCE
            check()
            self._fail(parts, mirror.reason_of(error), tries=TRIES if hung else 1)
            if hung:
                self._hang = mirror.reason_of(error)
        else:
            for part in parts:
                self._reasons.pop(part, None)

    def _fail(self, parts: list[tuple[Kind, str]], reason: str, *, tries: int) -> None:
        for part in parts:
            self._reasons[part] = reason
            self._tries[part] += tries

    def start_again(self, *, with_all: bool) -> bool:
        """Forget the failures that have tries left, or give all one last; say if there were any.

        The caller then goes through the whole study, so those that still fail are noted again.
        """
        parts = [part for part in self._reasons if with_all or self._tries[part] < TRIES]
        for part in parts:
            del self._reasons[part]
            self._tries[part] = TRIES - 1 if with_all else self._tries[part]
        return bool(parts)

    def missing(self) -> list[str]:
        """A line for each kind, with the first of its reasons."""
        lines, reasons = [], dict(self._reasons)
        for kind in Kind:
            if names := [name for of, name in reasons if of == kind]:
                more = f" and {len(names) - _MOST} more" if len(names) > _MOST else ""
                lines.append(f"{kind}{', '.join(names[:_MOST])}{more}: {reasons[kind, names[0]]}")
        return lines
