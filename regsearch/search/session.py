"""One invocation of a study, from its plan to its last record."""

import math
import shutil
import time
from contextlib import suppress
from typing import Any

from regsearch.errors import InputError, StudyError
from regsearch.report.page import write_report
from regsearch.results.archives import is_intact, missing_or_damaged
from regsearch.results.summary import Summary
from regsearch.search.algorithms import check_algorithms, make_pruner
from regsearch.search.basis import basis_of, has_other_test_rows, migrate_basis
from regsearch.search.crew import Crew
from regsearch.search.delivery import check_delivery
from regsearch.search.earlier import Earlier
from regsearch.search.finish import Choices, Contender, Finish
from regsearch.search.identity import claim
from regsearch.search.ledger import Ledger
from regsearch.search.listener import Listener, Status
from regsearch.search.loop import Search
from regsearch.search.mirrors import Mirrors
from regsearch.search.outcome import blank_summary, count_trials, note_timeout, save_choices, tidy
from regsearch.search.plan import Plan
from regsearch.search.retraining import Retraining
from regsearch.search.shelf import Trained
from regsearch.search.stacking import Stacking
from regsearch.search.verdict import judge

# Shares of `budget.timeout`: when the search stops if a finish follows, and when training stops.
SEARCH_SHARE, TRAINING_SHARE = 0.6, 0.9
# How long past either a worker may take to reach its next validation.
GRACE_SHARE = 0.04
# Scoring, the report and MLflow need this long however short the timeout, up to this share of it.
CLOSING_SECONDS, CLOSING_SHARE = 5.0, 0.3
SHOW_SECONDS, SAVE_SECONDS = 0.2, 5.0
_KEPT = "The model and its scores are those of an earlier run"


