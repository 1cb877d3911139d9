"""What one watched step shows of a module, and that it leaves nothing behind."""

import copy
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torchmetrics import MeanMetric

from regsearch.tracing.flow import watch
from regsearch.tracing.nested import leaves, mapped
from tests.user_models.tasks import Task, convolution, distilling, mlp, two_heads

torch.manual_seed(0)
X, Y, IMAGES = torch.randn(8, 6), torch.arange(8) % 3, torch.randn(8, 3, 8, 8)


def inputs(module, batch):
    return [site.name for site in watch(module, batch).inputs]


@pytest.mark.parametrize("how", ["frozen", "no_grad", "unoptimized"])
def test_a_teacher_makes_the_target_however_it_is_kept_still(how):
    flow = watch(distilling(how), (X, Y))
    assert (flow.spared, flow.hidden, flow.receivers) == (("teacher",), ("net.0",), ("net.2",))
    assert [site.name for site in flow.inputs] == ["the input of net"]


@pytest.mark.parametrize(
    "predict",
    [
        lambda self, x: self.net(self.fixed(x)),
        lambda self, x: self.fixed(x) + self.net(x),
        lambda self, x: self.fixed(x) - self.net(x),
        lambda self, x: self.fixed(self.net(x)),
    ],
    ids=["backbone", "adapter", "denoiser", "decoder"],
)
@pytest.mark.parametrize("compare", [F.mse_loss, lambda a, b: (a - b).abs().mean()])
def test_a_frozen_part_of_the_prediction_is_no_teacher(predict, compare):
    def loss(self, batch):
        return compare(predict(self, batch[0]), batch[1])

    module = Task(loss, fixed=mlp(6, 6).requires_grad_(False), net=mlp(6, 6))
    assert watch(module, (X, X + 1)).spared == ()
    assert inputs(module, (X, X + 1)) == ["batch[0]"]


def test_a_perceptual_network_is_spared_and_what_it_judges_is_an_output():
    def loss(self, batch):
        return F.l1_loss(self.judge(self.net(batch[0])), self.judge(batch[1]))

    flow = watch(Task(loss, judge=mlp().requires_grad_(False), net=mlp(6, 6)), (X, X + 1))
    assert (flow.spared, flow.hidden) == (("judge",), ("net.0",))


def test_an_input_that_a_layer_hands_back_as_the_target_is_changed_further_in():
    class Echoing(nn.Sequential):
        def forward(self, x):
            return super().forward(x), x

    module = Task(lambda self, batch: F.mse_loss(*self.net(batch[0])), net=Echoing(mlp(6, 6)))
    assert inputs(module, (X, Y)) == ["the input of net.0"]


def test_layers_are_placed_by_what_feeds_what():
    flow = watch(two_heads(), (X, Y))
    assert (flow.hidden, flow.receivers) == (("body",), ("mean", "variance"))


@pytest.mark.parametrize(
    "call",
    [
        lambda net, x: checkpoint(net, x.clone().requires_grad_(), use_reentrant=True),
        lambda net, x: checkpoint(net, x, use_reentrant=False),
        lambda net, x: torch.compile(net, backend="eager")(x),
    ],
    ids=["reentrant", "checkpointed", "compiled"],
)
def test_wrapped_layers_are_seen(call):
    module = Task(lambda self, b: F.cross_entropy(call(self.net, b[0]), b[1]), net=mlp())
    assert watch(module, (X, Y)).hidden == ("net.0",) and inputs(module, (X, Y)) == ["batch[0]"]


def test_masks_weights_and_category_numbers_are_not_inputs():
    def loss(self, batch):
        hidden = self.first(batch["signal"] * batch["mask"]) * batch["scale"]
        joined = torch.cat([hidden, batch["extra"]], 1)
        losses = F.cross_entropy(self.head(joined), batch["y"], reduction="none")
        return (losses * batch["weight"]).mean()

    batch = {"mask": (X > 0).float(), "scale": X + 1, "weight": X[:, 0], "y": Y}
    module = Task(loss, first=nn.Linear(6, 6), head=nn.Linear(12, 3))
    assert inputs(module, batch | {"signal": X, "extra": X * 2}) == [
        "batch['signal']",
        "batch['extra']",
    ]

    def packed(self, batch):
        vectors = self.table(batch[0][:, 0].abs().long())
        return F.cross_entropy(self.head(self.numbers(batch[0][:, 1:]) + vectors), batch[1])

    layers = {"table": nn.Embedding(9, 4), "numbers": nn.Linear(5, 4), "head": nn.Linear(4, 3)}
    assert inputs(Task(packed, **layers), (X, Y)) == ["the input of numbers"]


def test_tokens_are_changed_after_their_table_and_not_after_the_positions():
    def loss(self, tokens):
        vectors = self.places(torch.arange(3)) + self.words(tokens[:, :-1])
        return F.cross_entropy(self.head(vectors).flatten(0, 1), tokens[:, 1:].flatten())

    layers = {"places": nn.Embedding(3, 4), "words": nn.Embedding(9, 4), "head": nn.Linear(4, 9)}
    assert inputs(Task(loss, **layers), torch.randint(9, (8, 4))) == ["the output of words"]


@pytest.mark.parametrize(
    ("target", "compare", "moves"),
    [
        (Y, F.cross_entropy, True),
        (torch.rand(8, 3).softmax(1), F.cross_entropy, True),
        ((X[:, :3] > 0).float(), F.binary_cross_entropy_with_logits, True),
        (X[:, :3], F.smooth_l1_loss, False),
        (torch.randint(8, (8, 3)), lambda a, b: (a - b).square().mean(), False),
    ],
    ids=["classes", "soft", "tags", "box", "pixels"],
)
def test_images_move_only_if_their_target_stays_true(target, compare, moves):
    module = Task(lambda self, b: compare(self.net(b[0]).mean((2, 3)), b[1]), net=convolution())
    assert (watch(module, (IMAGES, target)).images.fault is None) == moves


