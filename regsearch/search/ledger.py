"""The study's trials: an Optuna study in memory, written through to the journal and its mirrors."""

import bisect
import json
import math
import random
import time
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
from optuna.pruners import BasePruner
from optuna.storages import InMemoryStorage, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from regsearch.results.journal import JournalFile, copy_study_attrs, copy_trial
from regsearch.results.records import Curves, TrialRecord
from regsearch.search.algorithms import make_sampler, optuna_logging
from regsearch.search.sampling import count_points, draw, grid_point
from regsearch.spec.dump import dump_study
from regsearch.spec.space import Space
from regsearch.spec.study import Import, StudySpec

Watcher = Callable[[TrialRecord, FrozenTrial], None]
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
# Draws to try before a trial is allowed to repeat another's values.
_REDRAWS = 200
# The same error this many times running stops the study.
REPEATS = 3
# TPE's time for a draw grows with the trials it sees, so it sees the latest and the best so many.
# It takes at most 25 for its good ones.
_LATEST, _BEST = 300, 25
# The study's attribute that names the sampler which has come to its end.
_EXHAUSTED = "exhausted_sampler"


class _Memory(InMemoryStorage):
    shows: Callable[[FrozenTrial], bool] | None = None

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        trials = super().get_all_trials(study_id, deepcopy, states)
        return list(filter(self.shows, trials)) if self.shows else trials


