"""The constant guess, against scikit-learn's dummy models and losses."""

import numpy as np
import pytest
import torch
from sklearn.dummy import DummyRegressor
from sklearn.metrics import log_loss, mean_absolute_error, mean_squared_error
from torch import nn
from torch.nn import functional as F

from regsearch.training.lightning.guess import LossCapture

GENERATOR = torch.Generator().manual_seed(0)
X, VALUES = torch.randn(40, 3, generator=GENERATOR), torch.rand(40, 3, generator=GENERATOR) ** 2
CLASSES = (VALUES[:, 0] * 3).long()


def captured(loss, y):
    net, capture, logged = nn.Linear(3, 3), LossCapture(), []
    with torch.no_grad():
        for batch in zip(X.split(20), y.split(20), strict=True):
            logged.append(capture.run(net, batch, lambda b=batch: loss(net(b[0]), b[1])))
    value = float(np.mean(logged))
    return capture.losses({"val_loss": value}, "val_loss"), value


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("loss", "strategy", "metric"),
    [(F.mse_loss, "mean", mean_squared_error), (F.l1_loss, "median", mean_absolute_error)],
)
def test_distances_in_either_order(loss, strategy, metric, order):
    losses, logged = captured(lambda *sides: loss(*sides[::order]), VALUES)
    guess = DummyRegressor(strategy=strategy).fit(X, VALUES).predict(X)
    assert losses.pooled().mean(1) == pytest.approx([logged, metric(VALUES, guess)], rel=1e-5)


def test_class_weights_count_for_both():
    weight = torch.tensor([1.0, 1.2, 1.5])
    losses, logged = captured(lambda a, y: F.cross_entropy(a, y, weight), CLASSES)
    shares = np.bincount(CLASSES, weight[CLASSES])
    guess = np.tile(shares / shares.sum(), (40, 1))
    assert losses.guess.mean() == pytest.approx(
        log_loss(CLASSES, guess, sample_weight=weight[CLASSES])
    )
    assert losses.model.mean() == pytest.approx(logged, rel=0.02)


def test_a_sum_of_losses_is_compared_whole():
    def loss(output, y):
        return F.mse_loss(output[:, 0], y[:, 0]) + F.mse_loss(output[:, 1], y[:, 1])

    losses, logged = captured(loss, VALUES)
    expected = [logged, float(VALUES[:, :2].var(0, correction=0).sum())]
    assert losses.pooled().mean(1) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "loss",
    [
        lambda a, y: F.mse_loss(a, y * 9, reduction="none")[y < 0.3].mean(),
        lambda a, y: F.mse_loss(a, y) + (a - y).abs().sum(),
    ],
    ids=["masked", "one term of several"],
)
def test_a_loss_that_is_not_the_logged_one_gives_no_comparison(loss):
    assert captured(loss, VALUES)[0] is None
