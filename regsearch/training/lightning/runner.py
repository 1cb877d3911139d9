"""Answers a worker's requests with one Lightning Trainer a fit."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn
from torch.nn.parameter import is_lazy

from regsearch.modules.assembly import data_record, kind_in, load_weights, restore
from regsearch.modules.layers import Layers, is_ours
from regsearch.modules.prediction import predict_rows
from regsearch.modules.settings import is_plain
from regsearch.modules.weights import find_weights
from regsearch.results.checkpoint import pack, unpack
from regsearch.spec.build import with_params
from regsearch.stack.metrics import weight_metrics
from regsearch.training.lightning.description import describe
from regsearch.training.lightning.scoring import totals_on_test
from regsearch.training.lightning.watcher import Course, Diverged, Watcher
from regsearch.training.lightning.workbench import Rig, Workbench
from regsearch.training.messages import (
    Channel,
    Description,
    Ending,
    Finished,
    Job,
    Score,
    Scored,
    Slot,
    Train,
)
from regsearch.training.scoring import scored_rows


class LightningRunner:
    def __init__(self, channel: Channel, job: Job, slot: Slot) -> None:
        self.channel, self.job, self.slot = channel, job, slot
        self.bench = Workbench(job, slot)

    def describe(self) -> Description:
        description = describe(self.bench)
        self.bench.sweep()
        return description

    def train(self, request: Train) -> None:
        self.channel.send(self._fit(request))
        self.bench.sweep()

    def _fit(self, request: Train) -> Finished:
        (fit,) = request.fits
        with self.bench.rig(
            fit.params,
            Watcher,
            [self.channel, self.slot, with_params(self.job.spec, fit.params), request],
            weights_seed=fit.seed,
            order_seed=request.seed,
            refit=request.refit_epochs is not None,
        ) as (rig, watcher):
            ending = self._run(rig, watcher, request.resume)
        course = watcher.course
        if ending in ("pruned", "diverged") or self.slot.rank:
            return Finished(fit.key, ending, course.epochs, course.best_step)
        return self._hand_in(request, ending, rig, course)

    def _run(self, rig: Rig, watcher: Watcher, resume: bytes | None) -> Ending:
        snapshot = None
        if resume is not None:
            snapshot = Path(rig.trainer.default_root_dir, "resume.ckpt")
            snapshot.write_bytes(resume)
        try:
            rig.trainer.fit(
                rig.module, datamodule=rig.datamodule, ckpt_path=snapshot, weights_only=False
            )
        except Diverged:
            return "diverged"
        except (RuntimeError, ValueError):
            # Some losses and metrics refuse NaN before we get to see it.
            if self.slot.world_size > 1 or not _has_nan(rig.module):
                raise
            return "diverged"
        assert watcher.ending is not None
        return watcher.ending

    def _hand_in(self, request: Train, ending: Ending, rig: Rig, course: Course) -> Finished:
        (fit,), module, rows = request.fits, rig.module, self.bench.rows
        load_weights(module, course.best_weights)
        record = data_record(rig.shape, rig.scaler)
        predictions = None
        if rows and is_ours(module) and request.refit_epochs is None:
            x = rows.dataset.x[rows.dataset.folds[0].validation]
            module.float().to(self.slot.device).eval()
            predictions = predict_rows(module, {"regsearch": record}, x)
        checkpoint = pack(
            course.best_weights,
            kind=kind_in(self.job.spec, module),
            hparams=_plain_hparams(module),
            params=fit.params,
            schema=self.job.schema,
            extra=record,
        )
        layers = Layers(module)
        weights = [w.tensor for w in find_weights(layers) if w.role == "weight"]
        return Finished(
            fit.key,
            ending,
            course.epochs,
            course.best_step,
            (checkpoint,),
            predictions,
            weight_metrics(weight for weight in weights if not is_lazy(weight)),
            _input_norms(layers, rows.shape.inputs) if rows else None,
        )

    def score(self, request: Score) -> Scored:
        rows, predictions, totals = self.bench.rows, [], []
        for saved in map(unpack, request.checkpoints):
            if rows and saved["regsearch"]["kind"] != "other":
                module = restore(self.job.spec, saved).to(self.slot.device)
                predictions.append(predict_rows(module, saved, rows.dataset.x[rows.dataset.test]))
            else:
                totals.append(
                    totals_on_test(self.bench, saved["regsearch"]["params"], saved["state_dict"])
                )
            self.bench.sweep()
        if rows and predictions:
            return scored_rows(request, predictions, rows.dataset)
        means = {
            name: float(np.average([each[name] for each in totals], weights=request.weights))
            for name in set(totals[0]).intersection(*totals)
        }
        return Scored(request.key, totals=means)


def _has_nan(module: nn.Module) -> bool:
    return any(not is_lazy(p) and not p.isfinite().all() for p in module.parameters())


def _plain_hparams(module: Any) -> Mapping[str, Any]:
    hparams = module.hparams if isinstance(module.hparams, Mapping) else vars(module.hparams)
    return {name: value for name, value in hparams.items() if is_plain(value)}


def _input_norms(layers: Layers, inputs: tuple[int, ...]) -> np.ndarray | None:
    """Known where the first layer is a dense one with a weight for each feature."""
    first = next(iter(layers.weighted().values()), None)
    if not isinstance(first, nn.Linear) or (first.in_features,) != inputs:
        return None
    return first.weight.detach().float().norm(dim=0).cpu().numpy()
