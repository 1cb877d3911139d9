"""A database that the installed MLflow would migrate, or can't use, is left as it is."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow
import pytest
from alembic import command
from alembic.config import Config
from mlflow import MlflowClient
from mlflow.store.tracking.dbmodels.initial_models import Base
from sqlalchemy import NullPool, create_engine

from regsearch.errors import InputError
from regsearch.tracking.database import read_schema, sqlite_uri, with_driver
from regsearch.tracking.store import Store
from regsearch.tracking.ui import serve_ui
from tests.tracking.studies import contents_of, record, states

MLFLOW_2_22 = "0584bdc529eb"


def make_old(url: str) -> None:
    config = Config()
    config.set_main_option("script_location", f"{mlflow.__path__[0]}/store/db_migrations")
    engine = create_engine(url, poolclass=NullPool)
    Base.metadata.create_all(engine)
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, MLFLOW_2_22)


def execute(file: Path, statement: str) -> None:
    with closing(sqlite3.connect(file)) as database, database:
        database.execute(statement)


@pytest.fixture(scope="session")
def old_store(tmp_path_factory) -> Path:
    make_old(sqlite_uri(file := tmp_path_factory.mktemp("old") / "mlflow.db"))
    return file


@pytest.fixture
def theirs(tmp_path) -> Path:
    (tmp_path / "theirs").mkdir()
    return tmp_path / "theirs" / "mlflow.db"


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("older", "mlflow db upgrade sqlite:///"),
        ("older, with options", "mlflow db upgrade 'sqlite:///"),
        ("older, with a write-ahead log", "mlflow db upgrade"),
        ("newer", "pip install --upgrade mlflow"),
        ("another program's", "another program's tables"),
        ("no database", "not a database"),
        ("a folder", "MLFLOW_ALLOW_FILE_STORE"),
    ],
)
def test_a_named_store_stays_byte_for_byte(
    kind, words, workspace, theirs, old_store, empty_store, tmp_path, monkeypatch
):
    uri = sqlite_uri(theirs) + ("?timeout=9" if "options" in kind else "")
    if "log" in kind:
        # As a killed server leaves it.
        with closing(sqlite3.connect(live := shutil.copy(old_store, tmp_path))) as database:
            database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE mine (x)")
            shutil.copy(live, theirs)
            shutil.copy(f"{live}-wal", f"{theirs}-wal")
    elif kind.startswith("older"):
        shutil.copy(old_store, theirs)
    elif kind == "newer":
        execute(shutil.copy(empty_store, theirs), "UPDATE alembic_version SET version_num = 'f'")
        execute(theirs, "DROP TABLE logged_model_tags")
    elif kind == "another program's":
        execute(theirs, "CREATE TABLE orders (id)")
    else:
        theirs.write_text("notes " * 200)
        uri = theirs.parent.as_uri() if kind == "a folder" else uri
    before = contents_of(theirs.parent)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)

    tracker = workspace.finish([record(0), record(1, "failed", error="Traceback")])
    # SQLite's index to a log is shared memory, which every reader writes.
    Path(f"{theirs}-shm").unlink(missing_ok=True)
    assert contents_of(theirs.parent) == before
    assert states(workspace.client, tracker.ids) == ["complete", "failed"]
    assert (tracker.shortfall(), tracker.place) == (None, (None, "study"))
    (warning,) = workspace.warnings
    assert words in warning and f"recorded in {workspace.path / 'mlflow.db'}" in warning


def test_an_older_database_in_the_workspace_stays_byte_for_byte(workspace, old_store):
    file = Path(shutil.copy(old_store, workspace.path))
    with pytest.raises(InputError, match="mlflow db upgrade"):
        serve_ui(workspace.path, port=None, announce=print)
    ids = workspace.record([record(0)])
    (beside,) = workspace.path.glob("mlflow-*.db")
    assert states(MlflowClient(sqlite_uri(beside)), ids) == ["complete"]
    assert str(beside) in workspace.warnings[0]

    said = []

    def hear(line):
        said.append(line)
        raise InterruptedError

    with pytest.raises(InterruptedError):
        serve_ui(workspace.path, port=None, announce=hear)
    assert said[0].endswith(f"Showing {beside}.")
    assert file.read_bytes() == old_store.read_bytes()


def test_an_older_postgres_database_keeps_its_schema(workspace, postgres):
    with pytest.importorskip("psycopg").connect(postgres.url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE older")
    workspace.uri = postgres.url.removesuffix("postgres") + "older"
    make_old(url := with_driver(workspace.uri))
    before = read_schema(url)
    ids = workspace.record([record(0)])
    assert read_schema(url) == before and before.revision == MLFLOW_2_22
    workspace.uri = None
    assert states(workspace.client, ids) == ["complete"]
    (warning,) = workspace.warnings
    assert "mlflow db upgrade" in warning and postgres.password not in warning


def test_a_database_whose_writer_was_killed_is_still_used(workspace, tmp_path, empty_store):
    with closing(sqlite3.connect(live := shutil.copy(empty_store, tmp_path))) as database:
        database.executescript("PRAGMA cache_size = 1; BEGIN; DROP TABLE alembic_version")
        database.execute("CREATE TABLE big AS SELECT randomblob(1000000)")
        for suffix in ("", "-journal"):
            shutil.copy(f"{live}{suffix}", workspace.path)
    ids = workspace.record([record(0)])
    assert states(workspace.client, ids) == ["complete"] and not workspace.warnings


def test_a_store_is_made_where_sqlite_cannot_serialize(tmp_path, monkeypatch):
    class Older(sqlite3.Connection):
        serialize = deserialize = None

    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, **k, factory=Older))
    assert Store(tmp_path, None).connect().get_experiment("0").name == "Default"
