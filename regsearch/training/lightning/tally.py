"""What a module logs, as one number for each metric and validation."""

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from regsearch.errors import InputError, did_you_mean

LOSS = "train_loss"


def scalars(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {
        name: float(value)
        for name, value in metrics.items()
        if isinstance(value, Real) or (isinstance(value, Tensor) and value.numel() == 1)
    }


def logged_so_far(trainer: Any) -> dict[str, float]:
    """By `self.log` or, since the last call, straight to the logger."""
    return trainer.logger.take() | scalars(trainer.callback_metrics)


def without_forks(metrics: Mapping[str, float], objective: str) -> dict[str, float]:
    """Lightning adds two more names for a metric that is logged both by step and by epoch."""
    forks = {f"{name}_{level}" for name in metrics for level in ("step", "epoch")} - {objective}
    return {name: value for name, value in metrics.items() if name not in forks}


def loader_in(metric: str) -> int | None:
    """The number that Lightning adds to a metric's name where there are several loaders."""
    return int(found[1]) if (found := re.search(r"/dataloader_idx_(\d+)$", metric)) else None


def require(metric: str, logged: Mapping[str, float]) -> None:
    if metric not in logged:
        raise InputError(
            f"The objective {metric} was never logged. The module logged: "
            f"{', '.join(sorted(logged)) or 'nothing'}.{did_you_mean(metric, logged)} "
            "Name one as the study's `objective`, or log it in validation_step."
        )


class Tally:
    """Means of training steps' values. They stay on the device until `settle` reads them."""

    def __init__(self) -> None:
        self.losses: list[Tensor] = []
        self.logged: dict[str, list[Tensor]] = {}
        self.loss_sum, self.loss_count = 0.0, 0
        self.sums: dict[str, tuple[float, int]] = {}

    def add_step(self, trainer: Any) -> None:
        # `callback_metrics` would mix in what is left of the last validation.
        for name, value in trainer._results.metrics(on_step=True)["callback"].items():
            self.logged.setdefault(name, []).append(value)

    def settle(self, trainer: Any) -> bool:
        """Says whether the losses since the last call were finite."""
        for name, values in self.logged.items():
            total, count = self.sums.get(name, (0.0, 0))
            self.sums[name] = total + float(torch.stack(values).double().sum()), count + len(values)
        losses = torch.stack(self.losses).flatten().tolist() if self.losses else []
        self.logged, self.losses = {}, []
        finite = [loss for loss in losses if math.isfinite(loss)]
        # Lightning has divided each loss by the number of batches that it accumulates.
        self.loss_sum += sum(finite) * trainer.accumulate_grad_batches
        self.loss_count += len(finite)
        # Under fp16 an overflow now and then is expected, and its step is skipped.
        forgiving = getattr(trainer.precision_plugin, "scaler", None) is not None
        return len(finite) == len(losses) or (forgiving and bool(finite))

    def take(self, trainer: Any, *, epoch_ended: bool, objective: str) -> dict[str, float]:
        """Everything logged since the last call. `settle` comes first."""
        found = logged_so_far(trainer)
        for name, (total, count) in self.sums.items():
            # At an epoch's end, Lightning's own value is exact where it keeps one.
            if not (epoch_ended and f"{name}_epoch" in found):
                found[name] = total / count
        if self.loss_count:
            found.setdefault(LOSS, self.loss_sum / self.loss_count)
        self.sums, self.loss_sum, self.loss_count = {}, 0.0, 0
        return without_forks(found, objective)
