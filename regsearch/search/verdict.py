"""The test rows, scored once, after every choice has been made."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from regsearch.data.dataset import Dataset
from regsearch.results.summary import Comparison
from regsearch.search.crew import Crew, Question
from regsearch.search.finish import Choices
from regsearch.search.plan import Plan
from regsearch.search.shelf import Trained
from regsearch.search.statistics import compare_rows, compare_seeds, row_losses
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
    if plan.dataset and plan.predicts_rows:
        scored["guess"] = [_guess(plan.dataset)] * len(winner.fresh)

    def compare(ours: str, theirs: str) -> Comparison | None:
        # Models are compared on the same seeds, or not at all.
        seeds = min(len(scored[ours]), len(scored.get(theirs, ())))
        found = _compare(plan, scored[ours][:seeds], scored[theirs][:seeds]) if seeds else None
        # JSON has no NaN or infinity, so a score that is either counts as not measured.
        return found if found and math.isfinite(found.gain) else None

    reported = [name for name in ("best", "ensemble", "baseline") if scored[name]]
    worth = {knob: compare("winner", f"without {knob}") for knob in choices.ablations}
    return {
        "test": {name: _mean_metrics(plan, scored[name]) for name in reported},
        "verdict": None if winner is baseline else compare("winner", "baseline"),
        "skill": compare("winner", "guess"),
        "ensemble_gain": compare("ensemble", "best"),
        "worth": {knob: found for knob, found in worth.items() if found},
    }


def _ask(crew: Crew, models: dict[str, list[_Model]]) -> dict[str, list[Scored]]:
    questions = {
        model.key: Question("scoring test rows", model.request)
        for seeds in models.values()
        for model in seeds
    }
    crew.work(list(questions.values()))
    answers = {key: q.answer for key, q in questions.items() if isinstance(q.answer, Scored)}
    return {name: [answers[model.key] for model in seeds] for name, seeds in models.items()}


def _guess(dataset: Dataset) -> Scored:
    """The mean, or the class shares, of the other rows."""
    seen = dataset.y[dataset.development]
    if dataset.task == "classification" and seen.ndim == 1:
        guess = np.bincount(seen, minlength=dataset.out_features) / len(seen)
    else:
        guess = seen.mean(0)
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


def _compare(plan: Plan, ours: Sequence[Scored], theirs: Sequence[Scored]) -> Comparison:
    dataset, objective = plan.dataset, plan.spec.objective
    if not (dataset and plan.predicts_rows):
        first, second = ([s.totals[objective.metric] for s in side] for side in (ours, theirs))
        return compare_seeds(first, second, objective)
    return compare_rows(
        _predictions(ours),
        _predictions(theirs),
        dataset.y[dataset.test],
        objective=objective,
        task=dataset.task,
        blocks=dataset.test_blocks,
    )
