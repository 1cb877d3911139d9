"""A study's answer in a few sentences, for the terminal and the top of the report."""

from regsearch.report.diagnosis import edge_lines, fit_lines
from regsearch.report.wording import (
    baseline_name,
    clearly_worse,
    counted,
    listed,
    number,
    percent,
    printable,
    settings_text,
)
from regsearch.results.summary import Candidate, Comparison, Summary

NAMED_COLUMNS = 6


def verdict_lines(summary: Summary) -> list[str]:
    """Plain text, the most important line first. It holds users' names, so it is not markup."""
    return [*_findings(summary), *map(printable, summary.notes)]


def _findings(summary: Summary) -> list[str]:
    best = summary.best
    if best is None:
        return [_nothing_yet(summary)]
    if summary.status != "finished":
        return [_unfinished(summary), _best_so_far(summary, best)]
    if _found_no_signal(summary):
        return [*_no_signal(summary, best), *_fresh_seeds(summary, best), *fit_lines(summary)]
    return [
        _advice(summary, best),
        *_gain(summary, best),
        *_ensemble(summary),
        *_fresh_seeds(summary, best),
        *fit_lines(summary),
        *edge_lines(summary),
        *_dropped(best),
    ]


def standing(summary: Summary) -> str:
    """The verdict in two or three words."""
    verdict, best = summary.verdict, summary.best
    if summary.status != "finished":
        return "Still running" if summary.status == "running" else "Stopped"
    if best is None:
        return "No model"
    if _found_no_signal(summary):
        return "No signal"
    if best.trial is None:
        return "The baseline won"
    if verdict is None or verdict.low is None:
        return "No gain claimed"
    if summary.claims_gain:
        return f"{percent(verdict.gain)} better on test"
    return "Worse on test" if clearly_worse(verdict) else "Within noise"


def _found_no_signal(summary: Summary) -> bool:
    skill = summary.skill
    return skill is not None and skill.low is not None and not skill.clear


def tally(summary: Summary) -> str:
    counts = [f"{count:,} {state}" for state, count in summary.trials if count]
    total = sum(count for _, count in summary.trials)
    return f"{counted(total, 'trial')} ({', '.join(counts)})" if total else "no trials"


def _unfinished(summary: Summary) -> str:
    if summary.status == "running":
        return f"The study is still running, with {tally(summary)} so far."
    return f"The study was stopped after {tally(summary)}. Run it again to go on."


def _nothing_yet(summary: Summary) -> str:
    if summary.status == "finished":
        return f"There is no model: the study ended after {tally(summary)}, none complete."
    return f"{_unfinished(summary)} No trial is complete yet."


def _settings(summary: Summary, best: Candidate) -> str:
    return settings_text(best.params, summary) or baseline_name(summary.kind)


def _best_so_far(summary: Summary, best: Candidate) -> str:
    who = "the baseline" if best.trial is None else f"trial {best.trial}"
    return (
        f"The best so far is {who}, with {printable(summary.objective.metric)} "
        f"{number(best.value, 4)}: {_settings(summary, best)}. No gain is claimed yet."
    )


def _advice(summary: Summary, best: Candidate) -> str:
    if best.trial is None:
        tuned = settings_text(best.params, summary)
        return (
            f"Use {baseline_name(summary.kind)}{f' ({tuned})' if tuned else ''}: "
            "no trial beat it on fresh seeds."
        )
    opening = "Use" if summary.claims_gain else "The best settings found are"
    return f"{opening} {_settings(summary, best)} (trial {best.trial})."


def _scores(comparison: Comparison) -> str:
    digits = next(
        (n for n in (3, 4, 5) if number(comparison.ours, n) != number(comparison.theirs, n)), 3
    )
    return f"{number(comparison.ours, digits)} against {number(comparison.theirs, digits)}"


def _test_metric(comparison: Comparison) -> str:
    metric = printable(comparison.metric)
    return metric if metric.lower().startswith("test") else f"test {metric}"


