import http.client
import json
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from regsearch.errors import InputError
from regsearch.tracking.ui import serve_ui
from tests.servers import HOST
from tests.tracking.studies import children, record

SCRIPT = """
import sys
from pathlib import Path
from regsearch.tracking import ui

ui.DEFAULT_PORT = int(sys.argv[2])
sys.exit(ui.serve_ui(Path(sys.argv[1]), port=None, announce=lambda link: print(link, flush=True)))
"""


def get(port: int, path: str) -> str:
    with closing(http.client.HTTPConnection(HOST, port, timeout=60)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        body = response.read().decode()
        assert response.status == 200, body
        return body


def test_the_ui_serves_a_moved_workspace_while_a_study_runs(workspace, tmp_path):
    workspace.record([record(0)], name="earlier", study_id="earlier")
    ids = workspace.record([record(0)])
    workspace.path = workspace.path.rename(tmp_path / "moved here, é")
    with socket.create_server((HOST, 0)) as taken:
        command = [sys.executable, "-c", SCRIPT, workspace.path, str(taken.getsockname()[1])]
        process = psutil.Popen(
            command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True
        )
        try:
            link = urlsplit(process.stdout.readline().strip())
            query = "workflowType=machine_learning&viewStateShareKey=regsearch"
            assert link.fragment == f"/experiments/{ids[0]}/runs?{query}"
            family = process.children(recursive=True)
            sockets = [found for member in family for found in member.net_connections()]
            assert {s.laddr for s in sockets if s.status == "LISTEN"} == {(HOST, link.port)}
            assert len(family) == 2
            assert "iris" in get(link.port, f"/get-artifact?run_uuid={ids[1]}&path=study.yaml")

            workspace.record([record(0), record(1)])
            run_id = children(workspace.client, ids)[1].info.run_id
            query = f"run_ids={run_id}&metric_key=val_loss"
            path = f"/ajax-api/2.0/mlflow/metrics/get-history-bulk-interval?{query}"
            points = json.loads(get(link.port, path))["metrics"]
            assert [point["value"] for point in points] == [2.125, 2, 2.125]
        finally:
            process.terminate()
            process.communicate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not any(member.is_running() for member in family)


def test_a_folder_with_no_store_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="no MLflow store"):
        serve_ui(tmp_path, port=None, announce=print)
    (tmp_path / "mlflow.db").write_text("not a database" * 100)
    with pytest.raises(InputError, match="can't be read"):
        serve_ui(tmp_path, port=None, announce=print)


def test_a_port_that_was_asked_for_is_not_swapped(workspace):
    with socket.create_server((HOST, 0)) as taken, pytest.raises(InputError, match="--port"):
        serve_ui(workspace.path, port=taken.getsockname()[1], announce=print)
