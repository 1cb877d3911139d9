"""Pruning for people who keep their own Optuna objective."""

import math
from typing import Any

import optuna
from pytorch_lightning import Callback

from regsearch.errors import InputError, did_you_mean


class Prune(Callback):
    """Reports each validation to a trial, as steps 1, 2, ..., and raises `TrialPruned` if it must.

    Under DDP, rank 0 talks to Optuna and all ranks stop together.
    """

    def __init__(self, trial: optuna.Trial, monitor: str = "val_loss") -> None:
        self.trial, self.monitor = trial, monitor
        self.step = 0
        # The best value reported, for the objective to return.
        self.best = math.nan

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.sanity_checking or trainer.state.fn != "fit":
            return
        logged = trainer.callback_metrics
        if self.monitor not in logged:
            raise InputError(
                f"The module never logs {self.monitor!r}.{did_you_mean(self.monitor, logged)} "
                f"It logs: {', '.join(logged) or 'nothing'}."
            )
        own = logged[self.monitor].detach().to(pl_module.device, copy=True)
        value = float(trainer.strategy.reduce(own, reduce_op="mean"))
        self.step += 1
        stop = not math.isfinite(value)
        if trainer.is_global_zero:
            better = min if self.trial.study.direction.name == "MINIMIZE" else max
            self.best = value if math.isnan(self.best) else better(self.best, value)
            self.trial.report(value, self.step)
            stop = stop or self.trial.should_prune()
        if trainer.strategy.broadcast(stop):
            raise optuna.TrialPruned(f"Pruned at validation {self.step}.")
