"""Training a search's leaders again, from their values and seeds, when their weights are gone."""

import time
from collections.abc import Sequence

from regsearch.errors import StudyError
from regsearch.results.records import TrialRecord
from regsearch.results.summary import Candidate
from regsearch.search.fitting import Attempt, Sponsor
from regsearch.search.loop import Search, candidate_of
from regsearch.search.shelf import Trained
from regsearch.training.messages import Failed, Finished


class Retraining(Sponsor):
    def __init__(self, search: Search, *, deadline: float, grace: float) -> None:
        self.search, self.plan, self.shelf = search, search.plan, search.shelf
        self.stacking, self.snapshots = search.stacking, self.plan.folder.finish / "snapshots"
        self.deadline, self.grace = deadline, grace
        self.errors: dict[int, str] = {}

    def weights_of(
        self, records: Sequence[TrialRecord], *, needed: int, delivered: Candidate | None
    ) -> list[Trained]:
        """Those that there is time for; none unless the first `needed` are among them.

        `delivered` is the model in best.ckpt.
        """
        search, crew = self.search, self.search.crew
        for record in self._missing(records):
            # A user's module may not train the same twice, and needs nothing but best.ckpt.
            if delivered and delivered.trial == record.number and not self.plan.predicts_rows:
                saved = (self.plan.folder.best.read_bytes(),)
                result = Finished(record.number, "finished", record.epochs, record.best_step, saved)
                candidate = delivered.model_copy(update={"confirmed": None})
                self.shelf.put(str(record.number), candidate, result)
        if (missing := self._missing(records)) and not self.out_of_time:
            numbers = ", ".join(str(record.number) for record in missing)
            search.say(f"Training the leaders that {self.shelf.folder} lacks: {numbers}.")
            attempts = [search.attempt(record) for record in missing]
            tasks = self.tasks(attempts, seed=search.seed, spread=max(crew.pool.size, 1))
            crew.work(tasks, overdue=lambda: time.monotonic() > self.deadline + self.grace)
        for number, error in self.errors.items():
            problem = f"Trial {number} has no {self.shelf.file(str(number))}, and {error}"
            if any(record.number == number for record in records[:needed]):
                raise StudyError(f"{problem}\nPut the file back, or run the study again.")
            search.say(problem.partition("\n")[0])
        found = [self.shelf.get(str(record.number)) for record in records]
        return [trained for trained in found if trained] if all(found[:needed]) else []

    def _missing(self, records: Sequence[TrialRecord]) -> list[TrialRecord]:
        return [record for record in records if not self.shelf.file(str(record.number)).exists()]

    def finished(self, attempt: Attempt, result: Finished) -> None:
        number = attempt.fit.key
        if result.ending == "diverged":
            self.errors[number] = "it diverged when it was trained again."
        elif result.ending != "timeout":
            self.shelf.put(str(number), candidate_of(self.plan, attempt, result, number), result)

    def failed(self, attempt: Attempt, fault: Failed) -> None:
        self.errors[attempt.fit.key] = f"it failed when it was trained again: {fault.message}"
