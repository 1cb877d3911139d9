"""Every trial's score, over each searched knob."""

from collections.abc import Callable, Sequence
from typing import Any

from regsearch.report.axes import Json, Window, axis, label, number_axis, short
from regsearch.report.diagnosis import as_range
from regsearch.report.parts import BLUE, GREY, INK, ORANGE, Chart, Key, Section
from regsearch.report.wording import number, printable, value_text
from regsearch.results.records import TrialRecord
from regsearch.results.summary import Summary
from regsearch.spec.space import Choice, Fixed, OneOf, Range, leaves, parse_space

# More points than this hide each other, and make the page slow to draw.
MOST_TRIALS, BEST_KEPT = 600, 100


class Scatter:
    """Plots of the same trials' scores, on one scale."""

    def __init__(self, summary: Summary, trials: Sequence[TrialRecord]) -> None:
        self.metric = summary.objective.metric
        maximize = summary.objective.direction == "maximize"
        self.baseline = summary.baseline.value if summary.baseline else None
        winner = summary.best.trial if summary.best else None
        complete = sorted(
            (trial for trial in trials if trial.state == "complete" and trial.value is not None),
            key=lambda trial: trial.value or 0,
            reverse=maximize,
        )
        kept = {winner, *(trial.number for trial in complete[:BEST_KEPT])}
        stride = max(1, -(-(len(trials) - BEST_KEPT) // (MOST_TRIALS - BEST_KEPT)))
        self.trials = [t for n, t in enumerate(trials) if n % stride == 0 or t.number in kept]
        wanted = [self.baseline, *(trial.value for trial in trials if trial.number == winner)]
        self.window = Window.around(
            (trial.value for trial in self.trials if trial.value is not None),
            maximize=maximize,
            keep=[value for value in wanted if value is not None],
        )
        finished = summary.status == "finished" or summary.has_finish
        self.styles = _styles(maximize, finished=finished)
        self.groups: dict[str, list[TrialRecord]] = {name: [] for name in self.styles}
        for trial in self.trials:
            self.groups[self._group(trial, winner)].append(trial)

    def _group(self, trial: TrialRecord, winner: int | None) -> str:
        if trial.value is None or trial.ending == "diverged":
            return "lost"
        if not self.window.holds(trial.value):
            return "beyond"
        return "winner" if trial.number == winner else trial.state

    @property
    def keys(self) -> list[Key]:
        keys = [key for name, (key, _) in reversed(self.styles.items()) if self.groups[name]]
        return keys + [Key("baseline", INK, "dashes")] * (self.baseline is not None)

    def traces(self, place: Callable[[TrialRecord], float | None], xaxis: str = "x") -> list[Json]:
        """`place` gives a trial's x, or None to leave it out."""
        traces = []
        for name, trials in self.groups.items():
            placed = [(x, trial) for trial in trials if (x := place(trial)) is not None]
            if placed:
                at_edge = name in ("lost", "beyond")
                traces.append(
                    {
                        "x": [short(x) for x, _ in placed],
                        "y": [short(self.window.edge if at_edge else t.value) for _, t in placed],
                        "text": [_hover(trial) for _, trial in placed],
                        "hoverinfo": "text",
                        "mode": "markers",
                        "marker": self.styles[name][1],
                        "xaxis": xaxis,
                    }
                )
        return traces

    def chart(self, title: str, traces: list[Json], **axes: Json) -> Chart:
        layout: Json = {"yaxis": self.window.axis(self.metric), **axes}
        if self.baseline is not None:
            ends = {"xref": "paper", "x0": 0, "x1": 1, "y0": self.baseline, "y1": self.baseline}
            line = {"color": INK, "width": 1, "dash": "dot"}
            layout["shapes"] = [{"type": "line", "line": line, **ends}]
        return Chart(printable(title), {"data": traces, "layout": layout})


def _styles(maximize: bool, *, finished: bool) -> dict[str, tuple[Key, Json]]:
    """In the order of drawing."""
    worse = Key("off the scale", GREY, "down" if maximize else "up")
    return {
        "lost": (Key("diverged or failed", INK, "cross"), {"color": INK, "symbol": "x", "size": 6}),
        "beyond": (worse, {"color": GREY, "symbol": f"triangle-{worse.shape}", "size": 7}),
        "pruned": (Key("pruned", GREY, "ring"), {"color": GREY, "symbol": "circle-open"}),
        "complete": (Key("complete", BLUE, "dot"), {"color": BLUE, "opacity": 0.65, "size": 7}),
        "winner": (
            Key("winner" if finished else "best so far", ORANGE, "diamond"),
            {
                "color": ORANGE,
                "symbol": "diamond",
                "size": 12,
                "line": {"color": "#fff", "width": 1},
            },
        ),
    }


def _hover(trial: TrialRecord) -> str:
    state = "diverged" if trial.ending == "diverged" else trial.state
    score = "" if trial.value is None else f": {number(trial.value, 4)}"
    return f"Trial {trial.number}, {state}{score}"


def scores_section(summary: Summary, trials: Sequence[TrialRecord]) -> Section | None:
    if all(trial.value is None for trial in trials):
        return None
    space, scatter = parse_space(summary.space), Scatter(summary, trials)
    options = {name for each in space.values() if isinstance(each, OneOf) for name in each.options}
    charts = []
    for name, dimension in leaves(space).items():
        if isinstance(dimension, Range):
            charts.append(_over_range(scatter, name, dimension))
        elif isinstance(dimension, Choice) and len(dimension.values) > 8 and as_range(dimension):
            charts.append(_over_range(scatter, name, as_range(dimension) or Range(0, 1)))
        else:
            values = [dimension.value] if isinstance(dimension, Fixed) else list(dimension.values)
            values = [None] * (name in options and None not in values) + values
            if len(values) > 1:
                charts.append(_over_choices(scatter, name, values))
    better = "higher" if summary.objective.direction == "maximize" else "lower"
    note = (
        f"Each point is a trial's {printable(scatter.metric)}; {better} is better. Any other "
        "searched knobs vary too, and a pruned trial shows its best score before it was stopped."
    )
    if len(scatter.trials) < len(trials):
        note += (
            f" Shown are {len(scatter.trials):,} of {len(trials):,} trials: "
            f"the best {BEST_KEPT} and an even sample of the rest."
        )
    title = "The score over each knob"
    return Section("scores", title, note, scatter.keys, charts) if charts else None


def _jitter(trial: TrialRecord) -> float:
    """Within ±0.25, spread evenly by the golden ratio."""
    return (trial.number * 0.618034 % 1 - 0.5) / 2


def _over_range(scatter: Scatter, name: str, span: Range) -> Chart:
    traces = scatter.traces(lambda trial: trial.params.get(name))
    xaxis = number_axis(span.low, span.high, log=span.log)
    if span.integer and not span.log and span.high - span.low < 6:
        xaxis["dtick"] = 1
    off = scatter.traces(lambda t: _jitter(t) if t.params.get(name) is None else None, "x2")
    if not off:
        return scatter.chart(name, traces, xaxis=xaxis)
    apart = _named_places(["off"]) | {"domain": [0, 0.13], "anchor": "y"}
    xaxis |= {"domain": [0.19, 1], "anchor": "y"}
    chart = scatter.chart(name, traces + off, xaxis=xaxis, xaxis2=apart)
    chart.figure["layout"]["yaxis"]["anchor"] = "x2"
    return chart


def _over_choices(scatter: Scatter, name: str, values: list[Any]) -> Chart:
    def place(trial: TrialRecord) -> float | None:
        value = trial.params.get(name)
        return values.index(value) + _jitter(trial) if value in values else None

    names = [_choice_name(value) for value in values]
    return scatter.chart(name, scatter.traces(place), xaxis=_named_places(names))


def _choice_name(value: Any) -> str:
    if isinstance(value, dict) and "class_path" in value:
        value = value | {"class_path": str(value["class_path"]).rpartition(".")[2]}
    return value_text(value).removesuffix("()")


def _named_places(names: Sequence[str]) -> Json:
    stride = -(-len(names) // 12)
    return axis(
        range=[-0.5, len(names) - 0.5],
        tickvals=list(range(0, len(names), stride)),
        ticktext=[label(name, 20) for name in names[::stride]],
    )
