"""What a study's runs hold. Both ways of writing trials pass the same tests."""

import math
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from mlflow.entities import ViewType
from mlflow.utils.validation import _validate_metric_name

from regsearch.results.summary import Comparison, Difference
from regsearch.tracking import experiment, sqlite_runs, study_copy
from regsearch.tracking.entries import legal_name
from tests.tracking.studies import HEADER, children, curve, record, states, summary, until


def test_each_trial_is_a_child_run(either):
    error = "Traceback\nOSError: postgresql://me:hunter2@db/x is down\0"
    ids = either.record([record(0), record(1, "pruned"), record(2, "failed", error=error)])
    client = either.client
    first, pruned, failed = runs = children(client, ids)

    assert states(client, ids) == ["complete", "pruned", "failed"]
    assert [run.info.status for run in runs] == ["FINISHED", "KILLED", "FAILED"]
    assert pruned.data.tags["regsearch.ending"] == "pruned"
    assert first.info.run_name == "#0 dropout=0.25 norm=layer"
    assert (first.info.start_time, first.info.end_time) == (1_700_000_000_000, 1_700_000_006_000)
    assert first.data.params == {"dropout": "0.25", "l1": "0", "norm": "layer"}
    assert first.data.tags["regsearch.off"] == "l1, max_norm"
    assert curve(client, first) == [(1, 1.125), (2, 1), (3, 1.125)]
    assert first.data.metrics == {
        "val_loss": 1.125,
        "train_loss": 0.5625,
        "best_val_loss": 1,
        "best_train_loss": 0.5,
        "best_step": 2,
        "epochs": 3,
    }
    attached = Path(client.download_artifacts(failed.info.run_id, "traceback.txt")).read_text()
    assert attached == "Traceback\nOSError: postgresql://me:***@db/x is down"
    assert failed.data.tags["regsearch.error"] == attached
    ranked = client.search_runs([ids[0]], order_by=["metrics.best_val_loss DESC"])
    assert ranked[0].info.run_id == pruned.info.run_id
    assert not either.warnings


def test_the_tables_get_what_the_client_would_write(workspace, monkeypatch):
    assert sqlite_runs.schema_is_known(workspace.path / "mlflow.db")
    direct = workspace.record([record(0, steps=600)], study_id="direct")
    monkeypatch.setattr(experiment, "schema_is_known", lambda file: False)
    through_client = workspace.record([record(0, steps=600)], study_id="client")

    def contents(ids):
        (run,) = children(workspace.client, ids)
        info = {k: str(v).replace(run.info.run_id, "") for k, v in run.info}
        history = workspace.client.get_metric_history(run.info.run_id, "val_loss")
        points = [(m.step, m.value, m.timestamp) for m in history]
        return info, run.data.params, run.data.metrics, set(run.data.tags), points

    assert contents(direct) == contents(through_client)


