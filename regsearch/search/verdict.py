"""The test rows, scored once, after every choice has been made."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from regsearch.data.dataset import Dataset
from regsearch.results.summary import Candidate, Comparison
from regsearch.search.crew import Crew, Question
from regsearch.search.finish import Choices
from regsearch.search.plan import Plan
from regsearch.search.shelf import Trained
from regsearch.search.statistics import (
    compare_losses,
    compare_rows,
    compare_seeds,
    metric_name,
    row_losses,
    row_objective,
)
from regsearch.spec.study import Objective
from regsearch.training.messages import Score, Scored


@dataclass(frozen=True)
class _Model:
    """Fits whose predictions are averaged with these weights, each over its first `folds`."""

    blend: Sequence[tuple[Trained, float]]
    folds: int | None = None

    @property
    def key(self) -> Hashable:
        return tuple((trained.file, weight) for trained, weight in self.blend), self.folds

    def request(self) -> Score:
        checkpoints: list[bytes] = []
        weights: list[float] = []
        for trained, weight in self.blend:
            each = trained.checkpoints()[: self.folds]
            checkpoints += each
            weights += [weight / len(each)] * len(each)
        return Score(0, self.blend[0][0].candidate.params, tuple(checkpoints), tuple(weights))


def judge(plan: Plan, crew: Crew, choices: Choices) -> dict[str, Any]:
    """The fields of `Summary` that come from the test rows."""
    winner, baseline = choices.winner, choices.baseline
    # Each seed is scored alone. Averaging their predictions would judge an ensemble, and flatter
    # whichever setting varies more from seed to seed.
    fits = {"winner": winner.fresh, "baseline": baseline.fresh if baseline else ()}
    fits |= {f"without {knob}": trained for knob, trained in choices.ablations.items()}
    models = {name: [_Model([(fit, 1.0)]) for fit in seeds] for name, seeds in fits.items()}
    models["best"] = [_Model([(choices.final, 1.0)], folds=1)]
    models["ensemble"] = [_Model(choices.ensemble)] if choices.ensemble else []
    scored = _ask(crew, models)
    metric = plan.spec.objective.metric
    curves = [each.candidate.curves.get(metric, ()) for each in (winner, baseline) if each]
    seen = [value for curve in curves for value in curve if value is not None]
    seen += [each.totals.get(metric, math.nan) for seeds in scored.values() for each in seeds]
    seen = list(filter(math.isfinite, seen))

    def compare(ours: str, theirs: str) -> Comparison | None:
        # Models are compared on the same seeds, or not at all.
        seeds = min(len(scored[ours]), len(scored[theirs]))
        return _finite(_compare(plan, scored[ours][:seeds], scored[theirs][:seeds], seen))

    reported = [name for name in ("best", "ensemble", "baseline") if scored[name]]
    worth = {knob: compare("winner", f"without {knob}") for knob in choices.ablations}
    return {
        "test": {name: _mean_metrics(plan, scored[name]) for name in reported},
        "verdict": None if winner is baseline else compare("winner", "baseline"),
        "skill": _finite(_skill(plan, scored["winner"])),
        "recommended_skill": _finite(_skill(plan, scored[choices.recommended])),
        "ensemble_gain": compare("ensemble", "best"),
        "worth": {knob: found for knob, found in worth.items() if found},
    }


def scores_as_before(plan: Plan, crew: Crew, best: Candidate, before: dict[str, float]) -> bool:
    """Whether best.ckpt still gets these test scores."""
    saved = _Model([(Trained(best, 0, None, plan.folder.best), 1.0)])
    now = _mean_metrics(plan, _ask(crew, {"best": [saved]})["best"])
    return all(math.isclose(now.get(name, math.nan), x, rel_tol=1e-5) for name, x in before.items())


def _ask(crew: Crew, models: dict[str, list[_Model]]) -> dict[str, list[Scored]]:
    questions = {
        model.key: Question("scoring test rows", model.request)
        for seeds in models.values()
        for model in seeds
    }
    crew.work(list(questions.values()))
    answers = {key: q.answer for key, q in questions.items() if isinstance(q.answer, Scored)}
    return {name: [answers[model.key] for model in seeds] for name, seeds in models.items()}


def _finite(found: Comparison | None) -> Comparison | None:
    """JSON has no NaN or infinity, so a score that is either counts as not measured."""
    numbers = (found.gain, found.low or 0, found.high or 0) if found else ()
    return found if all(map(math.isfinite, numbers)) else None


def _skill(plan: Plan, seeds: Sequence[Scored]) -> Comparison | None:
    """Against a constant guess, where the labels are known."""
    dataset = plan.dataset
    if dataset and plan.predicts_rows:
        guess = _guess(dataset, plan.spec.objective)
        return _compare(plan, seeds, [guess] * len(seeds))
    losses = [scored.against_guess for scored in seeds if scored.against_guess is not None]
    if len(losses) < len(seeds) or len({each.shape for each in losses}) != 1 or not losses[0].size:
        return None
    blocks, size = dataset.test_blocks if dataset else None, losses[0].shape[1]
    if blocks is not None:
        # The worker averages neighbouring rows of a large set, and a row may hold several losses.
        blocks = blocks[np.arange(size) * len(blocks) // size]
    return compare_losses(np.array(losses, float), blocks=blocks)


def _guess(dataset: Dataset, objective: Objective) -> Scored:
    """The constant that does best on the other rows: their mean, median or class shares."""
    seen = dataset.y[dataset.development]
    if dataset.task == "classification" and seen.ndim == 1:
        guess = np.bincount(seen, minlength=dataset.out_features) / len(seen)
    else:
        guess = np.median(seen, 0) if metric_name(objective) == "mae" else seen.mean(0)
    return Scored(0, np.tile(guess, (len(dataset.test), 1)))


def _predictions(seeds: Sequence[Scored]) -> np.ndarray:
    return np.array([scored.predictions for scored in seeds])


def _mean_metrics(plan: Plan, seeds: Sequence[Scored]) -> dict[str, float]:
    means = {}
    if (dataset := plan.dataset) and plan.predicts_rows:
        y = dataset.y[dataset.test]
        means["loss"] = row_losses(_predictions(seeds), y, dataset.task).mean()
    means |= {name: np.mean([scored.totals[name] for scored in seeds]) for name in seeds[0].totals}
    return {name: float(mean) for name, mean in means.items() if math.isfinite(mean)}


def _compare(
    plan: Plan, ours: Sequence[Scored], theirs: Sequence[Scored], seen: Sequence[float] = ()
) -> Comparison | None:
    dataset, objective = plan.dataset, plan.spec.objective
    if not ours:
        return None
    if not (dataset and plan.predicts_rows):
        first, second = ([s.totals[objective.metric] for s in side] for side in (ours, theirs))
        return compare_seeds(first, second, objective, seen)
    return compare_rows(
        _predictions(ours),
        _predictions(theirs),
        dataset.y[dataset.test],
        objective=row_objective(objective, dataset.task),
        task=dataset.task,
        blocks=dataset.test_blocks,
    )
