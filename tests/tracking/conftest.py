import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient

from regsearch.results.folder import StudyFolder
from regsearch.tracking import experiment
from regsearch.tracking.database import sqlite_uri
from regsearch.tracking.store import Store
from regsearch.tracking.tracker import Tracker
from tests.servers import mlflow_server, postgres, proxy  # noqa: F401
from tests.tracking.studies import HEADER, study_files, summary


class Workspace:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.uri: str | None = None
        self.warnings: list[str] = []
        self.trackers: list[Tracker] = []

    @property
    def client(self) -> MlflowClient:
        uri = self.uri or sqlite_uri(self.path / "mlflow.db")
        return MlflowClient(uri, registry_uri=uri)

    def open(self, trials=(), *, study_id="one", name="study", header=HEADER) -> Tracker:
        StudyFolder(self.path / name).write_identity({"id": study_id, "study": {}})
        tracker = Tracker(workspace=self.path, uri=self.uri, name=name, warn=self.warnings.append)
        tracker.open(study_id=study_id, header=header, trials=trials)
        self.trackers.append(tracker)
        return tracker

    def record(self, trials=(), **options) -> tuple[str, str]:
        tracker = self.open(trials, **options)
        assert tracker.close(status="finished", timeout=120), self.warnings
        return tracker.ids

    def finish(self, trials, *, weights="weights", name="study", **options) -> Tracker:
        """Record a whole study with its files and model, the last trial winning, and close it."""
        tracker = self.open(trials, name=name, **options)
        files = study_files(self.path / name, weights)
        tracker.finish(
            summary(len(trials) - 1, len(trials)), artifacts=files, model=self.path / name
        )
        tracker.close(status="finished", timeout=120)
        return tracker


@pytest.fixture(autouse=True)
def _brisk(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setattr("regsearch.tracking.mirror.PACE", 0)
    monkeypatch.setattr("regsearch.tracking.mirror.LONGEST_BACKOFF", 0.5)
    monkeypatch.setattr("regsearch.tracking.tracker.RUNNING_DELAY", 0)
    monkeypatch.setattr("regsearch.tracking.tracker.RETRY_PAUSE", 0)
    monkeypatch.setattr("regsearch.tracking.shared_storage.RUNNING_DELAY", 0)


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("empty")
    Store(folder, None).connect()
    return folder / "mlflow.db"


@pytest.fixture
def workspace(tmp_path, empty_store):
    made = Workspace(tmp_path / "my runs #1 (50%?) é")
    made.path.mkdir()
    shutil.copy(empty_store, made.path)
    yield made
    for tracker in made.trackers:
        tracker.close(status="stopped", timeout=0)


@pytest.fixture(params=["tables", "client"])
def either(request, workspace, monkeypatch) -> Workspace:
    """A workspace, once for each way of writing trials."""
    if request.param == "client":
        monkeypatch.setattr(experiment, "schema_is_known", lambda file: False)
    return workspace
