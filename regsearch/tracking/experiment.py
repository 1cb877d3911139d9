"""Finding a study's experiment and its run there, or making them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run, ViewType
from mlflow.exceptions import MlflowException

from regsearch.results.records import TrialRecord
from regsearch.tracking.artifacts import workspace_of
from regsearch.tracking.client_runs import ClientRuns, Found
from regsearch.tracking.entries import LOCATION, STUDY, trial_digest
from regsearch.tracking.header import user_name
from regsearch.tracking.location import Location
from regsearch.tracking.mirror import Mirror
from regsearch.tracking.sqlite_runs import SqliteRuns, schema_is_known
from regsearch.tracking.store import Store

# A server that forbids this many names forbids them all.
_MOST_FORBIDDEN = 20

A = TypeVar("A")
R = TypeVar("R")


@dataclass(kw_only=True)
class Study:
    name: str
    id: str
    # As the journal had them when this process opened it.
    trials: Mapping[int, TrialRecord]
    # Its run, once this process has chosen one.
    run_id: str | None = None


@dataclass(frozen=True)
class Opened:
    experiment: Experiment
    parent: Run
    runs: ClientRuns
    # The trials' runs that are this folder's to change.
    found: list[Found]


class Opener:
    def __init__(self, store: Store, client: MlflowClient, study: Study, mirror: Mirror) -> None:
        self._store = store
        self._client = client
        self._study = study
        self._mirror = mirror
        self._location = Location.of(store.workspace / study.name, database=store.file)

    def open(self) -> Opened:
        """Take the first of NAME, NAME-2 and so on that is neither deleted nor forbidden."""
        name, forbidden, why = self._study.name, 0, ""
        for attempt in count(1):
            candidate = name if attempt == 1 else f"{name}-{attempt}"
            experiment = self._experiment(candidate)
            if experiment and experiment.lifecycle_stage != "active":
                why = why or (
                    "was deleted (`mlflow experiments restore` brings it back, and `mlflow gc` "
                    "frees its name)"
                )
                continue
            # A new name won't help if we may not write even to the experiment that we made.
            ours = experiment and experiment.tags.get(LOCATION) == str(self._location)
            if experiment and (opened := _if_allowed(self._open_in, experiment, insist=bool(ours))):
                break
            why = why or "is someone else's, and you may not write to it"
            if (forbidden := forbidden + 1) == _MOST_FORBIDDEN:
                raise PermissionError(f"You may write to no experiment from {name} to {candidate}.")
        if why:
            self._mirror.say(
                f"The MLflow experiment {name!r} {why}, so the whole study is recorded in "
                f"{candidate!r}."
            )
        assert opened
        return opened

    def _experiment(self, name: str) -> Experiment | None:
        """None is one that we may not see."""
        client = self._client
        if experiment := _if_allowed(client.get_experiment_by_name, name):
            return experiment
        # Without the first tag the UI opens its view for language-model traces.
        tags = {"mlflow.experimentKind": "custom_model_development", LOCATION: str(self._location)}
        try:
            client.create_experiment(name, self._store.artifacts, tags)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        return _if_allowed(client.get_experiment_by_name, name)

    def _open_in(self, experiment: Experiment) -> Opened:
        client, study, file = self._client, self._study, self._store.file
        runs = (
            SqliteRuns(client, experiment, file=file, progress=self._mirror.progress)
            if file and schema_is_known(file)
            else ClientRuns(client, experiment.experiment_id, progress=self._mirror.progress)
        )
        condition = f"tags.`{STUDY}` = '{study.id}'"
        parents = client.search_runs([experiment.experiment_id], condition, ViewType.ALL)
        found = runs.find(study.id) if parents else []
        ours = [parent for parent in parents if self._is_ours(parent, found)]
        if active := [parent for parent in ours if parent.info.lifecycle_stage == "active"]:
            parent = max(active, key=self._closeness)
            # Also shows whether we may write here.
            client.set_tag(parent.info.run_id, LOCATION, str(self._location), synchronous=True)
        else:
            tags = {STUDY: study.id, LOCATION: str(self._location), "mlflow.user": user_name()}
            tags["mlflow.source.name"] = "regsearch"
            parent = client.create_run(experiment.experiment_id, None, tags, study.name[:200])
            if parents:
                what = "was deleted" if ours else "belongs to another copy of its folder"
                self._mirror.say(
                    f"The MLflow run of the study {study.name!r} {what}, so the whole study is "
                    "recorded under a new run."
                )
        study.run_id = parent.info.run_id
        # The trials of a deleted run move to the new one.
        mine = {study.run_id, *(run.info.run_id for run in ours if run not in active)}
        return Opened(experiment, parent, runs, [run for run in found if run.parent in mine])

    def _is_ours(self, parent: Run, found: list[Found]) -> bool:
        """Whether this folder wrote the run, and still has all the trials that it holds."""
        study, run_id, earlier = self._study, parent.info.run_id, self._earlier(parent)
        # A power cut can cost the journal its last second.
        if run_id == study.run_id or (earlier, parent.info.status) == (self._location, "RUNNING"):
            return True
        if earlier and not self._location.continues(
            earlier, study_id=study.id, database=self._store.file
        ):
            return False
        # A copy that was put in the original's place may lack trials, or have others.
        return all(
            (record := study.trials.get(run.number))
            and (not record.finished or trial_digest(record, run_id) == run.digest)
            for run in found
            if run.parent == run_id and run.finished and run.digest
        )

    def _earlier(self, parent: Run) -> Location | None:
        if tag := parent.data.tags.get(LOCATION):
            return Location.parse(tag)
        # Version 0.1.0 left no tag, but the artifacts' path names the workspace.
        workspace = None if self._store.in_workspace else workspace_of(parent.info.artifact_uri)
        if workspace and workspace != self._store.workspace:
            return Location(str(workspace / self._study.name), self._location.host)
        return None

    def _closeness(self, parent: Run) -> tuple[bool, bool, int]:
        same_place = self._earlier(parent) == self._location
        return parent.info.run_id == self._study.run_id, same_place, parent.info.start_time


def _if_allowed(call: Callable[[A], R], argument: A, *, insist: bool = False) -> R | None:
    try:
        return call(argument)
    except MlflowException as error:
        if insist or error.get_http_status_code() != 403:
            raise
        return None
