"""Answers a worker's requests with stacks of `MLP`s."""

import math
import time
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from regsearch.data.dataset import Fold
from regsearch.data.store import open_dataset
from regsearch.results.checkpoint import unpack
from regsearch.results.predictor import plain_mlp, predict_plain
from regsearch.spec.arguments import module_settings
from regsearch.spec.build import with_params
from regsearch.stack.precision import compute_dtype
from regsearch.training.feed import Feed, PreparedFold, Rows
from regsearch.training.messages import (
    Channel,
    Ending,
    Job,
    Progress,
    Rescore,
    Score,
    Scored,
    Slot,
    Train,
    Verdict,
)
from regsearch.training.round_trip import check_predictions
from regsearch.training.scoring import scored_rows
from regsearch.training.stacked_fits import StackedFits


class StackRunner:
    def __init__(self, channel: Channel, job: Job, slot: Slot) -> None:
        assert job.dataset is not None
        self.channel, self.job = channel, job
        self.dataset = open_dataset(job.dataset)
        self.rows = Rows(self.dataset, torch.device(slot.device))
        self.prepared = lru_cache(maxsize=8)(self._prepare)
        self.round_trip_made = False

    def _prepare(self, method: str, bins: int, refit: bool) -> list[PreparedFold]:
        everything = Fold(self.dataset.development, np.empty(0, int))
        folds = (everything,) if refit else self.dataset.folds
        return [PreparedFold.fit(self.rows, fold, method, bins) for fold in folds]

    def _settings(self, params: dict[str, Any]) -> dict[str, Any]:
        return module_settings(self.job.spec, params) | {
            "in_features": self.rows.features,
            "out_features": self.dataset.out_features,
            "task": self.dataset.task,
            "numeric": self.rows.numeric,
        }

    def train(self, request: Train) -> None:
        started = time.monotonic()
        train = with_params(self.job.spec, request.fits[0].params).train
        assert train.max_epochs and train.batch_size
        settings = [self._settings(fit.params) for fit in request.fits]
        refit = request.refit_epochs is not None
        method = settings[0].get("input_scaling") or "standard"
        fits = StackedFits(
            self.job,
            request.fits,
            settings,
            Feed(
                self.prepared(method, settings[0]["bins"], refit),
                batch_size=train.batch_size,
                seed=request.seed,
            ),
            seed=request.seed,
            epochs=train.max_epochs,
            dtype=compute_dtype(train.trainer.get("precision"), settings[0], self.rows.device),
            clip=train.trainer.get("gradient_clip_val"),
        )
        patience = train.patience if isinstance(train.patience, int) and not refit else math.inf
        last = request.refit_epochs or train.max_epochs
        for epoch in range(1, last + 1):
            metrics = fits.run_epoch()
            late = request.seconds is not None and time.monotonic() - started > request.seconds
            endings: dict[int, Ending] = {}
            for key, seen in metrics.items():
                if not all(map(math.isfinite, seen.values())):
                    endings[key] = "diverged"
                elif epoch == last:
                    endings[key] = "finished"
                elif epoch - fits.best_step[key] >= patience:
                    endings[key] = "patience"
                elif late:
                    endings[key] = "timeout"
            at_rung = request.rungs is None or epoch in request.rungs
            waiting = at_rung and len(endings) < len(metrics)
            self.channel.send(Progress(epoch, metrics, waiting))
            if waiting:
                verdict = self.channel.receive()
                assert isinstance(verdict, Verdict)
                endings = dict.fromkeys(verdict.prune, "pruned") | endings  # type: ignore[assignment]
            for finished in fits.leave(endings):
                if finished.predictions is not None and not self.round_trip_made:
                    self.rescore(Rescore(finished.checkpoints, {}, finished.predictions))
                self.channel.send(finished)
            if len(endings) == len(metrics):
                return

    def rescore(self, request: Rescore) -> Scored:
        assert request.predictions is not None
        again = [
            predict_plain(plain_mlp(unpack(saved)), self.dataset.x[fold.validation])
            for saved, fold in zip(request.checkpoints, self.dataset.folds, strict=True)
        ]
        check_predictions(request.predictions, np.concatenate(again))
        self.round_trip_made = True
        return Scored(0)

    def score(self, request: Score) -> Scored:
        x = self.dataset.x[self.dataset.test]
        each = [predict_plain(plain_mlp(unpack(saved)), x) for saved in request.checkpoints]
        return scored_rows(request, each, self.dataset)
