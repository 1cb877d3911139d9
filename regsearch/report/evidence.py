"""The finish's measurements, as tables."""

from collections.abc import Sequence

from regsearch.report.parts import BLUE, GREY, ORANGE, Row, Section, Span, Table
from regsearch.report.wording import (
    baseline_name,
    clearly_worse,
    number,
    percent,
    printable,
    settings_text,
    value_text,
)
from regsearch.results.summary import Comparison, Summary

_MODELS = {"best": "best.ckpt", "ensemble": "ensemble", "baseline": "baseline"}
_OVER = {
    "rows": "a paired bootstrap of the seeds and the test rows",
    "blocks": "a paired bootstrap of the seeds and the test set's groups or spans of time",
    "seeds": "seeds only, which leaves out the noise of the test rows",
}


def _spans(
    estimates: Sequence[tuple[float, float, float, str]], reference: float | None
) -> list[Span]:
    """Estimates (point, low, high, colour) on one scale."""
    values = [value for estimate in estimates for value in estimate[:3]]
    values += [] if reference is None else [reference]
    start, width = min(values), max(values) - min(values)

    def place(value: float) -> float:
        return (value - start) / width if width else 0.5

    line = None if reference is None else place(reference)
    return [Span(place(at), place(low), place(high), line, c) for at, low, high, c in estimates]


def worth_section(summary: Summary) -> Section | None:
    if not summary.worth or summary.best is None:
        return None
    ranked = sorted(summary.worth.items(), key=lambda item: -item[1].gain)
    spans = _spans([_estimate(worth) for _, worth in ranked], reference=0)
    values = summary.arguments | summary.best.params
    rows = [
        Row(
            f"{name}={value_text(values.get(name))}",
            [percent(worth.gain, signed=True), _interval(worth)],
            _effect(worth),
            span,
        )
        for (name, worth), span in zip(ranked, spans, strict=True)
    ]
    first = ranked[0][1]
    note = (
        f"The winner's gain in test {printable(first.metric)} over itself with one knob removed, "
        "without retuning the others. Knobs that stand in for each other can each look worthless. "
        f"Intervals are from {_OVER[first.over]}. The dotted line is no gain."
    )
    table = Table(["Knob", "Gain", "95% interval"], rows)
    return Section("worth", "What each knob is worth", note, table=table)


def _effect(worth: Comparison) -> str:
    if worth.low is None:
        return "noise unknown"
    return "helps" if worth.clear else "hurts" if clearly_worse(worth) else "within noise"


def _interval(worth: Comparison) -> str:
    if worth.low is None or worth.high is None:
        return "none"
    return f"{percent(worth.low, signed=True)} to {percent(worth.high, signed=True)}"


def _estimate(worth: Comparison) -> tuple[float, float, float, str]:
    colour = BLUE if worth.clear else ORANGE if clearly_worse(worth) else GREY
    if worth.low is None or worth.high is None:
        return worth.gain, worth.gain, worth.gain, colour
    return worth.gain, worth.low, worth.high, colour


def leaders_section(summary: Summary) -> Section | None:
    leaders = [(each, each.confirmed) for each in summary.leaders if each.confirmed]
    if not leaders or summary.best is None:
        return None
    winner = summary.best.trial
    spans = _spans(
        [
            (c.mean, c.mean - c.std, c.mean + c.std, ORANGE if each.trial == winner else BLUE)
            for each, c in leaders
        ],
        reference=next((c.mean for each, c in leaders if each.trial is None), None),
    )
    rows = [
        Row(
            ("Baseline" if each.trial is None else f"Trial {each.trial}")
            + ", the winner" * (each.trial == winner),
            [
                number(c.mean, 4, padded=True) + f" ± {number(c.std, 2)}" * (c.seeds > 1),
                number(each.value, 4, padded=True),
            ],
            settings_text(each.params, summary) or baseline_name(summary.kind),
            span,
            chosen=each.trial == winner,
        )
        for (each, c), span in zip(leaders, spans, strict=True)
    ]
    seeds = sorted({c.seeds for _, c in leaders})
    count = str(seeds[0]) if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]}"
    note = (
        "The best score of a search is partly luck, so the leaders were trained again and ranked "
        f"on that: the mean and standard deviation of {printable(summary.objective.metric)} over "
        f"{count} fresh seed{'s' * (seeds != [1])}, on the same validation rows. "
        "The dotted line is the baseline."
    )
    table = Table(["Setting", "Fresh seeds", "In the search"], rows)
    return Section("leaders", "The leaders on fresh seeds", note, table=table)


def held_out_section(summary: Summary) -> Section | None:
    if not summary.test:
        return None
    test = {model: summary.test[model] for model in _MODELS if model in summary.test}
    rows = [
        Row(
            printable(metric),
            [
                number(each[metric], 4, padded=True) if metric in each else "–"
                for each in test.values()
            ],
        )
        for metric in dict.fromkeys(metric for each in test.values() for metric in each)
    ]
    note = "Scored once, after every choice was made."
    if "baseline" in test:
        note += " best.ckpt is one network, while the baseline's score is a mean over fresh seeds"
        note += ", each an average of its folds' networks." if summary.folds > 1 else "."
    if verdict := summary.verdict:
        note += (
            f" The verdict compares like with like: scored in the same way, the winner's "
            f"{printable(verdict.metric)} is {number(verdict.ours, 4)}. "
            f"Its interval is from {_OVER[verdict.over]}."
        )
    table = Table(["Metric", *(_MODELS[model] for model in test)], rows)
    return Section("test", "On the test rows", note, table=table)
