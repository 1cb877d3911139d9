import io
import json
import subprocess
import sys

import pandas as pd
import pytest

import regsearch
from regsearch.console.results import closing_lines
from regsearch.knobs import KNOBS
from tests.report.made_up import summary
from tests.tables import customer_study, customers


def python(*arguments, cwd=None):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)


def cli(*arguments, cwd=None):
    return python("-m", "regsearch", *arguments, cwd=cwd)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my project")
    (folder / "study.yaml").write_text(json.dumps(customer_study(folder)))
    return folder


@pytest.fixture(scope="module")
def ran(folder):
    return cli("run", "study.yaml", "--set", "budget.trials=6", "--workers", 2, cwd=folder)


def test_run_logs_plain_lines_and_ends_with_the_next_commands(ran, folder):
    assert (ran.returncode, ran.stderr) == (0, "")
    assert "classification of 'churn'" in ran.stdout and "6/6 trials" in ran.stdout
    assert "\x1b" not in ran.stdout and "\r" not in ran.stdout
    assert "regsearch predict runs/customers" in ran.stdout.splitlines()[-1]
    assert {path.name for path in folder.iterdir()} == {"customers.csv", "study.yaml", "runs"}


def test_running_a_finished_study_again_trains_nothing(ran, folder):
    files = [folder / "runs/customers" / name for name in ("optuna.journal", "best.ckpt")]
    before = [file.stat().st_mtime_ns for file in files]
    again = cli("run", "study.yaml", "--set", "budget.trials=6", cwd=folder)
    assert again.stdout.splitlines()[-6:] == ran.stdout.splitlines()[-6:]
    assert [file.stat().st_mtime_ns for file in files] == before


def test_predict_keeps_rows_in_order_and_text_as_text(ran, folder, tmp_path):
    rows = customers(3, seed=5).assign(id=["007", "=1+1", "x"])
    new, out = tmp_path / "new.csv", tmp_path / "out.csv"
    rows.to_csv(new, index=False)
    assert cli("predict", folder / "runs/customers", new, "-o", out, "--keep", "id").returncode == 0
    written = pd.read_csv(out, dtype={"id": str})
    assert list(written.pop("id")) == ["007", "'=1+1", "x"]
    pd.testing.assert_frame_equal(written, regsearch.load(folder / "runs/customers").predict(rows))
    refused = cli("predict", folder / "runs/customers", new, "-o", new)
    assert refused.returncode == 2 and "overwrite" in refused.stderr


def test_predict_refuses_a_column_unlike_training_unless_told(ran, folder, tmp_path):
    rows, study = customers(30, seed=5).assign(age=None), folder / "runs/customers"
    rows.to_csv(tmp_path / "new.csv", index=False, encoding="utf-16")
    arguments = ("predict", study, tmp_path / "new.csv", "-o", "-", "--encoding", "utf-16")
    refused = cli(*arguments)
    assert (refused.returncode, refused.stdout) == (2, "") and "--allow-unlike" in refused.stderr
    done = cli(*arguments, "--allow-unlike")
    assert "'age', 30 of 30 rows: empty" in done.stderr
    with pytest.warns(regsearch.UnlikeTrainingWarning, match="'age', 30 of 30 rows"):
        predicted = regsearch.load(study).predict(rows)
    assert predicted.attrs["unlike"] == {"age": 30}
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(done.stdout)), predicted)


def test_report_is_written_again(ran, folder):
    (folder / "runs/customers/report.html").unlink()
    assert cli("report", "runs/customers", cwd=folder).returncode == 0
    assert "customers" in (folder / "runs/customers/report.html").read_text()
    wrong = cli("report", "runs", cwd=folder)
    assert wrong.returncode == 2 and "Studies in it: runs/customers" in wrong.stderr


def test_check_shows_columns_and_space_and_writes_nothing(folder, tmp_path):
    done = cli("check", folder / "study.yaml", cwd=tmp_path)
    assert done.returncode == 0 and not list(tmp_path.iterdir())
    assert all(word in done.stdout for word in ("plan", "5 folds", "dropout", "hidden 1"))


def test_mistakes_are_listed_together_with_no_traceback(tmp_path):
    text = "data: {builtin: iris}\nserch: {}\ntrain: {max_epochs: no}\n"
    (tmp_path / "study.yaml").write_text(text)
    done = cli("run", "study.yaml", cwd=tmp_path)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert all(part in done.stderr for part in ("study.yaml:2", "'search'", "study.yaml:3"))
    assert not (tmp_path / "runs").exists()


def test_the_last_lines_name_the_store_that_holds_the_trials(tmp_path):
    def advice(store):
        place = (store, "study")
        return closing_lines(summary(), tmp_path / "made-up", predicts=True, place=place)[-2]

    assert advice(None).endswith(f"regsearch ui {tmp_path}")
    assert advice("postgresql://me:secret@db/runs").endswith("at postgresql://me:***@db/runs")


def test_a_log_in_a_legacy_encoding_escapes_what_it_cannot_hold(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    done = cli("knobs")
    assert done.returncode == 0 and "\\u03bb" in done.stdout


def test_knobs_lists_every_knob():
    assert set(KNOBS) <= set(cli("knobs").stdout.split())


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import regsearch.cli", {"torch", "numpy", "pydantic", "optuna", "mlflow"}),
        ("import regsearch.api", {"torch", "numpy", "pandas", "optuna", "mlflow"}),
        ("from regsearch import MLP, Regularize", {"optuna", "mlflow"}),
    ],
)
def test_imports_stay_light(code, absent):
    loaded = python("-c", f"{code}; import sys; print(*sys.modules)").stdout.split()
    assert "regsearch" in loaded and not absent & set(loaded)
