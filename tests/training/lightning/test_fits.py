import math

import pytest
import torch
from pytorch_lightning import Callback

from regsearch.errors import InputError

EVERY_STEP = {"rungs": None}


def scripted(desk, losses, *, model="quirks.Scripted", nan_at=None, **train):
    return desk(model, {"losses": losses, "nan_at": nan_at}, train=train)


@pytest.mark.parametrize(
    ("train", "steps"),
    [
        ({"num_sanity_val_steps": 2}, 3),
        ({"val_check_interval": 0.5}, 6),
        ({"max_epochs": 5, "check_val_every_n_epoch": 2}, 2),
        ({"val_check_interval": 3}, 3),
        ({"val_check_interval": 2, "max_steps": 7}, 3),
    ],
)
def test_each_real_validation_counts_once(desk, train, steps):
    study = scripted(desk, [9, 8, 7, 6, 5, 4], **train)
    owner = study.train()
    assert [event.step for event in owner.progress] == list(range(1, steps + 1))
    assert owner.curve() == [9, 8, 7, 6, 5, 4][:steps]
    assert owner.finished.ending == "finished"
    assert study.runner.describe().steps == steps


def test_metrics_are_those_of_the_whole_epoch(desk):
    owner = scripted(desk, [3, 2, 1], accumulate_grad_batches=2).train()
    assert [event.metrics[7] for event in owner.progress] == [
        {"val_loss": 3 - n, "train_loss": 3, "batch": 1.5, "both": 1.5, "epoch_number": n}
        for n in range(3)
    ]


def test_manual_optimization_has_a_training_loss(desk):
    manual, automatic = desk("quirks.Manual").train(), desk("tabular.ReluMLP").train()
    assert manual.curve("train_loss") == pytest.approx(automatic.curve("train_loss"))


def test_an_objective_that_is_never_logged_lists_what_was(desk):
    with pytest.raises(InputError, match=r"logged: train_loss, val_acc, val_loss.*'val_loss'"):
        desk("tabular.ReluMLP", objective="val/loss").train()


def test_a_fit_with_no_validation_is_an_error(desk):
    with pytest.raises(InputError, match="before its first validation"):
        desk("tabular.ReluMLP", train={"check_val_every_n_epoch": 9}).train()


@pytest.mark.parametrize(
    ("train", "ending", "epochs"),
    [
        ({}, "finished", 6),
        ({"patience": 2}, "patience", 4),
        ({"patience": 1, "min_epochs": 5}, "patience", 5),
        ({"patience": 1, "val_check_interval": 0.5}, "patience", 1.5),
    ],
)
def test_the_best_steps_weights_are_kept(desk, train, ending, epochs):
    owner = scripted(desk, [5, 1, 4, 3, 2, 6], max_epochs=6, **train).train()
    finished = owner.finished
    assert (finished.ending, finished.epochs, finished.best_step) == (ending, epochs, 2)
    assert owner.checkpoint["state_dict"]["validations"] == 2


def test_an_objective_may_be_maximized_and_logged_at_the_epochs_end(desk):
    objective = {"metric": "epoch_number", "direction": "maximize"}
    owner = desk("quirks.Scripted", {"losses": [1, 2, 3]}, objective=objective).train()
    assert owner.finished.best_step == owner.checkpoint["state_dict"]["validations"] == 3


def test_it_waits_only_at_rungs_and_pruning_beats_min_epochs(desk):
    study = scripted(desk, [5, 4, 3, 2, 1], max_epochs=5, min_epochs=5)
    owner = study.train(rungs=frozenset({2, 3}), prune_at=3)
    assert [event.waiting for event in owner.progress] == [False, True, True]
    assert (owner.finished.ending, owner.finished.checkpoints) == ("pruned", ())


def test_a_timeout_keeps_what_there_is(desk):
    owner = scripted(desk, [5, 4, 3]).train(seconds=0, **EVERY_STEP)
    assert [event.waiting for event in owner.progress] == [False]
    assert owner.finished.ending == "timeout" and owner.finished.checkpoints


