"""What the curves say about over- and underfitting, and which ranges were too narrow."""

import math
from dataclasses import dataclass
from statistics import median, median_low
from typing import Any

from regsearch.knobs import ARGUMENTS, BUILT_IN, KNOBS
from regsearch.report.wording import (
    change,
    in_effect,
    listed,
    number,
    printable,
    settings_text,
    value_text,
)
from regsearch.results.summary import Candidate, Summary, is_positive_loss
from regsearch.spec.space import Choice, Fixed, Range, leaves, parse_space
from regsearch.spec.study import Objective

# Fewer validations than this show no trend.
SHORTEST_CURVE = 5
# A score that ends this much worse than its best has turned; less is an epoch's own jitter.
TURNED = 0.05
# A score that gained this much over its last fifth was still improving.
IMPROVING = 0.01
# The share of a range, at each end, that counts as its edge.
EDGE = 0.05


@dataclass(frozen=True)
class _Curve:
    objective: Objective
    # By step, with lower better.
    costs: dict[int, float]

    @classmethod
    def of(cls, summary: Summary, candidate: Candidate) -> "_Curve":
        """Accuracy stays flat while a model grows overconfident; the loss shows it."""
        objective = summary.objective
        if "val_loss" in candidate.curves and objective.metric != "val_loss":
            objective = Objective()
        values = enumerate(candidate.curves.get(objective.metric, []), 1)
        return cls(objective, {step: objective.cost(v) for step, v in values if v is not None})

    @property
    def best_step(self) -> int:
        return min(self.costs, key=self.costs.__getitem__)

    @property
    def lowest(self) -> float:
        return self.costs[self.best_step]

    @property
    def is_loss(self) -> bool:
        return is_positive_loss(self.objective, self.costs.values())

    @property
    def scale(self) -> float:
        """What a change is a share of. A score's best may be zero, or nearly."""
        typical = 0 if self.is_loss else median(map(abs, self.costs.values()))
        return max(abs(self.lowest), typical)

    @property
    def ending(self) -> list[float]:
        """The last three costs, less any up to the best."""
        best = self.best_step
        return [cost for step, cost in self.costs.items() if step > best][-3:]

    @property
    def end(self) -> float:
        """Where it ends. One bad step doesn't count, nor bad ones that it recovers from."""
        ending = self.ending
        return min(median_low(ending), ending[-1]) if len(ending) > 1 else self.lowest

    @property
    def has_turned(self) -> bool:
        """Every noisy curve ends above its one luckiest step, so the median of three is used."""
        values = list(self.costs.values())
        level = min(map(median, zip(values, values[1:], values[2:], strict=False)))
        return self.end - level > TURNED * max(abs(level), self.scale)

    @property
    def ends_well(self) -> bool:
        return all(cost - self.lowest <= TURNED * self.scale for cost in self.ending[-1:])

    @property
    def still_improving(self) -> bool:
        values = list(self.costs.values())
        if len(values) < 2 or not self.ends_well:
            return False
        late = values.index(self.lowest) >= len(values) - 1 - len(values) // 25
        earlier = min(values[: -max(1, len(values) // 5)])
        return late and earlier - self.lowest > IMPROVING * max(abs(earlier), self.scale)


def fit_lines(summary: Summary) -> list[str]:
    if summary.best is None:
        return []
    return [*_overfitting(summary, summary.best), *_underfitting(summary, summary.best)]


def _overfitting(summary: Summary, best: Candidate) -> list[str]:
    """Training loss is measured with dropout and augmentation on, and maybe in other units, so
    only its trend is used, and overfitting is judged on the baseline where there is one."""
    judged, subject = summary.baseline or best, "The winner"
    if summary.baseline and summary.kind in BUILT_IN:
        subject = "Without regularization the model"
    elif summary.baseline:
        tuned = settings_text(judged.params, summary)
        subject = "The baseline" if tuned else "As it came, the model"
    curve = _Curve.of(summary, judged)
    if len(curve.costs) < SHORTEST_CURVE or curve.still_improving:
        return []
    metric, step = printable(curve.objective.metric), f"{step_name(summary)} {curve.best_step}"
    if curve.ends_well:
        return [f"{subject} shows little overfitting: {metric} ends near its best."]
    if not curve.has_turned:
        return []
    if curve.is_loss:
        then = f"gets {change(1 - curve.end / curve.lowest, share=True)}"
    else:
        start, end = (number(curve.objective.cost(cost)) for cost in (curve.lowest, curve.end))
        then = f"goes from {start} to {end}"
    training = judged.curves.get("train_loss", [])[curve.best_step - 1 :]
    later = [loss for loss in training if loss is not None]
    if len(later) < 2:
        return [f"{subject} has its best {metric} at {step}; it then {then}."]
    if min(later[1:][-3:]) <= later[0]:
        return [f"{subject} overfits: {metric} is best at {step}, then {then}."]
    return [
        f"{subject} trains unsteadily: its training loss and {metric} both get worse "
        f"after {step}. A lower learning rate may help."
    ]


def _underfitting(summary: Summary, best: Candidate) -> list[str]:
    curve = _Curve.of(summary, best)
    if not curve.still_improving or best.ending == "patience":
        return []
    improving = f"{printable(curve.objective.metric)} was still improving"
    if best.ending == "timeout":
        return [f"The winner's {improving} when budget.timeout cut its training short."]
    if best.ending is None and summary.timed_out:
        return []
    if summary.kind not in BUILT_IN:
        return [
            f"The winner's {improving} when training ended. Unless its learning rate "
            "anneals, it underfits: train it for longer."
        ]
    given = best.params.get("model.schedule") or summary.arguments.get("schedule")
    if (given or ARGUMENTS["schedule"].default) != "constant":
        return []
    return [f"The winner underfits: its {improving} at the end. Raise train.max_epochs."]


def step_name(summary: Summary) -> str:
    """A user's module may validate more or less often than once an epoch."""
    return "epoch" if summary.kind in BUILT_IN and summary.validates_each_epoch else "validation"


def edge_lines(summary: Summary) -> list[str]:
    if summary.best is None or summary.best.trial is None:
        return []
    dimensions = leaves(parse_space(summary.space))
    edges = [
        f"{printable(name)}={value_text(value)} ({side})"
        for name, value in in_effect(summary.best.params, summary.kind).items()
        if name in dimensions and (side := _edge(name, value, dimensions[name]))
    ]
    if not edges:
        return []
    return [f"At the edge of the range searched, so a wider one may do better: {listed(edges)}."]


def _edge(name: str, value: Any, dimension: Fixed | Choice | Range) -> str | None:
    span = as_range(dimension)
    if span is None or not _is_number(value) or not span.low <= value <= span.high:
        return None
    scale = math.log if span.log else float
    place = (scale(value) - scale(span.low)) / (scale(span.high) - scale(span.low))
    margin = EDGE if isinstance(dimension, Range) else 0
    # Where off was tried too, there is nothing to find beyond the weak end.
    weak = ("top" if name == "max_norm" else "bottom") if name in KNOBS and span.optional else None
    if place <= margin and weak != "bottom" and not _is_floor(name, span):
        return "bottom"
    if place >= 1 - margin and weak != "top" and not _is_ceiling(name, span):
        return "top"
    return None


def as_range(dimension: Fixed | Choice | Range) -> Range | None:
    """A list of three or more numbers is a range too, on a log scale if it spans decades."""
    if not isinstance(dimension, Choice):
        return dimension if isinstance(dimension, Range) else None
    values = [value for value in dimension.values if value is not None]
    if len(values) < 3 or not all(map(_is_number, values)):
        return None
    low, high = min(values), max(values)
    return Range(
        low,
        high,
        log=low > 0 and high >= 30 * low,
        integer=all(isinstance(value, int) for value in values),
        optional=None in dimension.values,
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_floor(name: str, span: Range) -> bool:
    rule = KNOBS.get(name)
    if rule:
        return span.low <= rule.least
    return span.low == 0 or (span.integer and span.low == 1)


def _is_ceiling(name: str, span: Range) -> bool:
    rule = KNOBS.get(name)
    if name == "flip":
        return span.high >= 0.5
    if rule:
        return span.high >= 0.95 * rule.below
    return span.high == 1 and not span.log
