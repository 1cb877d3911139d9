"""The copies of a study's records: MLflow's, and a shared Optuna storage's if there is one."""

import copy
from collections.abc import Callable
from typing import Literal

from optuna.trial import FrozenTrial

from regsearch.errors import InputError
from regsearch.results.records import TrialRecord
from regsearch.results.summary import Summary
from regsearch.search.ledger import Ledger
from regsearch.search.plan import Plan
from regsearch.tracking.database import with_driver
from regsearch.tracking.store import store_address
from regsearch.tracking.tracker import StudyHeader, Tracker

# How long an interrupted study waits for its mirrors, and a finished one for its run's id.
STOP_SECONDS, ID_SECONDS = 3.0, 10.0


class Mirrors:
    def __init__(self, plan: Plan, *, warn: Callable[[str], None]) -> None:
        self.plan, self.warn = plan, warn
        workspace, name, runner = plan.folder.path.parent, plan.spec.name, plan.runner
        self.storage = None
        if runner.storage:
            from regsearch.tracking.shared_storage import SharedStorage

            if with_driver(runner.storage) == with_driver(store_address(runner.tracking_uri) or ""):
                raise InputError(
                    "storage is also MLflow's store, but Optuna and MLflow can't share a "
                    "database. Give each its own."
                )
            self.storage = SharedStorage(
                url=runner.storage, workspace=workspace, name=name, warn=warn
            )
        self.tracker = Tracker(workspace=workspace, uri=runner.tracking_uri, name=name, warn=warn)

    def open(self, study_id: str, ledger: Ledger, files: dict[str, str]) -> None:
        plan, spec = self.plan, self.plan.spec
        params = {"seed": spec.seed, "objective": spec.objective.metric}
        if plan.dataset:
            params["data_fingerprint"] = plan.dataset.fingerprint
        header = StudyHeader(
            params=params,
            files=files,
            source_folder=spec.import_root,
            searched=tuple(plan.searched),
            objective=spec.objective.metric,
            kind=plan.description.kind,
            data_notes=tuple(plan.data_notes),
        )
        self.tracker.open(study_id=study_id, header=header, trials=list(ledger.records))
        if self.storage:
            direction = spec.objective.direction
            self.storage.open(study_id=study_id, direction=direction, trials=ledger.frozen)
        ledger.watchers.append(self._trial)

    def _trial(self, record: TrialRecord, trial: FrozenTrial) -> None:
        self.tracker.trial(record)
        if self.storage:
            self.storage.trial(copy.copy(trial))

    @property
    def ids(self) -> tuple[str | None, str | None]:
        return self.tracker.ids or (None, None)

    def wait_for_ids(self) -> None:
        self.tracker.wait_for_ids(ID_SECONDS)

    def finish(self, summary: Summary) -> None:
        folder = self.plan.folder
        artifacts = [folder.best, folder.result, folder.report]
        model = folder.path if self.plan.data else None
        self.tracker.finish(summary, artifacts=artifacts, model=model)
        self._close("finished", None)

    def stop(self, *, failed: bool) -> None:
        self._close("failed" if failed else "stopped", None if failed else STOP_SECONDS)

    def _close(self, status: Literal["finished", "stopped", "failed"], wait: float | None) -> None:
        if not self.tracker.close(status=status, timeout=wait):
            self._tell(self.tracker.shortfall())
        if self.storage and not self.storage.close(wait):
            self._tell(self.storage.shortfall())

    def _tell(self, shortfall: str | None) -> None:
        if shortfall:
            self.warn(shortfall)
