"""Training, against PyTorch's own layers and optimizers and scikit-learn's solvers."""

import copy

import numpy as np
import pytest
import torch
from sklearn import linear_model, metrics
from sklearn.utils.class_weight import compute_class_weight
from torch import nn
from torch.nn import functional

from regsearch.regularizers.base import Batch
from regsearch.regularizers.chain import Chain
from regsearch.stack.losses import class_weights, dense_targets, training_loss
from regsearch.stack.metrics import measure
from regsearch.stack.plain import mlp_layers
from regsearch.stack.stack import Stack
from tests.modules.support import same, table
from tests.regularizers.test_contract import BASE

CPU = torch.device("cpu")
X, Y = table(rows=60)
DENSE = dense_targets(Y, 3)
VALUES = X[:, 0] * 2 - X[:, 1] + 0.3 * table(rows=60, seed=1)[0][:, 0] + 1


def train(settings, y, steps, network=None):
    settings = BASE | settings
    stack = Stack([network or mlp_layers(settings)], [settings], seed=0, device=CPU)
    for _ in range(steps):
        stack.step(Batch(X[None], y[None]))
    return {name: tensor[0] for name, tensor in stack.scored().items()}


def train_directly(network, optimizer, steps, penalty=lambda: 0):
    for _ in range(steps):
        optimizer.zero_grad()
        (functional.cross_entropy(network(X), Y) + penalty()).backward()
        optimizer.step()
    return {name: t for name, t in network.state_dict().items() if t.is_floating_point()}


@pytest.mark.parametrize(
    ("norm", "layer"),
    [
        ("batch", nn.BatchNorm1d(8)),
        ("layer", nn.LayerNorm(8)),
        ("group", nn.GroupNorm(2, 8)),
        ("rms", nn.RMSNorm(8, eps=1e-5)),
    ],
)
def test_norms_and_l2_under_sgd_match_torch(norm, layer):
    # Groups of four: a group of two is all but a sign, which magnifies rounding.
    settings = {"norm": norm, "norm_groups": 2, "depth": 1, "width": 8, "l2": 0.01}
    ours = mlp_layers(BASE | settings)
    theirs = nn.Sequential(nn.Linear(6, 8), layer, nn.ReLU(), nn.Identity(), nn.Linear(8, 3))
    theirs.load_state_dict(ours.state_dict())
    expected = train_directly(
        theirs,
        torch.optim.SGD(theirs.parameters(), 0.05, momentum=0.9),
        5,
        lambda: 0.01 * (theirs[0].weight.square().sum() + theirs[4].weight.square().sum()),
    )
    same(train(settings, DENSE, 5, ours), expected, 1e-4)


@pytest.mark.parametrize("biases", [False, True])
def test_weight_decay_matches_adamw(biases):
    ours = mlp_layers(BASE)
    theirs = copy.deepcopy(ours)
    groups = [
        {"params": [p], "weight_decay": 0.3 * (biases or p.dim() > 1)} for p in theirs.parameters()
    ]
    settings = {"optimizer": "adamw", "lr": 0.01, "weight_decay": 0.3, "regularize_biases": biases}
    expected = train_directly(theirs, torch.optim.AdamW(groups, 0.01), 10)
    same(train(settings, DENSE, 10, ours), expected, 1e-5)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize(
    ("knobs", "reference"),
    [
        ({"l2": 0.2}, linear_model.Ridge(alpha=0.2 * len(X))),
        ({"l1": 0.3}, linear_model.Lasso(alpha=0.3 / 2, tol=1e-9)),
        (
            {"l1": 0.3, "l2": 0.1},
            linear_model.ElasticNet(alpha=0.15 + 0.1, l1_ratio=0.15 / 0.25, tol=1e-9),
        ),
    ],
    ids=["ridge", "lasso", "elastic net"],
)
def test_a_linear_model_converges_to_scikit_learns(knobs, reference, optimizer):
    settings = {"task": "regression", "depth": 0, "out_features": 1, "optimizer": optimizer}
    found = train(settings | {"momentum": 0.5} | knobs, VALUES[:, None], 400)
    reference.fit(X.double(), VALUES.double())
    np.testing.assert_allclose(found["0.weight"][0], reference.coef_, atol=1e-3)
    np.testing.assert_allclose(found["0.bias"][0], reference.intercept_, atol=1e-3)
    assert (found["0.weight"][0] == 0).tolist() == (reference.coef_ == 0).tolist()


@pytest.mark.parametrize(
    ("knobs", "options", "classes", "scale"),
    [
        ({"l2": 0.05}, {"C": 1 / (2 * 0.05 * len(X))}, 3, 1),
        ({"l1": 0.05}, {"C": 1 / (0.05 * len(X)), "l1_ratio": 1, "solver": "saga"}, 3, 1),
        # Two outputs share what scikit-learn keeps in one.
        ({"l2": 0.05}, {"C": 1 / (0.05 * len(X))}, 2, 2),
    ],
)
def test_a_linear_classifier_converges_to_logistic_regression(knobs, options, classes, scale):
    y = Y.clamp(max=classes - 1)
    settings = {"depth": 0, "out_features": classes, "lr": 0.3, "momentum": 0.7} | knobs
    found = train(settings, dense_targets(y, classes), 300)["0.weight"]
    reference = linear_model.LogisticRegression(tol=1e-8, max_iter=5000, random_state=0, **options)
    coefficients = reference.fit(X.double(), y).coef_
    np.testing.assert_allclose(scale * found[-len(coefficients) :], coefficients, atol=2e-3)


def test_losses_match_torch():
    output, soft = torch.randn(60, 3), torch.randn(60, 3).softmax(1)
    weights = torch.tensor([0.5, 1.0, 2.0])

    def ours(loss, y=DENSE, **options):
        return training_loss(output[None], y[None], task="classification", loss=loss, **options)[0]

    smoothing = Chain([{"label_smoothing": 0.2}], seed=0, device=CPU)
    smoothed = smoothing.augment(Batch(X[None], DENSE[None])).y[0]
    same(ours(None), functional.cross_entropy(output, Y))
    same(ours(None, smoothed), functional.cross_entropy(output, Y, label_smoothing=0.2))
    same(ours(None, soft, weights=weights), functional.cross_entropy(output, soft, weights))
    same(ours("kl", soft), functional.kl_div(output.log_softmax(1), soft, reduction="batchmean"))
    same(ours("hinge"), functional.multi_margin_loss(output, Y))
    same(ours("squared_error"), 3 * functional.mse_loss(output.softmax(1), DENSE))
    regression = training_loss(output[None], soft[None], task="regression", loss=None)
    same(regression[0], functional.mse_loss(output, soft))


def test_balanced_class_weights_match_scikit_learn():
    expected = compute_class_weight("balanced", classes=np.arange(3), y=Y.numpy())
    np.testing.assert_allclose(class_weights("balanced", Y.bincount().float()), expected, 1e-6)


def test_metrics_match_scikit_learn():
    chances = (X[:, :3] + torch.randn(60, 3)).softmax(1)
    guesses, values = chances.argmax(1), X[:, :1]
    assert measure(["accuracy", "balanced_accuracy", "auroc"], chances, Y) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(Y, guesses),
            "balanced_accuracy": metrics.balanced_accuracy_score(Y, guesses),
            "auroc": metrics.roc_auc_score(Y, chances, multi_class="ovr"),
        }
    )
    assert measure(["rmse", "mae"], values, VALUES) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(VALUES, values),
            "mae": metrics.mean_absolute_error(VALUES, values),
        }
    )
