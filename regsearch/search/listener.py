"""What a running study tells whoever is watching."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Status:
    # "searching", or what the finish is doing.
    doing: str
    done: int
    # Infinite if only time limits the study.
    total: float
    pruned: int
    failed: int
    metric: str
    best: float | None
    seconds_left: float | None


class Listener:
    """Hears nothing; a subclass shows it. `say` can be called from any thread."""

    def say(self, line: str) -> None:
        pass

    def show(self, status: Status) -> None:
        pass
