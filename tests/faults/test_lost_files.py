"""A study's files, missing or damaged: rebuilt, or named."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import regsearch
from regsearch.errors import InputError, StudyError
from regsearch.report.page import write_report
from regsearch.results.folder import StudyFolder
from tests.faults import saboteur

SAVED = Path(__file__).parents[1] / "formats" / "format-1"


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def overwrite(file):
    contents = bytearray(file.read_bytes())
    contents[len(contents) // 5 : len(contents) // 2] = bytes(
        len(contents) // 2 - len(contents) // 5
    )
    file.write_bytes(contents)


each_damage = pytest.mark.parametrize(
    "damage", [Path.unlink, cut, overwrite, lambda file: file.write_text("{}")]
)
READERS = {
    "model": lambda path: regsearch.load(path).model(),
    "predict": lambda path: regsearch.load(path).predict(
        pd.read_csv(SAVED / "predictions.csv"), "ensemble"
    ),
    "study": lambda path: regsearch.load(path).study,
    "report": lambda path: write_report(StudyFolder(path)),
}


@each_damage
@pytest.mark.parametrize(
    ("name", "readers"),
    [
        ("result.json", READERS),
        ("study.json", ["model", "predict", "report"]),
        ("optuna.journal", ["study", "report"]),
        ("best.ckpt", ["model"]),
        ("ensemble/602d4ef55f86.ckpt", ["predict"]),
    ],
)
def test_whatever_needs_a_lost_file_names_it(tmp_path, name, readers, damage):
    path = shutil.copytree(SAVED, tmp_path / "iris")
    damage(path / name)
    for reader in readers:
        with pytest.raises(InputError, match=f"{re.escape(str(path / name))} is (missing|dam|cut)"):
            READERS[reader](path)


def models(bench):
    files = (bench.folder.best, *bench.folder.ensemble.glob("*"))
    return {file.name: file.read_bytes() for file in files}


def test_a_lost_record_of_the_trials_is_refused_before_anything_changes(bench):
    bench.run(4)
    before, trained = models(bench), len(saboteur.attempts(bench.path))
    for file in bench.folder.journal, bench.folder.identity:
        whole = file.read_bytes()
        for damage in Path.unlink, cut, overwrite:
            damage(file)
            with pytest.raises(InputError, match=re.escape(f"{file} is ")):
                bench.run(6)
            file.write_bytes(whole)
    assert models(bench) == before and len(saboteur.attempts(bench.path)) == trained


def test_a_lost_model_or_summary_is_rebuilt_with_its_finish(bench):
    first, folder = bench.run(4, finish=True), bench.folder
    for damage, files in (
        (cut, [folder.result]),
        (Path.unlink, [folder.best, *folder.trials.iterdir()]),
    ):
        for file in files:
            damage(file)
        again = bench.run(4, finish=False)
        assert (again.best, again.baseline) == (first.best, first.baseline) and again.test
        assert any(line.startswith(f"{files[0]} is ") for line in bench.said)
    bench.audit(4)


def test_a_model_that_the_summary_does_not_describe_is_never_passed_off_as_its_own(bench):
    """As after `kill -9` between the two files."""
    bench.settings |= {
        "data": {"builtin": "wine", "split": {"folds": 1}},
        "model": {"class_path": "regsearch.MLP", "init_args": {"width": 8}},
    }
    first, folder = bench.run(2, target=saboteur.REAL), bench.folder
    model = folder.best.read_bytes()
    shutil.copy(SAVED / "best.ckpt", folder.best)
    for use in (regsearch.Result.model, regsearch.Result.predictor):
        with pytest.raises(InputError, match=r"best\.ckpt is not the model that result\.json desc"):
            use(regsearch.load(folder.path))
    assert bench.run(2, target=saboteur.REAL).best == first.best
    assert folder.best.read_bytes() == model
    assert bench.run(2, target=saboteur.REAL, finish=True).test
    model = folder.best.read_bytes()
    cut(next(folder.ensemble.iterdir()))
    assert bench.run(2, target=saboteur.REAL).ensemble and folder.best.read_bytes() == model


FICKLE = """
from pathlib import Path

import regsearch


class Fickle(regsearch.MLP):
    def training_step(self, batch, index):
        # Stands for whatever makes a second fit differ from the first.
        return super().training_step(batch, index) * (not Path(__file__).with_name("idle").exists())
"""


def test_a_winner_that_trains_worse_the_second_time_does_not_replace_best_ckpt(bench):
    (bench.path / "fickle.py").write_text(FICKLE)
    bench.settings |= {
        "data": {"builtin": "wine", "split": {"folds": 1}},
        "model": {"class_path": "fickle.Fickle", "init_args": {"width": 8}},
        "search": {"dropout": [None]},
        "train": {"max_epochs": 3},
        "finish": True,
    }
    first, folder = bench.run(1, target=saboteur.REAL), bench.folder
    model = folder.best.read_bytes()
    shutil.rmtree(folder.work)
    shutil.rmtree(folder.ensemble)
    (bench.path / "idle").touch()
    again = bench.run(1, target=saboteur.REAL)
    assert again.best.confirmed.mean > first.best.confirmed.mean
    assert folder.best.read_bytes() == model and again.test["best"] == first.test["best"]
    assert again.best.value == again.leaders[0].value == first.best.value


def test_a_users_module_is_taken_from_best_ckpt_and_not_trained_again(bench):
    best = bench.run(4).best
    shutil.rmtree(bench.folder.work)
    bench.order({"4": ["tie"]})
    summary = bench.run(5)
    assert bench.tries(best.trial) == 1 and summary.best.value == min(best.value, 1)
    bench.audit(5)


def test_a_leader_that_cannot_be_trained_again_is_named_and_no_worse_one_delivered(bench):
    best = bench.run(4).best
    shutil.rmtree(bench.folder.work)
    cut(bench.folder.best)
    damaged = models(bench)
    bench.order({str(best.trial): ["raise"], "4": ["diverge"]})
    with pytest.raises(StudyError, match=rf"trials/{best.trial}\.npz, and it failed"):
        bench.run(5)
    assert models(bench) == damaged


def test_a_table_gets_back_the_models_that_it_would_have_had(bench):
    bench.settings |= {
        "data": {"builtin": "wine", "split": {"folds": 2}},
        "model": {"class_path": "regsearch.MLP", "init_args": {"width": 8}},
        "finish": True,
    }
    first, folder = bench.run(4, target=saboteur.REAL), bench.folder
    for damage, file in zip((cut, overwrite, Path.unlink), folder.trials.iterdir(), strict=False):
        damage(file)
    cut(next(folder.ensemble.iterdir()))
    (folder.finish / "fits").mkdir(parents=True)
    (folder.finish / "fits" / "0.npz").write_bytes(b"PK")
    again = bench.run(4, target=saboteur.REAL)
    bench.audit(4)
    assert (again.best.trial, again.best.value) == (
        first.best.trial,
        pytest.approx(first.best.value),
    )
    for model, scores in first.test.items():
        assert again.test[model] == pytest.approx(scores, rel=1e-4)

    before = models(bench)
    shutil.rmtree(folder.work)
    extended = bench.run(5, target=saboteur.REAL, finish=False)
    assert models(bench) == before and extended.trials.complete + extended.trials.pruned == 5
    assert (extended.test, extended.ensemble) == (again.test, again.ensemble)
    assert "later trials were not compared" in extended.notes[-1]
