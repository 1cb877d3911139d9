"""Training against validation curves, for the baseline and the winner."""

from regsearch.report.axes import Json, axis, short
from regsearch.report.diagnosis import step_name
from regsearch.report.parts import BLUE, GREY, ORANGE, Chart, Key, Section
from regsearch.report.wording import baseline_name, printable
from regsearch.results.summary import Candidate, Summary

MOST_POINTS = 1000


def curves_section(summary: Summary) -> Section | None:
    shown = _contenders(summary)
    if not shown:
        return None
    metric, step = summary.objective.metric, step_name(summary)
    loss = "val_loss" if all("val_loss" in each.curves for _, each, _ in shown) else metric
    if "loss" not in loss.lower():
        charts = [_overlay(shown, name, step) for name in ("train_loss", metric)]
    else:
        scale = _loss_axis([each for _, each, _ in shown], loss)
        charts = [_pair(name, each, colour, loss, scale, step) for name, each, colour in shown]
        if loss != metric:
            charts.append(_overlay(shown, metric, step))
    folds = f" Curves are means over {summary.folds} folds." if summary.folds > 1 else ""
    return Section(
        "curves",
        "Training against validation",
        f"The dot marks the {step} with the best {printable(metric)}.{folds} Training loss is "
        "measured with dropout and augmentation on, so it can lie above validation loss.",
        charts=[chart for chart in charts if chart.figure["data"]],
    )


def _contenders(summary: Summary) -> list[tuple[str, Candidate, str]]:
    best, baseline = summary.best, summary.baseline
    shown = []
    if best and best.trial is None:
        baseline = best if best.curves else baseline
    if baseline:
        shown.append((f"Baseline: {baseline_name(summary)}", baseline, BLUE))
    if best and best.trial is not None:
        role = "Winner" if summary.status == "finished" or summary.has_finish else "Best so far"
        shown.append((f"{role}: trial {best.trial}", best, ORANGE))
    return [entry for entry in shown if entry[1].curves]


def _values(candidate: Candidate, metric: str) -> list[float]:
    return [value for value in candidate.curves.get(metric, []) if value is not None]


def _loss_axis(candidates: list[Candidate], loss: str) -> Json:
    """One scale for both plots. The first steps' high losses may run off its top."""
    curves = [_values(each, name) for each in candidates for name in ("train_loss", loss)]
    curves = [curve for curve in curves if curve]
    if not curves:
        return axis("loss")
    low, high = min(map(min, curves)), max(map(max, curves))
    settled = max(max(curve[len(curve) // 5 :]) for curve in curves)
    high = min(high, settled + (settled - low) * 0.6) if settled > low else high
    margin = (high - low) * 0.05 or 1
    return axis("loss", range=[low - margin, high + margin])


def _line(candidate: Candidate, metric: str, colour: str, dash: str = "solid") -> list[Json]:
    points = [(x, y) for x, y in enumerate(candidate.curves.get(metric, []), 1) if y is not None]
    if not points:
        return []
    stride = -(-len(points) // MOST_POINTS)
    points = [p for n, p in enumerate(points) if n % stride == 0 or p[0] == candidate.best_step]
    kept = [(x, y) for x, y in points if x == candidate.best_step and metric != "train_loss"]
    style = {
        "line": {"color": colour, "width": 2, "dash": dash},
        "hovertemplate": "%{x}: %{y:.4g}<extra></extra>",
    }
    return [
        {"x": [x for x, _ in some], "y": [short(y) for _, y in some], **style, **form}
        for some, form in (
            (points, {"mode": "lines" if len(points) > 1 else "markers"}),
            (kept, {"mode": "markers", "marker": {"color": colour, "size": 9}}),
        )
        if some
    ]


def _steps_axis(traces: list[Json], step: str) -> Json:
    few = all(trace["x"][-1] < 8 for trace in traces)
    return axis(step, dtick=1) if few else axis(step)


def _pair(name: str, each: Candidate, colour: str, loss: str, scale: Json, step: str) -> Chart:
    training = _line(each, "train_loss", GREY, "dot")
    traces = training + _line(each, loss, colour)
    keys = [Key("train_loss", GREY, "dashes")] * bool(training)
    return Chart(
        name,
        {"data": traces, "layout": {"xaxis": _steps_axis(traces, step), "yaxis": scale}},
        [*keys, Key(printable(loss), colour, "line")],
    )


def _overlay(shown: list[tuple[str, Candidate, str]], metric: str, step: str) -> Chart:
    traces, keys = [], []
    for name, each, colour in shown:
        baseline = each.trial is None
        traces += _line(each, metric, colour, "dot" if baseline else "solid")
        keys.append(Key(name.partition(":")[0], colour, "dashes" if baseline else "line"))
    layout = {"xaxis": _steps_axis(traces, step), "yaxis": axis(metric)}
    return Chart(printable(metric), {"data": traces, "layout": layout}, keys)
