"""The finish's measurements, as tables."""

from collections import Counter
from collections.abc import Sequence

from regsearch.report.comparisons import metric_on_test, no_signal, within_noise
from regsearch.report.parts import BLUE, GREY, ORANGE, Row, Section, Span, Table
from regsearch.report.wording import (
    candidate_text,
    change,
    clearly_worse,
    name_on_test,
    number,
    percent,
    printable,
    value_text,
)
from regsearch.results.summary import Comparison, Summary

_MODELS = {"best": "best.ckpt", "ensemble": "ensemble", "baseline": "baseline"}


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
    if not summary.worth or summary.best is None or no_signal(summary):
        return None
    ranked = sorted(summary.worth.items(), key=lambda item: -item[1].stated.gain)
    spans = _spans([_estimate(worth) for _, worth in ranked], reference=0)
    values = summary.arguments | summary.best.params
    rows = [
        Row(
            f"{name}={value_text(values.get(name))}",
            [_signed(worth, worth.stated.gain), _interval(worth)],
            _effect(worth),
            span,
        )
        for (name, worth), span in zip(ranked, spans, strict=True)
    ]
    first = ranked[0][1]
    note = (
        f"The winner's gain in {metric_on_test(first.metric)} over itself with one knob off, "
        "without retuning the others. Knobs that stand in for each other can each look worthless."
    )
    if any(worth.low is not None for _, worth in ranked):
        note += f" Intervals are from {_over(first)}."
    note += " The dotted line is no gain."
    if summary.skill and not summary.skill.clear:
        metric = metric_on_test(summary.skill.metric)
        note += f" With all of them on, the winner's {metric} doesn't clearly beat a guess's."
    table = Table(["Knob", "Gain", "95% interval"], rows)
    return Section("worth", "What each knob is worth", note, table=table)


def _over(comparison: Comparison) -> str:
    if comparison.over == "seeds":
        return "seeds only, which leaves out the noise of the test rows"
    blocks = "test set's sets of equal rows, groups or spans of time"
    rows = "test rows" if comparison.over == "rows" else blocks
    if comparison.seeds == 1:
        return f"a paired bootstrap of the {rows} on one seed, which leaves out training's noise"
    return f"a paired bootstrap of the {'seeds and the ' * bool(comparison.seeds)}{rows}"


def _signed(worth: Comparison, gain: float) -> str:
    if worth.difference:
        return "+" * (gain > 0) + number(gain, 2)
    return percent(gain, signed=True) if gain > -9 else change(gain, share=True)


def _effect(worth: Comparison) -> str:
    if worth.low is None:
        return "noise unknown"
    if within_noise(worth):
        return "within noise"
    return ("helps" if worth.clear else "hurts") + " on this seed" * (worth.seeds == 1)


def _interval(worth: Comparison) -> str:
    low, high = worth.stated.low, worth.stated.high
    if low is None or high is None:
        return "none"
    return f"{_signed(worth, low)} to {_signed(worth, high)}"


def _estimate(worth: Comparison) -> tuple[float, float, float, str]:
    colour = BLUE if worth.clear else ORANGE if clearly_worse(worth) else GREY
    gain, low, high = worth.stated.gain, worth.stated.low, worth.stated.high
    if low is None or high is None:
        return gain, gain, gain, colour
    return gain, low, high, colour


def leaders_section(summary: Summary) -> Section | None:
    leaders = [(each, each.confirmed) for each in summary.leaders if each.confirmed]
    if not leaders or summary.best is None:
        return None
    winner = summary.best.trial
    baseline = next((c.mean for each, c in leaders if each.trial is None), None)
    spans = _spans(
        [
            (c.mean, c.mean - c.std, c.mean + c.std, ORANGE if each.trial == winner else BLUE)
            for each, c in leaders
        ],
        reference=baseline,
    )
    rows = [
        Row(
            ("Baseline" if each.trial is None else f"Trial {each.trial}")
            + ", the winner" * (each.trial == winner),
            [
                number(c.mean, 4, padded=True) + f" ± {number(c.std, 2)}" * (c.seeds > 1),
                number(each.value, 4, padded=True),
            ],
            candidate_text(each, summary),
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
        f"{count} fresh seed{'s' * (seeds != [1])}, on the same validation rows."
    )
    note += " The dotted line is the baseline." * (baseline is not None)
    table = Table(["Setting", "Fresh seeds", "First run"], rows)
    return Section("leaders", "The leaders on fresh seeds", note, table=table)


def held_out_section(summary: Summary) -> Section | None:
    if not summary.test:
        return None
    models = dict.fromkeys([summary.recommended, *_MODELS])
    test = {model: summary.test[model] for model in models if model in summary.test}
    metrics = dict.fromkeys(metric for each in test.values() for metric in each)
    names = Counter(map(name_on_test, metrics))
    rows = [
        Row(
            name_on_test(metric),
            [
                number(each[metric], 4, padded=True) if metric in each else "–"
                for each in test.values()
            ],
            f"logged as {printable(metric)}" * (names[name_on_test(metric)] > 1),
        )
        for metric in metrics
    ]
    note = "No choice was made on these rows."
    if "baseline" in test:
        note += " best.ckpt is one network, while the baseline's score is a mean over fresh seeds"
        note += ", each an average of its folds' networks." if summary.folds > 1 else "."
    if verdict := summary.verdict:
        note += (
            f" The verdict compares like with like: scored in the baseline's way, the winner's "
            f"{metric_on_test(verdict.metric)} is {number(verdict.ours, 4)}."
        )
        note += f" Its interval is from {_over(verdict)}." * (verdict.low is not None)
    headings = [_MODELS[model] + " (delivered)" * (model == summary.recommended) for model in test]
    return Section("test", "On the test rows", note, table=Table(["Test metric", *headings], rows))
