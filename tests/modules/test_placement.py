"""Each knob does what its card says on modules that aren't plain classifiers, or is refused."""

import copy

import pytest
import torch
from pytorch_lightning.callbacks import EMAWeightAveraging, StochasticWeightAveraging
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

from regsearch import InputError, Regularize, RegularizedModule
from regsearch.modules.survey import survey
from tests.modules.support import (
    Theirs,
    batches_of,
    differ,
    fit,
    inputs_of,
    loader,
    same,
    snapshot,
    steps_of,
    table,
    two_layers,
)
from tests.user_models.tasks import Task, convolution, distilling, mlp, two_heads

pytestmark = pytest.mark.filterwarnings("ignore:Found .* in eval mode")
X, Y = table()
IMAGES = torch.randn(16, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def norms_in(module):
    return [
        name
        for name, layer in module.named_modules()
        if "Norm" in type(layer).__name__ and not name.endswith(".norm.norm")
    ]


@pytest.mark.parametrize("how", ["frozen", "no_grad", "unoptimized"])
def test_no_knob_changes_a_teacher_or_what_it_is_given(how):
    module = distilling(how)
    teacher, seen = copy.deepcopy(module.teacher), inputs_of(module.teacher)
    first, last = inputs_of(module.net[0]), inputs_of(module.net[2])
    knobs = {"dropout": 0.5, "norm": "batch", "input_noise": 1, "l2": 1, "max_norm": 0.1}
    fit(module, batches_of(X, Y, 48), callbacks=[Regularize(**knobs, weight_averaging=0.9)])
    assert seen[0].equal(X) and module.teacher(X).equal(teacher(X))
    assert module.teacher[2].p == 0.1 and norms_in(module) == ["teacher.1", "net.0.norm"]
    assert (first[0] - X).std() == pytest.approx(1, abs=0.15)
    assert (last[0] == 0).float().mean() == pytest.approx(0.75, abs=0.06)


@pytest.mark.parametrize("knob", ["input_noise", "input_dropout", "cutout"])
@pytest.mark.parametrize("bare", [False, True])
def test_an_autoencoder_keeps_its_clean_target(knob, bare):
    targets = []

    def loss(self, batch):
        targets.append(x := batch if bare else batch[0])
        return (self.net(x) - x).square().mean()

    module = Task(loss, net=mlp(6, 6))
    seen = inputs_of(module.net[0])
    fit(module, loader([X if bare else (X, Y)]), callbacks=[Regularize(**{knob: 0.5})])
    assert targets[-1].equal(X) and not seen[-1].equal(X)


def test_norms_follow_the_data_and_a_new_module_gets_the_same():
    fit(module := two_heads(), callbacks=[regularize := Regularize(norm="layer")])
    regularize.apply(remembered := two_heads())
    Regularize(norm="layer").apply(shown := two_heads(), (X, Y))
    assert norms_in(module) == norms_in(remembered) == norms_in(shown) == ["body.norm"]
    regularize.apply(other := Task(None, net=mlp()))
    assert norms_in(other) == ["net.0.norm"]
    assert survey(two_heads(), (X, Y)).layers["norm"] == ("body",)


@pytest.mark.parametrize(
    ("module", "knobs"),
    [
        (Task(None, head=nn.Linear(8, 3), body=nn.Linear(6, 8)), {"norm": "layer"}),
        (distilling(), {"norm": "batch"}),
        (distilling(), {"dropout": 0.3}),
    ],
)
def test_with_no_batch_an_ambiguous_placement_is_refused(module, knobs):
    with pytest.raises(InputError, match="needs to see a batch"):
        Regularize(**knobs).apply(module)
    found = survey(module)
    assert knobs.keys() <= found.refused.keys() and "l2" in found.layers


def test_a_norm_that_was_placed_wrongly_with_no_batch_stops_the_fit():
    Regularize(norm="layer").apply(module := two_heads_in_a_row())
    with pytest.raises(InputError, match=r"mean\.norm turns out to change an output"):
        fit(module, callbacks=[Regularize(norm="layer")])


def two_heads_in_a_row():
    def loss(self, batch):
        hidden = self.body(batch[0]).relu()
        return self.mean(hidden).square().mean() + self.other(hidden).square().mean()

    return Task(loss, body=nn.Linear(6, 8), mean=nn.Linear(8, 8), other=nn.Linear(8, 1))


def test_a_subclass_finds_its_norms_on_a_batch_and_again_in_its_checkpoint():
    class Backwards(nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.body = nn.Linear(8, 3), nn.Linear(6, 8)

        def forward(self, x):
            return self.head(self.body(x).relu())

    fit(module := RegularizedModule(Backwards(), norm="layer"))
    (fresh := RegularizedModule(Backwards(), norm="layer")).load_state_dict(module.state_dict())
    assert norms_in(fresh) == ["network.body.norm"] and fresh(X).equal(module(X))


LAYOUTS = {
    "first": (lambda x: x, lambda x: x),
    "last": (lambda x: x.permute(0, 2, 3, 1).contiguous(), lambda x: x.permute(0, 3, 1, 2)),
    "grey": (lambda x: x[:, 0], lambda x: x[:, None].expand(-1, 3, -1, -1)),
    "list": (list, torch.stack),
}


def images_seen(layout, knobs, images=IMAGES):
    store, read = LAYOUTS[layout]

    def loss(self, batch):
        return F.cross_entropy(self.net(read(batch[0])).mean((2, 3)), batch[1])

    module = Task(loss, net=convolution())
    seen = inputs_of(module.net)
    fit(module, loader([(store(images), Y[:16])]), callbacks=[Regularize(seed=0, **knobs)])
    return seen[0]


@pytest.mark.parametrize("knobs", [{"flip": 0.5}, {"shift": 2}, {"cutout": 0.25}], ids=str)
@pytest.mark.parametrize("layout", ["last", "grey"])
def test_image_knobs_do_the_same_in_any_layout(layout, knobs):
    images = IMAGES[:, :1].expand(-1, 3, -1, -1) if layout == "grey" else IMAGES
    expected = images_seen("first", knobs, images)
    assert images_seen(layout, knobs, images).equal(expected) and not expected.equal(images)


def test_every_image_of_a_list_is_changed():
    assert images_seen("list", {"flip": 1}).equal(IMAGES.flip(-1))
    assert (images_seen("list", {"input_noise": 0.3}) - IMAGES).std((1, 2, 3)).min() > 0.2
    assert (images_seen("list", {"cutout": 0.25}) == 0).sum((1, 2, 3)).tolist() == [48] * 16


@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize("knobs", [{"flip": 0.5}, {"shift": 2}], ids=str)
def test_a_mask_moves_with_its_image(knobs, scale):
    def mask_of(images):
        return F.interpolate(images, scale_factor=scale).argmax(1)

    def loss(self, batch):
        self.batch = batch
        return F.cross_entropy(F.interpolate(self.net(batch["x"]), scale_factor=scale), batch["y"])

    module = Task(loss, net=convolution())
    fit(module, loader([{"y": mask_of(IMAGES), "x": IMAGES}]), callbacks=[Regularize(**knobs)])
    inner = (..., slice(2 * scale, -2 * scale), slice(2 * scale, -2 * scale))
    assert module.batch["y"][inner].equal(mask_of(module.batch["x"])[inner])
    assert not module.batch["x"].equal(IMAGES)


@pytest.mark.parametrize("knobs", [{"flip": 0.5}, {"shift": 2}], ids=str)
def test_coordinates_refuse_to_be_left_behind(knobs):
    module = Task(lambda self, b: F.l1_loss(self.net(b[0]).mean((2, 3)), b[1]), net=convolution())
    with pytest.raises(InputError, match=r"not their target, batch\[1\]"):
        fit(module, loader([(IMAGES, X[:16, :3])]), callbacks=[Regularize(**knobs)])


def test_a_compiled_network_trains_and_predicts_as_a_plain_one():
    def trained(wrap, **knobs):
        module = Theirs(wrap(two_layers()))
        fit(module, callbacks=[Regularize(seed=0, **knobs)])
        return module.net.eval()

    def compiled(net):
        return torch.compile(net, backend="eager")

    for knobs in ({}, {"dropout": 0.8}, {"norm": "layer"}, {}):
        same(trained(compiled, **knobs)(X), trained(lambda net: net, **knobs)(X))
    with_norm, without = trained(compiled, norm="layer"), trained(compiled)
    without(X)
    same(with_norm(X), with_norm._orig_mod(X))


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize(
    "wrap", [parametrizations.weight_norm, parametrizations.spectral_norm, nn.utils.weight_norm]
)
@pytest.mark.parametrize("knob", ["l1", "l2", "max_norm"])
def test_knobs_on_weights_refuse_computed_ones_until_they_are_spared(wrap, knob):
    def build():
        return Theirs(nn.Sequential(wrap(nn.Linear(6, 8)), nn.ReLU(), nn.Linear(8, 3)))

    with pytest.raises(InputError, match=rf"{knob} can't hold for net\.0,"):
        fit(build(), callbacks=[Regularize(**{knob: 0.1})])
    assert survey(build(), exclude="net.0").layers[knob] == ("net.2",)


def test_a_weight_that_forward_normalizes_is_refused_too():
    def loss(self, batch):
        return F.cross_entropy(F.linear(batch[0], F.normalize(self.head.weight)), batch[1])

    assert "max_norm" in survey(Task(loss, head=nn.Linear(6, 3)), (X, Y)).refused


def test_rates_in_a_list_are_set_and_one_out_of_reach_is_refused():
    def loss(self, batch):
        hidden = F.dropout(self.net[:2](batch[0]), self.dropouts[1], self.training)
        return F.cross_entropy(self.net[2](F.dropout(hidden, self.hparams.get("p", 0))), batch[1])

    def build(**hparams):
        module = Task(loss, net=two_layers())
        module.dropouts = (0.5, 0.5)
        module.hparams.update(hparams)
        return module

    plain = build()
    plain.dropouts = (0, 0)
    same(steps_of(build(), Regularize(dropout=0)), steps_of(plain))
    with pytest.raises(InputError, match="can't replace the rate"):
        fit(build(p=0.5), callbacks=[Regularize(dropout=0)])


@pytest.mark.parametrize("how", ["marked", "listed", "excluded"])
def test_a_parameter_can_be_spared_from_decay(how):
    module = Theirs(optimizer=lambda m: torch.optim.SGD(m.parameters(), 0.1))
    module.net[0].weight.register_hook(torch.zeros_like)
    module.net[0].weight._no_weight_decay = how == "marked"
    module.net.no_weight_decay = lambda: {"0.weight"} if how == "listed" else set()
    before, exclude = snapshot(module), "*.0.weight" if how == "excluded" else None
    fit(module, callbacks=[Regularize(weight_decay=5, exclude=exclude)])
    assert module.net[0].weight.equal(before["net.0.weight"])
    assert module.net[2].weight.norm() < before["net.2.weight"].norm() / 2


@pytest.mark.parametrize(
    "averaging", [lambda: StochasticWeightAveraging(0.1, 1), lambda: EMAWeightAveraging(decay=0.9)]
)
def test_lightnings_averaging_gets_the_new_norms_in_any_order(averaging):
    def trained(order):
        module = Theirs()
        fit(module, callbacks=[averaging(), Regularize(norm="layer")][::order], max_epochs=3)
        return snapshot(module)

    Regularize(norm="layer").apply(expected := Theirs())
    fit(expected, callbacks=[averaging()], max_epochs=3)
    assert not differ(trained(1), snapshot(expected)) and not differ(trained(-1), trained(1))


def test_a_seed_is_refused_where_dropout_would_be_drawn_twice():
    def loss(self, batch):
        return F.cross_entropy(checkpoint(self.net, batch[0], use_reentrant=False), batch[1])

    fit(Task(loss, net=mlp()), callbacks=[Regularize(dropout=0.5)])
    with pytest.raises(InputError, match="activation checkpointing"):
        fit(Task(loss, net=mlp()), callbacks=[Regularize(dropout=0.5, seed=0)])


def test_norm_is_refused_where_a_copy_of_the_network_is_kept():
    def loss(self, batch):
        return F.mse_loss(self.net(batch[0]), self.teacher(batch[0]))

    module = Task(loss, net=mlp(), teacher=mlp().requires_grad_(False))
    with pytest.raises(InputError, match="teacher seems to mirror"):
        fit(module, callbacks=[Regularize(norm="layer")])


def test_knobs_on_weights_run_no_step_twice():
    counter = iter(range(100))

    def loss(self, batch):
        next(counter)
        return F.cross_entropy(self.net(batch[0]), batch[1])

    fit(Task(loss, net=mlp()), callbacks=[Regularize(l2=0.1, max_norm=1)])
    assert next(counter) == 3


def test_a_first_batch_that_is_skipped_delays_the_watch():
    def loss(self, batch):
        return F.cross_entropy(self.net(batch[0]), batch[1]) if len(batch[1]) > 1 else None

    module = Task(loss, net=mlp())
    seen = inputs_of(module.net)
    fit(module, loader([(X[:1], Y[:1]), (X, Y)]), callbacks=[Regularize(input_noise=1)])
    assert (seen[0] - X).std() == pytest.approx(1, abs=0.15)
