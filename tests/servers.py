"""Real servers on loopback, which a test can stop and start again.

Import the fixtures `mlflow_server` and `postgres` into a conftest.py. Each server starts once for
the session, and is running at the start of every test that asks for it.
"""

import http.client
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest

HOST = "127.0.0.1"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


class MlflowServer:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self._process: subprocess.Popen | None = None

    def start(self) -> None:
        if self._process:
            return
        command = [
            *(sys.executable, "-m", "mlflow", "server"),
            *("--host", HOST, "--port", str(self.port), "--workers", "1"),
            *("--backend-store-uri", f"sqlite:///{self.folder / 'mlflow.db'}"),
            *("--artifacts-destination", str(self.folder / "artifacts")),
        ]
        quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | quiet,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        deadline = time.monotonic() + 180
        while not self._answers():
            assert self._process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)

    def stop(self) -> None:
        """Abruptly, as a crash would."""
        if self._process:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None
            while self._answers():
                time.sleep(0.05)

    def _answers(self) -> bool:
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=5)) as connection:
            try:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200
            except (OSError, http.client.HTTPException):
                return False


class Proxy:
    """Stands before a server, and answers with the status that `refuses(path, body)` gives."""

    def __init__(self, port: int) -> None:
        self.refuses: Callable[[str, bytes], int | None] = lambda path, body: None
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def relay(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, answer = outer.refuses(self.path, body), b"Refused by the proxy"
                if not status:
                    with closing(http.client.HTTPConnection(HOST, port)) as connection:
                        connection.request(self.command, self.path, body, dict(self.headers))
                        response = connection.getresponse()
                        status, answer = response.status, response.read()
                self.send_response(status)
                self.send_header("Content-Length", str(len(answer)))
                self.end_headers()
                self.wfile.write(answer)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

            def log_message(self, *arguments: object) -> None:
                pass

        self.server = ThreadingHTTPServer((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self.server.server_port}"


class Postgres:
    """A cluster of its own. PostgreSQL refuses to run as root."""

    password = "correct-horse-battery"

    def __init__(self, binaries: Path, folder: Path) -> None:
        self.port = free_port()
        self.url = f"postgresql://tester:{self.password}@{HOST}:{self.port}/postgres"
        self._binaries = binaries
        self._folder = folder
        self._user = "postgres" if os.geteuid() == 0 else None
        self._running = False
        (folder / "password").write_text(self.password)
        if self._user:
            shutil.chown(folder, self._user)
            shutil.chown(folder / "password", self._user)
        self._run(
            *("initdb", "--username=tester", "--pwfile=password", "--auth=scram-sha-256"),
            *("--encoding=UTF8", "--no-locale", "--no-sync"),
        )

    def start(self) -> None:
        if not self._running:
            options = f"-h {HOST} -p {self.port} -k '' -c fsync=off"
            self._run("pg_ctl", "start", "--wait", "--log=server.log", f"--options={options}")
            self._running = True

    def stop(self) -> None:
        if self._running:
            self._run("pg_ctl", "stop", "--wait", "--mode=fast")
            self._running = False

    def _run(self, program: str, *arguments: str) -> None:
        done = subprocess.run(
            [self._binaries / program, "--pgdata=data", *arguments],
            cwd=self._folder,
            user=self._user,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr


def _postgres_binaries() -> Path | None:
    # Debian keeps them off the path.
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return Path(found).resolve().parent if found else None


# Not session fixtures, which would be set up again for each conftest.py that imports them.
_started: dict[str, MlflowServer | Postgres] = {}


@pytest.fixture
def mlflow_server(request: pytest.FixtureRequest, tmp_path_factory) -> MlflowServer:
    if "mlflow" not in _started:
        _started["mlflow"] = MlflowServer(tmp_path_factory.mktemp("mlflow-server"))
        request.config.add_cleanup(_started["mlflow"].stop)
    _started["mlflow"].start()
    return _started["mlflow"]


@pytest.fixture
def proxy(mlflow_server: MlflowServer) -> Iterator[Proxy]:
    made = Proxy(mlflow_server.port)
    with made.server:
        threading.Thread(target=made.server.serve_forever, args=(0.02,), daemon=True).start()
        yield made
        made.server.shutdown()


@pytest.fixture
def postgres(request: pytest.FixtureRequest) -> Postgres:
    if "postgres" not in _started:
        if not (binaries := _postgres_binaries()):
            pytest.skip("PostgreSQL is not installed (apt-get install postgresql)")
        if not find_spec("psycopg"):
            pytest.skip("PostgreSQL's driver is not installed (regsearch[postgres])")
        # Not under pytest's own folder, which only its owner may enter.
        folder = Path(tempfile.mkdtemp(prefix="regsearch-postgres-"))
        request.config.add_cleanup(lambda: shutil.rmtree(folder))
        _started["postgres"] = Postgres(binaries, folder)
        request.config.add_cleanup(_started["postgres"].stop)
    _started["postgres"].start()
    return _started["postgres"]
