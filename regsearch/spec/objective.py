"""Which metric a study follows, and which way is better."""

import re
from typing import Any, Literal

from regsearch.errors import did_you_mean
from regsearch.knobs import METRICS
from regsearch.spec.faults import Faults
from regsearch.spec.fields import fill, section
from regsearch.spec.study import Objective

_LOWER = "loss logloss nll error err mse rmse mae mape perplexity ppl wer cer brier ece"
_HIGHER = "acc accuracy auc auroc auprc f1 precision recall r2 iou miou dice map mcc bleu psnr ssim"


def direction_of(metric: str) -> Literal["minimize", "maximize"] | None:
    """The direction that the metric's name tells, if it tells one."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z\d])", " ", metric).lower()
    words = {form for word in re.findall(r"[a-z\d]+", spaced) for form in (word, word.rstrip("15"))}
    lower, higher = (not words.isdisjoint(names.split()) for names in (_LOWER, _HIGHER))
    if lower == higher or words & {"neg", "negative", "minus", "inverse", "gap"}:
        return None
    return "minimize" if lower else "maximize"


def parse_objective(raw: Any, faults: Faults, *, built_in: bool, task: str | None) -> Objective:
    key = ("objective",)
    given = section(raw, key, faults)
    objective = fill(Objective, given, key, faults)
    metric = objective.metric
    if built_in:
        names = METRICS[task] if task else [name for each in METRICS.values() for name in each]
        logged = [f"val_{name}" for name in ("loss", *names)]
        metric = f"val_{metric}" if f"val_{metric}" in logged else metric
        if metric not in logged:
            listed = f"{', '.join(logged)}{f' for {task}' if task else ''}"
            hint = did_you_mean(metric, logged) or did_you_mean(f"val_{metric}", logged)
            faults.add(key, f"the built-in modules log {listed}; got {metric!r}.{hint}")
    told = direction_of(metric)
    if "direction" in given:
        if built_in and told != objective.direction:
            faults.add((*key, "direction"), f"must be {told} for {metric}.")
        return Objective(metric=metric, direction=objective.direction)
    if told is None and not faults.has(*key):
        faults.add(
            key,
            f"the name {metric!r} doesn't tell which way is better. "
            f"Write {{metric: {metric}, direction: maximize}}, or minimize.",
        )
    return Objective(metric=metric, direction=told or "minimize")
