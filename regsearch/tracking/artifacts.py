"""Keeping a study's artifacts in its own workspace, when the store is a bare database.

MLflow gives each run and model an absolute path under its experiment's, and has no call to change
one. That path is wrong once the workspace is moved or copied, or if another made the experiment.
"""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from regsearch.tracking.database import transaction
from regsearch.tracking.entries import LOCATION, PARENT, STUDY
from regsearch.tracking.location import Location
from regsearch.tracking.store import ARTIFACTS, Store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from sqlalchemy import Connection

# The id and the path of each table that has one.
_COLUMNS = {
    "experiments": ("experiment_id", "artifact_location"),
    "runs": ("run_uuid", "artifact_uri"),
    "logged_models": ("model_id", "artifact_location"),
}
# A run's or a model's folder in some workspace. A server's paths have the experiment's id too.
_IN_WORKSPACE = re.compile(rf"(file:.*/{ARTIFACTS})/((?:models/m-)?[0-9a-f]{{32}}/artifacts)")


def _path(uri: str) -> Path:
    return Path(url2pathname(urlsplit(uri).path))


def workspace_of(artifact_uri: str) -> Path | None:
    found = _IN_WORKSPACE.fullmatch(artifact_uri)
    return _path(found[1]).parent if found else None


def _select(connection: "Connection", query: str, **values: str) -> list[Any]:
    from sqlalchemy import text

    return list(connection.execute(text(query), values))


def _point(connection: "Connection", table: str, row: str, uri: str) -> None:
    from sqlalchemy import text

    key, column = _COLUMNS[table]
    update = f"UPDATE {table} SET {column} = :uri WHERE {key} = :id"
    connection.execute(text(update), {"uri": uri, "id": row})


def follow_move(store: Store) -> None:
    """Point a workspace's own database at where the workspace is now."""
    with transaction(store.uri) as connection:
        for old in set(_earlier_roots(connection, store)):
            for table, (key, column) in _COLUMNS.items():
                for row, uri in _select(connection, f"SELECT {key}, {column} FROM {table}"):
                    if f"{uri}/".startswith(f"{old}/"):
                        _point(connection, table, row, f"{store.artifacts}{uri.removeprefix(old)}")


def _earlier_roots(connection: "Connection", store: Store) -> Iterator[str]:
    """Other workspaces may use this database too. Ours are the studies whose files are here."""
    query = (
        "SELECT artifact_uri, place.value FROM runs"
        " JOIN tags study ON study.run_uuid = runs.run_uuid AND study.key = :study"
        " LEFT JOIN tags place ON place.run_uuid = runs.run_uuid AND place.key = :place"
    )
    for uri, location in _select(connection, query, study=STUDY, place=LOCATION):
        found = _IN_WORKSPACE.fullmatch(uri or "")
        if (
            found
            and found[1] != store.artifacts
            and (not location or Location.parse(location).beside_database)
            and (store.workspace / ARTIFACTS / found[2]).is_dir()
        ):
            yield found[1]


class Artifacts:
    """Those of one study: its run's, its trials' and its models'."""

    def __init__(self, store: Store, client: "MlflowClient", parent_id: str) -> None:
        self._store = store
        self._client = client
        self._parent_id = parent_id

    def relocate(self) -> None:
        """Point at this workspace all that point at another. That one's files stay as they are."""
        if not self._store.is_database:
            return
        children = "SELECT run_uuid FROM tags WHERE tags.key = :tag AND tags.value = :id"
        ours = {
            "runs": f"run_uuid = :id OR run_uuid IN ({children})",
            "logged_models": "source_run_id = :id",
        }
        with transaction(self._store.uri) as connection:
            moves = [
                (table, row, found)
                for table, condition in ours.items()
                for row, uri in _select(
                    connection,
                    f"SELECT {', '.join(_COLUMNS[table])} FROM {table} WHERE {condition}",
                    id=self._parent_id,
                    tag=PARENT,
                )
                if (found := _IN_WORKSPACE.fullmatch(uri)) and found[1] != self._store.artifacts
            ]
            for _, _, found in moves:
                old, new = _path(found[0]), self._store.workspace / ARTIFACTS / found[2]
                if old.is_dir() and not (new.exists() and new.samefile(old)):
                    shutil.copytree(old, new, dirs_exist_ok=True, copy_function=_copy_if_absent)
            for table, row, found in moves:
                _point(connection, table, row, f"{self._store.artifacts}/{found[2]}")

    def upload(self, run_id: str, source: Path) -> None:
        """Attach a file or a folder to a run, under its own name."""
        uri = self._client.get_run(run_id).info.artifact_uri
        if not (self._store.is_database and (found := _IN_WORKSPACE.fullmatch(uri))):
            self._client.log_artifact(run_id, str(source))
            return
        if found[1] != self._store.artifacts:
            self.relocate()
        # Not through the client, which remembers a run's first path for as long as it lives.
        folder = self._store.workspace / ARTIFACTS / found[2]
        folder.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, folder / source.name, dirs_exist_ok=True)
        else:
            shutil.copyfile(source, folder / source.name)


def _copy_if_absent(source: str, target: str) -> None:
    if not Path(target).exists():
        shutil.copyfile(source, target)
