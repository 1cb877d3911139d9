"""The test rows, scored once, after every choice has been made."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from regsearch.results.summary import Comparison
from regsearch.search.crew import Crew, Question
from regsearch.search.finish import Choices
from regsearch.search.plan import Plan
from regsearch.search.shelf import Trained
from regsearch.search.statistics import compare_rows, compare_seeds, row_losses
from regsearch.training.messages import Score, Scored

Blend = Sequence[tuple[Trained, float]]


def judge(plan: Plan, crew: Crew, choices: Choices) -> dict[str, Any]:
    """The fields of `Summary` that come from the test rows."""
    winner, baseline = choices.winner, choices.baseline
    # Models are compared on the same seeds, or not at all.
    groups = {"winner": winner.fresh}
    if baseline:
        groups["baseline"] = baseline.fresh
    for knob, trained in choices.ablations.items():
        groups[f"without {knob}"] = trained
        groups[f"winner on {len(trained)}"] = winner.fresh[: len(trained)]
    groups = {name: group for name, group in groups.items() if group}
    score = _score_rows if plan.predicts_rows else _score_totals
    test, compare_any = score(plan, crew, choices, groups)

    # JSON has no NaN or infinity, so a score that is either counts as not measured.
    def compare(ours: str, theirs: str) -> Comparison | None:
        found = compare_any(ours, theirs)
        return found if found and math.isfinite(found.gain) else None

    won = baseline is not None and winner is not baseline
    return {
        "test": {
            name: {metric: value for metric, value in test[name].items() if math.isfinite(value)}
            for name in ("best", "ensemble", "baseline")
            if name in test
        },
        "verdict": compare("winner", "baseline") if won else None,
        "skill": compare("winner", "guess"),
        "ensemble_gain": compare("ensemble", "best"),
        "worth": {
            knob: worth
            for knob, trained in choices.ablations.items()
            if (worth := compare(f"winner on {len(trained)}", f"without {knob}"))
        },
    }


def _request(blend: Blend, folds: int | None) -> Score:
    checkpoints: list[bytes] = []
    weights: list[float] = []
    for trained, weight in blend:
        each = trained.checkpoints()[:folds]
        checkpoints += each
        weights += [weight / len(each)] * len(each)
    return Score(0, blend[0][0].candidate.params, tuple(checkpoints), tuple(weights))


def _ask(crew: Crew, blends: dict[Any, Blend]) -> dict[Any, Scored]:
    """ "best" is one network; any other blend averages all its folds."""
    questions = {
        name: Question("scoring test rows", partial(_request, blend, 1 if name == "best" else None))
        for name, blend in blends.items()
    }
    crew.work(list(questions.values()))
    return {name: q.answer for name, q in questions.items() if isinstance(q.answer, Scored)}


Scores = tuple[dict[str, dict[str, float]], Callable[[str, str], Comparison | None]]


def _score_rows(
    plan: Plan, crew: Crew, choices: Choices, groups: dict[str, Sequence[Trained]]
) -> Scores:
    dataset = plan.dataset
    assert dataset is not None
    blends: dict[str, Blend] = {"best": [(choices.final, 1.0)]}
    if choices.ensemble:
        blends["ensemble"] = choices.ensemble
    blends |= {name: [(t, 1 / len(group)) for t in group] for name, group in groups.items()}
    scored = _ask(crew, blends)
    y, seen = dataset.y[dataset.test], dataset.y[dataset.development]
    predictions = {name: np.asarray(answer.predictions) for name, answer in scored.items()}
    test = {
        name: {"loss": float(row_losses(predictions[name], y, dataset.task).mean())} | answer.totals
        for name, answer in scored.items()
    }
    if dataset.task == "classification" and seen.ndim == 1:
        guess = np.bincount(seen, minlength=dataset.out_features) / len(seen)
    else:
        guess = seen.mean(0)
    predictions["guess"] = np.tile(guess, (len(y), 1))

    def compare(ours: str, theirs: str) -> Comparison | None:
        if ours not in predictions or theirs not in predictions:
            return None
        return compare_rows(
            predictions[ours],
            predictions[theirs],
            y,
            objective=plan.spec.objective,
            task=dataset.task,
            blocks=dataset.test_blocks,
        )

    return test, compare


def _score_totals(
    plan: Plan, crew: Crew, choices: Choices, groups: dict[str, Sequence[Trained]]
) -> Scores:
    groups = groups | {"best": [choices.final]}
    scored = _ask(crew, {t.file: [(t, 1.0)] for group in groups.values() for t in group})
    totals = {name: [scored[t.file].totals for t in group] for name, group in groups.items()}
    test = {
        name: {metric: float(np.mean([t[metric] for t in each])) for metric in each[0]}
        for name, each in totals.items()
    }
    objective = plan.spec.objective

    def compare(ours: str, theirs: str) -> Comparison | None:
        if ours not in totals or theirs not in totals:
            return None
        first, second = ([t[objective.metric] for t in totals[name]] for name in (ours, theirs))
        return compare_seeds(first, second, objective)

    return test, compare