def test_both_steps_of_manual_optimization_are_seen_and_neither_is_taken():
    class Adversaries(Task):
        def training_step(self, batch, batch_idx):
            for optimizer, sign in zip(self.optimizers(), (1, -1), strict=True):
                made = self.judge(self.net(torch.randn(8, 6)))
                self.manual_backward(sign * (self.judge(batch[0]) - made).mean())
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.SGD(part.parameters(), 1) for part in (self.net, self.judge)]

    module = Adversaries(None, net=mlp(6, 6), judge=mlp(6, 1))
    assert set(watch(module, (X, Y)).hidden) == {"net.0", "judge.0"}
    assert all(parameter.grad is None for parameter in module.parameters())


def test_watching_changes_nothing():
    def loss(self, batch):
        x = batch.pop("x").mul_(2)
        self.calls += 1
        self.seen.append(x)
        self.net[0].weight.data.mul_(0.5)
        self.mean.update(torch.rand(1, generator=self.generator) + torch.rand(1))
        return self.net(x).sum()

    module = Task(loss, net=mlp(6, 3, nn.BatchNorm1d(16)), mean=MeanMetric())
    module.calls, module.seen, module.generator = 0, [], torch.Generator()
    batch, state = {"x": X.clone()}, copy.deepcopy(module.state_dict())
    streams = torch.get_rng_state(), module.generator.get_state()
    watch(module, batch)
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert (module.calls, module.seen, module.mean.weight) == (0, [], 0) and batch["x"].equal(X)
    assert torch.get_rng_state().equal(streams[0])
    assert module.generator.get_state().equal(streams[1])


def test_tensors_are_found_and_replaced_in_any_nesting():
    @dataclass(frozen=True)
    class Graphs:
        nodes: torch.Tensor
        rest: dict

    batch = Graphs(X, {"pair": (Y, "text"), "list": [X]})
    doubled = mapped(batch, lambda x: 2 * x)
    paths = [("nodes",), ("rest", "pair", 0), ("rest", "list", 0)]
    assert [path for path, _ in leaves(doubled)] == paths
    assert doubled.rest["pair"][0].equal(2 * Y) and doubled.rest["pair"][1] == "text"
    assert batch.nodes is X and batch.rest["list"][0] is X


def test_a_teacher_is_spared_behind_a_trained_adapter_or_while_it_waits():
    def adapted(self, batch):
        return F.mse_loss(self.net(batch[0]), self.adapter(self.fixed(batch[0])))

    layers = {"fixed": mlp().requires_grad_(False), "net": mlp(), "adapter": nn.Linear(3, 3)}
    assert watch(Task(adapted, **layers), (X, Y)).untouched == ("fixed",)
    waiting = Task(lambda self, batch: F.cross_entropy(self.net(batch[0]), batch[1]), **layers)
    assert watch(waiting, (X, Y)).untouched == ("fixed",)


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return torch.from_numpy(x.detach().numpy() * 2)

    @staticmethod
    def backward(context, grad):
        return grad * 2


def written_through_a_view(x):
    buffer = torch.zeros(2, *x.shape)
    buffer[0][:] = x
    buffer[1, :, :4].copy_(x[:, :4])
    return buffer.sum(0)


@pytest.mark.parametrize("between", [Doubling.apply, written_through_a_view])
def test_data_is_followed_through_foreign_code_and_views(between):
    def loss(self, batch):
        return F.cross_entropy(self.head(between(self.body(batch[0]))), batch[1])

    flow = watch(Task(loss, head=nn.Linear(6, 3), body=nn.Linear(6, 6)), (X, Y))
    assert (flow.hidden, flow.receivers) == (("body",), ("head",))


def test_a_step_may_take_gradients_of_its_own():
    def loss(self, batch):
        change = torch.zeros_like(batch[0], requires_grad=True)
        self.net(batch[0] + change).sum().backward()
        return F.mse_loss(self.net(batch[0] + change.grad.sign()), self.teacher(batch[0]))

    module = Task(loss, net=mlp(), teacher=mlp().requires_grad_(False))
    assert watch(module, (X, Y)).spared == ("teacher",)
    assert all(parameter.grad is None for parameter in module.parameters())


@pytest.mark.parametrize(
    ("target", "compare"),
    [
        ((IMAGES[:, 0] > 0).float().flatten(1), lambda a, y: F.mse_loss(a[:, 0].flatten(1), y)),
        (X[:, :2], lambda a, y: (a.mean() - torch.tensor(y.tolist())).square().mean()),
        (["word"] * 8, lambda a, y: F.cross_entropy(a.mean((2, 3)), torch.tensor([1] * len(y)))),
        (
            torch.ones(8, dtype=torch.long),
            lambda a, y: F.ctc_loss(a.mean(2).permute(2, 0, 1).log_softmax(2), y, [8] * 8, [1] * 8),
        ),
    ],
    ids=["flat mask", "points as numbers", "text", "characters"],
)
def test_a_spatial_target_in_another_form_keeps_the_images_still(target, compare):
    module = Task(lambda self, batch: compare(self.net(batch[0]), batch[1]), net=convolution())
    assert "not their target" in watch(module, (IMAGES, target)).images.fault
