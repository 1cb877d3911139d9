"""Finding, creating and opening an MLflow store."""

import os
import sqlite3
import threading
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from regsearch.files import write_atomically
from regsearch.tracking.quiet_import import collector_paused

if TYPE_CHECKING:
    from mlflow import MlflowClient

DATABASE = "mlflow.db"
ARTIFACTS = "mlflow-artifacts"

# Alembic keeps the migration in progress in a global.
_MIGRATING = threading.Lock()


def store_address(given: str | None) -> str | None:
    """None is the workspace's own store."""
    return given or os.environ.get("MLFLOW_TRACKING_URI") or None


def sqlite_uri(file: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(file)).render_as_string()


def with_driver(url: str) -> str:
    """Name psycopg 3 in a PostgreSQL address that names no driver."""
    scheme, separator, rest = url.partition("://")
    if scheme not in ("postgres", "postgresql"):
        return url
    only_older = not find_spec("psycopg") and find_spec("psycopg2")
    return f"postgresql+psycopg{'2' if only_older else ''}{separator}{rest}"


class Store:
    """The store at `uri`, or else the workspace's own."""

    def __init__(self, workspace: Path, uri: str | None) -> None:
        from sqlalchemy import make_url

        self.workspace = workspace
        self.uri = with_driver(uri) if uri else sqlite_uri(workspace / DATABASE)
        self.file: Path | None = None
        if self.uri.startswith("sqlite:///") and not (url := make_url(self.uri)).query:
            self.file = Path(url.database or "").absolute()
        # A server chooses where artifacts go. With a bare database they would go to the working
        # folder.
        database = self.uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))
        self.artifacts = (workspace / ARTIFACTS).as_uri() if database else None

    def connect(self) -> "MlflowClient":
        from mlflow import MlflowClient

        if self.file:
            with collector_paused():
                self._create(self.file)
            if self.file == self.workspace / DATABASE:
                follow_move(self.workspace)
        return MlflowClient(self.uri, registry_uri=self.uri)

    def _create(self, file: Path) -> None:
        from filelock import FileLock
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        file.parent.mkdir(parents=True, exist_ok=True)
        with _MIGRATING, FileLock(file.with_name(f".{file.name}.lock"), timeout=60):
            if file.exists() and file.stat().st_size:
                return
            # Without that function, the store below migrates the file itself.
            with suppress(ImportError):
                write_atomically(file, _empty_database())
            # Connections to a file that was deleted would go on writing to it.
            with suppress(AttributeError, KeyError):
                SqlAlchemyStore._engine_map[self.uri].dispose()
            SqlAlchemyStore(self.uri, self.artifacts)


def _empty_database() -> bytes:
    """Migrated in memory: on disk that is hundreds of syncs, and a crash leaves half a schema."""
    from mlflow.store.db.utils import _initialize_tables
    from sqlalchemy import create_engine
    from sqlalchemy.pool import StaticPool

    with closing(sqlite3.connect(":memory:")) as memory:
        _initialize_tables(create_engine("sqlite://", creator=lambda: memory, poolclass=StaticPool))
        return memory.serialize()


def follow_move(workspace: Path) -> None:
    """MLflow keeps absolute paths to artifacts. Point them at where the workspace is now."""
    here = (workspace / ARTIFACTS).as_uri()
    with closing(sqlite3.connect(workspace / DATABASE, timeout=20)) as database, database:
        places = database.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall()
        for (place,) in places:
            if place and place != here and place.startswith("file:") and place.endswith(ARTIFACTS):
                for table, column in (
                    ("experiments", "artifact_location"),
                    ("runs", "artifact_uri"),
                    ("logged_models", "artifact_location"),
                ):
                    database.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, :size + 1)"
                        f" WHERE substr({column}, 1, :size) = :old",
                        {"new": here, "old": place, "size": len(place)},
                    )
