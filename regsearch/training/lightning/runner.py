"""Answers a worker's requests with one Lightning Trainer a fit."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn
from torch.nn.parameter import is_lazy

from regsearch.modules.assembly import kind_in
from regsearch.modules.layers import Layers, is_ours
from regsearch.modules.patching import is_named
from regsearch.modules.prediction import predict_rows
from regsearch.modules.restoring import data_record, restore
from regsearch.modules.settings import is_plain
from regsearch.modules.state import State
from regsearch.modules.weights import find_weights
from regsearch.results.checkpoint import pack, unpack
from regsearch.spec.build import with_params
from regsearch.stack.metrics import weight_metrics
from regsearch.tracing.flow import Flow
from regsearch.training.lightning.description import describe
from regsearch.training.lightning.guess import losses_of
from regsearch.training.lightning.ranks import gather
from regsearch.training.lightning.round_trip import RoundTrip
from regsearch.training.lightning.scoring import score
from regsearch.training.lightning.tally import require
from regsearch.training.lightning.watcher import Course, Diverged, Watcher
from regsearch.training.lightning.workbench import Rig, Workbench
from regsearch.training.messages import (
    Channel,
    Description,
    Ending,
    Finished,
    Fit,
    Job,
    Progress,
    Rescore,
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
        self.round_trip = RoundTrip(self.bench)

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
            watcher.meet(rig.module)
            ending = self._run(rig, watcher, request.resume)
        course = watcher.course
        if ending in ("pruned", "diverged"):
            return Finished(fit.key, ending, course.epochs, course.best_step)
        state = State(course.best_weights, **course.best_rest)
        if ending == "finished" and _averages_at_the_end(rig.trainer):
            state = watcher.state_of(rig.module.eval())
            self._score_as_last_step(fit, self._on_every_rank(self._pack(fit, rig, state)), course)
        if request.refit_epochs is None and self.round_trip.is_due(fit.params):
            saved = self._on_every_rank(self._pack(fit, rig, state))
            self.round_trip.check(saved, course.curve[course.best_step - 1])
        if self.slot.rank:
            return Finished(fit.key, ending, course.epochs, course.best_step)
        return self._hand_in(request, ending, rig, course, state)

    def _on_every_rank(self, checkpoint: bytes) -> dict[str, Any]:
        return unpack(gather(checkpoint, self.slot)[0])

    def _score_as_last_step(self, fit: Fit, saved: Mapping[str, Any], course: Course) -> None:
        totals = score(self.bench, saved, test=False).totals
        require(self.job.spec.objective.metric, totals)
        course.curve.append(totals)
        course.best_step = len(course.curve)
        self.channel.send(Progress(course.best_step, {fit.key: totals}))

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

    def _pack(self, fit: Fit, rig: Rig, state: State) -> bytes:
        flows = [getattr(each, "flow", None) for each in rig.trainer.callbacks]
        found = {
            "seed": fit.seed,
            **state.rest,
            "spared": [name for flow in flows if isinstance(flow, Flow) for name in flow.untouched],
            "forward_differs": self.round_trip.forward_differs,
        }
        return pack(
            state.weights,
            kind=kind_in(self.job.spec, rig.module),
            hparams=_plain_hparams(rig.module),
            params=fit.params,
            schema=self.job.schema,
            extra=data_record(rig.shape, rig.scaler) | found,
        )

    def _hand_in(
        self, request: Train, ending: Ending, rig: Rig, course: Course, state: State
    ) -> Finished:
        (fit,), module, rows = request.fits, rig.module, self.bench.rows
        module.eval()
        state.load_into(module)
        predictions = None
        if rows and is_ours(module) and request.refit_epochs is None:
            x = rows.dataset.x[rows.dataset.folds[0].validation]
            module.float().to(self.slot.device)
            predictions = predict_rows(module, {"regsearch": data_record(rig.shape, rig.scaler)}, x)
        layers = Layers(module)
        weights = [w.tensor for w in find_weights(layers) if w.role == "weight"]
        return Finished(
            fit.key,
            ending,
            course.epochs,
            course.best_step,
            (self._pack(fit, rig, state),),
            predictions,
            weight_metrics(weight for weight in weights if not is_lazy(weight)),
            _input_norms(layers, rows.shape.inputs) if rows else None,
        )

    def rescore(self, request: Rescore) -> Scored:
        notes = self.round_trip.check(unpack(request.checkpoints[0]), request.metrics)
        self.bench.sweep()
        return Scored(0, notes=tuple(notes))

    def score(self, request: Score) -> Scored:
        rows, checkpoints = self.bench.rows, list(map(unpack, request.checkpoints))
        if rows and checkpoints[0]["regsearch"]["kind"] != "other":
            scored = scored_rows(request, list(map(self._predict_test, checkpoints)), rows.dataset)
        else:
            # Only predictions can be averaged, so there is no ensemble here.
            (saved,) = checkpoints
            scores = score(self.bench, saved, test=True)
            require(self.job.spec.objective.metric, scores.totals)
            losses = scores.losses
            if rows and not losses:
                with suppress(Exception):
                    y = rows.dataset.y[rows.dataset.test]
                    losses = losses_of(self._predict_test(saved), y, rows.dataset.task)
            guess = losses.pooled() if losses else None
            scored = Scored(request.key, totals=scores.totals, against_guess=guess)
        self.bench.sweep()
        return scored

    def _predict_test(self, saved: Mapping[str, Any]) -> np.ndarray:
        assert self.bench.rows is not None
        module, dataset = restore(self.job.spec, saved), self.bench.rows.dataset
        return predict_rows(module.to(self.slot.device), saved, dataset.x[dataset.test])


def _averages_at_the_end(trainer: Any) -> bool:
    """Lightning's SWA puts its average into the module only after the last validation."""
    return any(is_named(each, "StochasticWeightAveraging") for each in trainer.callbacks)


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