class Ledger:
    def __init__(self, path: Path, spec: StudySpec, space: Space, pruner: BasePruner) -> None:
        self.spec, self.space = spec, space
        self.watchers: list[Watcher] = []
        self.file = JournalFile(path)
        self.journal, self.memory = JournalStorage(self.file), _Memory()
        with optuna_logging(optuna.logging.WARNING):
            directions = [StudyDirection[spec.objective.direction.upper()]]
            if not self.journal.get_all_studies():
                self.journal.create_new_study(directions, spec.name)
            # Hyperband's brackets follow from the name, so a renamed study keeps its first.
            name = self.journal.get_study_name_from_id(0)
            self.memory.create_new_study(directions, name)
            copy_study_attrs(self.journal, self.memory)
            stored = self.journal.get_all_trials(0, deepcopy=False)
            sampler = make_sampler(spec, trials_so_far=len(stored))
            self.study = optuna.Study(name, self.memory, sampler, pruner)
            self.spare = optuna.create_study(sampler=optuna.samplers.RandomSampler(len(stored)))
        # Optuna's exhaustive samplers call `stop`, which raises outside its own loop.
        self.study.stop = self._stop  # type: ignore[method-assign]
        self.exhausted = self.study.user_attrs.get(_EXHAUSTED) == dump_study(spec)["sampler"]
        # A trial that repeats another, and hasn't begun.
        self.held: TrialRecord | None = None
        self.records: list[TrialRecord] = []
        for trial in stored:
            self.memory.create_new_trial(0, trial)
            self.records.append(TrialRecord.of(trial))
        self.counts = Counter(record.state for record in self.records if record.finished)
        # Complete trials, best first.
        self.ranking = sorted((r for r in self.records if r.state == "complete"), key=self._rank_of)
        self.seen = {_key(record.params) for record in self.records}
        self.waiting: deque[int] = deque()
        self.suspend(record.number for record in self.records if not record.finished)

    @property
    def taken(self) -> int:
        """Trials that are finished or under way."""
        return len(self.records) - len(self.waiting)

    @property
    def frozen(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    @property
    def can_ask(self) -> bool:
        """An exhaustive sampler repeats itself once all its points are under way, and says that it
        is at its end only when told of them. So a repeat waits for the running trials."""
        running = self.taken > self.counts.total()
        return bool(self.waiting) or not (self.exhausted or (self.held and running))

    def _stop(self) -> None:
        self.exhausted = True
        self.study.set_user_attr(_EXHAUSTED, dump_study(self.spec)["sampler"])

    def ask(self, count: int) -> list[TrialRecord]:
        """Up to `count`. Trials that were cut off come first, with their old numbers and values."""
        if self.spec.sampler == "tpe":
            first, best = len(self.records) - _LATEST, {r.number for r in self.ranking[:_BEST]}
            self.memory.shows = lambda trial: trial.number >= first or trial.number in best
        numbers: list[int] = []
        try:
            while len(numbers) < count and self.can_ask:
                if (number := self._ask()) is not None:
                    numbers.append(number)
        finally:
            self.memory.shows = None
        self._publish(numbers)
        return [self.records[number] for number in numbers]

    def _ask(self) -> int | None:
        if self.waiting:
            number = self.waiting.popleft()
            self.memory.set_trial_state_values(number, TrialState.RUNNING)
            return number
        record, self.held = self.held, None
        if record is None:
            record = self._draw()
            if isinstance(self.spec.sampler, Import) and _key(record.params) in self.seen:
                self.held = record
                return None
        self.seen.add(_key(record.params))
        self.memory.set_trial_user_attr(record.number, "params", record.params)
        self.records.append(record)
        return record.number

    def _draw(self) -> TrialRecord:
        if self.spec.sampler == "grid":
            self.study.enqueue_trial(grid_point(self.space, self._grid_index(len(self.records))))
        trial = self.study.ask()
        params = draw(self.space, trial)
        # A sampler that the study names by its class has the last word.
        for _ in range(0 if isinstance(self.spec.sampler, Import) else _REDRAWS):
            if _key(params) not in self.seen or len(self.seen) >= count_points(self.space):
                break
            params = draw(self.space, other := self.spare.ask())
            stored = self.memory.get_trial(trial.number)
            stored.params, stored.distributions = other.params, other.distributions
        return TrialRecord(trial.number, "running", params, time.time())

    def _grid_index(self, number: int) -> int:
        """A seeded order of the grid, so that a budget smaller than it still covers it evenly."""
        size, chance = int(count_points(self.space)), random.Random(self.spec.seed)
        stride = max(1, round(size * 0.618))
        while math.gcd(stride, size) > 1:
            stride += 1
        return (chance.randrange(size) + number * stride) % size

    def show(self, number: int, curves: Curves) -> None:
        """Let the sampler and the pruner see a trial's curve so far, and that alone."""
        curve = curves.get(self.spec.objective.metric, [])
        # Set whole, since Optuna has no way to take back the steps of an earlier attempt.
        self.memory.get_trial(number).intermediate_values = {
            step: value for step, value in enumerate(curve, 1) if value is not None
        }

    def should_prune(self, number: int) -> bool:
        if self.study.pruner.prune(self.study, self.memory.get_trial(number)):
            return True
        # The rungs that it has passed, for a trial that goes on from a snapshot after a crash.
        copy_trial(self.memory.get_trial(number), self.journal, 0)
        self.file.flush()
        return False

    def preview(self, number: int, curves: Curves) -> None:
        """Show the mirrors a running trial's curves."""
        copied = {name: list(curve) for name, curve in curves.items()}
        for watcher in self.watchers:
            watcher(replace(self.records[number], curves=copied), self.memory.get_trial(number))

    def tell(self, number: int, state: str, **fields: Any) -> None:
        """Finish a trial. `fields` are those of `TrialRecord`."""
        # TPE ranks a pruned trial with no steps below every other.
        self.show(number, {} if fields.get("ending") == "diverged" else fields["curves"])
        for name, value in fields.items():
            self.memory.set_trial_user_attr(number, name, value)
        value = fields["value"] if state == "complete" else None
        self.study.tell(number, value, state=_STATES[state])
        self._publish([number])
        self.counts[self.records[number].state] += 1
        if state == "complete":
            bisect.insort(self.ranking, self.records[number], key=self._rank_of)

    def suspend(self, numbers: Iterable[int]) -> None:
        """Set trials aside to be run again."""
        numbers = [number for number in numbers if number not in self.waiting]
        for number in numbers:
            self.show(number, {})
            self.memory.set_trial_state_values(number, TrialState.WAITING)
        self.waiting.extend(numbers)
        self._publish(numbers)

    def _publish(self, numbers: Sequence[int]) -> None:
        trials = [self.memory.get_trial(number) for number in numbers]
        copy_study_attrs(self.memory, self.journal)
        for trial in trials:
            copy_trial(trial, self.journal, 0)
        # Mirrors hear only of what the journal holds.
        self.file.flush()
        for trial in trials:
            record = self.records[trial.number] = TrialRecord.of(trial)
            for watcher in self.watchers:
                watcher(record, trial)

    def _rank_of(self, record: TrialRecord) -> tuple[float, int]:
        return self.rank(record.value, record.number)

    def rank(self, value: float | None, number: int) -> tuple[float, int]:
        """Less is better. Ties go by number, whatever order the trials ended in."""
        return self.spec.objective.cost(value), number


def _key(params: dict[str, Any]) -> str:
    return json.dumps(params, sort_keys=True)
