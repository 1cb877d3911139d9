import optuna
import pytest
from optuna.storages.journal import JournalFileBackend

from regsearch.results.journal import read_trials
from tests.search.test_sampling import finish, ledger_of

SEARCH = {"dropout": {"low": 0, "high": 0.5}}


def test_optunas_own_backend_reads_the_journal(tmp_path):
    ledger = ledger_of(tmp_path, SEARCH)
    for record in ledger.ask(3):
        finish(ledger, record, 3 - record.number)
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(tmp_path / "journal")))
    best = optuna.load_study(study_name="iris", storage=storage).best_trial
    assert (best.number, best.value, best.intermediate_values) == (2, 1, {1: 1})
    assert best.params == pytest.approx(ledger.records[2].params)


def test_a_journal_cut_anywhere_resumes_to_the_same_trials(tmp_path):
    ledger = ledger_of(tmp_path, SEARCH)
    wave = ledger.ask(3)
    asked = (tmp_path / "journal").stat().st_size
    for record in wave:
        finish(ledger, record)
    whole = (tmp_path / "journal").read_bytes()
    for size in range(asked, len(whole), 97):
        (tmp_path / "journal").write_bytes(whole[:size])
        ledger = ledger_of(tmp_path, SEARCH)
        for record in ledger.ask(3 - ledger.taken):
            finish(ledger, record)
        trials = read_trials(tmp_path / "journal")
        assert [(t.params, t.state, t.value) for t in trials] == [
            (record.params, "complete", 1) for record in wave
        ]
