import optuna

from benchmarks import simulated
from regsearch.search import ledger as module
from regsearch.spec.load import load_study


def test_tpe_sees_only_the_latest_trials_and_the_best(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_LATEST", 3)
    monkeypatch.setattr(module, "_BEST", 1)
    spec = load_study(simulated.study())
    ledger = module.Ledger(tmp_path / "journal", spec, spec.search, optuna.pruners.NopPruner())
    for record in ledger.ask(20):
        value = abs(record.number - 4)
        ledger.tell(record.number, "complete", value=value, curves={"val_loss": [value]})

    seen = []
    ledger.study.sampler.before_trial = lambda study, _: seen.extend(study.get_trials())
    assert ledger.ask(1)[0].number == 20
    assert [trial.number for trial in seen] == [4, 17, 18, 19, 20]
    assert len(ledger.frozen) == 21
