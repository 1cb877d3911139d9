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

from regsearch.errors import InputError, StudyError
from regsearch.spec.secrets import redact
from regsearch.tracking.store import ARTIFACTS, DATABASE, follow_move, sqlite_uri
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
    experiment_id, has_view = _latest_experiment(workspace)
    # A workspace that can only be read is still worth looking at.
    with suppress(sqlite3.OperationalError):
        follow_move(workspace)
    port = _choose_port(port)
    command = [
        *(sys.executable, "-m", "mlflow", "server"),
        *("--host", HOST, "--port", str(port), "--workers", "1"),
        *("--backend-store-uri", sqlite_uri(workspace / DATABASE)),
        *("--default-artifact-root", (workspace / ARTIFACTS).as_uri(), "--no-serve-artifacts"),
    ]
    environment = {"MLFLOW_DISABLE_TELEMETRY": "true", **os.environ}
    environment["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    environment.pop("MLFLOW_TRACKING_URI", None)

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


def _latest_experiment(workspace: Path) -> tuple[str, bool]:
    """Its id, and whether it has our saved view."""
    query = (
        "SELECT experiment_id,"
        " experiment_id IN (SELECT experiment_id FROM experiment_tags WHERE key = ?)"
        " FROM runs WHERE lifecycle_stage = 'active'"
        " ORDER BY max(start_time, coalesce(end_time, 0)) DESC LIMIT 1"
    )
    try:
        with closing(sqlite3.connect(workspace / DATABASE, timeout=20)) as database:
            latest = database.execute(query, [VIEW_TAG]).fetchone()
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"{workspace / DATABASE} can't be read: {error}. Remove it and run each study again, "
            "which records its trials afresh."
        ) from None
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
