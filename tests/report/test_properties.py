"""The verdict of many made-up studies: each sentence agrees with the numbers, and the others."""

import re

import numpy as np
import pytest

from regsearch.report.diagnosis import fit_lines
from regsearch.report.evidence import held_out_section, leaders_section, worth_section
from regsearch.report.verdict import standing, verdict_lines
from regsearch.results.summary import Ensemble, Member, Summary
from regsearch.search.statistics import compare_seeds
from regsearch.spec.study import Objective
from tests.report.made_up import candidate, summary

OBJECTIVES = [
    Objective(),
    Objective(metric="valid/nll"),
    Objective(metric="val_r2", direction="maximize"),
]
CONTRADICTIONS = [
    ("gain is clear", "gain is claimed"),
    ("gain is clear", "no signal"),
    ("gain is clear", "difference is within noise"),
    ("gain is clear", "beat it on fresh seeds"),
    ("no test score", "test loss is"),
    ("no test rows", "over the test rows"),
    ("no baseline", "Without regularization"),
    ("no baseline", "As it came"),
    ("winner has no score on fresh seeds", "Trained again"),
    ("was not compared", "beat it on fresh seeds"),
    ("Whether the model beats", "for a constant guess"),
    ("winner overfits", "underfits"),
    ("winner shows little", "still improving"),
]


def curve(rng, objective):
    """Falling, turning or wandering; smooth or noisy; with spikes and gaps."""
    steps = np.linspace(0, 1, rng.choice([1, 2, 5, 6, 9, 30, 120]))
    costs = np.exp(-rng.uniform(0, 5) * steps) + rng.choice([0, 0.1, 3]) * steps ** rng.choice(
        [2, 60]
    )
    costs *= np.exp(rng.normal(0, rng.choice([0, 0.01, 0.3]), len(steps)))
    costs[rng.integers(len(steps))] *= rng.choice([1, 1, 4])
    if objective.metric != "val_loss":
        costs -= costs.min() + rng.choice([0, 1e-4, 0.5])
    values = [objective.cost(cost) for cost in costs.tolist()]
    return [None if step and rng.random() < 0.03 else v for step, v in enumerate(values)]


def fit(rng, trial, objective, **fields):
    values = curve(rng, objective)
    training = np.linspace(1, rng.choice([0.1, 2]), len(values)).tolist()
    return candidate(trial, curves={objective.metric: values, "train_loss": training}, **fields)


def compared(rng, objective):
    level = 10 ** rng.normal(0, rng.choice([0.05, 2]), (2, 1))
    scores = level * np.exp(rng.normal(0, rng.choice([0, 0.01, 1]), (2, rng.integers(1, 4))))
    if objective.metric != "val_loss":
        scores -= scores[1].mean() * rng.choice([1, 1.001, 2])
    return compare_seeds(*scores.tolist(), objective)


def study(rng):
    """With the gaps that a timeout, a failure or the lack of a test set leaves."""
    objective = OBJECTIVES[rng.integers(3)]

    def usually(value):
        return value if rng.random() < 0.8 else None

    confirmed = candidate().confirmed
    baseline = usually(fit(rng, None, objective, confirmed=usually(confirmed)))
    best = usually(fit(rng, 3, objective, confirmed=usually(confirmed))) or baseline
    best = best or fit(rng, 3, objective)
    test = usually({"best": {objective.metric: 0.5}, "ensemble": {objective.metric: 0.25}})
    both = test and best.confirmed and baseline and baseline.confirmed and best is not baseline
    labels = test and usually(True)
    ensemble = usually(Ensemble(members=[Member(trial=3, weight=1, files=["a", "b"])], loss=0.3))
    return summary(
        kind=rng.choice(["mlp", "other"]).item(),
        objective=objective,
        folds=rng.choice([1, 5]).item(),
        best=best,
        baseline=baseline,
        leaders=[c for c in (best, best is not baseline and baseline) if c and c.confirmed],
        test=test,
        verdict=compared(rng, objective) if both else None,
        skill=compared(rng, Objective()) if labels and best.confirmed else None,
        recommended_skill=compared(rng, Objective()) if labels else None,
        ensemble=ensemble,
        recommended="ensemble" if ensemble and usually(True) else "best",
        ensemble_gain=compared(rng, objective) if test and ensemble else None,
        worth={"dropout": compared(rng, objective)} if both else {},
        timed_out=[step for step in ("search", "finish") if not usually(True)],
    )


