import math

import optuna
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import regsearch
from regsearch import RungPruner


def study_of(direction="minimize"):
    pruner = RungPruner(20)
    return optuna.create_study(pruner=pruner, direction=direction)


def running(study, value, steps):
    trial = study.ask()
    for step in range(1, steps + 1):
        trial.report(value, step)
    return trial


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_prunes_inside_a_first_stack_and_only_at_rungs(direction):
    study = study_of(direction)
    trials = [running(study, value, 5) for value in range(1, 9)]
    assert not any(trial.should_prune() for trial in trials)
    for value, trial in enumerate(trials, 1):
        trial.report(value, 6)
    pruned = [trial.should_prune() for trial in trials]
    assert pruned == sorted([False] * 2 + [True] * 6, reverse=direction == "maximize")


def test_a_late_step_is_never_judged_against_a_lone_survivor():
    study = study_of()
    for value in range(5, 12):
        study.tell(running(study, value, 6), state=optuna.trial.TrialState.PRUNED)
    study.tell(running(study, 1, 20), 1)
    assert not running(study, 2, 10).should_prune()


def test_trials_that_patience_stopped_still_compete():
    study = study_of()
    for value in (1, 2, 3):
        study.tell(running(study, value, 3), value)
    assert running(study, 4, 10).should_prune()


@pytest.mark.parametrize(
    ("curve", "pruned"),
    [
        ([3.0, 2.6, 2.2, 1.9, 1.6, 1.3], False),  # Behind, but catching up.
        ([1.5, 1.4, 1.3, 1.4, 1.5, 1.6], True),  # As far behind, and overfitting.
        ([0.9, 0.9, 0.9, 0.9, 0.9, 50.0], False),  # Its best step is what counts.
    ],
)
def test_a_slow_starter_is_given_hope(curve, pruned):
    study = study_of()
    for _ in range(4):
        running(study, 1, 6)
    trial = study.ask()
    for step, value in enumerate(curve, 1):
        trial.report(value, step)
    assert trial.should_prune() == pruned


def test_nan_after_a_good_value_is_pruned_at_once():
    trial = running(study_of(), 0.1, 1)
    trial.report(math.nan, 2)
    assert trial.should_prune()


@pytest.mark.parametrize("package", ["pytorch_lightning", "lightning.pytorch"])
def test_suggest_and_prune_in_ones_own_objective(package):
    pl = pytest.importorskip(package)

    class Line(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            return (self.layer(batch[0]) - 100).square().mean()

        def validation_step(self, batch):
            self.log("val_loss", self.training_step(batch))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1e-4)

    def objective(trial, monitor="val_loss"):
        knobs = regsearch.suggest(trial, {"l2": {"low": 1e-4, "high": 1e-2}})
        prune = regsearch.Prune(trial, monitor)
        loader = DataLoader(TensorDataset(torch.ones(8, 2)), 4)
        pl.Trainer(
            callbacks=[regsearch.Regularize(**knobs), prune],
            max_epochs=3,
            val_check_interval=1,
            accelerator="cpu",
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
        ).fit(Line(), loader, loader)
        return prune.best

    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=1, n_warmup_steps=3))
    study.optimize(objective, n_trials=1)
    study.pruner = optuna.pruners.NopPruner()
    study.optimize(objective, n_trials=1)
    pruned, complete = study.trials
    assert (pruned.state.name, list(pruned.intermediate_values)) == ("PRUNED", [1, 2, 3])
    assert list(complete.intermediate_values) == [1, 2, 3, 4, 5, 6]
    assert complete.value == min(complete.intermediate_values.values())
    with pytest.raises(regsearch.InputError, match="It logs: val_loss"):
        objective(study.ask(), "val/loss")
