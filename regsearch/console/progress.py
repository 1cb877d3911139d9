"""A running study's progress: one live line on a terminal, and plain lines in a log."""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from regsearch.search.listener import Listener, Status
from regsearch.spec.secrets import redact

LOG_SECONDS = 10.0


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def describe(status: Status) -> str:
    if status.doing != "searching":
        return f"Finishing: {status.doing}"
    total = f"/{status.total}" if status.total < math.inf else ""
    parts = [f"{status.done}{total} trials", f"{status.pruned} pruned"]
    if status.failed:
        parts.append(f"{status.failed} failed")
    if status.best is not None:
        parts.append(f"best {status.metric} {status.best:.4g}")
    if status.seconds_left is not None and status.done < status.total:
        parts.append(f"{_duration(status.seconds_left)} left")
    return ", ".join(parts)


class Quiet(Listener):
    def end(self, lines: Sequence[str]) -> None:
        self.close()
        self.say("\n".join(["", *lines]))

    def close(self) -> None:
        pass


class Log(Quiet):
    def __init__(self) -> None:
        self.when, self.line, self.stage = 0.0, "", ("", False)

    def say(self, line: str) -> None:
        print(redact(line), flush=True)

    def show(self, status: Status) -> None:
        line, stage = describe(status), (status.doing, status.done >= status.total)
        if line != self.line and (
            stage != self.stage or time.monotonic() - self.when > LOG_SECONDS
        ):
            self.when, self.line, self.stage = time.monotonic(), line, stage
            self.say(line)


class Terminal(Quiet):
    def __init__(self) -> None:
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

        text = TextColumn("{task.description}", markup=False)
        self.bar = Progress(
            SpinnerColumn(), BarColumn(20), text, transient=True, refresh_per_second=5
        )
        self.task = self.bar.add_task("Reading the data", total=None)
        self.searched = False
        self.bar.start()

    def say(self, line: str) -> None:
        self.bar.console.print(
            redact(line), markup=False, highlight=False, emoji=False, soft_wrap=True
        )

    def show(self, status: Status) -> None:
        if status.done >= status.total and status.doing == "searching" and not self.searched:
            self.searched = True
            self.say(describe(status))
        # One more than the trials, so that the spinner goes on through the finish.
        total = status.total + 1 if status.total < math.inf else None
        self.bar.update(self.task, description=describe(status), completed=status.done, total=total)

    def close(self) -> None:
        self.bar.stop()


@contextmanager
def listening(*, quiet: bool) -> Iterator[Quiet]:
    listener = Quiet() if quiet else Terminal() if sys.stdout.isatty() else Log()
    try:
        yield listener
    finally:
        listener.close()