def test_the_parent_says_where_the_study_came_from(workspace, tmp_path):
    git = ["git", "-C", tmp_path, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    header = replace(HEADER, source_folder=tmp_path, files={"s.yaml": "url: ftp://me:hunter2@x"})
    ids = workspace.record(header=header)
    assert workspace.record(header=replace(header, params=header.params | {"trials": 9})) == ids

    run = workspace.client.get_run(ids[1])
    assert run.info.status == "FINISHED"
    assert run.data.params == {"seed": "0", "data": "a1b2", "trials": "3"}
    assert run.data.tags["regsearch.latest.trials"] == "9"
    assert run.data.tags["mlflow.source.git.commit"] == commit
    assert "regsearch.version.torch" in run.data.tags
    file = Path(workspace.client.download_artifacts(ids[1], "s.yaml"))
    assert file.read_text() == "url: ftp://me:***@x"


def test_the_notes_on_the_data_stand_on_the_run_however_it_ends(workspace):
    def notes(header_notes, summary_notes=None):
        tracker = workspace.open(header=replace(HEADER, data_notes=header_notes))
        if summary_notes:
            ended = summary(None, 1).model_copy(update={"data_notes": summary_notes})
            tracker.finish(ended, artifacts=[], model=None)
        assert tracker.close(status="finished" if summary_notes else "stopped", timeout=90)
        tags = workspace.client.get_run(tracker.ids[1]).data.tags
        return "".join(tags[key] for key in sorted(tags) if key.startswith("regsearch.data_notes"))

    many = tuple(f"Left out 'column {n}': constant." for n in range(400))
    assert notes(many) == "\n".join(many)
    assert (
        notes(("Guessed the task.",), ["Left out 3 rows."]) == "Guessed the task.\nLeft out 3 rows."
    )
    assert notes(()) == ""


def test_a_running_trial_grows_in_place(either):
    tracker = either.open()
    ids, client = tracker.wait_for_ids(90), either.client
    tracker.trial(record(0, "running", steps=1))
    until(lambda: [run for run in children(client, ids) if run.data.metrics])
    (running,) = children(client, ids)
    assert running.info.status == "RUNNING"
    client.set_tag(running.info.run_id, "note", "mine")

    tracker.trial(record(0, "running", steps=2))
    tracker.trial(record(0))
    assert tracker.close(status="finished", timeout=90)
    (run,) = children(client, ids)
    assert (run.info.run_id, run.data.tags["note"]) == (running.info.run_id, "mine")
    assert curve(client, run) == [(1, 1.125), (2, 1), (3, 1.125)]


def test_an_interrupted_trial_ends_with_only_its_last_attempt(either):
    tracker = either.open([record(0, "running", curves={"val_loss": [9.0] * 5, "old": [1.0]})])
    assert tracker.close(status="stopped", timeout=90)
    ids, client = tracker.ids, either.client
    assert states(client, ids) == ["waiting"]
    assert {run.info.status for run in client.search_runs([ids[0]])} == {"SCHEDULED", "KILLED"}

    either.record([record(0, started=1_700_000_002)])
    (run,) = children(client, ids)
    assert curve(client, run) == [(1, 1.125), (2, 1), (3, 1.125)]
    assert "old" not in run.data.metrics
    assert run.info.start_time == 1_700_000_002_000


def test_opening_repairs_what_a_crash_left(either):
    ids, client = either.record([record(0)]), either.client
    (whole,) = children(client, ids)
    # Half written, doubled, and unknown to the journal.
    for number in (1, 0, 7):
        tags = {"mlflow.parentRunId": ids[1], "regsearch.trial_of": "one"}
        run = client.create_run(ids[0], 1_700_000_001_000, tags | {"regsearch.trial": str(number)})
        client.log_metric(run.info.run_id, "val_loss", 2.125, step=1)

    either.record([record(0), record(1), record(2)])
    runs = children(client, ids)
    assert states(client, ids) == ["complete"] * 3
    assert runs[0].info.run_id == whole.info.run_id
    assert curve(client, runs[1]) == [(1, 2.125), (2, 2), (3, 2.125)]
    assert not client.search_runs([ids[0]], "attributes.status = 'RUNNING'", ViewType.ALL)


def test_opening_writes_no_trial_when_nothing_is_missing(either, monkeypatch):
    trials = [record(0), record(1, "failed", error="Traceback"), record(2, "waiting")]
    either.record(trials)
    monkeypatch.setattr(study_copy, "trial_entry", None)
    either.record(trials)


def test_the_winner_tag_moves_and_nothing_is_logged_twice(either, tmp_path):
    report = tmp_path / "report.html"

    def finish(best, trials):
        report.write_text(str(best))
        tracker = either.open([record(number) for number in range(trials)])
        tracker.finish(summary(best, trials), artifacts=[report, tmp_path / "absent"], model=None)
        assert tracker.close(status="finished", timeout=90)
        runs = children(either.client, tracker.ids)
        winners = [n for n, run in enumerate(runs) if "regsearch.winner" in run.data.tags]
        return winners, either.client.get_run(tracker.ids[1])

    assert finish(0, 2)[0] == finish(0, 2)[0] == [0]
    winners, parent = finish(3, 4)
    assert winners == [3]
    assert curve(either.client, parent, "best_val_loss") == [(2, 0.5), (4, 0.25)]
    assert curve(either.client, parent, "test/best/loss") == [(2, 0.5)]
    copy = either.client.download_artifacts(parent.info.run_id, "report.html")
    assert Path(copy).read_text() == "3"
    winners, parent = finish(None, 4)
    assert (winners, parent.data.tags["regsearch.best_trial"]) == ([], "baseline")


def test_comparisons_are_named_for_their_units_and_none_outlives_its_winner(workspace):
    def metrics(trials, **results):
        tracker = workspace.open()
        tracker.finish(summary(None, trials).model_copy(update=results), artifacts=[], model=None)
        assert tracker.close(status="finished", timeout=90)
        if trials == 2:
            workspace.client.log_metric(tracker.ids[1], "gain_of_mine", 1)
        return workspace.client.get_run(tracker.ids[1]).data

    r2 = Comparison(metric="r2", ours=0.3, theirs=0.1, gain=2, low=1, high=3, over="rows")
    r2.difference = Difference(gain=0.2, low=0.1, high=0.3)
    first = metrics(2, verdict=r2, worth={"l1": r2})
    expected = {"gain": 2, "gain_difference_low": 0.1, "worth_difference/l1": 0.2}
    assert expected.items() <= first.metrics.items()
    assert first.tags["regsearch.claims_gain"] == "true"

    later = metrics(4, worth={"dropout": r2})
    assert all(math.isnan(later.metrics[key]) for key in expected)
    assert (later.metrics["worth/dropout"], later.metrics["gain_of_mine"]) == (2, 1)
    assert later.tags["regsearch.claims_gain"] == "false"


def test_odd_names_and_values_arrive(either):
    curves = {"val/acc@1": [None, 0.5, math.nan], "val/acc#1": [math.inf, 1.0]}
    params = {"model.sizes[0]": [1, 2], "dropout": None, "norm": None, "model.text": "x" * 9000}
    header = replace(HEADER, kind="other")
    ids = either.record([record(0, curves=curves, params=params)], header=header)
    (run,) = children(either.client, ids)
    assert curve(either.client, run, legal_name("val/acc@1")) == [(2, 0.5)]
    assert curve(either.client, run, legal_name("val/acc#1")) == [(2, 1)]
    assert run.data.params[legal_name("model.sizes[0]")] == "[1, 2]"
    # The model's own dropout is not 0.
    assert "dropout" not in run.data.params
    assert run.data.params["norm"] == "off"


@pytest.mark.parametrize("name", ["", ".", "/a", "a/", "a//b", "../a", "..a", "a%\n", "é" * 300])
def test_any_name_is_made_legal(name):
    _validate_metric_name(legal_name(name))
