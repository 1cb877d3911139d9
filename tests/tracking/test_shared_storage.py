import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState

from regsearch.errors import InputError
from regsearch.tracking.database import with_driver
from regsearch.tracking.shared_storage import SharedStorage
from tests.tracking.studies import until


def searched(trials: int) -> optuna.Study:
    study = optuna.create_study()
    study.optimize(lambda trial: trial.suggest_float("dropout", 0, 1), n_trials=trials)
    return study


def opened(
    url, study, warnings, *, name="study", study_id="first-id", workspace="runs"
) -> SharedStorage:
    Path(workspace, name).mkdir(parents=True, exist_ok=True)
    shared = SharedStorage(url=url, workspace=Path(workspace), name=name, warn=warnings.append)
    shared.open(study_id=study_id, direction="minimize", trials=study.trials)
    return shared


def contents(study: optuna.Study) -> list[tuple]:
    return [
        (t.number, t.state, t.params, t.value, t.intermediate_values, t.user_attrs)
        for t in study.trials
    ]


def stored(url: str, name: str = "study") -> list[tuple]:
    return contents(optuna.load_study(study_name=name, storage=with_driver(url)))


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/optuna.db"


def test_trials_keep_their_numbers_in_whatever_order_they_come(url):
    study = searched(3)
    shared = opened(url, searched(0), [])
    shared.trial(study.trials[2])
    until(lambda: shared._target.early)
    shared.trial(study.trials[0])
    shared.trial(study.trials[1])
    assert shared.close(90)
    assert stored(url) == contents(study)


def test_the_next_run_fills_in_what_is_missing(url):
    study = searched(1)
    running = study.ask()
    running.suggest_float("dropout", 0, 1)
    assert opened(url, study, []).close(90)
    study.tell(running, 0.5)
    study.optimize(lambda trial: 1, n_trials=2)
    assert opened(url, study, []).close(90)
    assert stored(url) == contents(study)


def test_another_study_of_that_name_is_left_alone(url):
    first, second, warnings = searched(2), searched(3), []
    assert opened(url, first, warnings).close(90)
    for _ in range(2):
        assert opened(url, second, warnings, study_id="second-id").close(90)
    assert stored(url) == contents(first)
    assert stored(url, "study-second-i") == contents(second)
    assert "'study-second-i'" in warnings[0]

    optuna.create_study(study_name="theirs", storage=url)
    assert opened(url, first, warnings, name="theirs").close(90)
    assert stored(url, "theirs") == []


def test_a_copied_folder_gets_its_own_study_and_a_moved_one_keeps_its_own(url):
    original, copy = searched(2), optuna.create_study()
    assert opened(url, original, []).close(90)
    shutil.copytree("runs", "copy")
    Path("runs").rename("moved")
    copy.add_trials(original.trials)
    for study, more, workspace in (copy, 2, "copy"), (original, 1, "moved"), (copy, 1, "copy"):
        study.optimize(lambda trial: trial.suggest_float("dropout", 0, 1), n_trials=more)
        assert opened(url, study, [], workspace=workspace).close(90)
    assert stored(url) == contents(original)
    assert stored(url, "study-first-id") == contents(copy)

    # An earlier state of the folder, put back.
    assert opened(url, (earlier := searched(1)), [], workspace="moved").close(90)
    assert stored(url, "study-first-id-2") == contents(earlier)
    assert stored(url) == contents(original)


@pytest.mark.parametrize(
    ("revision", "words"), [("v2.6.0.a", "optuna storage upgrade"), ("v99", "A newer Optuna")]
)
def test_another_optunas_storage_stays_byte_for_byte(url, revision, words):
    optuna.storages.RDBStorage(url).engine.dispose()
    with closing(sqlite3.connect("optuna.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = ?", [revision])
        database.execute("DROP TABLE trial_heartbeats")
    before, warnings = Path("optuna.db").read_bytes(), []
    shared = opened(url, searched(1), warnings)
    assert not shared.close(None)
    (warning,) = filter(None, [*warnings, shared.shortfall()])
    assert words in warning
    assert Path("optuna.db").read_bytes() == before


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.setitem(sys.modules, "psycopg2", None)
    with pytest.raises(InputError, match=r"me:\*\*\*@.*regsearch\[postgres\]"):
        SharedStorage(
            url="postgresql://me:hunter2@127.0.0.1/x", workspace=Path(), name="study", warn=print
        )


@pytest.mark.parametrize("address", ["optuna.db", "nonsense://me:hunter2@127.0.0.1/x"])
def test_a_bad_address_is_an_input_error(address):
    with pytest.raises(InputError, match="must be a database's address") as raised:
        SharedStorage(url=address, workspace=Path(), name="study", warn=print)
    assert "hunter2" not in str(raised.value)


def test_postgres_gets_every_trial_after_an_outage(postgres, capfd):
    study, warnings = searched(2), []
    running = study.ask()
    running.suggest_float("dropout", 0, 1)
    shared = opened(postgres.url, study, warnings, name="outage")
    until(lambda: getattr(shared._target, "_count", 0) == 3)

    postgres.stop()
    running.report(0.5, 1)
    running.set_user_attr("ending", "pruned")
    study.tell(running, state=TrialState.PRUNED)
    study.optimize(lambda trial: 1, n_trials=2)
    capfd.readouterr()
    for trial in study.trials[2:]:
        shared.trial(trial)
    until(lambda: warnings)
    postgres.start()
    assert shared.close(120)

    assert capfd.readouterr() == ("", "")
    assert stored(postgres.url, "outage") == contents(study)
    assert len(warnings) == 2 and postgres.password not in str(warnings)


def test_postgres_refusing_the_password_is_told_and_not_waited_for(postgres, monkeypatch):
    monkeypatch.setattr("regsearch.tracking.mirror.PATIENCE", 3600)
    warnings = []
    wrong = postgres.url.replace(postgres.password, "hunter2")
    shared = opened(wrong, searched(1), warnings)
    assert not shared.close(None)
    (warning,) = filter(None, [*warnings, shared.shortfall()])
    assert "authentication failed" in warning and "hunter2" not in warning
