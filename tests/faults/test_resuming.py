"""Running a study again: with more trials, more time, or something changed."""

import hashlib
import json
import math
import signal
from types import SimpleNamespace

import numpy as np
import pytest

from regsearch.errors import InputError, Interrupted
from regsearch.search.fitting import Attempt, Fitting
from regsearch.training.messages import Fit
from tests.faults import saboteur

MODULE = """
import os
from pathlib import Path

from tests.user_models.tabular import ReluMLP


class Slow(ReluMLP):
    def on_train_epoch_start(self):
        with Path(__file__).with_name("epochs.log").open("a") as log:
            print(self.current_epoch, file=log)
        if self.current_epoch == 3 and "STALL" in os.environ:
            os.read(os.pipe()[0], 1)
"""


def test_raising_the_budget_extends_and_running_again_trains_nothing(bench):
    bench.run(4, sampler="tpe")
    kept = bench.finished
    bench.run(9, sampler="tpe", pruner="median")
    bench.run(9)
    bench.run(2)

    bench.audit(9)
    assert kept.items() <= bench.finished.items()
    assert len(saboteur.attempts(bench.path)) == 9
    assert len(list((bench.folder.work / "trials").iterdir())) == 1


def test_of_equal_trials_the_one_whose_weights_were_kept_wins_after_a_resume(bench):
    bench.runner["workers"] = 2
    bench.order({"*": ["tie"], "0": ["tie hang"]})
    bench.show = lambda status: status.done and bench.order({"*": ["tie"]})
    bench.run(2)
    assert bench.run(3).best.trial == 0
    bench.audit(3)


def test_a_change_that_would_mix_results_is_refused_by_name(bench):
    table = bench.path / "rows.csv"
    table.write_text("x,y\n" + "".join(f"{i / 7},{'ab'[i % 2]}\n" for i in range(60)))
    bench.settings |= {
        "data": {"path": str(table), "target": "y", "split": {"folds": 1}},
        "model": {"class_path": "regsearch.MLP", "init_args": {"width": 8}},
    }
    bench.run(2)
    journal = bench.folder.journal.read_bytes()

    table.write_text(table.read_text().replace("0.0,a", "0.5,a"))
    bench.runner["devices_per_trial"] = 2
    with pytest.raises(InputError) as refusal:
        bench.run(
            3,
            search=bench.settings["search"] | {"dropout": {"low": 0, "high": 0.9}},
            model={"class_path": "regsearch.MLP", "init_args": {"width": 16}},
        )
    for change in (
        "search.dropout.high: was 0.5, now 0.9",
        "model.init_args.width: was 8, now 16",
        "data: the rows",
        "devices_per_trial: was 1, now 2",
        "--set name=study-2",
    ):
        assert change in str(refusal.value)
    assert bench.folder.journal.read_bytes() == journal


def test_old_results_are_not_passed_off_as_new_when_the_journal_is_gone(bench):
    bench.run(2)
    bench.folder.journal.unlink()
    with pytest.raises(InputError, match=r"optuna\.journal is gone"):
        bench.run(2, seed=1)


def test_a_long_trial_goes_on_from_its_snapshot_unless_its_code_changed(bench, monkeypatch):
    source, epochs = bench.path / "slow.py", bench.path / "epochs.log"
    source.write_text(MODULE)
    bench.settings |= {
        "data": {"builtin": "iris"},
        "model": {"class_path": "slow.Slow", "init_args": {"input_dim": 4, "num_classes": 3}},
        "search": {"dropout": {"low": 0.1, "high": 0.5}},
    }
    snapshots = bench.folder.work / "snapshots"

    def stop_in_epoch_3(status):
        if epochs.exists() and "3" in epochs.read_text():
            del bench.show
            # A little later, once the snapshot that was sent before that line has been heard.
            bench.show = lambda status: signal.raise_signal(signal.SIGTERM)

    monkeypatch.setenv("REGSEARCH_SNAPSHOT_SECONDS", "0")
    monkeypatch.setenv("STALL", "")
    bench.show = stop_in_epoch_3
    with pytest.raises(Interrupted):
        bench.run(1, target=saboteur.REAL)
    assert [file.name for file in snapshots.iterdir()] == ["0.ckpt"]

    del bench.show
    monkeypatch.delenv("STALL")
    bench.run(1, target=saboteur.REAL)
    bench.audit(1)
    # Epoch 0 is also begun by each run's try of the model.
    assert [epoch for epoch in epochs.read_text().split() if epoch != "0"] == list("12334")
    assert None not in bench.finished[0].curves["val_loss"]

    source.write_text(MODULE.replace("== 3", "== 4"))
    with pytest.raises(InputError, match=r"the code in slow\.py differs"):
        bench.run(2, target=saboteur.REAL)


@pytest.fixture
def clock(bench, monkeypatch):
    """The owner's time, in which each request to train takes 100 s."""

    def now():
        return 100.0 * len(saboteur.attempts(bench.path))

    reading = SimpleNamespace(monotonic=now)
    for module in ("session", "loop", "finish", "fitting"):
        monkeypatch.setattr(f"regsearch.search.{module}.time", reading)
    monkeypatch.setattr("benchmarks.simulated.time", reading)
    return reading


def test_a_timeout_covers_the_finish_and_the_next_run_takes_it_up(bench, clock):
    summary = bench.run(None, budget={"timeout": 1000}, finish=True)
    searched = len(bench.finished)
    assert searched < len(saboteur.attempts(bench.path)) and clock.monotonic() <= 1000
    assert summary.best and any("Time ran out" in note for note in summary.notes)
    assert summary.timed_out == ["search", "finish"]

    summary = bench.run(searched, finish=True)
    bench.audit(searched)
    assert summary.best.confirmed and not summary.notes and not summary.timed_out
    assert bench.tries("baseline") == 1 + summary.baseline.confirmed.seeds


