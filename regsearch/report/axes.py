"""Plotly axes as plain JSON: importing plotly.graph_objects takes longer than a whole report."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from typing import Any

from regsearch.report.wording import number, printable

Json = dict[str, Any]


def label(text: str, longest: int = 60) -> str:
    """Plotly reads some HTML in its labels, links included. A label must stay out of a
    `hovertemplate` too, where `%{...}` has a meaning."""
    text = printable(text)
    return escape(text if len(text) <= longest else f"{text[: longest - 1]}…", quote=False)


def short(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.6g}")


def axis(title: str = "", **settings: Any) -> Json:
    return {"title": {"text": label(title)}} | settings


def number_axis(low: float, high: float, *, log: bool, title: str = "") -> Json:
    if not log:
        margin = (high - low) * 0.05
        return axis(title, range=[low - margin, high + margin], nticks=6)
    start, end = math.log10(low), math.log10(high)
    margin, decades = (end - start) * 0.05, end - start
    steps = (1,) if decades > 2.5 else (1, 3) if decades > 1.4 else (1, 2, 5)
    powers = range(math.floor(start), math.ceil(end) + 1, math.ceil(decades / 5))
    ticks = [float(f"{step}e{power}") for power in powers for step in steps]
    ticks = [tick for tick in ticks if start - margin <= math.log10(tick) <= end + margin]
    if len(ticks) < 2:
        ticks = [low, high]
    tiny = min(ticks) < 1e-3
    return axis(
        title,
        type="log",
        range=[start - margin, end + margin],
        tickvals=ticks,
        ticktext=[
            f"{t:.0e}".replace("e-0", "e-") if tiny and t < 0.01 else number(t) for t in ticks
        ],
    )


@dataclass(frozen=True)
class Window:
    """The scores that a plot shows. Worse ones are drawn at its edge, so that a few wild trials
    don't flatten the rest."""

    best: float
    worst: float

    @classmethod
    def around(cls, scores: Iterable[float], *, maximize: bool, keep: Iterable[float]) -> "Window":
        sign = -1 if maximize else 1
        costs = sorted(sign * score for score in scores)
        best, middle = costs[0], costs[(len(costs) - 1) // 2]
        # Accuracy on few rows ties often.
        middle = next((cost for cost in costs if cost >= middle and cost > best), best)
        reach = best + 4 * (middle - best)
        kept = [sign * score for score in keep]
        best, worst = min([best, *kept]), max([*(cost for cost in costs if cost <= reach), *kept])
        if worst == best:
            worst += abs(best) * 0.05 or 1
        return cls(sign * best, sign * worst)

    @property
    def edge(self) -> float:
        return self.worst + (self.worst - self.best) * 0.08

    def holds(self, score: float) -> bool:
        return (score - self.worst) * (self.worst - self.best) <= 0

    def axis(self, title: str) -> Json:
        margin = (self.worst - self.best) * 0.06
        return axis(title, range=sorted([self.best - margin, self.edge + margin]), nticks=6)
