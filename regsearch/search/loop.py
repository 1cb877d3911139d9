"""The search: ask in waves, prune at rungs, record each trial as it ends."""

import math
import re
import time
from collections.abc import Callable, Sequence
from typing import Any

from regsearch.errors import InputError, StudyError
from regsearch.results.records import TrialRecord
from regsearch.results.summary import Candidate
from regsearch.search.algorithms import rungs_of
from regsearch.search.crew import Crew, Task
from regsearch.search.fitting import Attempt, Sponsor
from regsearch.search.ledger import REPEATS, Ledger
from regsearch.search.plan import Plan
from regsearch.search.shelf import Shelf
from regsearch.search.stacking import Stacking
from regsearch.spec.seeds import derive_seed
from regsearch.spec.study import Import
from regsearch.training.messages import Failed, Finished, Fit

# A sampler that learns gets at least this many waves, each of at least so many trials.
WAVES, SMALLEST_WAVE = 4, 12
# The weights of this many leaders are kept for the finish; fewer where there is no ensemble.
KEPT, KEPT_WITHOUT_ENSEMBLE = 12, 5
PREVIEW_SECONDS, HAND_IN_SECONDS = 5.0, 1.0


def learning_wave(trials: float, workers: int) -> int:
    """The most trials to ask for at once from a sampler that learns from results."""
    return max(SMALLEST_WAVE, workers, math.ceil(trials / WAVES))


def candidate_of(plan: Plan, attempt: Attempt, result: Finished, trial: int | None) -> Candidate:
    """A fit with no score, such as a refit, gets the value NaN."""
    metrics = result.metrics | attempt.at(result.best_step)
    norms = plan.column_norms(result.input_norms)
    sparse = any(attempt.fit.params.get(knob) for knob in ("l0", "l1"))
    return Candidate(
        trial=trial,
        params=attempt.fit.params,
        value=metrics.get(plan.spec.objective.metric, math.nan),
        best_step=result.best_step or 0,
        ending=result.ending,
        curves=attempt.curves,
        metrics={name: value for name, value in metrics.items() if math.isfinite(value)},
        dropped_inputs=[name for name, norm in norms.items() if norm == 0 and sparse],
    )


