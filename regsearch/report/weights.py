"""What the penalties do to the weights: each input's path, and loss against sparsity."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from regsearch.report.axes import Json, axis, label, number_axis, short
from regsearch.report.parts import GREY, PALETTE, Chart, Key, Section
from regsearch.report.scores import Scatter
from regsearch.report.wording import printable
from regsearch.results.records import TrialRecord
from regsearch.results.summary import Summary

FEWEST_POINTS, MOST_POINTS, MOST_COLUMNS = 3, 12, 40
# Each sets the weights' scale, so where another varies it would drown the penalty's own effect.
SHRINKING = ("l0", "l1", "l2", "weight_decay", "max_norm")


def weights_section(summary: Summary, trials: Sequence[TrialRecord]) -> Section | None:
    complete = [trial for trial in trials if trial.state == "complete"]
    paths = [chart for knob in ("l1", "l2", "l0") if (chart := _paths(knob, complete))]
    sparsity = _sparsity(summary, complete)
    notes = [
        "A path is the norm of one input column's first-layer weights: the median over complete "
        "trials of about the same penalty. Where other knobs vary too, read the trend and not "
        "each bend."
    ] * bool(paths)
    notes += ["Sparsity is the share of all weights that are exactly zero."] * bool(sparsity)
    charts = [*paths, sparsity] if sparsity else paths
    title = "What the penalties do to the weights"
    return Section("weights", title, " ".join(notes), charts=charts) if charts else None


def _bins(knob: str, trials: Sequence[TrialRecord]) -> list[list[TrialRecord]]:
    """Trials of about the same strength, weakest first."""
    by_strength: dict[float, list[TrialRecord]] = {}
    for trial in trials:
        if trial.params.get(knob) and trial.input_norms:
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
    others = [other for other in SHRINKING if other != knob]
    mixes = {tuple(map(trial.params.get, others)) for group in bins for trial in group}
    relative = len(mixes) > 1
    paths: dict[str, list[float | None]] = {}
    for place, group in enumerate(bins):
        norms: dict[str, list[float]] = {}
        for trial in group:
            unit = (max(trial.input_norms.values()) or 1) if relative else 1
            for column, norm in trial.input_norms.items():
                norms.setdefault(column, []).append(norm / unit)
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
    if unnamed := len(traces) - len(colours):
        keys.append(Key(f"the next {unnamed}", GREY, "line"))
    layout = {
        "xaxis": number_axis(x[0], x[-1], log=True, title=knob),
        "yaxis": axis("norm ÷ the trial's largest" if relative else "norm", rangemode="tozero"),
    }
    return Chart(f"Weight paths over {knob}", {"data": traces, "layout": layout}, keys)


def _sparsity(summary: Summary, trials: Sequence[TrialRecord]) -> Chart | None:
    measured = [trial for trial in trials if "sparsity" in trial.metrics]
    penalized = [t for t in measured if t.params.get("l1") or t.params.get("l0")]
    if len(penalized) < 2 or all(trial.metrics["sparsity"] < 0.01 for trial in penalized):
        return None
    scatter = Scatter(summary, measured)
    chart = scatter.chart(
        f"{summary.objective.metric} against sparsity",
        scatter.traces(lambda trial: trial.metrics["sparsity"]),
        xaxis=axis("sparsity", range=[-0.04, 1.04], tickformat=".0%"),
    )
    return replace(chart, keys=scatter.keys)
