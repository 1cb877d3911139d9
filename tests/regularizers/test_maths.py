"""Each regularizer alone, against answers worked out on paper and scikit-learn's scalers."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import preprocessing
from torch import nn

from regsearch.modules.weights import ParameterWeight
from regsearch.regularizers.base import Batch
from regsearch.regularizers.chain import Chain
from regsearch.regularizers.input_scaling import CLIP, InputScaler
from regsearch.regularizers.l0 import new_gate, open_probability
from tests.modules.support import same


def chain(**knobs):
    return Chain([knobs], seed=0, device=torch.device("cpu"))


def weight(rows):
    found = ParameterWeight(["w"], "weight", nn.Parameter(torch.as_tensor(rows)), nn.Identity())
    found.read()
    return found


@pytest.mark.parametrize(
    ("order", "radius", "before", "after"),
    [
        (2, 1, [[3.0, 4.0], [0.3, 0.4], [0.0, 0.0]], [[0.6, 0.8], [0.3, 0.4], [0.0, 0.0]]),
        (1, 3, [[3.0, -2.0, 0.5], [1.0, 1.0, -0.5]], [[2.0, -1.0, 0.0], [1.0, 1.0, -0.5]]),
    ],
)
def test_max_norm_gives_the_nearest_point_of_the_ball(order, radius, before, after):
    chain(max_norm=radius, max_norm_order=order).after_step([w := weight(before)])
    same(w.tensor, torch.tensor(after))


def test_weight_averaging_weighs_later_steps_more_and_ignores_the_start():
    averaging, w = chain(weight_averaging=0.5), weight([[100.0]])
    for value in (1.0, 2.0, 4.0):
        w.value.fill_(value)
        averaging.after_step([w])
    assert averaging.scored(w).item() == pytest.approx((1 / 4 + 2 / 2 + 4) / (1 / 4 + 1 / 2 + 1))


def test_l0_penalizes_the_chance_that_a_gate_is_open():
    gated, w = chain(l0=0.3), weight([[1.0, 1.0, 1.0]])
    w.gate = weight([[-0.1, -0.03, 0.05]])
    draws = gated.perturb(torch.ones(1, 20_000, 3), w.gate.value)[0]
    same((draws > 0).float().mean(0), open_probability(w.gate.value)[0, 0], 0.01)
    gated.penalize([w])
    (expected,) = torch.autograd.grad(0.3 * open_probability(w.gate.tensor).sum(), w.gate.tensor)
    same(w.gate.tensor.grad, expected)
    assert gated.scored(w)[0, 0, 0] == 0
    w.gate.value.copy_(new_gate(w.value))
    assert gated.scored(w).equal(w.value)


def test_dropping_keeps_the_mean():
    ones = torch.ones(1, 200, 200)
    for dropped in (
        chain(dropout=0.2).hidden(ones),
        chain(dropconnect=0.2).perturb(ones, None),
        chain(input_dropout=0.2).augment(Batch(ones)).x,
    ):
        assert dropped.unique().tolist() == [0, 1.25]
        assert dropped.mean() == pytest.approx(1, abs=0.01)


def test_input_noise_has_the_given_spread():
    noisy = chain(input_noise=0.3).augment(Batch(torch.ones(1, 200, 200))).x
    assert (noisy.mean(), noisy.std()) == pytest.approx((1, 0.3), abs=0.01)


@pytest.mark.parametrize("shape", [(7,), (2, 8, 8)])
def test_cutout_blanks_its_share(shape):
    cut = chain(cutout=0.25).augment(Batch(torch.ones(1, 2000, *shape))).x
    assert cut.mean() == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("knob", ["mixup", "cutmix"])
@pytest.mark.parametrize("shape", [(10,), (1, 6, 6)])
def test_mixed_labels_follow_the_mixed_inputs(knob, shape):
    mixing, y = chain(**{knob: 1.0}), torch.eye(2).repeat(8, 1)
    x = y[:, 1].view(-1, *[1] * len(shape)).expand(-1, *shape)
    for _ in range(5):
        mixed = mixing.augment(Batch(x[None], y[None]))
        same(mixed.x.flatten(2).mean(2), mixed.y[..., 1])
        same(mixed.y.sum(2), torch.ones(1, 16))


def test_mixup_draws_its_share_from_the_beta_distribution():
    (mixup,) = chain(mixup=0.4).links
    batch = Batch(torch.zeros(1, 2, 1), torch.zeros(1, 2, 1))
    shares = [mixup.partners(batch)[2].item() for _ in range(600)]
    assert stats.kstest(shares, lambda share: 2 * stats.beta.cdf(share, 0.4, 0.4)).pvalue > 0.01


def test_flip_mirrors_left_and_right():
    image = torch.arange(6.0).view(1, 1, 1, 2, 3)
    assert chain(flip=1).augment(Batch(image)).x.flatten().tolist() == [2, 1, 0, 5, 4, 3]


def test_shift_reaches_every_offset_up_to_its_limit():
    images = torch.zeros(1, 200, 1, 5, 5)
    images[..., 2, 2] = 1
    places = chain(shift=1).augment(Batch(images)).x[0, :, 0].nonzero()[:, 1:]
    assert len(places) == 200
    assert places.unique(dim=0).tolist() == [[row, col] for row in (1, 2, 3) for col in (1, 2, 3)]


def scaled(method, x, numeric=None):
    scaler = InputScaler(x.shape[1], method, numeric)
    scaler.fit(x)
    return scaler(x).numpy()


def skewed():
    return (torch.randn(2000, 3) @ torch.rand(3, 3)).exp() + 5


def test_scalers_match_scikit_learn():
    x = skewed()
    for method, reference in (
        ("standard", preprocessing.StandardScaler()),
        ("minmax", preprocessing.MinMaxScaler()),
    ):
        np.testing.assert_allclose(scaled(method, x), reference.fit_transform(x), atol=1e-4)
    robust = preprocessing.RobustScaler().fit_transform(x)
    squeezed = robust / np.sqrt(1 + (robust / CLIP) ** 2)
    np.testing.assert_allclose(scaled("robust", x), squeezed, atol=1e-4)
    normal = preprocessing.QuantileTransformer(output_distribution="normal").fit_transform(x)
    inner = np.abs(normal) < 2
    np.testing.assert_allclose(scaled("quantile", x)[inner], normal[inner], atol=0.08)


def test_winsorized_scaling_is_standard_scaling_that_a_wild_value_cannot_spoil():
    x = torch.randn(500, 2, generator=torch.Generator().manual_seed(0)) * 3 + 10
    standard = preprocessing.StandardScaler().fit_transform(x)
    x[0] = 1e12
    found = scaled("winsorized", x)
    np.testing.assert_allclose(found[1:], (standard / np.hypot(1, standard / 6))[1:], atol=0.08)
    np.testing.assert_allclose(found[0], 6, rtol=1e-3)


def test_whitening_leaves_no_correlation():
    np.testing.assert_allclose(np.cov(scaled("whiten", skewed()).T, ddof=0), np.eye(3), atol=1e-3)


@pytest.mark.parametrize(
    "method", ["none", "standard", "minmax", "robust", "winsorized", "quantile", "whiten"]
)
def test_scaling_survives_constant_missing_and_flag_columns(method):
    x = torch.stack([torch.randn(50), torch.full((50,), 3.0), torch.full((50,), math.nan)], 1)
    x = torch.cat([x, (torch.rand(50, 1) < 0.3).float()], 1)
    x[0, 0] = math.nan
    found = scaled(method, x, numeric=[0, 1, 2])
    assert np.isfinite(found).all()
    assert method == "whiten" or (found[:, 3] == x[:, 3].numpy()).all()
