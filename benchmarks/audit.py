"""What must hold of a study's records, whatever happened to it."""

import math
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run

from regsearch.results.folder import StudyFolder
from regsearch.results.journal import read_trials
from regsearch.results.records import TrialRecord
from regsearch.tracking.database import sqlite_uri
from regsearch.tracking.entries import PARENT, STATE, TRIAL, TRIAL_OF
from regsearch.tracking.store import DATABASE


def client_of(workspace: Path, uri: str | None = None) -> MlflowClient:
    uri = uri or sqlite_uri(workspace / DATABASE)
    return MlflowClient(uri, registry_uri=uri)


def finished_trials(folder: StudyFolder) -> dict[int, TrialRecord]:
    return {trial.number: trial for trial in read_trials(folder.journal) if trial.finished}


def trial_runs(folder: StudyFolder, uri: str | None = None) -> list[Run]:
    """In the order of their numbers, from every experiment that isn't deleted."""
    client = client_of(folder.path.parent, uri)
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    ours = f"tags.`{TRIAL_OF}` = '{folder.read_identity()['id']}'"
    runs = client.search_runs(experiments, ours, max_results=10_000)
    return sorted(runs, key=lambda run: int(run.data.tags[TRIAL]))


def audit(folder: StudyFolder, total: int, uri: str | None = None) -> None:
    """Assert that the study is finished, and that all its records say the same."""
    summary, trials = folder.read_summary(), read_trials(folder.journal)
    assert summary.status == "finished" and folder.best.exists() and folder.report.exists()
    assert [trial.number for trial in trials] == list(range(total))
    assert all(trial.finished for trial in trials)
    assert len({str(trial.params) for trial in trials}) == total
    for state, count in summary.trials:
        assert count == sum(trial.state == state for trial in trials), state

    client, runs = client_of(folder.path.parent, uri), trial_runs(folder, uri)
    assert [int(run.data.tags[TRIAL]) for run in runs] == list(range(total))
    assert client.get_run(summary.run_id).info.status == "FINISHED"
    metric = summary.objective.metric
    for trial, run in zip(trials, runs, strict=True):
        assert (run.data.tags[STATE], run.data.tags[PARENT]) == (trial.state, summary.run_id)
        assert run.info.status not in ("RUNNING", "SCHEDULED")
        for name, value in trial.params.items():
            if isinstance(value, float):
                assert float(run.data.params[name]) == value, (trial.number, name)
            elif value is not None:
                assert run.data.params[name] == str(value), (trial.number, name)
        assert math.isclose(run.data.metrics.get(f"best_{metric}", 0), trial.value or 0)
        history = client.get_metric_history(run.info.run_id, metric)
        curve = [point for point in enumerate(trial.curves.get(metric, ()), 1) if point[1]]
        assert sorted((point.step, point.value) for point in history) == curve, trial.number

    assert not list(folder.path.rglob("*.partial"))
    kept = [file for file in folder.work.rglob("*") if file.is_file()]
    complete = sorted(
        (summary.objective.cost(trial.value), trial.number)
        for trial in trials
        if trial.state == "complete"
    )
    leaders = {folder.work / "trials" / f"{number}.npz" for _, number in complete[: len(kept)]}
    assert set(kept) == leaders, kept
    members = summary.ensemble.members if summary.ensemble else []
    named = {folder.path / file for member in members for file in member.files}
    assert set(folder.ensemble.glob("*")) == named