def test_a_hung_trial_does_not_hold_a_study_past_its_timeout(bench, clock):
    bench.order({"2": ["hang"]})
    summary = bench.run(None, budget={"timeout": 300})
    assert summary.status == "finished" and bench.states == ["COMPLETE", "COMPLETE", "WAITING"]


def test_a_stack_that_time_cuts_off_gives_its_best_member(bench):
    bench.settings |= {"data": {"builtin": "iris"}, "model": {"class_path": "regsearch.MLP"}}
    hurried = bench.run(None, budget={"trials": 8, "timeout": 0.01}, pruner="none")
    assert bench.finished[hurried.best.trial].ending == "timeout"
    assert hurried.best.trial == bench.run(8, name="whole", pruner="none").best.trial


def test_an_extension_that_is_stopped_or_out_of_time_keeps_the_earlier_finish(bench, clock):
    first, model = bench.run(4, finish=True), bench.folder.best.read_bytes()

    def assert_kept(summary):
        assert (summary.best, summary.test) == (first.best, first.test)
        assert bench.folder.best.read_bytes() == model

    bench.show = lambda status: status.done == 6 and signal.raise_signal(signal.SIGTERM)
    with pytest.raises(Interrupted):
        bench.run(6, finish=True)
    del bench.show
    assert_kept(bench.folder.read_summary())

    summary = bench.run(6, budget={"trials": 6, "timeout": 300}, finish=True)
    assert_kept(summary)
    assert "time ran out in the new finish" in summary.notes[-1]

    summary = bench.run(6, finish=True)
    bench.audit(6)
    assert not summary.notes and first.best.trial in [lead.trial for lead in summary.leaders]


def test_other_test_rows_are_scored_again(bench):
    rows, test = bench.path / "rows.csv", bench.path / "test.csv"
    lines = [f"{i / 7},{'ab'[i >= 30]}\n" for i in range(60)]
    rows.write_text("x,y\n" + "".join(lines[::2]))
    test.write_text("x,y\n" + "".join(lines[1::2]))
    bench.settings |= {
        "data": {"path": str(rows), "test_path": str(test), "target": "y", "split": {"folds": 1}},
        "model": {"class_path": "regsearch.MLP", "init_args": {"width": 8}},
    }
    first = bench.run(2, target=saboteur.REAL, finish=True)
    test.write_text(test.read_text().translate(str.maketrans("ab", "ba")))
    again = bench.run(2, target=saboteur.REAL, finish=False)
    assert again.best == first.best
    assert again.test["best"]["accuracy"] == pytest.approx(1 - first.test["best"]["accuracy"])


def test_a_damaged_snapshot_costs_only_its_epochs(tmp_path):
    (tmp_path / "0.ckpt").write_bytes(b"PK\x03\x04 and no more")
    sponsor = SimpleNamespace(
        snapshot=lambda name: tmp_path / f"{name}.ckpt", deadline=math.inf, rungs=None
    )
    assert Fitting(sponsor, [Attempt(Fit(0, {}, 0), "0")], 0, None).begin().resume is None


LOADERS = """
import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset


def loaders(path):
    rows = torch.tensor(np.load(path), dtype=torch.float32).split([60, 30, 30])
    return [DataLoader(TensorDataset(part[:, :-1], part[:, -1]), 32) for part in rows]
"""


def test_a_file_that_the_users_loaders_read_may_not_change(bench):
    file, rows = bench.path / "rows.npy", np.random.default_rng(0).normal(size=(120, 4))
    np.save(file, rows)
    (bench.path / "own.py").write_text(LOADERS)
    bench.settings |= {
        "data": {"class_path": "own.loaders", "init_args": {"path": str(file)}},
        "model": {"class_path": "regsearch.MLP", "init_args": {"width": 8}},
    }
    bench.run(1, target=saboteur.REAL)
    journal = bench.folder.journal.read_bytes()
    np.save(file, rows * [1, 1, 1, 10])
    with pytest.raises(InputError, match="the training batches have changed"):
        bench.run(2, target=saboteur.REAL)

    identity = bench.folder.read_identity()
    format_1 = json.dumps({"format": 1} | {key: identity[key] for key in ("id", "study", "fixed")})
    bench.folder.identity.write_text(format_1)
    with pytest.raises(InputError, match="no longer gets its validation score"):
        bench.run(2, target=saboteur.REAL)
    assert bench.folder.journal.read_bytes() == journal
    assert bench.folder.identity.read_text() == format_1


@pytest.mark.parametrize("scale", [1, 10], ids=["same", "changed"])
def test_a_format_1_finish_is_repeated_only_if_the_test_loader_has_changed(bench, scale):
    file, rows = bench.path / "rows.npy", np.random.default_rng(0).normal(size=(120, 4))
    np.save(file, rows)
    (bench.path / "own.py").write_text(LOADERS)
    bench.settings |= {
        "data": {"class_path": "own.loaders", "init_args": {"path": str(file)}},
        "model": {"class_path": "regsearch.MLP", "init_args": {"width": 8}},
        "train": {"max_epochs": 1},
        "finish": True,
    }
    first = bench.run(1, target=saboteur.REAL)
    first.basis = hashlib.sha256(b"[1, true]").hexdigest()[:16]
    bench.folder.write_summary(first)
    trained = len(saboteur.attempts(bench.path))
    rows[90:] *= scale
    np.save(file, rows)
    again = bench.run(1, target=saboteur.REAL)
    assert (again.test == first.test) == (scale == 1)
    assert (len(saboteur.attempts(bench.path)) == trained) == (scale == 1)
