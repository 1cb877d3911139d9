"""A fit on its way through a worker, for the search and the finish alike."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from regsearch.files import write_atomically
from regsearch.results.archives import is_intact
from regsearch.results.records import Curves, extend_curves
from regsearch.search.crew import Task
from regsearch.search.stacking import Stacking
from regsearch.training.messages import (
    Event,
    Failed,
    Finished,
    Fit,
    Progress,
    Snapshot,
    Train,
    Verdict,
)
from regsearch.workers.pool import Lost


@dataclass
class Attempt:
    fit: Fit
    # Names its snapshot, across invocations.
    name: str
    curves: Curves = field(default_factory=dict)
    losses: int = 0

    def at(self, step: int | None) -> dict[str, float]:
        """Every metric at a step."""
        found = {name: c[step - 1] for name, c in self.curves.items() if step and step <= len(c)}
        return {name: value for name, value in found.items() if value is not None}


class Sponsor(ABC):
    """Whoever wants fits trained."""

    stacking: Stacking
    snapshots: Path
    rungs: frozenset[int] | None = frozenset()
    # By `time.monotonic`.
    deadline: float = math.inf

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline

    def snapshot(self, name: str) -> Path:
        return self.snapshots / f"{name}.ckpt"

    def progressed(self, attempts: Sequence[Attempt], *, judge: bool) -> frozenset[int]:
        """If asked to judge, the keys to prune."""
        return frozenset()

    @abstractmethod
    def finished(self, attempt: Attempt, result: Finished) -> None:
        pass

    @abstractmethod
    def failed(self, attempt: Attempt, fault: Failed) -> None:
        pass

    def tasks(
        self,
        attempts: Sequence[Attempt],
        *,
        seed: int,
        spread: int,
        refit: int | None = None,
        last: bool = False,
    ) -> list["Fitting"]:
        """At least `spread` tasks where that many are worth making."""
        stacks = self.stacking.group(
            [attempt.fit.params for attempt in attempts], spread, last=last
        )
        return [Fitting(self, [attempts[i] for i in stack], seed, refit) for stack in stacks]


class Fitting(Task):
    def __init__(
        self, sponsor: Sponsor, attempts: Sequence[Attempt], seed: int, refit: int | None
    ) -> None:
        self.sponsor, self.seed, self.refit = sponsor, seed, refit
        self.open = {attempt.fit.key: attempt for attempt in attempts}
        # Its size, if it is part of a stack that ran out of memory.
        self.shrunk_to: int | None = None

    @property
    def moot(self) -> bool:
        return self.sponsor.out_of_time

    def _snapshot(self, attempt: Attempt) -> Path:
        return self.sponsor.snapshot(attempt.name)

    def begin(self) -> Train:
        attempts = list(self.open.values())
        for attempt in attempts:
            attempt.curves = {}
        snapshot, deadline = self._snapshot(attempts[0]), self.sponsor.deadline
        return Train(
            fits=tuple(attempt.fit for attempt in attempts),
            seed=self.seed,
            rungs=self.sponsor.rungs,
            seconds=deadline - time.monotonic() if deadline < math.inf else None,
            refit_epochs=self.refit,
            resume=snapshot.read_bytes() if is_intact(snapshot) else None,
        )

    def hear(self, event: Event) -> Verdict | None:
        if isinstance(event, Progress):
            attempts = [self.open[key] for key in event.metrics]
            for attempt in attempts:
                extend_curves(attempt.curves, event.step, event.metrics[attempt.fit.key])
            prune = self.sponsor.progressed(attempts, judge=event.waiting)
            return Verdict(prune) if event.waiting else None
        if isinstance(event, Snapshot):
            write_atomically(self._snapshot(self.open[event.key]), event.state)
        elif isinstance(event, Finished):
            attempt, stacking = self.open.pop(event.key), self.sponsor.stacking
            # Only a size that is seen to fit: one shape that never does must not shrink the rest.
            stacking.limit = min(stacking.limit, self.shrunk_to or stacking.limit)
            self.sponsor.finished(attempt, event)
            if event.ending != "timeout":
                self._snapshot(attempt).unlink(missing_ok=True)
        return None

    def recover(self, fault: Failed | Lost) -> Sequence[Task]:
        attempts = list(self.open.values())
        for attempt in attempts:
            attempt.losses += isinstance(fault, Lost)
        if len(attempts) > 1:
            # Halving finds the one fit at fault, and a size that fits in memory.
            half = (len(attempts) + 1) // 2
            parts = attempts[:half], attempts[half:]
            halves = [Fitting(self.sponsor, part, self.seed, self.refit) for part in parts]
            if isinstance(fault, Failed) and fault.kind == "memory":
                halves[0].shrunk_to = half
            return halves
        for attempt in attempts:
            if isinstance(fault, Lost):
                if attempt.losses < 2:
                    return [self]
                message = f"Its worker was lost twice: {fault.reason}"
                fault = Failed("error", message.splitlines()[0], message)
            self._snapshot(attempt).unlink(missing_ok=True)
            self.sponsor.failed(attempt, fault)
        return []
