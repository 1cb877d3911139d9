"""Recording a study in MLflow, without ever making the study wait."""

import sqlite3
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from regsearch.results.records import TrialRecord
from regsearch.results.summary import Summary
from regsearch.tracking.header import StudyHeader
from regsearch.tracking.mirror import Key, Mirror
from regsearch.tracking.quiet_import import collector_paused, import_mlflow
from regsearch.tracking.store import DATABASE, Store, store_address

if TYPE_CHECKING:
    from regsearch.tracking.study_copy import StudyCopy

__all__ = ["StudyHeader", "Tracker"]

# Seconds that news of a running trial may wait. A trial that ends sooner is written only once.
RUNNING_DELAY = 3.0


class Tracker:
    """Every method but `close` and `wait_for_ids` returns at once. `warn` is called on a thread."""

    def __init__(
        self, *, workspace: Path, uri: str | None, name: str, warn: Callable[[str], None]
    ) -> None:
        uri = store_address(uri)
        self._mirror = Mirror(label=f"MLflow at {uri or workspace / DATABASE}", warn=warn)
        self._target = _Mlflow(workspace.resolve(), uri, name, self._mirror)
        self._opened = False
        self._running: dict[int, TrialRecord] = {}
        self._mirror.start(self._target)

    @property
    def ids(self) -> tuple[str, str] | None:
        """The experiment's id and the parent run's, once the store has answered."""
        return self._target.ids

    def wait_for_ids(self, timeout: float | None) -> tuple[str, str] | None:
        """Gives up early on a store that can't be reached."""
        if self._opened:
            self._target.settled.wait(timeout)
        return self.ids

    def open(self, *, study_id: str, header: StudyHeader, trials: Sequence[TrialRecord]) -> None:
        """Find or create the study's run, and give it exactly one child for each trial."""
        self._opened = True
        changes: dict[Key, Any] = {record.number: self._note(record) for record in trials}
        self._mirror.put(changes | {"study": (study_id, header)})

    def trial(self, record: TrialRecord) -> None:
        """The latest record for a number wins."""
        delay = RUNNING_DELAY if record.state == "running" else 0
        self._mirror.put({record.number: self._note(record)}, delay=delay)

    def finish(self, summary: Summary, *, artifacts: Sequence[Path], model: Path | None) -> None:
        """`model` is a study's folder. Files are read later, so they must stay until `close`."""
        files = [file.absolute() for file in artifacts]
        self._mirror.put(
            {"finish": (summary.model_copy(deep=True), files, model and model.absolute())}
        )

    def close(
        self, *, status: Literal["finished", "stopped", "failed"], timeout: float | None
    ) -> bool:
        """Whether everything arrived. With no timeout, waits as long as writes make progress."""
        if self._opened:
            self._opened = False
            cut_off: dict[Key, Any] = {
                number: replace(record, state="waiting") for number, record in self._running.items()
            }
            self._mirror.put(cut_off | {"status": status})
        return self._mirror.close(timeout)

    def _note(self, record: TrialRecord) -> TrialRecord:
        if not record.started:
            record = replace(record, started=time.time())
        if not record.finished:
            # The caller goes on extending these lists.
            record = replace(record, curves={k: list(curve) for k, curve in record.curves.items()})
        if record.state == "running":
            self._running[record.number] = record
        else:
            self._running.pop(record.number, None)
        return record


class _Mlflow:
    """The mirror's target. It imports MLflow only on the mirror's thread."""

    def __init__(self, workspace: Path, uri: str | None, name: str, mirror: Mirror) -> None:
        self._workspace = workspace
        self._uri = uri
        self._name = name
        self._mirror = mirror
        self._copy: StudyCopy | None = None
        self._resets = 0
        self.ids: tuple[str, str] | None = None
        self.settled = threading.Event()

    def prepare(self) -> None:
        with collector_paused():
            import_mlflow()
            import_module("regsearch.tracking.study_copy")
            if Store(self._workspace, self._uri).file:
                import_module("mlflow.store.tracking.sqlalchemy_store")

    def write(self, changes: Mapping[Key, Any]) -> None:
        from regsearch.tracking.study_copy import StudyCopy

        trials = {key: record for key, record in changes.items() if isinstance(key, int)}
        if self._copy is None:
            study_id, header = changes["study"]
            store = Store(self._workspace, self._uri)
            self._copy = StudyCopy(
                store, name=self._name, study_id=study_id, header=header, mirror=self._mirror
            )
            self.ids = (self._copy.experiment_id, self._copy.parent.id)
            self.settled.set()
            self._copy.take_stock(trials)
        elif not self._copy.parent.exists():
            raise LookupError("The study's run was deleted.")
        self._copy.write_trials(trials)
        if "finish" in changes:
            self._copy.finish(*changes["finish"])
        if "status" in changes:
            self._copy.parent.end(changes["status"])

    def reset(self) -> None:
        self._copy = None
        self._resets += 1
        if self._resets > 1:
            self.settled.set()

    def is_refusal(self, error: Exception) -> bool:
        from mlflow.exceptions import MlflowException

        if isinstance(error, MlflowException):
            if self._uri and self._uri.startswith(("http", "databricks")):
                return error.get_http_status_code() in (400, 401, 403, 404)
            if self._uri and self._uri.startswith(("postgres", "mysql", "mssql")):
                return False
        busy = isinstance(error, sqlite3.OperationalError) or "database is locked" in str(error)
        remote = type(error).__module__.startswith(("requests", "urllib3", "sqlalchemy", "boto"))
        return not (busy or remote)
