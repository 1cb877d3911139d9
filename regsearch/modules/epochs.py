"""What our modules do once an epoch: log their means, and keep their best weights."""

import math
from collections import defaultdict
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, distributed

from regsearch.errors import InputError
from regsearch.knobs import METRICS
from regsearch.stack.losses import dense_targets, plain_loss
from regsearch.stack.metrics import measure, predictions_of


def _from_all_ranks(trainer: Trainer, value: Any) -> list[Any]:
    if trainer.world_size == 1:
        return [value]
    values = [None] * trainer.world_size
    distributed.all_gather_object(values, value)
    return values


class EpochScores(Callback):
    """Steps only collect here, since one `self.log` costs about as much as a small step."""

    def __init__(self, task: str) -> None:
        self.task = task
        self.total: Tensor | float = 0.0
        self.rows = 0
        # By the number of the loader.
        self.outputs: dict[int, list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def add_training(self, loss: Tensor, rows: int) -> None:
        self.total = self.total + loss.detach().float() * rows
        self.rows += rows

    def add_scored(self, loader: int, output: Tensor, y: Tensor) -> None:
        self.outputs[loader].append((output.detach().cpu(), y.cpu()))

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._forget()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A tuner may just have run steps of its own.
        self._forget()

    def _forget(self) -> None:
        self.total, self.rows = 0.0, 0
        self.outputs.clear()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log_training(trainer, pl_module)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Validation comes before the end of its epoch, and its readers want both losses.
        self._log_training(trainer, pl_module)
        self._log_scores(trainer, pl_module, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log_scores(trainer, pl_module, "test")

    def _log_training(self, trainer: Trainer, module: LightningModule) -> None:
        totals, rows = zip(*_from_all_ranks(trainer, (float(self.total), self.rows)), strict=True)
        self.total, self.rows = 0.0, 0
        if sum(rows):
            module.log("train_loss", sum(totals) / sum(rows), prog_bar=True, sync_dist=True)

    def _log_scores(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        ranks = _from_all_ranks(trainer, dict(self.outputs))
        self.outputs.clear()
        for loader in sorted({loader for rank in ranks for loader in rank}):
            pairs = [pair for rank in ranks for pair in rank.get(loader, ())]
            output, y = (torch.cat(tensors) for tensors in zip(*pairs, strict=True))
            dense = y if self.task == "regression" else dense_targets(y, output.shape[1])
            loss = plain_loss(output[None].double(), dense[None], task=self.task)
            scores = {"loss": float(loss)}
            if output.isfinite().all():
                scores |= measure(METRICS[self.task], predictions_of(output, self.task), y)
            else:
                scores |= dict.fromkeys(METRICS[self.task], math.nan)
            suffix = f"/dataloader_idx_{loader}" if loader else ""
            for name, value in scores.items():
                module.log(f"{stage}_{name}{suffix}", value, name == "loss", sync_dist=True)


class BestEpoch(Callback):
    """Stops when `val_loss` stalls or diverges. However the fit ends, the best weights return."""

    def __init__(self, patience: int) -> None:
        self.patience = patience
        self.best, self.waited = math.inf, 0
        self.weights: dict[str, Tensor] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            self.best, self.waited, self.weights = math.inf, 0, {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.enable_validation:
            raise InputError("patience needs validation batches; this fit has none.")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking or trainer.state.fn != "fit":
            return
        if "val_loss" not in trainer.callback_metrics:
            raise InputError("patience needs `val_loss`, which this module didn't log.")
        loss = float(trainer.callback_metrics["val_loss"])
        if loss < self.best:
            self.best, self.waited = loss, 0
            self.weights = {k: t.to("cpu", copy=True) for k, t in pl_module.state_dict().items()}
        else:
            self.waited += 1
            trainer.should_stop |= self.waited >= self.patience or not math.isfinite(loss)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.weights:
            pl_module.load_state_dict(self.weights)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if trainer.state.fn == "fit":
            self.on_fit_end(trainer, pl_module)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "waited": self.waited, "weights": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best, self.waited = state_dict["best"], state_dict["waited"]
        self.weights = state_dict["weights"]