@pytest.mark.parametrize("seed", range(4))
def test_no_sentence_contradicts_another_or_the_numbers(seed):
    rng = np.random.default_rng(seed)
    for _ in range(250):
        found = study(rng)
        assert Summary.model_validate_json(found.model_dump_json()) == found
        lines, heading = verdict_lines(found), standing(found)
        text = "\n".join([heading, *lines])
        assert not [pair for pair in CONTRADICTIONS if all(words in text for words in pair)], text
        assert ("gain is clear" in text) == ("better on test" in heading) == found.claims_gain, text
        assert ("again to go on" in text) == bool(found.timed_out)
        assert not re.search(r"\b(nan|inf|None)\b|test val| -[\d.]+%? (better|worse)", text), text
        assert not re.search(r"\d{3}%( to \S+)? better|,\d+% better|times better", text), text
        assert found.skill or not found.claims_gain or "wasn't checked" in text
        if heading == "Within noise":
            assert found.verdict.low <= 0 <= found.verdict.high
        if found.test:
            first = re.search(r" is ([\d.]+\d)", lines[0])
            assert float(first[1]) == found.test[found.recommended][found.objective.metric]
        for section in filter(None, (f(found) for f in (worth_section, leaders_section))):
            assert all(
                0 <= r.span.low <= r.span.point <= r.span.high <= 1 for r in section.table.rows
            )
        assert "val" not in getattr(held_out_section(found), "note", "").replace("interval", "")


@pytest.mark.parametrize("objective", OBJECTIVES, ids=lambda objective: objective.metric)
def test_what_is_said_of_a_curve_is_true_of_it(objective):
    rng, seen = np.random.default_rng(0), set()
    for _ in range(1000):
        only = fit(rng, None, objective)
        lines = fit_lines(summary(objective=objective, best=only, baseline=only))
        assert len(lines) <= 1, lines
        text, values = "".join(lines), only.curves[objective.metric]
        costs = [objective.cost(value) for value in values if value is not None]
        loss, lowest = objective.metric == "val_loss", min(costs)
        seen |= set(re.findall("overfits|unsteadily|little|underfits", text))
        assert loss or "%" not in text
        if "overfits" in text or "unsteadily" in text:
            step = int(re.search(r"epoch (\d+)", text)[1])
            assert objective.cost(values[step - 1]) == lowest < min(costs[-1], max(costs[-3:-1]))
            assert ("overfits" in text) == (only.curves["train_loss"][-1] < 1)
        if loss and (share := re.search(r"gets ([\d.]+)% worse", text)):
            assert 5 <= float(share[1]) <= 100 * (costs[-1] / lowest - 1) + 0.5
        if loss and ("little" in text or "underfits" in text):
            assert costs[-1] <= 1.05 * lowest + 1e-12
        if "underfits" in text:
            assert costs.index(lowest) + 1 >= 0.96 * len(costs) and lowest < costs[0]
    assert len(seen) == 4


@pytest.mark.parametrize("objective", OBJECTIVES, ids=lambda objective: objective.metric)
def test_an_interval_holds_its_gain_and_takes_no_more_than_all_of_a_loss(objective):
    rng = np.random.default_rng(0)
    for _ in range(500):
        found = compared(rng, objective)
        assert (found.gain > 0) == (objective.cost(found.ours) < objective.cost(found.theirs))
        if found.low is not None:
            assert found.low <= found.gain <= found.high
            assert found.difference or found.high < 1
