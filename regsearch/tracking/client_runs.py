"""Writing trials' runs through MLflow's client, which works with any store."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from regsearch.tracking.entries import (
    DIGEST,
    ENDING,
    PARENT,
    RUN_NAME,
    STATE,
    TRACEBACK,
    TRIAL,
    TRIAL_OF,
    WINNER,
    Entry,
    digest_tag,
)
from regsearch.tracking.header import user_name

# Those that `Found.of` reads.
FOUND_TAGS = (TRIAL, PARENT, STATE, DIGEST, WINNER, digest_tag(TRACEBACK))


class Found(NamedTuple):
    """A trial's run, as the store has it."""

    run_id: str
    number: int
    parent: str | None = None
    finished: bool = False
    digest: str | None = None
    winner: bool = False
    has_traceback: bool = False

    @classmethod
    def of(cls, run_id: str, status: str, tags: Mapping[str, str]) -> "Found":
        return cls(
            run_id,
            int(tags[TRIAL]),
            parent=tags.get(PARENT),
            finished=tags.get(STATE) in ("complete", "pruned", "failed"),
            # A crash in the midst of an update leaves the digest of the record before.
            digest=None if status == "RUNNING" else tags.get(DIGEST),
            winner=WINNER in tags,
            has_traceback=digest_tag(TRACEBACK) in tags,
        )


@dataclass
class _Held:
    """What a run holds so far."""

    start: int
    status: str = "RUNNING"
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    points: dict[tuple[str, int], float] = field(default_factory=dict)
    latest: int = 0

    def leads_to(self, entry: Entry) -> bool:
        return (
            abs(self.start - entry.start) < 1000
            and self.params.items() <= entry.params.items()
            and self.points.items() <= entry.points.items()
            and (ENDING in entry.tags or ENDING not in self.tags)
        )


def now_ms() -> int:
    return round(time.time() * 1000)


def log_all(
    client: MlflowClient,
    run_id: str,
    *,
    metrics: Sequence[Metric] = (),
    params: Mapping[str, str] | None = None,
    tags: Mapping[str, str] | None = None,
) -> None:
    """The client splits this into batches that a server accepts."""
    if metrics or params or tags:
        client.log_batch(
            run_id,
            metrics,
            [Param(key, value) for key, value in (params or {}).items()],
            [RunTag(key, value) for key, value in (tags or {}).items()],
            synchronous=True,
        )


class ClientRuns:
    # Trials that arrive, or fail, together.
    batch_size = 1

    def __init__(
        self, client: MlflowClient, experiment_id: str, *, progress: Callable[[], None]
    ) -> None:
        self._client = client
        self._experiment_id = experiment_id
        self._progress = progress
        # Of unfinished runs only.
        self._held: dict[str, _Held] = {}

    def find(self, study_id: str) -> list[Found]:
        return [
            Found.of(run.info.run_id, run.info.status, run.data.tags)
            for run in self._search(f"tags.`{TRIAL_OF}` = '{study_id}'")
            if TRIAL in run.data.tags
        ]

    def write(self, entries: Sequence[tuple[str | None, Entry]]) -> list[str]:
        """Make each run, or a new one, hold its entry. Gives the ids that they now have."""
        return [self._write(run_id, entry) for run_id, entry in entries]

    def _search(self, condition: str) -> Iterator[Run]:
        token = None
        while True:
            page = self._client.search_runs(
                [self._experiment_id], condition, max_results=500, page_token=token
            )
            yield from page
            if not (token := page.token):
                return
            self._progress()

    def _read(self, run_id: str) -> _Held:
        run = self._client.get_run(run_id)
        history = [m for k in run.data.metrics for m in self._client.get_metric_history(run_id, k)]
        return _Held(
            start=run.info.start_time,
            status=run.info.status,
            params=run.data.params,
            tags=run.data.tags,
            points={(metric.key, metric.step): metric.value for metric in history},
            latest=max((metric.timestamp for metric in history), default=0),
        )

    def _write(self, run_id: str | None, entry: Entry) -> str:
        client = self._client
        tags = entry.tags | {RUN_NAME: entry.name}
        if run_id:
            held = self._held.pop(run_id, None) or self._read(run_id)
            # A logged value can't be taken back, so a trial that began again gets a new run.
            if not held.leads_to(entry):
                self.discard(run_id)
                run_id = None
        if not run_id:
            user = {"mlflow.user": user_name()}
            run_id = client.create_run(self._experiment_id, entry.start, tags | user).info.run_id
            held = _Held(entry.start, tags=tags)

        now = now_ms()
        reached = max((step for _, step in held.points), default=0)
        times = entry.times(now=now, since=held.latest, after_step=reached)
        metrics = [
            Metric(key, value, times.get(step, entry.end or now), step)
            for (key, step), value in entry.points.items()
            if (key, step) not in held.points
        ]
        if entry.status != held.status:
            client.set_terminated(run_id, entry.status, entry.end)
        params = dict(entry.params.items() - held.params.items())
        changed = dict(tags.items() - held.tags.items()) | {DIGEST: entry.digest}
        # The digest must come last. It can share the batch only when that is a single request,
        # in which a server writes tags after the rest.
        if len(metrics) > 800 or len(params) > 100:
            log_all(client, run_id, metrics=metrics, params=params)
            metrics, params = [], {}
        log_all(client, run_id, metrics=metrics, params=params, tags=changed)

        if entry.end is None:
            latest = max([held.latest, *times.values()])
            self._held[run_id] = _Held(
                held.start, entry.status, entry.params, tags, entry.points, latest
            )
        self._progress()
        return run_id

    def discard(self, run_id: str) -> None:
        self._client.set_terminated(run_id, "KILLED")
        try:
            self._client.delete_run(run_id)
        except MlflowException as error:
            if error.get_http_status_code() != 403:
                raise
            # The right to edit an experiment doesn't include deleting. Set the run aside.
            log_all(self._client, run_id, tags={TRIAL_OF: "", STATE: "waiting"})
        self._progress()
