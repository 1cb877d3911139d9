"""The finish's choices and its verdict, on scores that are made up."""

import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from regsearch.report.verdict import standing
from regsearch.results.folder import StudyFolder
from regsearch.results.summary import Summary
from regsearch.search.baseline import is_baseline
from regsearch.search.earlier import Earlier
from regsearch.search.finish import Choices, Contender, Finish
from regsearch.search.shelf import Trained
from regsearch.search.statistics import compare_losses
from regsearch.search.verdict import judge
from regsearch.spec.load import load_study
from regsearch.training.messages import Scored
from tests.report.made_up import candidate, summary

SPEC = load_study({"name": "made-up", "data": {"builtin": "iris"}, "search": {"dropout": [0, 0.2]}})
PLAN = SimpleNamespace(
    spec=SPEC,
    space=SPEC.search,
    folder=StudyFolder(Path("unused")),
    dataset=SimpleNamespace(folds=range(5), test_blocks=None),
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


def own_plan(**changes):
    return SimpleNamespace(**vars(PLAN) | changes)


CLASSES = {"model": {"class_path": "a.B"}, "data": {"class_path": "a.c"}}
OWN = own_plan(spec=load_study({"name": "own", "train": {"max_epochs": 1}, **CLASSES}))
REST = (1, None, Path())


class ScoredByDropout(Finish):
    """Off and 0 are the same network."""

    def _train(self, doing, orders):
        return [
            Trained(candidate(o.trial, [0.5 + (o.params["dropout"] or 0)], params=o.params), *REST)
            for o in orders
        ]


@pytest.mark.parametrize("plan", [PLAN, OWN], ids=["built-in", "own"])
@pytest.mark.parametrize("off", [None, 0])
def test_a_trial_that_is_the_baseline_does_not_beat_it(plan, off):
    finish = ScoredByDropout(plan, None, None, deadline=math.inf, grace=0, announce=print)
    same = Trained(candidate(4, [0.49], params={"dropout": off}), *REST)
    choices = finish.choose([same, trained(7, 0.7)], searched=8)
    assert choices.winner is choices.baseline and choices.winner.candidate.trial is None
    assert 7 in [each.candidate.trial for each in choices.ranking]


def test_a_winner_that_time_cut_short_is_delivered_fully_trained():
    class Confirms(Finish):
        def _train(self, doing, orders):
            return [trained(o.trial, 0.2 if o.trial else 0.5, f"{o.seed}") for o in orders]

    one_fold = own_plan(dataset=SimpleNamespace(folds=range(1)))
    finish = Confirms(one_fold, None, None, deadline=math.inf, grace=0, announce=print)
    cut = Trained(candidate(7, [1.0], params={"dropout": 0.2}, ending="timeout"), *REST)
    choices = finish.choose([cut], searched=8)
    assert choices.final.file == Path("0") and choices.ranking[0] is choices.winner
    assert (choices.winner.candidate.trial, choices.winner.candidate.value) == (7, 0.2)


def test_a_baseline_that_won_before_competes_though_the_best_trial_has_other_arguments():
    class ScoredByWidth(Finish):
        def _train(self, doing, orders):
            return [
                Trained(candidate(o.trial, [1 / o.params["model.width"]], params=o.params), *REST)
                for o in orders
            ]

    finish = ScoredByWidth(PLAN, None, None, deadline=math.inf, grace=0, announce=print)
    leader = Trained(candidate(4, [0.01], params={"dropout": 0.2, "model.width": 4}), *REST)
    earlier = candidate(None, params={"dropout": None, "model.width": 8})
    choices = finish.choose([leader], searched=8, earlier=earlier)
    assert choices.winner.candidate.params == earlier.params


@pytest.mark.parametrize(
    ("trial", "first_fold", "stays"), [(7, False, True), (7, True, False), (None, False, False)]
)
def test_a_network_trained_on_all_rows_stays_if_its_settings_win_again(trial, first_fold, stays):
    choices = Choices(Contender(trained(7, 0.5)), trained(7, math.nan, "refit"))
    Earlier(trained(trial, 0.5).candidate, first_fold).keep_best(PLAN, choices)
    assert choices.final.file == (PLAN.folder.best if stays else Path("refit"))


@pytest.mark.parametrize(
    ("params", "built_in", "own"),
    [
        ({"dropout": None, "l2": 0, "model.lr": 0.1}, True, True),
        ({"norm": None, "norm_groups": 2}, True, True),
        ({"dropout": 0}, True, False),
        ({"dropout": None, "model.width": 8}, True, False),
        ({"l2": 0.1}, False, False),
    ],
)
def test_which_settings_are_the_baselines(params, built_in, own):
    baseline = {"dropout": None, "model.lr": 0.01}
    assert [is_baseline(plan, params, baseline) for plan in (PLAN, OWN)] == [built_in, own]


def judged(plan, answer):
    winner, baseline = (
        Contender(trained(trial, 0.5), [trained(trial, 0.5, f"{trial}-{seed}") for seed in (0, 1)])
        for trial in (7, None)
    )

    def work(questions):
        for question in questions:
            question.answer = answer(question.request.__self__.blend[0][0].candidate.trial)

    return judge(plan, SimpleNamespace(work=work), Choices(winner, winner.first, baseline))


@pytest.mark.parametrize(
    ("level", "heading"), [(0.69, "No signal"), (0.4, "97% better on test"), (None, None)]
)
def test_a_users_module_must_beat_a_constant_guess(level, heading):
    rng = np.random.default_rng(0)

    def answer(trial):
        rows = (level or 0.69) * (1 + rng.permutation(np.linspace(-0.5, 0.5, 200)))
        total = (rows.mean() if trial else 12) * rng.uniform(0.99, 1.01)
        losses = np.stack([rows, np.full(200, 0.693)]) if level else None
        return Scored(0, totals={"val_loss": total}, against_guess=losses)

    found = summary(kind="other", **judged(OWN, answer))
    assert found.verdict.clear
    if level is None:
        assert found.skill is found.recommended_skill is None
    else:
        assert (found.skill.ours, found.skill.theirs) == pytest.approx((level, 0.693))
        assert standing(found) == heading and found.claims_gain == (level < 0.6)


@pytest.mark.parametrize("size", [50, 100, 300])
def test_groups_are_drawn_whole_however_many_losses_the_worker_gives(size):
    dataset = SimpleNamespace(test_blocks=np.arange(10).repeat(10))
    by_group = np.stack([np.linspace(0.2, 1, 10), np.ones(10)])
    losses = by_group.repeat(size // 10, 1)
    found = judged(
        own_plan(spec=OWN.spec, dataset=dataset),
        lambda trial: Scored(0, totals={"val_loss": 0.6}, against_guess=losses),
    )["skill"]
    expected = compare_losses(np.array([by_group] * 2), blocks=None)
    assert (found.low, found.high) == pytest.approx((expected.low, expected.high))


def test_the_constant_guess_for_absolute_error_is_the_median():
    y = np.random.default_rng(0).lognormal(0, 2, 2000)
    rows = {"development": np.arange(1000), "test": np.arange(1000, 2000), "test_blocks": None}
    plan = own_plan(
        spec=load_study({"name": "a", "data": {"builtin": "diabetes"}, "objective": "val_mae"}),
        dataset=SimpleNamespace(y=y, task="regression", **rows),
        predicts_rows=True,
    )
    constant = np.full((1000, 1), np.median(y[:1000]))
    assert judged(plan, lambda trial: Scored(0, constant))["skill"].gain == 0
