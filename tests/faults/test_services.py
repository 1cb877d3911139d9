"""Whole studies beside other users of MLflow, on servers that go down, and on a cluster."""

import os
import shutil
import signal

import mlflow
import optuna
import pytest

from benchmarks.audit import client_of, trial_runs
from regsearch.errors import InputError
from regsearch.tracking.database import with_driver
from regsearch.tracking.entries import PARENT
from tests.workers.puppet import PATIENCE, wait_until


def test_two_studies_at_once_beside_the_users_own_run(make_bench, monkeypatch):
    ours, theirs = make_bench("ours"), make_bench("theirs")
    theirs.order({"3": ["hang"]})
    other = theirs.start(8)
    theirs.wait_for(3)
    ours.show = lambda status: theirs.order({})

    client = client_of(ours.workspace)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)
    with mlflow.start_run(experiment_id=client.create_experiment("mine")) as mine:
        before = client.get_run(mine.info.run_id).to_dictionary()
        ours.run(8)
        assert mlflow.active_run().info.run_id == mine.info.run_id
        assert client.get_run(mine.info.run_id).to_dictionary() == before
    assert other.wait(PATIENCE) == 0
    ours.audit(8)
    theirs.audit(8)


def test_a_deleted_experiment_is_told_and_recorded_again(bench):
    client_of(bench.workspace).delete_experiment(bench.run(2).experiment_id)
    bench.run(3)
    bench.audit(3)
    assert any("was deleted" in line and "study-2" in line for line in bench.said)


def test_a_copy_of_a_study_leaves_the_originals_runs_alone(bench, tmp_path):
    uri = bench.runner["tracking_uri"] = client_of(bench.workspace).tracking_uri
    original, copy = bench.workspace, tmp_path / "copy"
    first = bench.run(2).run_id
    shutil.copytree(bench.folder.path, copy / "study")
    assert bench.run(4).run_id == first
    before = [run.to_dictionary() for run in trial_runs(bench.folder, uri)]

    bench.workspace = copy
    second = bench.run(3).run_id
    after = trial_runs(bench.folder, uri)
    assert [r.to_dictionary() for r in after if r.data.tags[PARENT] == first] == before
    assert sum(run.data.tags[PARENT] == second for run in after) == 3
    assert not list(original.rglob(second)) and list(copy.rglob(f"{second}/artifacts/best.ckpt"))


def test_a_broken_artifact_root_is_told_once(bench):
    (bench.workspace / "mlflow-artifacts").touch()
    bench.run(2)
    bench.audit(2)
    (message,) = [line for line in bench.said if "MLflow" in line]
    assert "best.ckpt" in message and "Not a directory" in message


def test_mlflow_and_optuna_may_not_share_a_database(bench, tmp_path):
    bench.runner |= dict.fromkeys(("storage", "tracking_uri"), f"sqlite:///{tmp_path}/both.db")
    with pytest.raises(InputError, match="Give each its own"):
        bench.run(2)
    assert not (tmp_path / "both.db").exists()


def test_postgres_and_mlflow_server_each_stop_midway(bench, postgres, mlflow_server, monkeypatch):
    monkeypatch.setenv("STUDY_PASSWORD", postgres.password)
    address = postgres.url.replace(postgres.password, "${STUDY_PASSWORD}")
    bench.runner |= {"storage": address, "tracking_uri": mlflow_server.url}
    bench.order({"2": ["hang"], "5": ["raise"], "8": ["hang"]})
    owner, output = bench.start(10), ""
    bench.wait_for(2)
    wait_until(lambda: len(trial_runs(bench.folder, mlflow_server.url)) >= 2)

    postgres.stop()
    mlflow_server.stop()
    bench.order({"5": ["raise"], "8": ["hang"]})
    bench.wait_for(8)
    while output.count("Training goes on") < 2:
        output += (line := owner.stdout.readline())
        assert line, output
    postgres.start()
    mlflow_server.start()
    bench.order({})
    output += owner.stdout.read()
    assert owner.wait() == 0 and "lacks" not in output, output

    bench.audit(10, mlflow_server.url)
    storage = optuna.storages.RDBStorage(with_driver(postgres.url))
    shared = optuna.load_study(study_name="study", storage=storage).trials
    storage.engine.dispose()
    assert [trial.state.name for trial in shared] == bench.states
    assert [t.user_attrs.get("value") for t in shared] == [t.value for t in bench.finished.values()]

    assert postgres.password not in output + repr(shared)
    for file in (*bench.workspace.rglob("*"), *mlflow_server.folder.rglob("*")):
        assert file.is_dir() or postgres.password.encode() not in file.read_bytes(), file


def test_a_dask_cluster_loses_and_gains_a_worker(bench):
    distributed = pytest.importorskip("distributed", reason="needs regsearch[cluster]")
    cluster = distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=str(bench.path),
        memory_limit=0,
    )
    victims = []

    def kill_the_only_worker(status):
        # Its nanny starts another.
        if bench.tries(2) and not victims:
            victims.append(cluster.workers[0].pid)
            os.kill(victims[0], signal.SIGKILL)

    with cluster:
        bench.runner = {"devices": "cpu", "cluster": {"address": cluster.scheduler_address}}
        bench.order({"2": ["hang", ""]})
        bench.show = kill_the_only_worker
        assert bench.run(5).trials.failed == 0
    bench.audit(5)
    assert bench.tries(2) == 2 and any("A worker was lost" in line for line in bench.said)