class Search(Sponsor):
    def __init__(
        self,
        plan: Plan,
        ledger: Ledger,
        crew: Crew,
        stacking: Stacking,
        *,
        finishes: bool,
        say: Callable[[str], None],
    ) -> None:
        self.plan, self.ledger, self.crew, self.stacking = plan, ledger, crew, stacking
        self.say = say
        self.spec = plan.spec
        self.snapshots = plan.folder.work / "snapshots"
        self.shelf = Shelf(plan.folder.trials)
        self.seed = derive_seed(self.spec.seed, "search")
        self.rungs = rungs_of(ledger.study.pruner)
        self.kept = KEPT if plan.predicts_rows else KEPT_WITHOUT_ENSEMBLE
        if not finishes:
            self.kept = 1
        self.leaders = ledger.ranking[: self.kept]
        self.running: dict[int, Attempt] = {}
        self.previewed: dict[int, float] = {}
        self.errors: dict[int, str] = {}
        self.late_waves = 0
        # Work is dropped only once there is a model, and its stack-mates have been heard.
        self.enough_at = 0.0 if self.leaders else math.inf
        self.wave_shape: dict[str, Any] = {}

    def run(self, *, deadline: float, grace: float) -> None:
        """Until the budget is spent. Trials that the deadline cuts off wait for the next run."""
        self.deadline = deadline
        self.sweep()
        try:
            self.crew.work(
                wanted=self._wanted,
                more=self._wave,
                overdue=lambda: time.monotonic() > max(deadline + grace, self.enough_at),
            )
        finally:
            self.ledger.suspend(self.running)
        self.sweep()
        if self.ledger.exhausted and self.ledger.taken < self.plan.trials:
            self.say(f"The sampler has no more settings to try after {len(self.ledger.records)}.")

    def sweep(self) -> None:
        """Delete the weights and snapshots that can no longer matter."""
        # Or a power cut could leave a journal whose best trial has lost its weights.
        self.ledger.file.sync()
        self.shelf.keep_only({str(record.number) for record in self.leaders})
        for file in set(self.snapshots.glob("*")) - {
            self.snapshot(str(number)) for number in (*self.ledger.waiting, *self.running)
        }:
            file.unlink()

    @property
    def out_of_time(self) -> bool:
        """However short the time, a study ends with a model."""
        return bool(self.leaders) and super().out_of_time

    def _wanted(self) -> bool:
        overtime = not (self.leaders or self.running) and self.late_waves < REPEATS
        in_time = time.monotonic() < self.deadline or overtime
        return in_time and self.ledger.taken < self.plan.trials and self.ledger.can_ask

    def _wave(self) -> Sequence[Task]:
        workers, size = max(self.crew.pool.size, 1), 1
        self.late_waves += time.monotonic() >= self.deadline
        if self.stacking.dataset is not None:
            shapes = int(min(self.stacking.shapes(self.plan.space), 8))
            size = 2 * workers * shapes * self.stacking.capacity(self.wave_shape)
            # Optuna's pruners learn from finished trials, as most samplers do.
            if self.spec.sampler not in ("random", "grid") or self.rungs is None:
                learning = self.plan.trials if self.plan.trials < math.inf else self.ledger.taken
                size = min(size, learning_wave(learning, workers))
            # Some draw at random until a trial has ended, which a whole wave must not do.
            if isinstance(self.spec.sampler, Import):
                size = min(size, max(workers, self.ledger.counts.total()))
        attempts = []
        for record in self.ledger.ask(int(min(size, self.plan.trials - self.ledger.taken))):
            attempts.append(self.attempt(record))
            self.running[record.number] = attempts[-1]
            self.wave_shape = record.params
        return self.tasks(attempts, seed=self.seed, spread=workers, last=not self._wanted())

    def attempt(self, record: TrialRecord) -> Attempt:
        # Different starts make a better ensemble; with no ensemble, the same start makes a fairer
        # comparison.
        seed = derive_seed(self.spec.seed, "weights", record.number * self.plan.predicts_rows)
        return Attempt(Fit(record.number, record.params, seed), str(record.number))

    @property
    def under_way(self) -> float:
        """How many trials' worth of steps the running trials have done."""
        metric = self.spec.objective.metric
        steps = sum(len(attempt.curves.get(metric, ())) for attempt in self.running.values())
        return steps / self.plan.description.steps

    def progressed(self, attempts: Sequence[Attempt], *, judge: bool) -> frozenset[int]:
        now = time.monotonic()
        for attempt in attempts:
            number = attempt.fit.key
            if now - self.previewed.setdefault(number, now) > PREVIEW_SECONDS:
                self.previewed[number] = now
                self.ledger.preview(number, attempt.curves)
            if judge:
                self.ledger.show(number, attempt.curves)
        # The whole stack is on record before any of it is judged.
        numbers = [attempt.fit.key for attempt in attempts if judge]
        return frozenset(filter(self.ledger.should_prune, numbers))

    def _close(self, number: int) -> None:
        del self.running[number]
        self.previewed.pop(number, None)

    def finished(self, attempt: Attempt, result: Finished) -> None:
        number, objective = attempt.fit.key, self.spec.objective
        candidate = candidate_of(self.plan, attempt, result, number)
        value, rank = candidate.metrics.get(objective.metric), self.ledger.rank
        place = sum(rank(lead.value, lead.number) < rank(value, number) for lead in self.leaders)
        # A stack can't go on from where time ran out, so the best model yet is kept as it is.
        if result.ending == "timeout" and self.leaders and (place or not self.plan.stacks):
            self._close(number)
            self.ledger.suspend([number])
            return
        complete = result.ending not in ("pruned", "diverged")
        leads = complete and place < self.kept
        # The weights reach the disk before the journal says that the trial is complete.
        if leads:
            self.shelf.put(str(number), candidate, result)
        penalized = any(attempt.fit.params.get(knob) for knob in ("l0", "l1", "l2"))
        self._close(number)
        self.ledger.tell(
            number,
            "complete" if complete else "pruned",
            value=value,
            best_step=result.best_step,
            epochs=result.epochs,
            ending=result.ending,
            curves=attempt.curves,
            metrics=candidate.metrics,
            input_norms=self.plan.column_norms(result.input_norms, limit=True) if penalized else {},
        )
        if leads:
            self.enough_at = min(self.enough_at, time.monotonic() + HAND_IN_SECONDS)
            self.leaders.insert(place, self.ledger.records[number])
            del self.leaders[self.kept :]
            self.sweep()

    def failed(self, attempt: Attempt, fault: Failed) -> None:
        number = attempt.fit.key
        self._close(number)
        self.ledger.tell(number, "failed", curves=attempt.curves, error=fault.traceback)
        if fault.kind == "input" and not self.leaders:
            raise InputError(fault.message)
        self.say(f"Trial {number} failed: {fault.message.partition(chr(10))[0]}")
        # By number, not by arrival: a stack brings together the trials that one choice breaks.
        self.errors[number] = error = re.sub(r"[\d.]+", "", fault.message)
        for first in range(number - REPEATS + 1, number + 1):
            if all(self.errors.get(first + i) == error for i in range(REPEATS)):
                raise StudyError(f"{REPEATS} trials running failed alike:\n{fault.traceback}")
