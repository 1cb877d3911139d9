"""The copies of a study's records: MLflow's, and a shared Optuna storage's if there is one."""

import copy
from collections.abc import Callable
from typing import Literal

from optuna.trial import FrozenTrial

from regsearch.results.records import TrialRecord
from regsearch.results.summary import Summary
from regsearch.search.ledger import Ledger
from regsearch.search.plan import Plan
from regsearch.tracking.tracker import StudyHeader, Tracker

# How long an interrupted study waits for its mirrors, and a finished one for its run's id.
STOP_SECONDS, ID_SECONDS = 3.0, 10.0


class Mirrors:
    def __init__(self, plan: Plan, *, warn: Callable[[str], None]) -> None:
        self.plan, self.warn = plan, warn
        name, runner = plan.spec.name, plan.runner
        self.storage = None
        if runner.storage:
            from regsearch.tracking.shared_storage import SharedStorage

            self.storage = SharedStorage(url=runner.storage, name=name, warn=warn)
        workspace = plan.folder.path.parent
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
        arrived = {"MLflow": self.tracker.close(status=status, timeout=wait)}
        if self.storage:
            arrived["The Optuna storage"] = self.storage.close(wait)
        for name in (name for name, complete in arrived.items() if not complete):
            self.warn(f"{name} lacks some records. Running the study again will send them.")
