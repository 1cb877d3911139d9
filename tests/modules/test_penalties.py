"""`Regularize` around the optimizer's step: penalties, decay and max-norm."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins import MixedPrecision
from sklearn.linear_model import Lasso
from torch import nn
from torch.nn import functional

from regsearch import InputError, Regularize
from tests.modules.support import (
    Theirs,
    adamw,
    batches_of,
    differ,
    fit,
    loader,
    same,
    sgd,
    snapshot,
    steps_of,
    table,
    two_layers,
)


def fp16(scale=1024.0):
    scaler = torch.amp.GradScaler("cpu", init_scale=scale)
    return {"plugins": [MixedPrecision("16-mixed", "cpu", scaler)]}


def fused_sgd(module):
    return torch.optim.SGD(module.parameters(), 0.1, fused=True)


@pytest.mark.parametrize("optimizer", [sgd, adamw, lambda m: torch.optim.RMSprop(m.parameters())])
@pytest.mark.parametrize(
    "options",
    [
        {},
        # An epoch has three batches, so its second step is a short one.
        {"accumulate_grad_batches": 2},
        {"gradient_clip_val": 0.1},
        {"gradient_clip_val": 0.02, "gradient_clip_algorithm": "value"},
        {"accumulate_grad_batches": 2, "gradient_clip_val": 0.1},
        {"precision": "64-true"},
    ],
    ids=str,
)
def test_l2_matches_the_penalty_in_the_loss_step_for_step(optimizer, options):
    written = steps_of(Theirs(optimizer=optimizer, l2=0.05), max_epochs=2, **options)
    ours = steps_of(Theirs(optimizer=optimizer), Regularize(l2=0.05), max_epochs=2, **options)
    same(ours, written, 1e-5)


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (sgd, lambda: {"precision": "bf16-mixed"}),
        (sgd, lambda: fp16() | {"gradient_clip_val": 0.1, "accumulate_grad_batches": 2}),
        (fused_sgd, fp16),
    ],
    ids=["bf16", "fp16", "fp16 fused"],
)
def test_l2_keeps_its_strength_under_mixed_precision(optimizer, options):
    written = steps_of(Theirs(optimizer=optimizer, l2=0.5), **options())
    same(steps_of(Theirs(optimizer=optimizer), Regularize(l2=0.5), **options()), written, 1e-4)


@pytest.mark.parametrize("optimizer", [sgd, fused_sgd])
def test_a_step_that_fp16_skips_moves_no_weight(optimizer):
    module = Theirs(optimizer=optimizer)
    before = snapshot(module)
    regularize = Regularize(l1=0.1, l2=0.1, weight_decay=0.5, max_norm=0.1)
    fit(module, callbacks=[regularize], **fp16(scale=2.0**100))
    assert not differ(snapshot(module), before)


def test_a_batch_that_the_module_skips_moves_no_weight():
    class Skips(Theirs):
        def training_step(self, batch, batch_idx):
            return None if batch_idx == 1 else super().training_step(batch, batch_idx)

    with pytest.warns(UserWarning, match="returned `None`"):
        steps = steps_of(Skips(), Regularize(l1=0.1, l2=0.1, weight_decay=0.5))
    assert not differ(steps[0], steps[1])


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (sgd, {}),
        (lambda m: torch.optim.SGD(m.parameters(), 0.05, 0.5, dampening=0.2), {}),
        (lambda m: torch.optim.Adam(m.parameters(), 0.05, (0.5, 0.999), amsgrad=True), {}),
        (lambda m: torch.optim.AdamW(m.parameters(), 0.05, (0.5, 0.999), weight_decay=0), {}),
        (sgd, {"accumulate_grad_batches": 2}),
        (lambda m: torch.optim.SGD(m.parameters(), 0.4), {"gradient_clip_val": 0.2}),
    ],
    ids=["sgd", "momentum", "amsgrad", "adamw", "accumulation", "clipping"],
)
def test_l1_converges_to_lassos_coefficients_and_zeros(optimizer, options):
    x = table(rows=60)[0]
    y = x[:, :1] * 2 - x[:, 1:2] + 0.3 * torch.randn(60, 1)
    module = Theirs(nn.Linear(6, 1), optimizer, loss=functional.mse_loss)
    trainer = fit(module, loader([(x, y)] * 300), callbacks=[Regularize(l1=0.3)], **options)
    expected = Lasso(alpha=0.3 / 2, tol=1e-9).fit(x.double(), y.double()).coef_
    found = module.net.weight.detach()[0]
    np.testing.assert_allclose(found, expected, atol=2e-3)
    assert (found == 0).tolist() == (expected == 0).tolist()
    assert trainer.callback_metrics["sparsity"] == pytest.approx(4 / 6)


def test_l1_is_a_subgradient_under_other_optimizers():
    class Written(Theirs):
        def training_step(self, batch, batch_idx):
            penalty = sum(p.abs().sum() for p in self.parameters() if p.dim() > 1)
            return super().training_step(batch, batch_idx) + 0.05 * penalty

    def adagrad(module):
        return torch.optim.Adagrad(module.parameters())

    ours = steps_of(Theirs(optimizer=adagrad), Regularize(l1=0.05))
    same(ours, steps_of(Written(optimizer=adagrad)))


@pytest.mark.parametrize("knob", ["l1", "l2", "weight_decay", "max_norm"])
def test_biases_and_norm_parameters_are_spared(knob):
    def first_step(**knobs):
        net = two_layers(nn.Unflatten(1, (2, 4)), nn.LayerNorm((2, 4)), nn.Flatten())
        return steps_of(Theirs(net), Regularize(**knobs))[0]

    plain, regularized = first_step(), first_step(**{knob: 0.1})
    changed = [name for name in plain if not plain[name].equal(regularized[name])]
    assert changed == ["net.0.weight", "net.5.weight"]


def decaying(*decays, kind=torch.optim.AdamW):
    """Decay for the first weight, the first bias, the second weight and the second bias."""
    return lambda module: kind(
        [
            {"params": [parameter], "weight_decay": decay}
            for parameter, decay in zip(module.parameters(), decays, strict=True)
        ],
        0.05,
    )


@pytest.mark.parametrize(
    ("own", "knob", "expected"),
    [
        ((0.5, 0.5, 0.5, 0.5), 0.2, (0.2, 0, 0.2, 0)),
        ((0.5, 0.5, 0.5, 0.5), 0, (0, 0, 0, 0)),
        ((0.5, 0.5, 0.5, 0.5), None, (0.5, 0.5, 0.5, 0.5)),
        ((0, 0, 0, 0), 0.2, (0.2, 0, 0.2, 0)),
        ((0.5, 0, 0, 0), 0.2, (0.2, 0, 0, 0)),
    ],
    ids=["replaced", "removed", "left", "added", "no-decay groups stay"],
)
def test_decay_is_never_applied_twice_and_the_optimizers_own_is_put_back(own, knob, expected):
    module = Theirs(optimizer=decaying(*own))
    ours = steps_of(module, Regularize(weight_decay=knob))
    same(ours, steps_of(Theirs(optimizer=decaying(*expected))))
    assert tuple(g["weight_decay"] for g in module.trainer.optimizers[0].param_groups) == own


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.Adam, torch.optim.SGD])
def test_a_spared_layer_keeps_its_own_decay_within_a_shared_group(kind):
    def one_cycle(make):
        def configure(module):
            optimizer = make(module)
            course = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
            return [optimizer], [{"scheduler": course, "interval": "step"}]

        return configure

    module = Theirs(optimizer=one_cycle(lambda m: kind(m.parameters(), 0.05, weight_decay=0.5)))
    ours = steps_of(module, Regularize(weight_decay=0, exclude="net.2"))
    same(ours, steps_of(Theirs(optimizer=one_cycle(decaying(0, 0, 0.5, 0.5, kind=kind)))))
    assert [len(group["params"]) for group in module.trainer.optimizers[0].param_groups] == [4]


@pytest.mark.parametrize("in_optimizer", [False, True])
def test_frozen_weights_are_left_alone_until_they_are_unfrozen(in_optimizer):
    class Unfreeze(pl.Callback):
        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == 1:
                module.net[0].requires_grad_(True)
                if not in_optimizer:
                    trainer.optimizers[0].add_param_group({"params": module.net[0].parameters()})

    module = Theirs(optimizer=lambda m: sgd(m if in_optimizer else m.net[2]))
    start = module.net[0].requires_grad_(False).weight.clone()
    regularize = Regularize(l1=0.01, l2=0.1, weight_decay=0.1, max_norm=0.2, weight_averaging=0.5)
    steps = steps_of(module, regularize, Unfreeze(), max_epochs=2)
    assert steps[2]["net.0.weight"].equal(start)
    assert steps[3]["net.0.weight"].norm(dim=1).max() <= 0.2 + 1e-6


def test_a_layer_that_is_added_during_the_fit_is_picked_up():
    class Grow(pl.Callback):
        def on_train_epoch_start(self, trainer, module):
            module.net.append(nn.Linear(3, 3))
            trainer.optimizers[0].add_param_group({"params": module.net[-1].parameters()})

    fit(module := Theirs(), callbacks=[Regularize(max_norm=0.1), Grow()])
    assert module.net[-1].weight.norm(dim=1).max() <= 0.1 + 1e-6


def test_a_scheduler_can_be_made_during_the_fit():
    class Schedule(pl.Callback):
        def on_train_epoch_start(self, trainer, module):
            torch.optim.lr_scheduler.StepLR(trainer.optimizers[0], 1)

    same(steps_of(Theirs(), Regularize(l1=0.1), Schedule()), steps_of(Theirs(), Regularize(l1=0.1)))


def test_tied_and_unused_weights_are_penalized_once():
    def build(**options):
        torch.manual_seed(1)
        module = Theirs(two_layers(nn.Linear(8, 8), nn.Linear(8, 8)), **options)
        module.net[2].weight = module.net[1].weight
        module.unused = nn.Linear(2, 2)
        return module

    same(steps_of(build(), Regularize(l2=0.1)), steps_of(build(l2=0.1)))


class Conv1D(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 6))


def rows(weight):
    return weight.flatten(1)


def grouped_columns(weight):
    return torch.cat([group.transpose(0, 1).flatten(1) for group in weight.chunk(2)])


@pytest.mark.parametrize(
    ("build", "units"),
    [
        (lambda: nn.Embedding(5, 4), rows),
        (lambda: nn.Conv1d(4, 6, 3), rows),
        (lambda: nn.Conv2d(4, 6, 3, groups=2), rows),
        (lambda: nn.Conv2d(4, 6, 3).to(memory_format=torch.channels_last), rows),
        (lambda: nn.ConvTranspose2d(4, 6, 3), lambda w: w.transpose(0, 1).flatten(1)),
        (lambda: nn.ConvTranspose1d(4, 6, 3, groups=2), grouped_columns),
        (
            lambda: nn.ConvTranspose2d(4, 6, 3, groups=2).to(memory_format=torch.channels_last),
            grouped_columns,
        ),
        (lambda: nn.LSTM(4, 5, num_layers=2), rows),
        (lambda: nn.MultiheadAttention(4, 2, add_bias_kv=True), rows),
        (Conv1D, lambda w: w.T),
    ],
)
def test_each_kind_of_layer_is_seen_by_its_units(build, units):
    class Idle(Theirs):
        def training_step(self, batch, batch_idx):
            return 0 * sum(parameter.sum() for parameter in self.parameters())

    module = Idle(build())
    before = snapshot(module.net)
    regularize = Regularize(l2=1, weight_decay=1, l1=0.1, max_norm=0.05, weight_averaging=0.9)
    fit(module, callbacks=[regularize], max_steps=1)
    for name, found in module.net.state_dict().items():
        if "bias" in name:
            assert found.equal(before[name])
        else:
            shrunk = functional.softshrink(units(before[name]) * (0.9 - 0.2), 0.01)
            same(units(found), shrunk.renorm(2, 0, 0.05), 1e-5)


def test_lazy_layers_are_regularized():
    module = Theirs(nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.LazyLinear(3)))
    data = batches_of(*table())
    regularize = Regularize(max_norm=0.1, weight_averaging=0.5)
    fit(module, data, data, callbacks=[regularize], num_sanity_val_steps=1)
    assert module.net[0].weight.norm(dim=1).max() <= 0.1 + 1e-6


class Manual(Theirs):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.zero_grad()
        self.manual_backward(super().training_step(batch, batch_idx))
        for optimizer in self.optimizers():
            optimizer.step()

    def configure_optimizers(self):
        return [sgd(self.net[0]), sgd(self.net[2])]


def test_decay_and_max_norm_work_under_manual_optimization():
    knobs = {"weight_decay": 0.5, "max_norm": 0.4}
    same(steps_of(Manual(), Regularize(**knobs)), steps_of(Theirs(), Regularize(**knobs)))


def test_penalties_are_refused_where_they_cannot_be_right():
    with pytest.raises(InputError, match="l2 can't be right under manual optimization"):
        fit(Manual(), callbacks=[Regularize(l2=0.1)])
    with pytest.raises(InputError, match="l1 can't be right under LBFGS"):
        module = Theirs(optimizer=lambda m: torch.optim.LBFGS(m.parameters()))
        fit(module, callbacks=[Regularize(l1=0.1)])
    with pytest.raises(InputError, match=r"net\.weight has sparse ones"):
        tokens = batches_of(torch.arange(4), torch.zeros(4).long())
        fit(Theirs(nn.Embedding(4, 3, sparse=True)), tokens, callbacks=[Regularize(l2=0.1)])