@pytest.mark.parametrize(("nan_at", "epochs"), [(5, 1.5), (None, 2)])
def test_nan_ends_the_fit_at_once(desk, nan_at, epochs):
    owner = scripted(desk, [1, math.nan, 1], nan_at=nan_at).train()
    assert owner.curve() == [1]
    assert (owner.finished.ending, owner.finished.epochs) == ("diverged", epochs)
    assert not owner.finished.checkpoints


def test_a_loss_that_refuses_nan_has_diverged_too(desk):
    class Spoil(Callback):
        def on_train_epoch_start(self, trainer, module):
            module.linear.weight.data.fill_(math.nan)

    owner = desk("quirks.OneOutput", train={"callbacks": [Spoil()]}).train()
    assert owner.finished.ending == "diverged"


def test_the_modules_callbacks_work_and_leave_nothing(desk, tmp_path, monkeypatch, capfd):
    study = scripted(desk, [2, 1, 3, 0, 0], model="quirks.WithCallbacks", max_epochs=5)
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.iterdir())
    owner = study.train(**EVERY_STEP)
    assert (owner.finished.ending, owner.curve()) == ("patience", [2, 1, 3])
    assert set(tmp_path.iterdir()) == before
    assert capfd.readouterr().out == ""


def test_weights_and_order_have_seeds_of_their_own(desk):
    study = desk("tabular.ReluMLP")
    curve = study.train({"dropout": 0.3}).curve()
    assert study.train({"dropout": 0.3}).curve() == curve
    assert study.train({"dropout": 0.3}, seed=5).curve() != curve
    assert study.train({"dropout": 0.3}, weights_seed=5).curve() != curve


@pytest.mark.parametrize(
    ("model", "data"),
    [
        ("tabular.ReluMLP", "table"),
        ("regsearch.MLP", "table"),
        ("networks.BatchNormCNN", {"class_path": "tests.user_models.data.Images"}),
    ],
)
def test_a_resumed_fit_goes_on_as_it_would_have(desk, monkeypatch, model, data):
    study = desk(model, data=data, train={"max_epochs": 4})
    params = {"dropout": 0.2, "weight_averaging": 0.9}
    assert not study.train(params).snapshots
    monkeypatch.setenv("REGSEARCH_SNAPSHOT_SECONDS", "0")
    whole = study.train(params)
    assert len(whole.snapshots) == 3
    resumed = study.train(params, resume=whole.snapshots[1], **EVERY_STEP)
    assert [event.waiting for event in resumed.progress] == [False, False, True, False]
    assert resumed.curve() == pytest.approx(whole.curve())
    torch.testing.assert_close(resumed.checkpoint["state_dict"], whole.checkpoint["state_dict"])


def test_a_refit_keeps_its_last_epoch(desk):
    owner = scripted(desk, [1, 2, 3, 4], max_epochs=4).train(refit_epochs=2)
    assert (owner.finished.ending, owner.finished.best_step) == ("finished", 2)
    # 64 rows in 6 batches, where the fold's 48 make 4.
    assert owner.curve("batch") == [2.5, 2.5]


def test_l1_reports_zeros_and_input_norms(desk):
    owner = desk("tabular.ReluMLP").train({"l1": 0.05})
    assert owner.finished.metrics["sparsity"] > 0
    assert owner.finished.metrics["sparsity"] == pytest.approx(
        owner.curve("sparsity")[owner.finished.best_step - 1]
    )
    assert owner.finished.input_norms.shape == (5,)


def test_what_is_sent_straight_to_the_logger_is_recorded(desk):
    class Direct(Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
            module.logger.log_metrics({"direct": torch.tensor(batch_idx)}, step=batch_idx)

        def on_validation_epoch_end(self, trainer, module):
            value = 99 if trainer.sanity_checking else trainer.current_epoch
            module.logger.log_metrics({"late": value})

    study = scripted(desk, [3, 2, 1], callbacks=[Direct()], num_sanity_val_steps=1)
    owner = study.train()
    assert (owner.curve("direct"), owner.curve("late")) == ([1.5] * 3, [0, 1, 2])


def test_a_search_may_take_depth_to_zero_with_dropout_and_norm_on(desk):
    study = desk("regsearch.MLP", {"norm": "batch"})
    curve = study.train({"model.depth": 0, "dropout": 0.3}).curve()
    assert curve == desk("regsearch.MLP", {"depth": 0}).train().curve()
