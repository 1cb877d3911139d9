"""A study's own run, the parent of its trials' runs."""

import math
from collections.abc import Sequence

from mlflow import MlflowClient
from mlflow.entities import Metric, Run

from regsearch.results.summary import Summary
from regsearch.tracking.client_runs import log_all, now_ms
from regsearch.tracking.entries import (
    DATA_NOTES,
    data_note_tags,
    is_result_metric,
    legal_name,
    summary_metrics,
    summary_tags,
    text,
)
from regsearch.tracking.header import StudyHeader, git_tags, library_versions

_STATUS = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}


class ParentRun:
    def __init__(self, client: MlflowClient, run: Run) -> None:
        self._client = client
        self.id: str = run.info.run_id
        self.tags: dict[str, str] = dict(run.data.tags)
        self._status = run.info.status
        self._params = dict(run.data.params)
        self._metrics = dict(run.data.metrics)

    def exists(self) -> bool:
        return bool(self._client.get_run(self.id).info.lifecycle_stage == "active")

    def begin(self) -> None:
        if self._status != "RUNNING":
            self._client.update_run(self.id, status="RUNNING")

    def end(self, status: str) -> None:
        self._client.set_terminated(self.id, _STATUS[status])

    def describe(self, header: StudyHeader) -> None:
        tags = {f"regsearch.version.{name}": found for name, found in library_versions().items()}
        tags |= git_tags(header.source_folder)
        params = {}
        for name, value in header.params.items():
            key, shown = legal_name(name), text(value)
            latest = legal_name(f"regsearch.latest.{key}")
            if key not in self._params:
                params[key] = shown
            # A param can't be changed, but a budget can.
            elif shown != self._params[key] or latest in self.tags:
                tags[latest] = shown
        log_all(self._client, self.id, params=params)
        self._params |= params
        self.set_tags(tags)

    def note_data(self, notes: Sequence[str]) -> None:
        self.set_tags(data_note_tags(notes), replacing=DATA_NOTES)

    def summarize(self, summary: Summary) -> None:
        # An extended study adds a point, at its new number of trials.
        step, now = sum(count for _, count in summary.trials), now_ms()
        latest = summary_metrics(summary)
        changed = dict(latest.items() - self._metrics.items())
        # A metric can't be deleted, and an earlier winner's would pass for this one's.
        for key in filter(is_result_metric, self._metrics.keys() - latest.keys()):
            if not math.isnan(self._metrics[key]):
                changed[key] = math.nan
        metrics = [Metric(key, value, now, step) for key, value in changed.items()]
        log_all(self._client, self.id, metrics=metrics)
        self._metrics |= changed
        self.set_tags(summary_tags(summary))

    def set_tags(self, tags: dict[str, str], *, replacing: str | None = None) -> None:
        """Any other tag whose name starts with `replacing` is deleted."""
        log_all(self._client, self.id, tags=dict(tags.items() - self.tags.items()))
        self.tags |= tags
        for key in self.tags.keys() - tags.keys():
            if replacing and key.startswith(replacing):
                self._client.delete_tag(self.id, key)
                del self.tags[key]
