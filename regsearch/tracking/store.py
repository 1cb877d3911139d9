"""Choosing, creating and opening an MLflow store."""

import os
import re
import shlex
import tempfile
import threading
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from regsearch.files import write_atomically
from regsearch.tracking.database import (
    Refused,
    read_schema,
    sqlite_file,
    sqlite_uri,
    with_driver,
)
from regsearch.tracking.quiet_import import collector_paused

if TYPE_CHECKING:
    from mlflow import MlflowClient

DATABASE = "mlflow.db"
ARTIFACTS = "mlflow-artifacts"

# The tables that MLflow makes first, and would take for its own.
_FIRST_TABLES = {"experiments", "runs", "metrics", "params", "tags"}
# Alembic keeps the migration in progress in a global.
_MIGRATING = threading.Lock()


def store_address(given: str | None) -> str | None:
    """None is the workspace's own store."""
    return given or os.environ.get("MLFLOW_TRACKING_URI") or None


@cache
def _revisions() -> list[str]:
    """Those that the installed MLflow knows, its own first."""
    import mlflow
    from alembic.script import ScriptDirectory

    scripts = ScriptDirectory(str(Path(mlflow.__file__).parent / "store" / "db_migrations"))
    return [script.revision for script in scripts.walk_revisions()]


class Store:
    """The store at `uri`, or else the workspace's `mlflow.db`."""

    def __init__(self, workspace: Path, uri: str | None) -> None:
        self.workspace = workspace
        self.uri = with_driver(uri) if uri else sqlite_uri(workspace / DATABASE)
        self.file = sqlite_file(self.uri)
        self.name = str(self.file or uri)
        # A server chooses where artifacts go. With a bare database they would go to the working
        # folder.
        self.is_database = self.uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))
        self.artifacts = (workspace / ARTIFACTS).as_uri() if self.is_database else None

    @property
    def in_workspace(self) -> bool:
        return self.file is not None and self.file.parent == self.workspace

    def mismatch(self) -> str | None:
        """Why the installed MLflow must not open this store, as sentences."""
        from mlflow import __version__
        from mlflow.environment_variables import MLFLOW_ALLOW_FILE_STORE
        from sqlalchemy.exc import DatabaseError, OperationalError

        is_folder = self.uri.startswith("file:") or not re.match(
            r"databricks|[\w+-]{2,}:", self.uri
        )
        if is_folder and not MLFLOW_ALLOW_FILE_STORE.get():
            return (
                f"MLflow {__version__} doesn't write to a folder such as {self.name}, which is "
                "left as it is. To use it, set MLFLOW_ALLOW_FILE_STORE=true."
            )
        if not self.is_database:
            return None
        try:
            tables, revision = read_schema(self.uri)
        except DatabaseError as error:
            if isinstance(error, OperationalError) or not self.file:
                raise
            return f"{self.name} can't be read ({error.orig}), and is left as it is."
        if revision == _revisions()[0]:
            return None
        if revision in _revisions():
            return (
                f"{self.name} was made by an MLflow older than {__version__}, and is left as it "
                "is. To use it, back it up and run "
                f"`mlflow db upgrade {shlex.quote(self.uri)}`; the older MLflow then can't open it."
            )
        if revision and tables >= _FIRST_TABLES:
            return (
                f"{self.name} was made by an MLflow newer than {__version__}, and is left as it "
                "is. To use it, run `pip install --upgrade mlflow`."
            )
        if revision or (tables and self.file):
            return f"{self.name} holds another program's tables, and is left as it is."
        if clashes := sorted(tables & _FIRST_TABLES):
            # Another process may be creating the schema just now, so this is tried again.
            raise Refused(f"It has a table {clashes[0]!r}, but no version of MLflow's schema.")
        return None

    def connect(self) -> "MlflowClient":
        """Only for a store with no mismatch."""
        from mlflow import MlflowClient

        if self.file:
            with collector_paused():
                self._create(self.file)
        return MlflowClient(self.uri, registry_uri=self.uri)

    def _create(self, file: Path) -> None:
        from filelock import FileLock
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        def exists() -> bool:
            return file.exists() and file.stat().st_size > 0

        if exists():
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        with _MIGRATING, FileLock(file.with_name(f".{file.name}.lock"), timeout=60):
            if not exists():
                write_atomically(file, self._empty_database())
                # MLflow's pooled connections to a file that was deleted would go on reading it.
                SqlAlchemyStore(self.uri, self.artifacts).engine.dispose()

    def _empty_database(self) -> bytes:
        """Made elsewhere, since a crash would leave half a schema."""
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        with tempfile.TemporaryDirectory(prefix="regsearch-") as folder:
            file = Path(folder, DATABASE)
            SqlAlchemyStore(sqlite_uri(file), self.artifacts).engine.dispose()
            return file.read_bytes()


def choose_store(workspace: Path, uri: str | None) -> tuple[Store, str]:
    """The first store that can be opened with no migration, and why any were passed over.

    After `uri` comes the workspace's `mlflow.db`, then a file named for MLflow's schema.
    """
    reasons: dict[str, str] = {}
    for candidate in (uri, None, sqlite_uri(workspace / f"mlflow-{_revisions()[0]}.db")):
        store = Store(workspace, candidate)
        if not (reason := store.mismatch()):
            return store, " ".join(reasons.values())
        reasons[store.name] = reason
    raise Refused(" ".join(reasons.values()))
