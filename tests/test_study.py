"""Whole studies of the built-in MLP, from Python."""

import json
import pickletools
import shutil
import zipfile

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import accuracy_score, log_loss, mean_squared_error

import regsearch
from regsearch.report.verdict import verdict_lines
from regsearch.report.wording import number
from regsearch.results.journal import read_trials
from tests.tables import customer_study, customers


def run_with_test_rows(folder, rows, **changes):
    rows.to_csv(folder / "later.csv", index=False)
    study = customer_study(folder, data={"test_path": str(folder / "later.csv")}, **changes)
    return regsearch.run(study, folder / "runs", workers=1, quiet=True)


@pytest.fixture(scope="module")
def later():
    return customers(150, seed=1).drop(columns="spend")


@pytest.fixture(scope="module")
def result(tmp_path_factory, later):
    return run_with_test_rows(tmp_path_factory.mktemp("study"), later)


def test_the_summary_agrees_with_optuna_and_mlflow(result):
    summary = json.loads(result.folder.result.read_text())
    states = [trial.state.name.lower() for trial in result.study.trials]
    assert summary["trials"] == {s: states.count(s) for s in ("complete", "pruned", "failed")}
    assert len(states) == 12 and states.count("pruned") > 0
    assert 0 < summary["epochs"]["trained"] < summary["epochs"]["budget"] == 12 * 12
    client = mlflow.MlflowClient(f"sqlite:///{result.path.parent}/mlflow.db")
    experiment = client.get_experiment_by_name("customers").experiment_id
    runs = client.search_runs([experiment], f"tags.mlflow.parentRunId = '{summary['run_id']}'")
    runs.sort(key=lambda run: int(run.data.tags["regsearch.trial"]))
    assert [run.data.tags["regsearch.state"] for run in runs] == states
    for run, trial in zip(runs, result.study.trials, strict=True):
        curve = client.get_metric_history(run.info.run_id, "val_loss")
        assert {point.step: point.value for point in curve} == trial.intermediate_values
        assert float(run.data.params["model.lr"]) == pytest.approx(trial.params["model.lr"])


def test_the_winner_is_ranked_on_fresh_seeds_beside_a_baseline(result):
    summary = result.summary
    means = [leader.confirmed.mean for leader in summary.leaders]
    assert means == sorted(means) and summary.leaders[0].params == result.best_params
    assert None in [leader.trial for leader in summary.leaders]
    assert summary.best.confirmed.seeds >= 2 and summary.best.confirmed.std > 0
    assert summary.best.confirmed.mean == pytest.approx(summary.best.value, rel=0.2)
    baseline = summary.baseline.params
    assert not any(baseline[knob] for knob in ("dropout", "weight_decay", "l1"))
    assert baseline["input_scaling"] == result.best_params["input_scaling"]
    assert set(summary.worth) == set(regsearch.knobs.active_regularizers(result.best_params))


@pytest.mark.parametrize("model", ["best", "ensemble"])
def test_test_scores_are_those_of_the_saved_models(result, later, model):
    predicted, claimed = result.predict(later, model), result.summary.test[model]
    loss = log_loss(later.churn, predicted[["proba_no", "proba_yes"]])
    assert claimed["loss"] == pytest.approx(loss, rel=1e-4) and loss < 0.5
    assert claimed["accuracy"] == pytest.approx(accuracy_score(later.churn, predicted.prediction))


def test_the_winner_loads_as_an_ordinary_lightning_module(result, later):
    x = torch.tensor(result.predictor().schema.encode(later))
    expected = result.predict(later, "best")[["proba_no", "proba_yes"]]
    for model in (result.model(), regsearch.MLP.load_from_checkpoint(result.folder.best).eval()):
        assert isinstance(model, regsearch.MLP)
        assert model.hparams.lr == result.best_params["model.lr"]
        np.testing.assert_allclose(model.cpu()(x).softmax(1).detach(), expected, atol=1e-5)


def test_new_rows_may_be_reordered_and_hold_more(result, later):
    rows = later.drop(columns="churn").set_axis(range(500, 650))
    expected = result.predict(rows)
    assert list(expected.index) == list(rows.index)
    pd.testing.assert_frame_equal(result.predict(rows.iloc[:, ::-1].assign(extra="x")), expected)
    pd.testing.assert_frame_equal(result.predict(rows[3:4]), expected[3:4], atol=1e-6)
    assert result.predict(rows.assign(plan="brand new")).notna().all(axis=None)


