"""Recording a study in MLflow, without ever making the study wait."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from regsearch.results.records import TrialRecord
from regsearch.results.summary import Summary
from regsearch.spec.secrets import redact
from regsearch.tracking.database import database_refuses
from regsearch.tracking.header import StudyHeader
from regsearch.tracking.mirror import Key, Mirror
from regsearch.tracking.parts import Parts
from regsearch.tracking.quiet_import import collector_paused, import_mlflow
from regsearch.tracking.store import DATABASE, Store, choose_store, store_address

if TYPE_CHECKING:
    from regsearch.tracking.experiment import Study
    from regsearch.tracking.study_copy import StudyCopy

__all__ = ["StudyHeader", "Tracker"]

# Seconds that news of a running trial may wait. A trial that ends sooner is written only once.
RUNNING_DELAY = 3.0
# Seconds before the parts that failed are tried again.
RETRY_PAUSE = 0.3


class Tracker:
    """Every method but `close` and `wait_for_ids` returns at once. `warn` is called on a thread."""

    def __init__(
        self, *, workspace: Path, uri: str | None, name: str, warn: Callable[[str], None]
    ) -> None:
        uri = store_address(uri)
        self._mirror = Mirror(label=f"MLflow at {uri or workspace / DATABASE}", warn=warn)
        self._target = _Mlflow(workspace.resolve(), uri, name, self._mirror)
        self._opened = self._sent = False
        self._running: dict[int, TrialRecord] = {}
        self._mirror.start(self._target)

    @property
    def ids(self) -> tuple[str, str] | None:
        """The experiment's id and the parent run's, once the store has answered."""
        return self._target.ids

    @property
    def place(self) -> tuple[str | None, str] | None:
        """The store's address, or None for the workspace's own, and the experiment's name."""
        return self._target.place

    def wait_for_ids(self, timeout: float | None) -> tuple[str, str] | None:
        """Gives up early on a store that can't be reached."""
        if self._opened:
            self._target.settled.wait(timeout)
        return self.ids

    def open(self, *, study_id: str, header: StudyHeader, trials: Sequence[TrialRecord]) -> None:
        """Find or create the study's run, and give it exactly one child for each trial."""
        self._opened = True
        records = {record.number: self._note(record) for record in trials}
        changes: dict[Key, Any] = dict(records.items())
        self._mirror.put(changes | {"study": (study_id, header, records)})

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
        self._sent = self._mirror.close(timeout)
        return self._sent and not self._target.parts.missing()

    def shortfall(self) -> str | None:
        """After `close`: what is missing and why, unless nothing is or the user has been told."""
        if not self._sent:
            return self._mirror.shortfall()
        if not (lines := self._target.parts.missing()):
            return None
        return redact(
            f"{self._mirror.label} has this study, except for:\n"
            + "".join(f"  {line}\n" for line in lines)
            + "The study's folder has everything. Once that is put right, run the study again to "
            "send the rest."
        )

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
        self._study: Study | None = None
        self._resets = 0
        self._ending = False
        self.parts = Parts()
        self.place: tuple[str | None, str] | None = None
        self.ids: tuple[str, str] | None = None
        self.settled = threading.Event()

    def prepare(self) -> None:
        with collector_paused():
            import_mlflow()
            import_module("regsearch.tracking.study_copy")
            if Store(self._workspace, self._uri).file:
                import_module("mlflow.store.tracking.sqlalchemy_store")

    def write(self, changes: Mapping[Key, Any]) -> None:
        trials = {key: record for key, record in changes.items() if isinstance(key, int)}
        finish, status = changes.get("finish"), changes.get("status")
        if (copy := self._copy) is None:
            copy = self._copy = self._open(*changes["study"])
            if not status:
                copy.parent.begin()
            copy.take_stock(trials)
        elif not copy.parent.exists():
            raise LookupError("The study's run was deleted.")
        # An interrupted study has only seconds left. A finished one ends when all of it is there.
        if status == "stopped":
            copy.end(status)
        copy.write_trials(trials)
        if finish:
            copy.summarize(finish[0])
        if finish or status or copy.uploads_are_local:
            copy.upload_texts()
        if finish:
            copy.upload_results(*finish)
        if status:
            copy.end(status)

        # What was given up on hours ago may work by the end.
        last_chance = bool(status) and not self._ending
        self._ending |= bool(status)
        if status != "stopped" and self.parts.start_again(with_all=last_chance):
            time.sleep(RETRY_PAUSE)
            self._copy = None
            self._mirror.send_again()

    def _open(
        self, study_id: str, header: StudyHeader, trials: Mapping[int, TrialRecord]
    ) -> "StudyCopy":
        from regsearch.tracking.experiment import Study
        from regsearch.tracking.study_copy import StudyCopy

        store, passed_over = choose_store(self._workspace, self._uri)
        if passed_over:
            self._mirror.label = f"MLflow at {store.name}"
            self._mirror.say(f"{passed_over} This study is recorded in {store.name} instead.")
        self._study = self._study or Study(name=self._name, id=study_id, trials=trials)
        copy = StudyCopy(store, self._study, header=header, mirror=self._mirror, parts=self.parts)
        self.ids = (copy.experiment.experiment_id, copy.parent.id)
        self.place = (None if passed_over else self._uri, copy.experiment.name)
        self.settled.set()
        return copy

    def reset(self) -> None:
        self._copy = None
        self._resets += 1
        if self._resets > 1:
            self.settled.set()

    def is_refusal(self, error: Exception) -> bool:
        from mlflow.exceptions import MlflowException

        server = bool(self._uri and self._uri.startswith(("http", "databricks")))
        if server and isinstance(error, MlflowException):
            return error.get_http_status_code() in (400, 401, 403, 404)
        # MLflow wraps a database's errors in its own.
        cause = error.__cause__ or error
        modules = {type(found).__module__.partition(".")[0] for found in (error, cause)}
        if modules & {"sqlalchemy", "sqlite3"}:
            return database_refuses(error)
        return not modules & {"requests", "urllib3", "filelock"}
