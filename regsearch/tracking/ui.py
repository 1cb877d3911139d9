"""MLflow's UI on a workspace, for this machine only."""

import http.client
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
from sqlalchemy.exc import OperationalError

from regsearch.errors import InputError, StudyError
from regsearch.spec.secrets import redact
from regsearch.tracking.artifacts import follow_move
from regsearch.tracking.database import Refused
from regsearch.tracking.mirror import reason_of
from regsearch.tracking.quiet_import import import_mlflow
from regsearch.tracking.store import ARTIFACTS, DATABASE, Store, choose_store
from regsearch.tracking.view import VIEW, VIEW_TAG

HOST = "127.0.0.1"
DEFAULT_PORT = 5000


def runs_link(address: str, experiment_id: str, *, has_view: bool) -> str:
    """Without the query, the UI opens its view for language-model traces."""
    view = f"&viewStateShareKey={VIEW}" if has_view else ""
    return f"{address}/#/experiments/{experiment_id}/runs?workflowType=machine_learning{view}"


def serve_ui(workspace: Path, *, port: int | None, announce: Callable[[str], None]) -> int:
    """Serve until a signal comes, and give the exit status. `announce` is given the link."""
    workspace = _find_workspace(workspace)
    store, file = _find_store(workspace, announce)
    experiment_id, has_view = _latest_experiment(file)
    # A workspace that can only be read is still worth looking at.
    with suppress(OperationalError):
        follow_move(store)
    port = _choose_port(port)
    command = [
        *(sys.executable, "-m", "mlflow", "server"),
        *("--host", HOST, "--port", str(port), "--workers", "1"),
        *("--backend-store-uri", store.uri),
        *("--default-artifact-root", (workspace / ARTIFACTS).as_uri(), "--no-serve-artifacts"),
    ]
    # The server would open, and migrate, any registry or other store that a variable names.
    environment = {"MLFLOW_DISABLE_TELEMETRY": "true"} | {
        name: value
        for name, value in os.environ.items()
        if not (name.startswith("MLFLOW_") and name.endswith("_URI"))
    }
    environment["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"

    with (
        tempfile.TemporaryDirectory() as empty,
        tempfile.TemporaryFile() as log,
        _signals() as received,
    ):
        server = psutil.Popen(
            command,
            # The user's folders may hold modules that would shadow the server's.
            cwd=empty,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        family = [server]
        try:
            announced = False
            while server.poll() is None and not received:
                if not announced and (announced := _answers(port)):
                    family += server.children(recursive=True)
                    announce(runs_link(f"http://{HOST}:{port}", experiment_id, has_view=has_view))
                time.sleep(0.2)
        finally:
            _end(family)
        if received:
            return 128 + received[0]
        log.seek(max(0, log.seek(0, os.SEEK_END) - 4000))
        last = "\n".join(log.read().decode(errors="replace").splitlines()[-10:])
        raise StudyError(f"MLflow's server stopped. Its last lines:\n{redact(last)}")


def _find_workspace(path: Path) -> Path:
    """A study's own folder will do."""
    folder = path.resolve()
    if (folder / DATABASE).is_file():
        return folder
    if (folder / "study.json").is_file() and (folder.parent / DATABASE).is_file():
        return folder.parent
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    hint = f" MLFLOW_TRACKING_URI sends studies to {redact(uri)}." if uri else ""
    raise InputError(
        f"{path} has no MLflow store ({DATABASE}). Run a study first, or name the folder that was "
        f"given as --out.{hint}"
    )


def _find_store(workspace: Path, announce: Callable[[str], None]) -> tuple[Store, Path]:
    """The one that a study in this workspace is recorded in."""
    import_mlflow()
    try:
        store, passed_over = choose_store(workspace, None)
    except (Refused, OperationalError) as error:
        raise InputError(f"{workspace / DATABASE} can't be read: {reason_of(error)}.") from None
    if not (store.file and store.file.is_file() and store.file.stat().st_size):
        why = passed_over or f"{workspace / DATABASE} is empty."
        raise InputError(f"{why} Running a study again records its trials where they can be shown.")
    if passed_over:
        announce(f"{passed_over} Showing {store.name}.")
    return store, store.file


def _latest_experiment(file: Path) -> tuple[str, bool]:
    """Its id, and whether it has our saved view."""
    query = (
        "SELECT experiment_id,"
        " experiment_id IN (SELECT experiment_id FROM experiment_tags WHERE key = ?)"
        " FROM runs WHERE lifecycle_stage = 'active'"
        " ORDER BY max(start_time, coalesce(end_time, 0)) DESC LIMIT 1"
    )
    try:
        with closing(sqlite3.connect(file, timeout=20)) as database:
            latest = database.execute(query, [VIEW_TAG]).fetchone()
    except sqlite3.DatabaseError as error:
        raise InputError(f"{file} can't be read: {error}.") from None
    return (str(latest[0]), bool(latest[1])) if latest else ("0", False)


def _choose_port(asked: int | None) -> int:
    with socket.socket() as probe:
        if os.name == "posix":
            # As the server does, so that a port just given up counts as free.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, DEFAULT_PORT if asked is None else asked))
        except (OSError, OverflowError) as error:
            if asked is not None:
                raise InputError(
                    f"Port {asked} can't be used ({error}). Leave out --port to get a free one."
                ) from None
            probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def _answers(port: int) -> bool:
    # Not urllib, which would go through any proxy in the environment.
    with closing(http.client.HTTPConnection(HOST, port, timeout=2)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False


@contextmanager
def _signals() -> Iterator[list[int]]:
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        received.append(number)

    numbers = [signal.SIGINT, signal.SIGTERM]
    # Under nohup a hang-up is ignored, and stays so.
    if os.name == "posix" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _end(family: list[psutil.Process]) -> None:
    with suppress(psutil.Error):
        family = list({*family, *family[0].children(recursive=True)})
    for process in family:
        with suppress(psutil.Error):
            process.terminate()
    for process in psutil.wait_procs(family, timeout=3)[1]:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(family, timeout=1)
