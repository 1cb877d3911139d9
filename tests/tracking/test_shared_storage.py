import sys

import optuna
import pytest
from optuna.trial import TrialState

from regsearch.errors import InputError
from regsearch.tracking.shared_storage import SharedStorage
from regsearch.tracking.store import with_driver
from tests.tracking.studies import until


def searched(trials: int) -> optuna.Study:
    study = optuna.create_study()
    study.optimize(lambda trial: trial.suggest_float("dropout", 0, 1), n_trials=trials)
    return study


def opened(url, study, warnings, *, name="study", study_id="first-id") -> SharedStorage:
    shared = SharedStorage(url=url, name=name, warn=warnings.append)
    shared.open(study_id=study_id, direction="minimize", trials=study.trials)
    return shared


def contents(study: optuna.Study) -> list[tuple]:
    return [
        (t.number, t.state, t.params, t.value, t.intermediate_values, t.user_attrs)
        for t in study.trials
    ]


def stored(url: str, name: str = "study") -> list[tuple]:
    return contents(optuna.load_study(study_name=name, storage=with_driver(url)))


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


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.setitem(sys.modules, "psycopg2", None)
    with pytest.raises(InputError, match=r"me:\*\*\*@.*regsearch\[postgres\]"):
        SharedStorage(url="postgresql://me:hunter2@127.0.0.1/x", name="study", warn=print)


@pytest.mark.parametrize("address", ["optuna.db", "nonsense://me:hunter2@127.0.0.1/x"])
def test_a_bad_address_is_an_input_error(address):
    with pytest.raises(InputError, match="must be a database's address") as raised:
        SharedStorage(url=address, name="study", warn=print)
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
    assert not opened(wrong, searched(1), warnings).close(None)
    assert "authentication failed" in warnings[0] and "hunter2" not in warnings[0]
