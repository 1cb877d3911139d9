"""One invocation of a study, from its plan to its last record."""

import hashlib
import json
import math
import shutil
import time
from contextlib import suppress
from typing import Any

from regsearch.errors import StudyError
from regsearch.report.page import write_report
from regsearch.results.summary import Summary
from regsearch.search.algorithms import check_algorithms, make_pruner
from regsearch.search.crew import Crew
from regsearch.search.finish import Choices, Contender, Finish
from regsearch.search.identity import claim
from regsearch.search.ledger import Ledger
from regsearch.search.listener import Listener, Status
from regsearch.search.loop import Search
from regsearch.search.mirrors import Mirrors
from regsearch.search.outcome import blank_summary, count_trials, save_choices, tidy
from regsearch.search.plan import Plan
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
        self.study_id, self.files = claim(plan, say=listener.say), files
        self.ledger = Ledger(folder.journal, spec, plan.space, pruner)
        self.summary = folder.read_summary() if folder.result.exists() else blank_summary(plan)
        self.stacking = Stacking(spec, plan.dataset if plan.stacks else None, crew.devices)
        # Running with `finish: false` doesn't throw away what an earlier finish made or used.
        finishes = spec.finish or bool(self.summary.leaders)
        self.search = Search(
            plan, self.ledger, crew, self.stacking, finishes=finishes, say=listener.say
        )
        self.doing = "searching"
        self.shown = self.saved = 0.0
        self.first_step: tuple[float, float] | None = None
        self.mirrors = Mirrors(plan, warn=listener.say)

    def run(self) -> Summary:
        self.crew.tick = self._tick
        try:
            with self.crew.signals.deferred():
                self.mirrors.open(self.study_id, self.ledger, self.files)
            self._introduce()
            share = SEARCH_SHARE if self.plan.spec.finish else TRAINING_SHARE
            self.search.run(deadline=self._at(share), grace=GRACE_SHARE * self.timeout)
            self._show()
            enough = {self._basis(finish) for finish in (True, self.plan.spec.finish)}
            if self.summary.basis not in enough or not self.plan.folder.best.exists():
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
        self.mirrors.wait_for_ids()
        self._save()
        tidy(self.plan, self.summary)
        if self.summary.basis:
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
        done = self.ledger.counts.total()
        total = (
            "as many trials as time allows" if plan.trials == math.inf else f"{plan.trials} trials"
        )
        resumed = f"; {done} done before" if done else ""
        say(f"Searching {', '.join(plan.searched) or 'one setting'}: {total}{resumed}.")

    def _basis(self, finish: bool) -> str:
        dataset = self.plan.dataset
        digest = hashlib.sha256(json.dumps([self.ledger.counts.total(), finish]).encode())
        if dataset:
            x = dataset.x[dataset.test]
            for part in (x.indices if dataset.kind == "text" else x, dataset.y[dataset.test]):
                digest.update(part.tobytes())
        return digest.hexdigest()[:16]

    def _leaders(self) -> list[Trained]:
        shelved = (self.search.shelf.get(str(record.number)) for record in self.search.leaders)
        return [trained for trained in shelved if trained]

    def _conclude(self) -> None:
        plan, leaders = self.plan, self._leaders()
        if not leaders:
            raise StudyError(self._why_no_model())
        choices, tested, whole = Choices(Contender(leaders[0]), leaders[0]), {}, True
        if plan.spec.finish:
            finish = Finish(
                plan,
                self.crew,
                self.stacking,
                deadline=self._at(TRAINING_SHARE),
                grace=GRACE_SHARE * self.timeout,
                announce=self._announce,
            )
            choices = finish.choose(leaders, searched=self.ledger.counts.total())
            whole = time.monotonic() < finish.deadline
            if plan.description.has_test:
                self._announce("scoring the test rows")
                tested = judge(plan, self.crew, choices)
        # A finish that time cut short is taken up again by the next run.
        self._adopt(choices, tested, basis=self._basis(plan.spec.finish) if whole else None)

    def _adopt(self, choices: Choices, tested: dict[str, Any], *, basis: str | None) -> None:
        """No signal comes between the models and the summary that names them."""
        with self.crew.signals.deferred():
            self.summary = save_choices(self.plan, choices, tested)
            self.summary.basis = basis
            self._save()

    def _why_no_model(self) -> str:
        counts = self.ledger.counts
        if counts["complete"]:
            return (
                f"The best trials' weights are gone from {self.plan.folder.work}. Put them back, "
                "or start a new study under another name."
            )
        errors = [record.error for record in self.ledger.records if record.error]
        advice = f"The last error:\n{errors[-1]}" if errors else "Try lower learning rates."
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
            # What an earlier finish chose is worth more than an unconfirmed leader.
            finished = self.summary.leaders or self.summary.ensemble
            if not finished and (leaders := self._leaders()):
                best = Choices(Contender(leaders[0]), leaders[0])
                self.summary = save_choices(self.plan, best, {})
            self.summary.status = "stopped"
            self._save()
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
