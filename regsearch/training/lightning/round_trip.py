"""A Lightning fit's checkpoint, loaded as users will load it, against what the fit reported."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import torch

from regsearch.modules.prediction import predict_rows
from regsearch.modules.restoring import restore
from regsearch.training.lightning.guess import losses_of
from regsearch.training.lightning.scoring import Scores, score
from regsearch.training.lightning.workbench import Workbench
from regsearch.training.round_trip import check_score

_UNCHECKED = "The saved model's score wasn't checked"


class RoundTrip:
    def __init__(self, bench: Workbench) -> None:
        self.bench = bench
        self.checked: set[str] = set()
        # Whether `forward`, which `predict` calls, is seen to give other outputs than were scored.
        self.forward_differs = False

    @staticmethod
    def _structure(params: Mapping[str, Any]) -> str:
        return repr(sorted((k, v) for k, v in params.items() if isinstance(v, str | bool)))

    def is_due(self, params: Mapping[str, Any]) -> bool:
        """For the first fit, and the first with each norm or other choice of a kind of layer."""
        return self._structure(params) not in self.checked

    def check(self, saved: Mapping[str, Any], reported: Mapping[str, float]) -> list[str]:
        """Raises `InputError` if the scores differ. Returns notes on what couldn't be shown."""
        params, spec = saved["regsearch"]["params"], self.bench.job.spec
        scores = cache(lambda seed: score(self.bench, saved, test=False, seed=seed))
        try:
            first = scores(0)
        except (MemoryError, OSError):
            raise
        except Exception as error:
            self.checked.add(self._structure(params))
            return [f"{_UNCHECKED}: its validation loop fails outside a fit. {error}"]
        # The objective may be one that is logged only in training.
        names = [name for name in (spec.objective.metric, *first.totals) if name in first.totals]
        if not (names := [name for name in names if name in reported]):
            return [f"{_UNCHECKED}: its validation loop logs none of the fit's metrics."]
        name = str(getattr(spec.model.class_path, "__name__", spec.model.class_path))
        check_score(names[0], reported[names[0]], lambda seed: scores(seed).totals, name)
        self.checked.add(self._structure(params))
        if first.needs_trainer:
            return [
                "The saved model reproduces its score, but only once its `setup` has run in a "
                f"Trainer. Without that: {first.needs_trainer}"
            ]
        if saved["regsearch"]["kind"] == "other" and self.bench.slot.world_size == 1:
            self.forward_differs |= self._forward_differs(saved, first)
        return []

    def _forward_differs(self, saved: Mapping[str, Any], scores: Scores) -> bool:
        if not (self.bench.rows and scores.losses):
            return False
        dataset = self.bench.rows.dataset
        rows = dataset.folds[0].validation
        try:
            predictions = predict_rows(restore(self.bench.job.spec, saved), saved, dataset.x[rows])
        except Exception:
            return False  # `predict` will say so itself.
        if not (predicted := losses_of(predictions, dataset.y[rows], dataset.task)):
            return False
        # Each as a share of a constant guess's loss, since the step may work in other units.
        by_forward, by_step = predicted.ratio, scores.losses.ratio
        ours, theirs = predicted.guess, scores.losses.guess
        if theirs.shape == ours.shape and torch.allclose(theirs, ours, rtol=1e-3, atol=1e-6):
            return by_forward > 1.1 * by_step + 0.02
        return by_forward > max(1.5, 2 * by_step)
