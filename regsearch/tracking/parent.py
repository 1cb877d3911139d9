"""A study's experiment and its parent run."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Run, ViewType

from regsearch.results.summary import Summary
from regsearch.tracking.client_runs import log_all, now_ms
from regsearch.tracking.entries import (
    STUDY,
    digest_of,
    legal_name,
    summary_metrics,
    summary_tags,
    text,
)
from regsearch.tracking.header import StudyHeader, git_tags, library_versions, user_name
from regsearch.tracking.mirror import Mirror

_STATUS = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}


def file_digest(file: Path) -> str:
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").hexdigest()[:16]


def open_experiment(
    client: MlflowClient, name: str, *, artifacts: str | None, mirror: Mirror
) -> Experiment:
    """A deleted experiment keeps its name and takes no runs. It stays deleted."""
    candidate, attempt = name, 1
    while (experiment := client.get_experiment_by_name(candidate)) and (
        experiment.lifecycle_stage != "active"
    ):
        attempt += 1
        candidate = f"{name}-{attempt}"
    if experiment is None:
        # Without this tag the UI opens its view for language-model traces.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        experiment = client.get_experiment(client.create_experiment(candidate, artifacts, tags))
    if candidate != name:
        mirror.say(
            f"The MLflow experiment {name!r} was deleted, so this study is recorded in "
            f"{candidate!r}, earlier trials included. To use the old name again, restore it with "
            "`mlflow experiments restore`, or remove it for good with `mlflow gc`."
        )
    return experiment


class ParentRun:
    def __init__(
        self, client: MlflowClient, experiment_id: str, *, name: str, study_id: str, mirror: Mirror
    ) -> None:
        self._client = client
        self._mirror = mirror
        found = client.search_runs([experiment_id], f"tags.`{STUDY}` = '{study_id}'", ViewType.ALL)
        active = [run for run in found if run.info.lifecycle_stage == "active"]
        if found and not active:
            mirror.say(
                f"The MLflow run of the study {name!r} was deleted, so the study is recorded "
                "again under a new run, earlier trials included."
            )
        tags = {STUDY: study_id, "mlflow.user": user_name(), "mlflow.source.name": "regsearch"}
        run: Run = (
            active[-1] if active else client.create_run(experiment_id, None, tags, name[:200])
        )
        self.id: str = run.info.run_id
        self._status = run.info.status
        self._params = dict(run.data.params)
        self._tags = dict(run.data.tags)
        self._metrics = dict(run.data.metrics)

    def exists(self) -> bool:
        return bool(self._client.get_run(self.id).info.lifecycle_stage == "active")

    def describe(self, header: StudyHeader) -> None:
        if self._status != "RUNNING":
            self._client.update_run(self.id, status="RUNNING")
        tags = {f"regsearch.version.{name}": found for name, found in library_versions().items()}
        tags |= git_tags(header.source_folder)
        params = {}
        for name, value in header.params.items():
            key, shown = legal_name(name), text(value)
            latest = legal_name(f"regsearch.latest.{key}")
            if key not in self._params:
                params[key] = shown
            # A param can't be changed, but a budget can.
            elif shown != self._params[key] or latest in self._tags:
                tags[latest] = shown
        log_all(self._client, self.id, params=params)
        self._params |= params
        self._set_tags(tags)
        for name, contents in header.files.items():
            contents = text(contents, limit=None)
            if changed := self._changed(name, digest_of(contents)):
                self._client.log_text(self.id, contents, name)
                self._set_tags(changed)

    def summarize(self, summary: Summary, artifacts: Sequence[Path]) -> None:
        # An extended study adds a point, at its new number of trials.
        step, now = sum(count for _, count in summary.trials), now_ms()
        changed = dict(summary_metrics(summary).items() - self._metrics.items())
        metrics = [Metric(key, value, now, step) for key, value in changed.items()]
        log_all(self._client, self.id, metrics=metrics)
        self._metrics |= changed
        self._set_tags(summary_tags(summary))
        for file in artifacts:
            if file.is_file() and (tags := self._changed(file.name, file_digest(file))):
                with self._mirror.patiently():
                    self._client.log_artifact(self.id, str(file))
                self._set_tags(tags)

    def end(self, status: str) -> None:
        self._client.set_terminated(self.id, _STATUS[status])

    def _changed(self, file_name: str, digest: str) -> dict[str, str]:
        """The tag to set once this file is uploaded, or nothing if it has been."""
        key = legal_name(f"regsearch.digest.{file_name}")
        return {} if self._tags.get(key) == digest else {key: digest}

    def _set_tags(self, tags: dict[str, str]) -> None:
        log_all(self._client, self.id, tags=dict(tags.items() - self._tags.items()))
        self._tags |= tags
