"""The finish's choices and its verdict, on scores that are made up."""

import math
from pathlib import Path
from types import SimpleNamespace

import pytest

from regsearch.results.folder import StudyFolder
from regsearch.results.summary import Summary
from regsearch.search.finish import Choices, Contender, Finish
from regsearch.search.shelf import Trained
from regsearch.search.verdict import judge
from regsearch.spec.load import load_study
from regsearch.training.messages import Scored
from tests.report.made_up import candidate, summary

SPEC = load_study({"name": "made-up", "data": {"builtin": "iris"}, "search": {"dropout": [0, 0.2]}})
PLAN = SimpleNamespace(
    spec=SPEC,
    space=SPEC.search,
    folder=StudyFolder(Path("unused")),
    dataset=SimpleNamespace(folds=range(5)),
    description=SimpleNamespace(has_test=False),
    predicts_rows=False,
)


def trained(trial, value, file=""):
    params = {"dropout": None if trial is None else 0.2}
    return Trained(candidate(trial, [value], params=params, confirmed=None), 1, None, Path(file))


class OnlyTheBaselineEnds(Finish):
    def _train(self, doing, orders):
        return [trained(None, 0.5) if order.trial is None else None for order in orders]


@pytest.mark.parametrize(
    ("deadline", "leader", "winner"), [(0, 0.3, 7), (0, 0.6, None), (math.inf, 0.3, None)]
)
def test_the_baseline_outlasts_leaders_that_fail_but_not_those_that_lack_time(
    deadline, leader, winner
):
    finish = OnlyTheBaselineEnds(PLAN, None, None, deadline=deadline, grace=0, announce=print)
    choices = finish.choose([trained(7, leader)], searched=8)
    assert choices.winner.candidate.trial == winner
    said = any("best.ckpt is the winner's first fold" in note for note in choices.notes)
    assert said == (winner == 7)


@pytest.mark.parametrize("loss", [0.4, math.nan, math.inf])
def test_test_scores_that_are_not_finite_leave_a_result_that_loads(loss):
    winner, baseline = (
        Contender(trained(trial, 0.5), [trained(trial, 0.5, f"{trial}-{seed}") for seed in (0, 1)])
        for trial in (7, None)
    )

    def work(questions):
        for question in questions:
            trial = question.request.__self__.blend[0][0].candidate.trial
            totals = {"val_loss": loss if trial else 0.5, "recall": math.nan, "rows": 9.0}
            question.answer = Scored(0, totals=totals)

    tested = judge(PLAN, SimpleNamespace(work=work), Choices(winner, winner.first, baseline))
    loaded = Summary.model_validate_json(summary(**tested).model_dump_json())
    assert loaded.test["baseline"] == {"val_loss": 0.5, "rows": 9}
    if math.isfinite(loss):
        assert loaded.verdict.gain == pytest.approx(0.2)
    else:
        assert loaded.verdict is None and loaded.test["best"] == {"rows": 9}
