"""A study's answer in a few sentences, for the terminal and the top of the report."""

from regsearch.report.comparisons import (
    against,
    baseline_won,
    loss_stands_in,
    metric_on_test,
    no_signal,
    scores,
    size,
    within_noise,
)
from regsearch.report.diagnosis import edge_lines, fit_lines
from regsearch.report.wording import (
    baseline_name,
    candidate_text,
    clearly_worse,
    counted,
    listed,
    name_on_test,
    number,
    printable,
)
from regsearch.results.summary import Candidate, Comparison, Summary

NAMED_COLUMNS = 6
GUESS = "a constant guess"


def verdict_lines(summary: Summary) -> list[str]:
    """Plain text, the most important line first. It holds users' names, so it is not markup."""
    if summary.status == "finished":
        return _findings(summary)
    if not summary.has_finish:
        return [_unfinished(summary), _best_so_far(summary)]
    earlier = "The model and the scores below are those of its last finish."
    return [f"{_unfinished(summary)} {earlier}", *_findings(summary)]


def _findings(summary: Summary) -> list[str]:
    best = summary.best
    notes = [*map(printable, summary.notes), *_timeout(summary)]
    if best is None:
        return [
            f"There is no model: the study ended after {tally(summary)}, none complete.",
            *notes,
        ]
    if no_signal(summary):
        findings = [*_no_signal(summary, best), *_fresh_seeds(summary, best), *fit_lines(summary)]
    else:
        findings = [
            *_loss_only(summary),
            _advice(summary, best),
            *_gain(summary, best),
            *_unchecked(summary),
            *_ensemble(summary),
            *_fresh_seeds(summary, best),
            *fit_lines(summary),
            *edge_lines(summary),
            *_dropped(best),
        ]
    return [_delivered(summary), *findings, *notes]


def standing(summary: Summary) -> str:
    """The verdict in a few words."""
    verdict, best = summary.verdict, summary.best
    if summary.status != "finished":
        return "Not finished" if summary.status == "running" else "Stopped"
    if best is None:
        return "No model"
    if no_signal(summary):
        return "No signal"
    if baseline_won(summary):
        return "The baseline won" if best.confirmed else "No gain claimed"
    if verdict and summary.claims_gain:
        # A difference means nothing without its metric.
        metric = f"{name_on_test(verdict.metric)} " if verdict.difference else ""
        return f"{metric}{size(verdict)} on test"
    if verdict is None or verdict.low is None or verdict.clear:
        return "No gain claimed"
    return "Worse on test" if clearly_worse(verdict) else "Within noise"


def tally(summary: Summary) -> str:
    counts = [f"{count:,} {state}" for state, count in summary.trials if count]
    total = sum(count for _, count in summary.trials)
    return f"{counted(total, 'trial')} ({', '.join(counts)})" if total else "no trials"


def _unfinished(summary: Summary) -> str:
    if summary.status == "running":
        # A process that is killed can't record that it has stopped.
        return (
            f"The study has not ended, and has {tally(summary)} so far. "
            "If it is no longer running, run it again to go on."
        )
    return f"The study was stopped after {tally(summary)}. Run it again to go on."


def _best_so_far(summary: Summary) -> str:
    best = summary.best
    if best is None:
        return "No trial is complete yet."
    who = "the baseline" if best.trial is None else f"trial {best.trial}"
    return (
        f"The best so far is {who}, with {printable(summary.objective.metric)} "
        f"{number(best.value, 4)}: {candidate_text(best, summary)}. No gain is claimed yet."
    )


def _timeout(summary: Summary) -> list[str]:
    if not summary.timed_out:
        return []
    cut = listed([f"the {step}" for step in summary.timed_out])
    after = f", after {tally(summary)}" * ("search" in summary.timed_out)
    longer = ", with a longer timeout if need be" * ("finish" in summary.timed_out)
    return [f"budget.timeout stopped {cut}{after}. Run the study again to go on{longer}."]


def _ensemble_name(summary: Summary) -> str:
    members = summary.ensemble.members if summary.ensemble else []
    return f"ensemble of {counted(sum(len(member.files) for member in members), 'network')}"


def _delivered(summary: Summary) -> str:
    """The score of the model that `predict` uses. No other number in the verdict need be near it:
    under folds in time, only best.ckpt has seen the latest rows."""
    model = "best.ckpt" if summary.recommended == "best" else f"the {_ensemble_name(summary)}"
    opening = f"The model delivered is {model}"
    tested, objective = (summary.test or {}).get(summary.recommended, {}), summary.objective.metric
    names = (objective, objective.removeprefix("val_"), "loss")
    metric = next((name for name in names if name in tested), None)
    if metric is None:
        finite = "finite " * bool(summary.test)
        return f"{opening}. It has no {finite}test score{_on_validation_rows(summary)}."
    score, skill = number(tested[metric], 4), summary.recommended_skill
    line = f"{opening}: its {metric_on_test(metric)} is {score}"
    if skill is None:
        return f"{line}."
    ours, theirs = scores(skill, 4)
    if (name_on_test(metric), score) != (skill.metric, ours):
        line += f". Its mean {printable(skill.metric)} over the test rows is {ours}"
    caveat = f", which does better{_by_loss(summary)}" if clearly_worse(skill) else ""
    caveat = ", which is within noise" if within_noise(skill) else caveat
    return f"{line}, against {theirs} for {GUESS}{caveat}."


def _by_loss(summary: Summary) -> str:
    return " in loss" * loss_stands_in(summary)


def _loss_only(summary: Summary) -> list[str]:
    skill = summary.recommended_skill
    if not (skill and loss_stands_in(summary)) or skill.clear:
        return []
    line = f"Whether its {metric_on_test(summary.objective.metric)} beats {GUESS} wasn't checked"
    reason = ": an overconfident model can be accurate, and yet have a poor loss"
    return [f"{line}{reason * (summary.objective.direction == 'maximize')}."]