class Session:
    def __init__(
        self, plan: Plan, crew: Crew, listener: Listener, *, began: float, files: dict[str, str]
    ) -> None:
        """`began` is by `time.monotonic`; `files` are recorded in MLflow."""
        self.plan, self.crew, self.listener, self.began = plan, crew, listener, began
        spec, folder = plan.spec, plan.folder
        self.timeout = spec.budget.timeout or math.inf
        # A wrong sampler or pruner is found before anything is written.
        check_algorithms(spec, plan.space, steps=plan.description.steps)
        pruner = make_pruner(spec, steps=plan.description.steps)
        self.earlier = Earlier.of(folder, folder.intact_summary())
        self.study_id, self.files = claim(plan, crew, say=listener.say), files
        self.ledger = Ledger(folder.journal, spec, plan.space, pruner)
        self.summary = folder.intact_summary() or blank_summary(plan)
        if self.earlier.best:
            # Format 1 has none.
            self.summary.best_sha256 = folder.best_sha256()
        self.stacking = Stacking(spec, plan.dataset if plan.stacks else None, crew.devices)
        # Running with `finish: false` doesn't throw away what an earlier finish made or used.
        finishes = spec.finish or self.earlier.finished
        self.search = Search(
            plan, self.ledger, crew, self.stacking, finishes=finishes, say=listener.say
        )
        self.doing = "searching"
        self.deliverable = True
        self.shown = self.saved = 0.0
        self.first_step: tuple[float, float] | None = None
        self.mirrors = Mirrors(plan, warn=listener.say)

    def run(self) -> Summary:
        self.crew.tick = self._tick
        try:
            with self.crew.signals.deferred():
                self.mirrors.open(self.study_id, self.ledger, self.files)
            self._introduce()
            if self.earlier.best:
                migrate_basis(self.plan, self.crew, self.summary)
            self.summary.timed_out = []
            share = SEARCH_SHARE if self.plan.spec.finish else TRAINING_SHARE
            self.search.run(deadline=self._at(share), grace=GRACE_SHARE * self.timeout)
            self._show()
            if self.earlier.lost or not self._is_current():
                self._conclude()
            self._publish()
        except BaseException as error:
            self._stop(failed=isinstance(error, Exception))
            raise
        self.mirrors.finish(self.summary)
        return self.summary

    def _publish(self) -> None:
        self.crew.pool.close()
        self.summary.status = "finished"
        if self._is_current():
            # Columns that give no feature may have changed, and format 1 has no notes.
            self.summary.data_notes = list(self.plan.data_notes)
        note_timeout(self.summary, self.plan, self.ledger)
        self.mirrors.wait_for_ids()
        self._save()
        tidy(self.plan, self.summary)
        self.search.sweep()
        if self._is_current():
            shutil.rmtree(self.plan.folder.finish, ignore_errors=True)
        write_report(self.plan.folder)

    def _at(self, share: float) -> float:
        closing = min(CLOSING_SECONDS, CLOSING_SHARE * self.timeout)
        return self.began + min(share * self.timeout, self.timeout - closing)

    def _introduce(self) -> None:
        plan, say = self.plan, self.listener.say
        if plan.data:
            say(plan.data.summary)
        for note in plan.data_notes:
            say(note)
        for file in self.earlier.lost:
            other = f"{file} is not the model that result.json describes."
            say(f"{other if is_intact(file) else missing_or_damaged(file)} It will be rebuilt.")
        done = self.ledger.counts.total()
        total = (
            "as many trials as time allows" if plan.trials == math.inf else f"{plan.trials} trials"
        )
        resumed = f"; {done} done before" if done else ""
        say(f"Searching {', '.join(plan.searched) or 'one setting'}: {total}{resumed}.")

    def _basis(self, finish: bool) -> str:
        return basis_of(self.plan, self.ledger.counts.total(), finish=finish)

    def _is_current(self) -> bool:
        """Whether the summary rests on all the trials, and on today's test rows."""
        return self.summary.basis in {self._basis(each) for each in (True, self.plan.spec.finish)}

    def _leaders(self, *, finishes: bool, deadline: float) -> list[Trained]:
        """The best trial, then any that an earlier finish chose, so that it is confirmed too."""
        earlier, records = self.earlier, self.ledger.records
        first = [self.search.leaders[0].number]
        if earlier.chosen and (chosen := earlier.chosen.trial) is not None:
            first = list(dict.fromkeys([*first, chosen]))
        others = [r.number for r in self.search.leaders if finishes and r.number not in first]
        retraining = Retraining(
            self.search,
            deadline=deadline if earlier.best else math.inf,
            grace=GRACE_SHARE * self.timeout,
        )
        wanted = [records[number] for number in first + others]
        return retraining.weights_of(wanted, needed=len(first), delivered=earlier.best)

    def _conclude(self) -> None:
        plan, earlier = self.plan, self.earlier
        if not self.search.leaders:
            raise StudyError(self._why_no_model())
        repairs = earlier.finished and bool(earlier.lost)
        trials = self.ledger.counts.total()
        retests = earlier.finished and has_other_test_rows(plan, self.summary, trials)
        finishes = plan.spec.finish or repairs or retests
        if earlier.finished and not finishes:
            return self._keep("with `finish: false`, later trials were not compared with it")
        deadline = math.inf if repairs else self._at(TRAINING_SHARE)
        if not (leaders := self._leaders(finishes=finishes, deadline=deadline)):
            self.summary.timed_out = ["finish" if finishes else "search"]
            return self._keep("time ran out for training the leaders")
        choices, tested, whole = Choices(Contender(leaders[0]), leaders[0]), {}, True
        if not finishes and not self._improves(leaders[0]):
            self.summary.basis = self._basis(False)
            return None
        if finishes:
            finish = Finish(
                plan,
                self.crew,
                self.stacking,
                deadline=deadline,
                grace=GRACE_SHARE * self.timeout,
                announce=self._announce,
            )
            choices = finish.choose(leaders, searched=trials, earlier=earlier.chosen)
            earlier.keep_best(plan, choices)
            whole = time.monotonic() < finish.deadline
            # A finish that did less than the earlier one doesn't replace it.
            unconfirmed = bool(self.summary.leaders) and not choices.ranking
            if earlier.finished and not whole and (self.summary.basis or unconfirmed):
                self.summary.timed_out = ["finish"]
                return self._keep("time ran out in the new finish")
            if unconfirmed and not repairs:
                return self._keep("no leader could be confirmed in the new finish")
            if plan.description.has_test:
                self._announce("scoring the test rows")
                tested = judge(plan, self.crew, choices)
        try:
            # A stack is checked by its predictions, as a best.ckpt that stays was in its own run.
            if not (plan.stacks and choices.winner.first.predictions is None):
                choices.notes += check_delivery(self.crew, choices.winner.first)
        except InputError:
            self.deliverable = False
            raise
        # A finish that time cut short is taken up again by the next run.
        self._adopt(choices, tested, basis=self._basis(finishes) if whole else None)

    def _improves(self, leader: Trained) -> bool:
        """Whether it is at least as good as the model in best.ckpt, if there is one."""
        best, cost = self.earlier.best, self.plan.spec.objective.cost
        return best is None or cost(leader.candidate.value) <= cost(best.value)

    def _keep(self, why: str) -> None:
        others = [note for note in self.summary.notes if not note.startswith(_KEPT)]
        self.summary.notes = [*others, f"{_KEPT}: {why}."]

    def _adopt(self, choices: Choices, tested: dict[str, Any], *, basis: str | None) -> None:
        """No signal comes between the models and the summary that names them."""
        with self.crew.signals.deferred():
            self.summary = save_choices(self.plan, choices, tested)
            self.summary.basis = basis
            self._save()
            self.earlier = Earlier.of(self.plan.folder, self.summary)

    def _why_no_model(self) -> str:
        counts = self.ledger.counts
        errors = [record.error for record in self.ledger.records if record.error]
        advice = "Choose a milder pruner, or none."
        if errors:
            advice = f"The last error:\n{errors[-1]}"
        elif any(record.ending == "diverged" for record in self.ledger.records):
            advice = "Try lower learning rates."
        return (
            f"No trial completed: {counts['pruned']} were pruned or diverged, and "
            f"{counts['failed']} failed. {advice}"
        )

    def _stop(self, *, failed: bool) -> None:
        """Leave a model if there is one yet, and true records; as far as the disk allows."""
        self.crew.pool.close()
        if failed:
            self.mirrors.wait_for_ids()
        with suppress(OSError):
            leaders = self.search.leaders
            best = self.search.shelf.get(str(leaders[0].number)) if leaders else None
            # What an earlier finish chose is worth more than an unconfirmed leader.
            if best and self.deliverable and not self.earlier.finished and self._improves(best):
                self.summary = save_choices(self.plan, Choices(Contender(best), best), {})
            self.summary.status = "stopped"
            self._save()
            if self.summary.best:
                tidy(self.plan, self.summary)
        self.mirrors.stop(failed=failed)

    def _announce(self, doing: str) -> None:
        self.doing = doing
        self._show()

    def _tick(self) -> None:
        now = time.monotonic()
        if now - self.shown > SHOW_SECONDS:
            self._show()
        if now - self.saved > SAVE_SECONDS:
            self.summary.status = "running"
            self._save()

    def _save(self) -> None:
        self.saved = time.monotonic()
        # The summary never counts a trial that a power cut could take from the journal.
        self.ledger.file.sync()
        count_trials(self.summary, self.ledger)
        self.summary.experiment_id, self.summary.run_id = self.mirrors.ids
        self.plan.folder.write_summary(self.summary)

    def _show(self) -> None:
        self.shown = now = time.monotonic()
        counts, total, leaders = self.ledger.counts, self.plan.trials, self.search.leaders
        under_way = self.search.under_way
        progress, left = counts.total() + under_way, self.search.deadline - now
        if self.first_step is None:
            self.first_step = (now, progress) if under_way else None
        elif progress > self.first_step[1]:
            pace = (now - self.first_step[0]) / (progress - self.first_step[1])
            left = min(left, pace * (total - progress))
        self.listener.show(
            Status(
                doing=self.doing,
                done=counts.total(),
                total=total,
                pruned=counts["pruned"],
                failed=counts["failed"],
                metric=self.plan.spec.objective.metric,
                best=leaders[0].value if leaders else None,
                seconds_left=left if 0 < left < math.inf and self.doing == "searching" else None,
            )
        )
