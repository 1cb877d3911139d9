"""What the curves say about over- and underfitting, and which ranges were too narrow."""

import math
from typing import Any

from regsearch.knobs import ARGUMENTS, BUILT_IN, KNOBS
from regsearch.report.wording import in_effect, listed, percent, printable, value_text
from regsearch.results.summary import Candidate, Summary
from regsearch.spec.space import Choice, Fixed, Range, leaves, parse_space

# Fewer validations than this show no trend.
SHORTEST_CURVE = 5
# A score that ends this much worse than its best has turned; less is an epoch's own jitter.
TURNED = 0.05
# A score that gained this much over its last fifth was still improving.
IMPROVING = 0.01
# The share of a range, at each end, that counts as its edge.
EDGE = 0.05


def fit_lines(summary: Summary) -> list[str]:
    """Training loss is measured with dropout and augmentation on, and maybe in other units, so
    only its trend is used, and overfitting is judged on the baseline where there is one."""
    best, baseline = summary.best, summary.baseline
    if best is None:
        return []
    lines = []
    judged = baseline or best
    unregularized = "Without regularization" if summary.kind in BUILT_IN else "As it came,"
    subject = f"{unregularized} the model" if baseline else "The best trial"
    metric = printable(_judged_metric(summary, judged))
    costs = _costs(summary, judged)
    if len(costs) >= SHORTEST_CURVE:
        lowest = min(costs, key=costs.__getitem__)
        turn = _turn(costs)
        if turn > TURNED and _training_went_on(judged, lowest):
            lines.append(
                f"{subject} overfits: {metric} is best at {step_name(summary)} {lowest}, "
                f"then gets {percent(turn)} worse."
            )
        elif turn > TURNED:
            lines.append(
                f"{subject} trains unsteadily: its training loss and {metric} both get worse "
                f"after {step_name(summary)} {lowest}. A lower learning rate may help."
            )
        elif not _still_improving(summary, judged):
            lines.append(f"{subject} shows little overfitting: {metric} ends near its best.")
    if _still_improving(summary, best):
        if summary.kind not in BUILT_IN:
            lines.append(
                "The winner was still improving when training ended. Unless its learning rate "
                "anneals, it underfits: raise train.max_epochs."
            )
        elif _schedule(summary, best) == "constant":
            lines.append(
                "The winner underfits: it was still improving at its last epoch. "
                "Raise train.max_epochs."
            )
    return lines


def step_name(summary: Summary) -> str:
    """A user's module may validate more or less often than once an epoch."""
    return "epoch" if summary.kind in BUILT_IN else "validation"


def _schedule(summary: Summary, candidate: Candidate) -> str:
    given = candidate.params.get("model.schedule") or summary.arguments.get("schedule")
    return str(given or ARGUMENTS["schedule"].default)


def _judged_metric(summary: Summary, candidate: Candidate) -> str:
    """Accuracy stays flat while a model grows overconfident; the loss shows it."""
    return "val_loss" if "val_loss" in candidate.curves else summary.objective.metric


def _costs(summary: Summary, candidate: Candidate) -> dict[int, float]:
    """By step, with lower better."""
    metric, objective = _judged_metric(summary, candidate), summary.objective
    sign = -1 if metric == objective.metric and objective.direction == "maximize" else 1
    curve = enumerate(candidate.curves.get(metric, []), 1)
    return {step: sign * value for step, value in curve if value is not None}


def _turn(costs: dict[int, float]) -> float:
    """How much worse than its best the curve ends. One bad step at the end doesn't count."""
    values = list(costs.values())
    lowest = min(values)
    return (sorted(values[-3:])[1] - lowest) / abs(lowest) if lowest else 0


def _training_went_on(candidate: Candidate, step: int) -> bool:
    later = [
        loss for loss in candidate.curves.get("train_loss", [])[step - 1 :] if loss is not None
    ]
    return len(later) < 2 or min(later[-3:]) <= later[0]


def _still_improving(summary: Summary, candidate: Candidate) -> bool:
    values = list(_costs(summary, candidate).values())
    if len(values) < 2 or min(values[-1 - len(values) // 25 :]) > min(values):
        return False
    earlier = min(values[: -max(1, len(values) // 5)])
    return earlier - min(values) > IMPROVING * abs(earlier)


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
