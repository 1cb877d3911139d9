"""Workers as the search loop sees them, wherever they run."""

from dataclasses import dataclass
from typing import Protocol

from regsearch.training.messages import Event, Job, Request, Verdict


@dataclass(frozen=True)
class Lost:
    """The worker is gone, with whatever it was doing. A replacement comes under a new name."""

    reason: str


class Pool(Protocol):
    """A worker is one process, or a DDP group of them. It exists once it has said `Ready`."""

    @property
    def size(self) -> int:
        """How many workers there are, those still starting included."""

    def start(self, job: Job) -> None:
        """Give the job to every worker, present and future."""

    def send(self, worker: str, message: Request | Verdict) -> None:
        """Never raises for a dead worker, and never blocks on one: `poll` reports it."""

    def poll(self, timeout: float) -> list[tuple[str, Event | Lost]]:
        """Events in each worker's own order, as soon as there are any.

        Raises `StudyError` if workers keep dying before they are ready.
        """

    def replace(self, worker: str) -> None:
        """Kill a worker and start another. Nothing more is heard of it, not even `Lost`."""

    def close(self) -> None:
        """End every worker and its children now."""