def _interval(comparison: Comparison) -> str:
    low, high = comparison.low, comparison.high
    if low is None or high is None:
        return ""
    if low >= 0:
        return f"; 95% interval {percent(low)} to {percent(high)} better"
    if high <= 0:
        return f"; 95% interval {percent(abs(high))} to {percent(-low)} worse"
    return f"; 95% interval {percent(-low)} worse to {percent(high)} better"


def _against(comparison: Comparison, other: str) -> str:
    """For example: test loss is 12% better than with X (0.11 against 0.125; 95% interval ...)."""
    size = f"{percent(abs(comparison.gain))} {'better' if comparison.gain > 0 else 'worse'} than"
    return (
        f"{_test_metric(comparison)} is {size if comparison.gain else 'the same as'} "
        f"with {other} ({_scores(comparison)}{_interval(comparison)})"
    )


def _gain(summary: Summary, best: Candidate) -> list[str]:
    verdict, other = summary.verdict, baseline_name(summary.kind)
    if best.trial is None:
        return []
    if summary.baseline is None:
        return [
            f"Its {printable(summary.objective.metric)} of {number(best.value, 4)} is the best of "
            f"the search, so it is partly luck. With no finish, it was not tested against "
            "a baseline, and no gain is claimed."
        ]
    if verdict is None:
        reason = "The test rows gave no comparison" if summary.test else "There is no test set"
        return [f"{reason}, so no gain over {other} is claimed."]
    if summary.claims_gain:
        opening = "The gain is clear"
    elif clearly_worse(verdict):
        opening = "They did worse on the test rows"
    elif verdict.low is None:
        opening = "No gain is claimed, as its noise is unknown"
    else:
        opening = "The difference is within noise"
    lines = [f"{opening}: {_against(verdict, other)}."]
    if verdict.over == "seeds" and verdict.low is not None:
        lines.append(
            "That interval is over seeds only: the module gives just a total, "
            "so the noise of the test rows is not in it."
        )
    return lines


def _no_signal(summary: Summary, best: Candidate) -> list[str]:
    assert summary.skill is not None
    guess = "mean" if summary.task == "regression" else "class shares"
    return [
        "The model found no signal that the test rows can confirm, so no gain is claimed.",
        f"Its {_against(summary.skill, f'a constant guess of the {guess}')}.",
        f"The best settings found are {_settings(summary, best)}.",
    ]


def _ensemble(summary: Summary) -> list[str]:
    ensemble, gain = summary.ensemble, summary.ensemble_gain
    if ensemble is None:
        return []
    networks = counted(sum(len(member.files) for member in ensemble.members), "network")
    if summary.recommended == "ensemble":
        opening = f"To predict, use the ensemble of {networks}, chosen on validation rows"
    else:
        opening = f"To predict, use best.ckpt; the ensemble of {networks} was not chosen"
    if gain is None:
        return [f"{opening}."]
    within = gain.low is not None and not (gain.clear or clearly_worse(gain))
    noise = ", which is within noise" if within else ""
    return [f"{opening}. The ensemble's {_against(gain, 'best.ckpt')}{noise}."]


def _fresh_seeds(summary: Summary, best: Candidate) -> list[str]:
    confirmed = best.confirmed
    if confirmed is None:
        return []
    spread = f" ± {number(confirmed.std, 2)}" if confirmed.seeds > 1 else ""
    return [
        f"Trained again on {counted(confirmed.seeds, 'fresh seed')}, the winner's "
        f"{printable(summary.objective.metric)} is {number(confirmed.mean, 4)}{spread} "
        f"({number(best.value, 4)} in the search)."
    ]


def _dropped(best: Candidate) -> list[str]:
    if not best.dropped_inputs:
        return []
    knobs = listed([knob for knob in ("l1", "l0") if best.params.get(knob)]) or "Sparsity"
    names = listed([printable(name) for name in best.dropped_inputs], NAMED_COLUMNS)
    return [f"{knobs} dropped {counted(len(best.dropped_inputs), 'input column')}: {names}."]
