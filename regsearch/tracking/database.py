"""Looking at a SQL database without changing it.

MLflow migrates any older database that it opens, after which the MLflow that made it can't open it.
Optuna adds its tables before it compares versions. So neither is given a database unseen.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from sqlalchemy import Connection

# Drivers have no common class for the errors that waiting won't cure.
_REFUSALS = (
    "authentication failed",
    "access denied",
    "permission denied",
    "does not exist",
    "readonly database",
    "read-only",
    "unable to open",
    "not a database",
    "malformed",
    "disk is full",
    "disk i/o error",
)


class Refused(Exception):
    """A store can't be used as it is."""


class Schema(NamedTuple):
    tables: frozenset[str]
    # Alembic's, which both MLflow and Optuna use.
    revision: str | None


def database_refuses(error: Exception) -> bool:
    return isinstance(error, Refused) or any(sign in str(error).lower() for sign in _REFUSALS)


def with_driver(url: str) -> str:
    """Name psycopg 3 in a PostgreSQL address that names no driver."""
    scheme, separator, rest = url.partition("://")
    if scheme not in ("postgres", "postgresql"):
        return url
    only_older = not find_spec("psycopg") and find_spec("psycopg2")
    return f"postgresql+psycopg{'2' if only_older else ''}{separator}{rest}"


def connect_args(url: str) -> dict[str, int]:
    if url.startswith("sqlite"):
        return {"timeout": 20}
    return {"connect_timeout": 5} if url.startswith("postgresql+psycopg") else {}


def sqlite_uri(file: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(file)).render_as_string()


def sqlite_file(url: str) -> Path | None:
    from sqlalchemy import make_url

    if not url.startswith("sqlite"):
        return None
    parsed = make_url(url)
    if not parsed.database or parsed.database == ":memory:" or "uri" in parsed.query:
        return None
    return Path(parsed.database).resolve()


@contextmanager
def transaction(url: str, **options: object) -> Iterator["Connection"]:
    from sqlalchemy import NullPool, create_engine

    engine = create_engine(url, poolclass=NullPool, connect_args=connect_args(url), **options)
    with engine.begin() as connection:
        yield connection


def read_schema(url: str) -> Schema:
    from sqlalchemy import inspect, text

    options = {}
    if file := sqlite_file(url):
        if not file.exists():
            return Schema(frozenset(), None)
        # A writer that closes folds a write-ahead log into the file. Without one, only a writer
        # can get past the journal of a killed process, and a reader would leave files behind.
        mode = "ro" if Path(f"{file}-wal").exists() else "rw"
        address = f"{file.as_uri()}?mode={mode}"
        options["creator"] = lambda: sqlite3.connect(address, uri=True, timeout=20)
    with transaction(url, **options) as connection:
        tables = frozenset(inspect(connection).get_table_names())
        if "alembic_version" not in tables:
            return Schema(tables, None)
        return Schema(tables, connection.scalar(text("SELECT version_num FROM alembic_version")))
