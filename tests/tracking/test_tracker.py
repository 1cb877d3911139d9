"""The tracker among other people's runs, other studies, deletions and outages."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from mlflow import MlflowClient

from regsearch.tracking.database import with_driver
from regsearch.tracking.tracker import Tracker
from tests.servers import HOST, free_port
from tests.tracking.studies import children, curve, record, states, summary, until

ROOT = Path(__file__).parents[2]

SCRIPT = """
import os, sys
from pathlib import Path
from regsearch.results.records import TrialRecord
from regsearch.tracking.tracker import StudyHeader, Tracker

def watch(event, arguments):
    if event == "import" and arguments[0] == "mlflow.telemetry":
        telemetry_disabled.add(os.environ.get("MLFLOW_DISABLE_TELEMETRY"))

telemetry_disabled = set()
sys.addaudithook(watch)
before = dict(os.environ)
Path("runs/study").mkdir(parents=True, exist_ok=True)
tracker = Tracker(workspace=Path("runs"), uri=None, name="study", warn=print)
header = StudyHeader(params={}, files={"a": ""}, source_folder=Path(), searched=(), objective="x")
trials = [TrialRecord(number, "complete", {}, started=1) for number in range(3)]
tracker.open(study_id=sys.argv[1], header=header, trials=trials)
assert tracker.close(status="finished", timeout=None)
assert before == os.environ
assert telemetry_disabled == {"true"}
"""


def test_two_studies_start_at_once_and_say_nothing(tmp_path):
    # DO_NOT_TRACK keeps telemetry off even if the default under test is broken.
    environment = os.environ | {"PYTHONPATH": str(ROOT), "DO_NOT_TRACK": "true"}
    environment.pop("MLFLOW_DISABLE_TELEMETRY", None)
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", SCRIPT, study_id],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for study_id in ("one", "two")
    ]
    assert [process.communicate()[0] for process in processes] == ["", ""]
    assert os.listdir(tmp_path) == ["runs"]
    client = MlflowClient(f"sqlite:///{tmp_path}/runs/mlflow.db")
    experiment = client.get_experiment_by_name("study").experiment_id
    parents = client.search_runs([experiment], "tags.`regsearch.study_id` != ''")
    assert [len(children(client, (experiment, run.info.run_id))) for run in parents] == [3, 3]


def test_a_tracker_that_is_never_opened_writes_nothing(tmp_path):
    tracker = Tracker(workspace=tmp_path / "runs", uri=None, name="study", warn=print)
    assert tracker.wait_for_ids(None) is None
    assert tracker.close(status="failed", timeout=None)
    assert not os.listdir(tmp_path)


def test_the_users_run_and_settings_are_untouched(workspace, tmp_path, empty_store, monkeypatch):
    import mlflow
    from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_MAX_RETRIES

    theirs = f"sqlite:///{shutil.copy(empty_store, tmp_path)}"
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", theirs)
    with mlflow.start_run() as active:
        monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_LOGGING", "true")
        ids = workspace.record([record(0)])
        assert mlflow.active_run() is active
        assert mlflow.get_tracking_uri() == theirs
        (run,) = MlflowClient().search_runs(["0"])
        assert (run.info.status, run.data.params, run.data.metrics) == ("RUNNING", {}, {})
    assert states(workspace.client, ids) == ["complete"]
    assert MLFLOW_HTTP_REQUEST_MAX_RETRIES.get() > 0


def test_the_environment_names_the_store(workspace, tmp_path, empty_store, monkeypatch):
    uri = f"sqlite:///{shutil.copy(empty_store, tmp_path)}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert states(MlflowClient(uri), workspace.record([record(0)])) == ["complete"]


@pytest.mark.parametrize("deleted", ["experiment", "run"])
def test_a_study_outlives_a_deletion(either, deleted):
    tracker = either.open([record(0)])
    old, client = tracker.wait_for_ids(90), either.client
    until(lambda: [run for run in children(client, old) if "regsearch.digest" in run.data.tags])
    client.delete_experiment(old[0]) if deleted == "experiment" else client.delete_run(old[1])
    tracker.trial(record(1))
    assert tracker.close(status="finished", timeout=90)

    assert tracker.ids != old
    assert states(client, tracker.ids) == ["complete"] * 2
    assert len(client.search_runs([tracker.ids[0]])) == 3
    (warning,) = either.warnings
    assert "was deleted" in warning
    assert either.record([record(0), record(1)]) == tracker.ids


def test_a_removed_database_is_filled_again(workspace):
    workspace.record([record(0)])
    (workspace.path / "mlflow.db").unlink()
    ids = workspace.record([record(0)])
    assert states(workspace.client, ids) == ["complete"]


def test_a_moved_workspace_keeps_its_artifacts(workspace, tmp_path):
    ids = workspace.record()
    old, workspace.path = workspace.path, workspace.path.rename(tmp_path / "moved")
    assert workspace.record([record(0, "failed", error="Traceback")]) == ids
    assert workspace.client.get_run(ids[1]).info.artifact_uri.startswith(workspace.path.as_uri())
    assert list(workspace.path.rglob("traceback.txt"))
    assert not old.exists()


def test_an_unusable_address_is_told_and_not_waited_for(workspace, monkeypatch):
    monkeypatch.setattr("regsearch.tracking.mirror.PATIENCE", 3600)
    workspace.uri = "gopher://me:hunter2@nowhere"
    tracker = workspace.open()
    assert not tracker.close(status="finished", timeout=None)
    (warning,) = filter(None, [*workspace.warnings, tracker.shortfall()])
    assert "gopher://me:***@nowhere" in warning and "hunter2" not in warning


def test_close_gives_up_on_a_server_that_is_down(workspace, monkeypatch, capfd):
    monkeypatch.setattr("regsearch.tracking.mirror.PATIENCE", 0.3)
    workspace.uri = f"http://me:hunter2@{HOST}:{free_port()}"
    tracker = workspace.open([record(0)])
    assert tracker.wait_for_ids(None) is None
    until(lambda: workspace.warnings)
    assert not tracker.close(status="finished", timeout=None)
    (warning,) = workspace.warnings
    assert "Training goes on" in warning and "hunter2" not in warning
    assert capfd.readouterr() == ("", "")


def test_close_gives_up_on_a_server_that_never_answers(workspace, monkeypatch):
    monkeypatch.setattr("regsearch.tracking.mirror.PATIENCE", 0.3)
    with socket.create_server((HOST, 0)) as silent:
        workspace.uri = f"http://{HOST}:{silent.getsockname()[1]}"
        assert not workspace.open([record(0)]).close(status="finished", timeout=None)


def test_postgres_can_be_the_store(workspace, postgres):
    with pytest.importorskip("psycopg").connect(postgres.url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE mlflow")
    url = postgres.url.removesuffix("postgres") + "mlflow"
    workspace.uri = url
    ids = workspace.record([record(0), record(1, "failed", error="Traceback")])
    assert states(MlflowClient(with_driver(url)), ids) == ["complete", "failed"]
    assert list(workspace.path.rglob("traceback.txt"))


def test_every_record_arrives_after_an_outage(workspace, mlflow_server, tmp_path, capfd):
    workspace.uri = mlflow_server.url
    tracker = workspace.open([record(0), record(1, "running", steps=2)], name="outage")
    ids, client = tracker.wait_for_ids(90), workspace.client
    until(lambda: len([run for run in children(client, ids) if run.data.metrics]) == 2)

    mlflow_server.stop()
    tracker.trial(record(1))
    tracker.trial(record(2, "failed", error="Traceback"))
    (tmp_path / "result.json").write_text("{}")
    tracker.finish(summary(1, 3), artifacts=[tmp_path / "result.json"], model=None)
    until(lambda: workspace.warnings)
    mlflow_server.start()
    assert tracker.close(status="finished", timeout=120)

    assert capfd.readouterr() == ("", "")
    assert states(client, ids) == ["complete", "complete", "failed"]
    winner = children(client, ids)[1]
    assert curve(client, winner) == [(1, 2.125), (2, 2), (3, 2.125)]
    assert "regsearch.winner" in winner.data.tags
    assert (mlflow_server.folder / "artifacts" / ids[0] / ids[1] / "artifacts/result.json").exists()
    assert len(workspace.warnings) == 2 and "can be written again" in workspace.warnings[1]
