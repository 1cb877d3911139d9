import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import log_loss

from regsearch.search.ensemble import select
from regsearch.search.statistics import (
    compare_losses,
    compare_rows,
    compare_seeds,
    row_losses,
    row_objective,
)
from regsearch.spec.study import Objective


def compare(ours, theirs, y, blocks=None, **objective):
    task = "regression" if y.dtype.kind == "f" else "classification"
    ours, theirs = (side.reshape(-1, *side.shape[-2:]) for side in (ours, theirs))
    return compare_rows(ours, theirs, y, objective=Objective(**objective), task=task, blocks=blocks)


def test_log_loss_is_scikit_learns():
    chance = np.random.default_rng(0)
    shares, y = chance.dirichlet(np.ones(3), 50), chance.integers(3, size=50)
    for truth in (y, np.eye(3)[y]):
        assert row_losses(shares, truth, "classification").mean() == pytest.approx(
            log_loss(y, shares)
        )


def test_the_interval_is_scipys_paired_bootstrap():
    chance = np.random.default_rng(0)
    y, ours, theirs = np.zeros(400), chance.normal(0, 0.8, (400, 1)), chance.normal(0, 1, (400, 1))
    found = compare(ours, theirs, y)

    def gain(first, second):
        return 1 - first.mean() / second.mean()

    losses = ours.ravel() ** 2, theirs.ravel() ** 2
    expected = stats.bootstrap(losses, gain, paired=True, method="percentile", rng=0)
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval, abs=0.02)
    assert found.gain == pytest.approx(gain(*losses)) and found.clear


def test_no_interval_takes_away_more_than_all_of_a_loss():
    theirs = np.array([[30.0]] + [[1.0]] * 49)
    assert compare(np.ones((50, 1)), theirs, np.zeros(50)).high < 1


def test_seeds_are_scored_alone_and_a_gain_on_one_of_them_is_not_clear():
    y, steady = np.zeros(500), np.ones((2, 500, 1))
    # Averaged, these two would be perfect.
    assert compare(steady * [[[1]], [[-1]]], steady, y).gain == 0
    lucky = compare(steady * [[[0.5]], [[1.1]]], steady, y)
    assert lucky.gain == pytest.approx(0.27) and not lucky.clear


def test_copies_of_a_row_in_one_group_add_no_certainty():
    chance = np.random.default_rng(1)
    ours, theirs = chance.normal(size=(2, 30, 1))
    once = compare(ours, theirs, np.zeros(30))
    blocks = np.arange(30).repeat(20)
    copied = compare(ours[blocks], theirs[blocks], np.zeros(600), blocks)
    assert (copied.low, copied.high, copied.over) == pytest.approx((once.low, once.high, "blocks"))


@pytest.mark.parametrize(("groups", "clear"), [(2, False), (4, False), (5, True)])
def test_a_few_groups_give_no_interval(groups, clear):
    blocks = np.arange(100) % groups
    found = compare(np.ones((100, 1)), np.full((100, 1), 2.0), np.zeros(100), blocks)
    assert (found.gain, found.low is not None, found.clear) == (0.75, clear, clear)


def test_a_maximized_metric_gains_by_rising():
    y = np.arange(100) % 2
    right, blind = np.eye(2)[y], np.eye(2)[y * 0]
    found = compare(right, blind, y, metric="val_accuracy", direction="maximize")
    assert (found.ours, found.theirs, found.gain, found.clear) == (1, 0.5, 1, True)
    assert found.difference.gain == 0.5 and found.difference.high == pytest.approx(0.6, abs=0.02)


def test_the_interval_over_seeds_is_students_for_the_log_ratio_of_losses():
    ours, theirs = [1.0, 1.2, 0.9], [1.3, 1.25, 1.1]
    found = compare_seeds(ours, theirs, Objective())
    logs = np.array(stats.ttest_rel(np.log(theirs), np.log(ours)).confidence_interval())
    assert (found.low, found.high) == pytest.approx(1 - np.exp(-logs))
    assert found.gain == pytest.approx(1 - 3.1 / 3.65) and found.difference is None
    assert not compare_seeds([1.0], [2.0], Objective()).clear


@pytest.mark.parametrize(
    ("objective", "seen"),
    [
        (Objective(metric="val/r2", direction="maximize"), []),
        (Objective(metric="neg_elbo"), []),
        (Objective(), [-0.2]),
    ],
)
def test_a_metric_that_can_lie_about_zero_is_compared_by_difference(objective, seen):
    ours, theirs = [0.3, 0.35, 0.2], [0.01, 0.002, 0.003]
    found = compare_seeds(ours, theirs, objective, seen)
    pair = (ours, theirs) if objective.direction == "maximize" else (theirs, ours)
    expected = np.array(stats.ttest_rel(*pair).confidence_interval())
    assert (found.difference.low, found.difference.high) == pytest.approx(expected)
    assert (found.low, found.high) == pytest.approx(expected / 0.005)


def test_one_seed_that_blew_up_makes_no_clear_gain():
    assert not compare_seeds([0.7, 0.7, 0.7], [0.69, 0.71, 1e6], Objective()).clear


def test_seeds_that_agree_to_the_last_row_do_not_measure_noise():
    accuracy = Objective(metric="val_acc", direction="maximize")
    ours, theirs = np.float32([[29, 27], [28, 26]]) / 30
    found = compare_seeds(ours.tolist(), theirs.tolist(), accuracy)
    assert found.gain > 0 and found.low is None


def test_row_losses_are_compared_as_the_predictions_behind_them_are():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 3, 80, 1))
    losses = np.stack([ours, theirs], 1)[..., 0] ** 2
    assert compare_losses(losses, blocks=None) == compare(ours, theirs, np.zeros(80))
    signed = compare_losses(losses - 1, blocks=None).difference
    assert signed.gain == pytest.approx(np.mean(theirs**2 - ours**2))


def test_an_objective_that_only_the_module_computes_gives_way_to_the_loss():
    own, known = (Objective(metric=name, direction="maximize") for name in ("val_f1", "val_auroc"))
    assert row_objective(own, "classification") == Objective()
    assert row_objective(known, "classification") == known


def test_the_ensemble_blends_models_whose_errors_cancel_and_leaves_out_a_bad_one():
    errors = np.random.default_rng(0).normal(size=(7, 500))
    errors[-1] += 5
    weights = select(list(errors), lambda error: float(np.mean(error**2)))
    assert weights.sum() == pytest.approx(1) and weights[-1] == 0
    assert np.mean((weights @ errors) ** 2) < 0.25
