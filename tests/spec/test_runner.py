import traceback
from pathlib import Path

import pytest

from regsearch import InputError
from regsearch.spec.load import load_runner
from regsearch.spec.runner import RunnerSpec
from regsearch.spec.secrets import redact

CONF = Path(__file__).parents[2] / "conf"


def test_no_file_is_needed():
    assert load_runner(None) == RunnerSpec()


@pytest.mark.parametrize(
    ("given", "devices"), [("0,1", (0, 1)), ("2", (2,)), ((1, 3), (1, 3)), ("cpu", "cpu")]
)
def test_arguments_replace_the_files_values(given, devices):
    runner = load_runner({"devices": [7], "workers": 9}, devices=given, workers=2)
    assert (runner.devices, runner.workers) == (devices, 2)


@pytest.mark.parametrize("name", ["cpu", "multi-gpu", "ddp", "dask", "servers"])
def test_shipped_runner_files_load(name, tmp_path, monkeypatch):
    for file in ("ca.pem", "client.pem", "client.key"):
        (tmp_path / file).touch()
    monkeypatch.setenv("DASK_CERTS", str(tmp_path))
    for variable in ("DASK_SCHEDULER", "PGUSER", "PGPASSWORD", "PGHOST", "PGDATABASE"):
        monkeypatch.setenv(variable, "x")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:5000")
    assert load_runner(CONF / f"{name}.yaml") != RunnerSpec()


def test_only_a_password_is_quoted_and_it_is_never_shown(monkeypatch):
    monkeypatch.setenv("WORD", "s3cret@/:%")
    monkeypatch.setenv("HOST", "db:5432")
    address = "postgresql://me:${WORD}@${HOST}/optuna"
    runner = load_runner({"storage": address, "cluster": {"address": address}})
    assert runner.storage == "postgresql://me:s3cret%40%2F%3A%25@db:5432/optuna"
    assert "s3cret" not in f"{runner} {runner!r}"


@pytest.mark.parametrize(
    "text",
    [
        "storage: [postgresql://me:s3cret@db",
        "storage: [postgresql://me:s3cret@db]",
        "storage: me:s3cret@db",
        "workers: postgresql://me:s3cret" + "x" * 80 + "@db",
        "postgresql://me:s3cret@db",
    ],
)
def test_errors_hold_no_password(write, text):
    with pytest.raises(InputError) as error:
        load_runner(write(text))
    assert "s3cret" not in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("storage: postgresql://me:${REGSEARCH_UNSET}@db", ":1: storage: .*REGSEARCH_UNSET"),
        ("devices: 2", "list of GPU numbers"),
        ("devices: [0, 0]", "workers_per_device"),
        ("devices: [0, 1, 2]\ndevices_per_trial: 2", ":2: devices_per_trial: must divide"),
        ("worker: 2", "'workers'"),
        ("workers: 0", "greater than or equal to 1"),
        ("budget: {}", "in the study file"),
        ("cluster: {tls_cert: none.pem}", "(?s)no file.*address: is required"),
    ],
)
def test_mistakes(write, text, message):
    with pytest.raises(InputError, match=message):
        load_runner(write(text))


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("at postgresql://me:a@b/c@db/x failed", "at postgresql://me:***@db/x failed"),
        ("redis://:a@h,https://u@x:b@h", "redis://:***@h,https://u@x:***@h"),
        ("postgresql://db/x?password=a&sslmode=on", "postgresql://db/x?password=***&sslmode=on"),
        ("http://h:5000/#/runs by me@example.org", "http://h:5000/#/runs by me@example.org"),
    ],
)
def test_redact(text, clean):
    assert redact(text) == clean