def test_mlflow_serves_the_recommended_model(result, later, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{result.path.parent}/mlflow.db")
    served = mlflow.pyfunc.load_model(f"runs:/{result.summary.run_id}/model")
    pd.testing.assert_frame_equal(served.predict(later), result.predict(later))


def test_the_folder_can_be_moved_and_holds_no_pickled_code(result, later, tmp_path):
    moved = regsearch.load(shutil.copytree(result.path, tmp_path / "elsewhere"))
    pd.testing.assert_frame_equal(moved.predict(later), result.predict(later))
    assert len(moved.study.trials) == 12
    for file in moved.path.rglob("*.ckpt"):
        with zipfile.ZipFile(file) as archive:
            pickled = archive.read(next(n for n in archive.namelist() if n.endswith("data.pkl")))
        names = {name for op, name, _ in pickletools.genops(pickled) if op.name == "GLOBAL"}
        assert {name.split()[0] for name in names} <= {"torch", "torch._utils", "collections"}


def test_a_study_is_repeatable_and_test_rows_change_no_trial_and_no_choice(result, tmp_path):
    rows = customers(60, seed=2).drop(columns="spend").assign(plan="new", age=1e6)
    other = run_with_test_rows(tmp_path, rows)

    def choices(study):
        trials = [(t.params, t.state, t.curves) for t in read_trials(study.folder.journal)]
        chosen = study.summary.model_dump(include={"best", "leaders", "recommended"})
        return trials, chosen, [(m.trial, m.weight) for m in study.summary.ensemble.members]

    assert choices(other) == choices(result)
    assert other.summary.test != result.summary.test


def test_regression_without_a_finish_keeps_the_best_trial_then_resumes_into_one(tmp_path):
    search = {"norm": ["none", "batch"], "l2": [1e-4, 1e-2], "model.lr": 0.02}
    data = {"split": {"folds": 1, "test": 0}}
    study = customer_study(
        tmp_path, "spend", data=data, search=search, sampler="grid", finish=False
    )
    result = regsearch.run(study, tmp_path / "runs", workers=1, quiet=True)
    summary, best = result.summary, result.study.best_trial
    assert len(result.study.trials) == 4
    assert (summary.best.trial, summary.best.value) == (best.number, best.value)
    assert summary.baseline is summary.test is summary.ensemble is None
    fresh = customers(200, seed=3)
    error = mean_squared_error(fresh.spend, result.predict(fresh).prediction)
    assert error < 0.3 * fresh.spend.var() and 0.3 < error / best.value < 3
    with pytest.raises(regsearch.InputError, match="no ensemble"):
        result.predict(fresh, "ensemble")

    finished = regsearch.run(study | {"finish": True}, tmp_path / "runs", workers=1, quiet=True)
    assert finished.study.trials == result.study.trials
    assert finished.summary.best.confirmed and finished.summary.test is None
    assert not finished.summary.claims_gain
    again = regsearch.run(study, tmp_path / "runs", workers=1, quiet=True)
    assert again.summary == finished.summary and again.summary.ensemble


def test_in_time_the_model_that_saw_the_latest_rows_is_recommended(tmp_path):
    days = pd.date_range("2020-01-01", periods=240)
    rows = customers().assign(day=days, spend=lambda table: table.spend + 20 * np.arange(240))
    study = customer_study(tmp_path, "spend", data={"time": "day"}, budget={"trials": 2})
    rows.drop(columns="churn").to_csv(study["data"]["path"], index=False)
    summary = regsearch.run(study, tmp_path / "runs", workers=1, quiet=True).summary
    assert summary.folds > 1 and summary.recommended == "best"
    assert summary.test["best"]["loss"] < summary.test["ensemble"]["loss"]
    assert summary.recommended_skill.ours == pytest.approx(summary.test["best"]["loss"])
    delivered = f"best.ckpt: its test loss is {number(summary.test['best']['loss'], 4)},"
    assert delivered in verdict_lines(summary)[0]


def test_an_unusable_storage_is_refused_with_nothing_written(tmp_path):
    with pytest.raises(regsearch.InputError, match="storage"):
        regsearch.run(customer_study(tmp_path), tmp_path / "runs", conf={"storage": "nosuch:///x"})
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"search": {"label_smoothing": [0, 0.1]}}, "label_smoothing needs classes"),
        ({"search": {"dropout": [0, 0.1], "model.depth": 0}}, "depth 0 has none"),
        ({"objective": "val_accuracy"}, "val_rmse"),
        ({"pruner": {"class_path": "optuna.samplers.RandomSampler"}}, "must be an Optuna pruner"),
        ({"data": {"target": "spent"}}, "Did you mean 'spend'"),
    ],
)
def test_what_cannot_work_is_refused_with_nothing_written(tmp_path, changes, message):
    with pytest.raises(regsearch.InputError, match=message):
        regsearch.run(customer_study(tmp_path, "spend", **changes), tmp_path / "runs", workers=1)
    assert not (tmp_path / "runs").exists()
