"""Writing many trials' runs in one transaction, straight to MLflow's SQLite tables.

Through the client a trial costs seven commits and about as much CPU as training it in a stack.
Any schema but the one known here is left to the client.
"""

import sqlite3
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Experiment

from regsearch.tracking.client_runs import FOUND_TAGS, ClientRuns, Found, now_ms
from regsearch.tracking.entries import (
    DIGEST,
    ENDING,
    ERROR,
    OFF,
    RUN_NAME,
    TRIAL,
    TRIAL_OF,
    Entry,
)
from regsearch.tracking.header import user_name

_POINT = ("run_uuid", "key", "value", "timestamp", "step", "is_nan")
_COLUMNS = {
    "runs": (
        *("run_uuid", "name", "status", "start_time", "end_time", "user_id", "artifact_uri"),
        *("experiment_id", "lifecycle_stage", "deleted_time"),
        *("source_type", "source_name", "entry_point_name", "source_version"),
    ),
    "params": ("run_uuid", "key", "value"),
    "tags": ("run_uuid", "key", "value"),
    "metrics": _POINT,
    "latest_metrics": _POINT,
}
# The most variables that every supported SQLite allows in one statement.
_VARIABLES = 999


def _connect(file: Path) -> closing[sqlite3.Connection]:
    # The default rollback journal stays: write-ahead logging corrupts a database on NFS.
    return closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True, timeout=20))


def schema_is_known(file: Path) -> bool:
    with _connect(file) as database:
        return mlflow.__version__.startswith("3.") and all(
            {row[1] for row in database.execute(f"PRAGMA table_info({table})")} == set(columns)
            for table, columns in _COLUMNS.items()
        )


class SqliteRuns(ClientRuns):
    # A transaction's: few enough that the UI never waits long for the database.
    batch_size = 200

    def __init__(
        self,
        client: MlflowClient,
        experiment: Experiment,
        *,
        file: Path,
        progress: Callable[[], None],
    ) -> None:
        super().__init__(client, experiment.experiment_id, progress=progress)
        self._artifacts = experiment.artifact_location.rstrip("/")
        self._file = file

    def find(self, study_id: str) -> list[Found]:
        def tag(name: str) -> str:
            return f"(SELECT value FROM tags WHERE key = '{name}' AND run_uuid = runs.run_uuid)"

        query = (
            f"SELECT run_uuid, status, {', '.join(map(tag, FOUND_TAGS))} FROM runs"
            f" WHERE experiment_id = ? AND lifecycle_stage = 'active' AND {tag(TRIAL_OF)} = ?"
            f" AND {tag(TRIAL)} IS NOT NULL"
        )
        with _connect(self._file) as database:
            rows = database.execute(query, (int(self._experiment_id), study_id)).fetchall()
        return [
            Found.of(run_id, status, {k: v for k, v in zip(FOUND_TAGS, values, strict=True) if v})
            for run_id, status, *values in rows
        ]

    def write(self, entries: Sequence[tuple[str | None, Entry]]) -> list[str]:
        runs = {run_id or uuid.uuid4().hex: entry for run_id, entry in entries}
        with _connect(self._file) as database, database:
            database.execute("BEGIN IMMEDIATE")
            for run_id, entry in entries:
                if run_id:
                    _clear(database, run_id, entry)
            rows = self._rows(runs, new=set(runs) - {run_id for run_id, _ in entries})
            for table in _COLUMNS:
                _insert(database, table, rows[table])
        self._progress()
        return list(runs)

    def _rows(self, runs: dict[str, Entry], *, new: set[str]) -> dict[str, list[tuple[Any, ...]]]:
        rows: dict[str, list[tuple[Any, ...]]] = {table: [] for table in _COLUMNS}
        now, user = now_ms(), user_name()
        rest = (int(self._experiment_id), "active", None, "UNKNOWN", "", "", "")
        for run_id, entry in runs.items():
            if run_id in new:
                info = (run_id, entry.name, entry.status, entry.start, entry.end, user)
                rows["runs"].append((*info, f"{self._artifacts}/{run_id}/artifacts", *rest))
            tags = entry.tags | {RUN_NAME: entry.name, "mlflow.user": user, DIGEST: entry.digest}
            rows["tags"] += [(run_id, *tag) for tag in tags.items()]
            rows["params"] += [(run_id, *param) for param in entry.params.items()]
            times = entry.times(now=now)
            points = [
                (run_id, key, value, times.get(step, entry.end or now), step, 0)
                for (key, step), value in sorted(entry.points.items())
            ]
            rows["metrics"] += points
            rows["latest_metrics"] += {point[1]: point for point in points}.values()
        return rows


def _clear(database: sqlite3.Connection, run_id: str, entry: Entry) -> None:
    """Ready a run for its new entry. Notes and tags that someone added stay."""
    updated = database.execute(
        "UPDATE runs SET name = ?, status = ?, start_time = ?, end_time = ?"
        " WHERE run_uuid = ? AND lifecycle_stage = 'active'",
        (entry.name, entry.status, entry.start, entry.end, run_id),
    )
    if not updated.rowcount:
        raise LookupError(f"Run {run_id} was deleted.")
    for table in ("params", "metrics", "latest_metrics"):
        database.execute(f"DELETE FROM {table} WHERE run_uuid = ?", (run_id,))
    database.execute(
        "DELETE FROM tags WHERE run_uuid = ? AND key IN (?, ?, ?)", (run_id, ENDING, ERROR, OFF)
    )


def _insert(database: sqlite3.Connection, table: str, rows: list[tuple[Any, ...]]) -> None:
    """Not `executemany`, which gives up the interpreter lock, and waits for it, at every row."""
    columns = _COLUMNS[table]
    marks = f"({', '.join('?' * len(columns))})"
    size = _VARIABLES // len(columns)
    for start in range(0, len(rows), size):
        batch = rows[start : start + size]
        values = ", ".join([marks] * len(batch))
        database.execute(
            f"INSERT OR REPLACE INTO {table} ({', '.join(columns)}) VALUES {values}",
            list(chain.from_iterable(batch)),
        )