def _on_validation_rows(summary: Summary) -> str:
    """Under folds, best.ckpt is not the network that was validated."""
    if summary.recommended == "ensemble" and summary.ensemble:
        metric, value = "loss", summary.ensemble.loss
    elif summary.folds == 1 and summary.best:
        metric, value = printable(summary.objective.metric), summary.best.value
    else:
        return ""
    return f"; on the validation rows that chose it, its {metric} is {number(value, 4)}"


def _advice(summary: Summary, best: Candidate) -> str:
    if not baseline_won(summary):
        opening = "Use" if summary.claims_gain else "The settings chosen on validation rows are"
        return f"{opening} {candidate_text(best, summary)} (trial {best.trial})."
    baseline = candidate_text(best.model_copy(update={"trial": None}), summary)
    if best.confirmed and len(summary.leaders) > 1:
        return f"Use {baseline}: no leading trial beat it on fresh seeds."
    return (
        f"The baseline was chosen: {baseline}. "
        "It was not compared with other settings on fresh seeds."
    )


def _on_fresh_seeds(summary: Summary, comparison: Comparison, theirs: str) -> str:
    folds = f" of networks trained on {summary.folds} folds" if summary.folds > 1 else ""
    return (
        f"{against(comparison, 'these settings', theirs)}. That compares means over fresh "
        f"seeds{folds}, not the delivered model."
    )


def _gain(summary: Summary, best: Candidate) -> list[str]:
    verdict, skill, other = summary.verdict, summary.skill, baseline_name(summary)
    if baseline_won(summary):
        return []
    if verdict is None or summary.baseline is None:
        return [*_luck(summary, best), f"{_why_no_verdict(summary, best)}, so no gain is claimed."]
    if verdict.clear and skill and not skill.clear:
        # The baseline may have blown up, so the size of the gain over it would only mislead.
        return [
            "No gain is claimed, as these settings don't clearly beat guessing"
            + f"{_by_loss(summary)}: "
            + _on_fresh_seeds(summary, skill, GUESS)
        ]
    if summary.claims_gain:
        opening = "The gain is clear"
    elif clearly_worse(verdict):
        opening = "They did worse on the test rows"
    elif verdict.low is None:
        opening = "No gain is claimed, as its noise is unknown"
    else:
        opening = "The difference is within noise"
    lines = [f"{opening}: {_on_fresh_seeds(summary, verdict, other)}"]
    if verdict.over == "seeds" and verdict.low is not None:
        lines.append(
            "The interval is over seeds only: the module logs just a total, "
            "so the noise of the test rows is not in it."
        )
    return lines


def _luck(summary: Summary, best: Candidate) -> list[str]:
    if best.confirmed or summary.trials.complete + summary.trials.pruned < 2:
        return []
    return [
        f"That trial's {printable(summary.objective.metric)} of {number(best.value, 4)} is what "
        "it was chosen for, so it is partly luck."
    ]


def _why_no_verdict(summary: Summary, best: Candidate) -> str:
    if summary.baseline is None:
        return "There is no baseline to compare with"
    if not (best.confirmed and summary.baseline.confirmed):
        return f"The {'baseline' if best.confirmed else 'winner'} has no score on fresh seeds"
    if summary.test is None:
        # There may have been some, all left out because training has them too.
        return "The study has no test rows to score"
    return "The test rows gave no comparison"


def _unchecked(summary: Summary) -> list[str]:
    if not summary.test or summary.skill:
        return []
    if summary.claims_gain:
        return [
            f"Whether these settings beat {GUESS} wasn't checked, so the gain may only be over a "
            "baseline that failed to train."
        ]
    return [] if summary.recommended_skill else [f"Whether the model beats {GUESS} wasn't checked."]


def _no_signal(summary: Summary, best: Candidate) -> list[str]:
    assert summary.skill is not None
    return [
        f"The study found no signal that {metric_on_test(summary.skill.metric)} can confirm, "
        "so no gain is claimed.",
        f"The settings chosen on validation rows are {candidate_text(best, summary)}: "
        + _on_fresh_seeds(summary, summary.skill, GUESS),
    ]


def _ensemble(summary: Summary) -> list[str]:
    gain = summary.ensemble_gain
    if summary.ensemble is None:
        return []
    opening = "The ensemble was chosen over best.ckpt on validation rows"
    if summary.recommended == "best":
        opening = f"The {_ensemble_name(summary)} was not chosen"
    if gain is None:
        return [f"{opening}."]
    noise = ", which is within noise" * within_noise(gain)
    return [f"{opening}; {against(gain, 'the ensemble', 'best.ckpt')}{noise}."]


def _fresh_seeds(summary: Summary, best: Candidate) -> list[str]:
    confirmed = best.confirmed
    if confirmed is None:
        return []
    spread = f" ± {number(confirmed.std, 2)}" if confirmed.seeds > 1 else ""
    first = "when first trained" if best.trial is None else "in the search"
    return [
        f"Trained again on {counted(confirmed.seeds, 'fresh seed')}, the winner's "
        f"{printable(summary.objective.metric)} is {number(confirmed.mean, 4)}{spread} "
        f"({number(best.value, 4)} {first})."
    ]


def _dropped(best: Candidate) -> list[str]:
    if not best.dropped_inputs:
        return []
    knobs = listed([knob for knob in ("l1", "l0") if best.params.get(knob)]) or "sparsity"
    names = listed([printable(name) for name in best.dropped_inputs], NAMED_COLUMNS)
    columns = counted(len(best.dropped_inputs), "input column")
    return [f"In the first layer of best.ckpt, {knobs} dropped {columns}: {names}."]
