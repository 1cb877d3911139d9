"""What the penalties do to the weights: each input's path, and loss against sparsity."""

import math
from collections.abc import Sequence
from statistics import median

from regsearch.report.axes import Json, axis, label, number_axis, short
from regsearch.report.parts import GREY, PALETTE, Chart, Key, Section
from regsearch.report.scores import Scatter
from regsearch.report.wording import printable
from regsearch.results.records import TrialRecord
from regsearch.results.summary import Summary

FEWEST_POINTS, MOST_POINTS, MOST_COLUMNS = 3, 12, 40


def paths_section(trials: Sequence[TrialRecord]) -> Section | None:
    complete = [trial for trial in trials if trial.state == "complete" and trial.input_norms]
    charts = [chart for knob in ("l1", "l2", "l0") if (chart := _paths(knob, complete))]
    note = (
        "The norm of each input column's first-layer weights as the penalty grows: the median "
        "over complete trials of about the same strength. Their other knobs differ, so read the "
        "trend and not each bend."
    )
    return Section("paths", "Weight paths", note, charts=charts) if charts else None


def _bins(knob: str, trials: Sequence[TrialRecord]) -> list[list[TrialRecord]]:
    """Trials of about the same strength, weakest first."""
    by_strength: dict[float, list[TrialRecord]] = {}
    for trial in trials:
        if trial.params.get(knob):
            by_strength.setdefault(math.log(trial.params[knob]), []).append(trial)
    strengths = sorted(by_strength)
    if len(strengths) <= MOST_POINTS:
        return [by_strength[strength] for strength in strengths]
    width = (strengths[-1] - strengths[0]) / (MOST_POINTS - 1)
    bins: dict[int, list[TrialRecord]] = {}
    for strength in strengths:
        bins.setdefault(round((strength - strengths[0]) / width), []).extend(by_strength[strength])
    return list(bins.values())


def _paths(knob: str, trials: Sequence[TrialRecord]) -> Chart | None:
    bins = _bins(knob, trials)
    if len(bins) < FEWEST_POINTS:
        return None
    x = [median(trial.params[knob] for trial in group) for group in bins]
    paths: dict[str, list[float | None]] = {}
    for place, group in enumerate(bins):
        norms: dict[str, list[float]] = {}
        for trial in group:
            for column, norm in trial.input_norms.items():
                norms.setdefault(column, []).append(norm)
        for column, values in norms.items():
            paths.setdefault(column, [None] * len(bins))[place] = short(median(values))
    ranked = sorted(paths, key=lambda column: -sum(norm or 0 for norm in paths[column]))
    colours = dict(zip(ranked, PALETTE, strict=False))
    traces: list[Json] = [
        {
            "x": x,
            "y": paths[column],
            "text": label(column),
            "hoverinfo": "text",
            "mode": "lines",
            "connectgaps": True,
            "opacity": 1 if column in colours else 0.5,
            "line": {"color": colours.get(column, GREY), "width": 2 if column in colours else 1},
        }
        for column in reversed(ranked[:MOST_COLUMNS])
    ]
    keys = [Key(printable(column), colour, "line") for column, colour in colours.items()]
    if others := len(traces) - len(colours):
        keys.append(Key(f"the next {others}", GREY, "line"))
    layout = {
        "xaxis": number_axis(x[0], x[-1], log=True, title=knob),
        "yaxis": axis("weight norm", rangemode="tozero"),
    }
    return Chart(f"Over {knob}", {"data": traces, "layout": layout}, keys)


def sparsity_section(summary: Summary, trials: Sequence[TrialRecord]) -> Section | None:
    measured = [t for t in trials if t.state == "complete" and "sparsity" in t.metrics]
    penalized = [t for t in measured if t.params.get("l1") or t.params.get("l0")]
    if len(penalized) < 2 or all(trial.metrics["sparsity"] < 0.01 for trial in penalized):
        return None
    scatter = Scatter(summary, measured)
    chart = scatter.chart(
        "",
        scatter.traces(lambda trial: trial.metrics["sparsity"]),
        xaxis=axis("weights that are exactly zero", range=[-0.04, 1.04], tickformat=".0%"),
    )
    note = "Each point is a complete trial. Further right is a smaller network."
    title = f"{printable(summary.objective.metric)} against sparsity"
    return Section("sparsity", title, note, scatter.keys, [chart])
