"""Each folder here is a study of iris, as that format saved it. Never regenerate one."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import regsearch
from regsearch.results.journal import read_trials

each_format = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("format-*")), ids=lambda p: p.name
)


@each_format
def test_a_saved_study_opens_whole(folder):
    result = regsearch.load(folder)
    assert len(result.study.trials) == 4 and result.summary.best.confirmed.seeds == 2
    assert result.best_params == result.summary.leaders[0].params
    assert result.model().hparams.width == 4
    expected = pd.read_csv(folder / "predictions.csv")
    for model, rows in expected.groupby("model"):
        predicted = result.predict(rows, model)
        pd.testing.assert_frame_equal(predicted, rows[predicted.columns], atol=1e-5)


@each_format
def test_a_saved_study_resumes_and_extends_with_no_work_folder(folder, tmp_path):
    saved = regsearch.load(folder).summary
    study = {
        "name": "iris",
        "data": {"builtin": "iris", "split": {"folds": 2}},
        "model": {"class_path": "regsearch.MLP", "init_args": {"width": 4}},
        "train": {"max_epochs": 6},
    }
    shutil.copytree(folder, tmp_path / "iris")

    def run(trials):
        return regsearch.run(
            study | {"budget": {"trials": trials}}, tmp_path, workers=1, quiet=True
        )

    resumed = run(4)
    assert resumed.folder.best.read_bytes() == (folder / "best.ckpt").read_bytes()
    assert (resumed.summary.test, resumed.summary.ensemble) == (saved.test, saved.ensemble)

    extended = run(5)
    summary, trials = extended.summary, read_trials(extended.folder.journal)
    assert trials[:4] == read_trials(folder / "optuna.journal") and trials[4].finished
    assert summary.space == saved.space and summary.ensemble and summary.test
    # The old winner is trained again to the same score, and stands unless another beats it.
    (again,) = [leader for leader in summary.leaders if leader.trial == saved.best.trial]
    assert again.value == pytest.approx(saved.best.value, rel=1e-3)
    assert summary.best.confirmed.mean <= saved.best.confirmed.mean * (1 + 1e-3)


def test_a_users_module_keeps_the_norms_that_format_1_gave_it(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "own-module-1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    result, expected = regsearch.load("heads"), pd.read_csv("predictions.csv")
    assert {"body.norm", "first.norm"} <= dict(result.model().named_modules()).keys()
    predicted = result.predict(expected)
    pd.testing.assert_frame_equal(predicted, expected[predicted.columns], atol=1e-5)
    extended = regsearch.run(
        "study.yaml", ".", workers=1, overrides=["budget.trials=3"], quiet=True
    )
    assert len(extended.study.trials) == 3
    assert extended.summary.best.value <= result.summary.best.value
    # Each later run makes its norms in the same places.
    extended.folder.best.unlink()
    shutil.rmtree(extended.folder.work)
    rebuilt = regsearch.run("study.yaml", ".", workers=1, overrides=["budget.trials=3"], quiet=True)
    assert "first.norm" in dict(rebuilt.model().named_modules())
