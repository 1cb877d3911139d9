"""When a store refuses one thing, it gets all the rest, and the user hears once what is missing."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from regsearch.tracking.parts import Kind, Parts
from tests.tracking.studies import children, record, states, until

TRIALS = [record(0), record(1, "failed", error="Traceback"), record(2)]


@pytest.fixture
def served(workspace, proxy):
    workspace.uri = proxy.url
    return workspace


def assert_recorded(client, ids):
    assert states(client, ids) == ["complete", "failed", "complete"]
    assert "regsearch.winner" in children(client, ids)[2].data.tags
    parent = client.get_run(ids[1])
    assert (parent.info.status, parent.data.metrics["test/best/loss"]) == ("FINISHED", 0.5)


def test_a_broken_artifact_root_costs_only_the_artifacts(either):
    (root := either.path / "mlflow-artifacts").touch()
    tracker = either.finish(TRIALS)
    assert_recorded(either.client, tracker.ids)
    files, model = tracker.shortfall().splitlines()[1:3]
    for name in ("study.yaml", "traceback.txt of trial 1", "best.ckpt", "Not a directory"):
        assert name in files
    assert model.startswith("  the model: ") and not either.warnings
    assert not either.client.search_logged_models([tracker.ids[0]])

    root.unlink()
    assert either.finish(TRIALS).shortfall() is None
    names = {file.name for file in root.rglob("*")}
    assert names >= {"study.yaml", "traceback.txt", "best.ckpt", "MLmodel"}


@pytest.mark.parametrize(
    ("refused", "status", "missing"),
    [
        ("mlflow-artifacts", 503, ["study.yaml, traceback.txt of trial 1, best.ckpt", "the model"]),
        ("artifacts/best.ckpt", 413, ["the artifact best.ckpt: "]),
        ("logged-models", 403, ["the model: "]),
        ("set-experiment-tag", 403, ["the saved view: "]),
        ("logged-models", 404, []),
    ],
)
def test_a_server_that_refuses_one_thing_gets_the_rest(
    served, proxy, refused, status, missing, tmp_path
):
    proxy.refuses = lambda path, body: status if refused in path else None
    tracker = served.finish(TRIALS, name=tmp_path.name)
    assert_recorded(served.client, tracker.ids)
    lines = (tracker.shortfall() or "").splitlines()[1:-1]
    assert len(lines) == len(missing) and not served.warnings
    assert all(m in line and str(status) in line for m, line in zip(missing, lines, strict=True))


def test_a_trial_that_is_refused_costs_no_other(served, proxy):
    proxy.refuses = lambda path, body: 400 if b"#1 dropout" in body else None
    tracker = served.finish(TRIALS, name="one refused")
    assert states(served.client, tracker.ids) == ["complete", "complete"]
    assert served.client.get_run(tracker.ids[1]).info.status == "FINISHED"
    assert "record of trial 1: " in tracker.shortfall()

    proxy.refuses = lambda path, body: None
    assert served.finish(TRIALS, name="one refused").shortfall() is None
    assert_recorded(served.client, tracker.ids)


def test_a_part_that_was_given_up_on_is_sent_at_the_end(served, proxy):
    refusals = []
    proxy.refuses = lambda path, body: b"#1 dropout" in body and (refusals.append(1) or 500)
    tracker = served.open(TRIALS, name="for a while")
    until(lambda: len(refusals) == 3)
    proxy.refuses = lambda path, body: None
    assert tracker.close(status="finished", timeout=90)
    assert len(states(served.client, tracker.ids)) == 3 and not served.warnings


@pytest.mark.parametrize("may", ["read", "not see"])
def test_a_colleagues_experiment_is_passed_over(served, proxy, may):
    name = f"may {may}"
    theirs = served.client.create_experiment(name)

    def refuses(path, body):
        if "runs/create" in path and json.loads(body)["experiment_id"] == theirs:
            return 403
        return 403 if may == "not see" and path.endswith("=may+not+see") else None

    proxy.refuses = refuses
    tracker = served.finish(TRIALS, name=name)
    assert_recorded(served.client, tracker.ids)
    assert (tracker.place, tracker.shortfall()) == ((proxy.url, f"{name}-2"), None)
    (warning,) = served.warnings
    assert f"'{name}-2'" in warning
    assert served.finish(TRIALS, name=name).ids == tracker.ids


def test_an_experiment_made_by_hand_gets_runs_and_nothing_else(workspace, tmp_path):
    theirs = workspace.client.create_experiment("study", (tmp_path / "bucket").as_uri())
    assert workspace.finish(TRIALS).ids[0] == theirs
    assert workspace.client.get_experiment(theirs).tags == {}
    assert len(list((tmp_path / "bucket").rglob("best.ckpt"))) == 2


def test_a_server_that_forbids_all_runs_is_told_once(served, proxy):
    proxy.refuses = lambda path, body: 403 if "runs/create" in path else None
    tracker = served.open(TRIALS, name="no runs")
    until(lambda: served.warnings)
    assert not tracker.close(status="finished", timeout=None)
    (warning,) = served.warnings
    assert "403" in warning and "until that is put right" in warning
    assert tracker.shortfall() is None and tracker.place is None
    assert served.client.get_experiment_by_name("no runs-2") is None


def test_a_trial_begins_again_where_runs_may_not_be_deleted(served, proxy):
    proxy.refuses = lambda path, body: 403 if "runs/delete" in path else None
    served.record([record(0, "waiting", curves={"val_loss": [9.0]})], name="no deleting")
    for _ in range(2):
        ids = served.record([record(0)], name="no deleting")
    runs = children(served.client, ids)
    assert sorted(run.info.status for run in runs) == ["FINISHED", "KILLED"]


def test_close_gives_up_on_a_store_that_opens_and_then_fails_every_time(workspace, monkeypatch):
    monkeypatch.setattr("regsearch.tracking.mirror.MOST_FAILURES", 3)
    monkeypatch.setattr("regsearch.tracking.mirror.PATIENCE", 3600)
    with closing(sqlite3.connect(workspace.path / "mlflow.db")) as database:
        database.execute(
            "CREATE TRIGGER fails BEFORE INSERT ON runs BEGIN SELECT RAISE(ABORT, 'Not now'); END"
        )
    tracker = workspace.open(TRIALS)
    assert not tracker.close(status="finished", timeout=None)
    assert "lacks records of this study: Not now." in tracker.shortfall()


def test_no_upload_follows_one_that_hung(monkeypatch):
    monkeypatch.setattr("regsearch.tracking.mirror.PATIENCE", 0)
    parts, tried = Parts(), []

    def hang():
        tried.append(time.sleep(0.001))
        raise TimeoutError

    for with_all in (True, False):
        for name in ("a", "b"):
            parts.attempt(Kind.file, [name], hang, check=lambda: None)
        assert parts.missing() == ["the artifact a, b: TimeoutError"]
        assert parts.start_again(with_all=with_all) == with_all
    assert len(tried) == 1
