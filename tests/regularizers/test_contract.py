"""What every knob promises. A knob that is added to the table is tested with no change here."""

import math
from functools import cache

import pytest
import torch

from regsearch import MLP, ConvNet
from regsearch.knobs import ARGUMENTS, KNOBS
from regsearch.regularizers.base import Batch
from regsearch.regularizers.chain import REGULARIZERS, Chain
from regsearch.results.checkpoint import pack
from regsearch.stack.losses import dense_targets
from regsearch.stack.plain import PlainMLP
from regsearch.stack.schedule import rate_factor
from regsearch.stack.stack import Stack
from tests.modules.support import batches_of, differ, fit, same, snapshot, table

SEED, EPOCHS, BATCH = 7, 2, 16
X, Y = table()
X = X * torch.arange(1, 7) + 2
IMAGES = torch.rand(48, 2, 6, 5, generator=torch.Generator().manual_seed(0))
# SGD, since Adam blows up the rounding error in a gradient that should be zero, such as that of
# a bias before batch norm.
BASE = {name: argument.default for name, argument in ARGUMENTS.items()} | {
    "in_features": 6,
    "out_features": 3,
    "task": "classification",
    "numeric": None,
    "width": 32,
    "lr": 0.05,
    "optimizer": "sgd",
}
# What must be on for a knob that only adjusts another to show.
BESIDE = {
    "max_norm_order": {"max_norm": 0.5},
    "regularize_biases": {"l2": 0.1},
    "norm_groups": {"norm": "group"},
    "norm_momentum": {"norm": "batch"},
    "norm_position": {"norm": "layer"},
}
NEUTRAL = {"norm": "none", "input_scaling": "standard", "max_norm": 1e9}


def strong_values(knob):
    if isinstance(knob.search, dict):
        return [knob.search["low" if knob.name == "max_norm" else "high"]]
    return [v for v in knob.search if v not in (0, knob.default, NEUTRAL.get(knob.name))]


CASES = [(name, value) for name, knob in KNOBS.items() for value in strong_values(knob)]
TABLE_CASES = [(name, value) for name, value in CASES if "mlp" in KNOBS[name].models]
CHAINED = [(name, value) for name, value in CASES if name in {r.knob for r in REGULARIZERS}]
every_knob = pytest.mark.parametrize(("name", "value"), CASES)
every_table_knob = pytest.mark.parametrize(("name", "value"), TABLE_CASES)


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def device(request):
    # TF32 convolutions and cuDNN's choice of kernels would hide the differences looked for here.
    with torch.backends.cudnn.flags(enabled=False):
        yield request.param


def on(name, value):
    return BESIDE.get(name, {}) | {name: value}


def plain_mlp(knobs):
    torch.manual_seed(0)
    plain = PlainMLP(BASE | knobs)
    plain.scaler.fit(X)
    if knobs.get("bins"):
        plain.network[0].fit(plain.scaler(X))
    return plain


def train_stack(members, device, *, leave=None, clip=None):
    """Each member's scored tensors. `leave` is the members that go on after the first epoch."""
    plains = [plain_mlp(knobs) for knobs in members]
    settings = [BASE | knobs for knobs in members]
    networks = [plain.network for plain in plains]
    stack = Stack(networks, settings, seed=SEED, device=torch.device(device), clip=clip)
    x, y = plains[0].scaler(X).to(device), dense_targets(Y, 3).to(device)
    batches = list(zip(x.split(BATCH), y.split(BATCH), strict=True)) * EPOCHS
    for step, (rows, labels) in enumerate(batches):
        if leave and step == len(batches) // EPOCHS:
            stack.keep(torch.tensor(leave, device=device))
        factor = rate_factor(settings[0]["schedule"], step, len(batches))
        stack.step(Batch(rows[None], labels[None]), factor)
    scored = stack.scored()
    return [
        {f"network.{key}": tensor[member].cpu() for key, tensor in scored.items()}
        for member in range(len(leave or members))
    ]


@cache
def _alone(knobs, device, images, clip):
    knobs = dict(knobs)
    torch.manual_seed(0)
    if images:
        model = ConvNet(2, 3, width=2, depth=1, seed=SEED, **knobs)
    else:
        model = MLP(seed=SEED, **BASE | knobs)
    data = batches_of(IMAGES if images else X, Y, BATCH)
    # Validation in between must leave training as it was.
    trainer = fit(model, data, data, max_epochs=EPOCHS, accelerator=device, gradient_clip_val=clip)
    return model.eval(), trainer


def train_alone(knobs, device, *, like="l2", clip=None):
    return _alone(tuple(knobs.items()), device, "mlp" not in KNOBS[like].models, clip)


def matches(member, model, tolerance=2e-5):
    same(member, {key: model.state_dict()[key] for key in member}, tolerance)


def mates(name, value):
    """The member under test, between one with nothing else on and one with everything on."""
    member = on(name, value)
    shared = {k: v for k, v in member.items() if not KNOBS[k].varies_in_stack}
    busy = {k: v / 2 for k, v in TABLE_CASES if KNOBS[k].varies_in_stack} | {"lr": 0.01}
    return [shared, member, busy | shared]


def test_every_knob_has_a_case_and_every_regularizer_a_knob():
    assert {name for name, _ in CASES} == set(KNOBS)
    assert {kind.knob for kind in REGULARIZERS} <= set(KNOBS)


@pytest.mark.parametrize("name", KNOBS)
def test_off_changes_nothing(name, device):
    without = snapshot(train_alone(BESIDE.get(name, {}), device, like=name)[0])
    neutral = NEUTRAL.get(name, 0 if KNOBS[name].default is None else KNOBS[name].default)
    for off in (None, neutral):
        assert not differ(snapshot(train_alone(on(name, off), device, like=name)[0]), without)


@every_knob
def test_on_changes_something(name, value, device):
    without = snapshot(train_alone(BESIDE.get(name, {}), device, like=name)[0])
    state = snapshot(train_alone(on(name, value), device, like=name)[0])
    assert differ(state, without)
    assert all(tensor.isfinite().all() for tensor in state.values())


@every_table_knob
def test_a_stack_member_matches_a_stack_of_one_and_the_module_in_a_trainer(name, value, device):
    members = mates(name, value)
    off, member, _ = train_stack(members, device)
    same(member, train_stack([members[1]], device)[0], 2e-5)
    matches(member, train_alone(members[1], device)[0])
    matches(off, train_alone(members[0], device)[0])


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"optimizer": "adamw", "lr": 0.01, "schedule": "cosine", "beta2": 0.9},
        {"bins": 3, "activation": "gelu", "loss": "hinge", "momentum": 0},
    ],
)
@pytest.mark.parametrize("clip", [None, 0.2])
def test_all_knobs_at_once_match_the_module_in_a_trainer(arguments, clip, device):
    knobs = mates("l2", 0.1)[2] | {"max_norm": 1.0} | arguments
    matches(train_stack([knobs], device, clip=clip)[0], train_alone(knobs, device, clip=clip)[0])


@every_table_knob
def test_a_member_that_diverges_or_leaves_does_not_change_the_others(name, value, device):
    quiet, member, busy = mates(name, value)
    alone = train_stack([member], device)[0]
    wrecked, beside = train_stack([busy | {"lr": math.inf}, member], device, clip=1e9)
    assert not all(tensor.isfinite().all() for tensor in wrecked.values())
    same(beside, alone, 2e-5)
    same(train_stack([busy, member, quiet], device, leave=[1])[0], alone, 2e-5)
    left = train_stack([member, quiet], device, leave=[1])[0]
    same(left, train_stack([quiet], device)[0], 2e-5)


@pytest.mark.parametrize(("name", "value"), CHAINED)
def test_a_members_images_do_not_depend_on_its_mates(name, value, device):
    batch = Batch(IMAGES[None].to(device), dense_targets(Y, 3)[None].to(device))
    wide, alone = (
        Chain(members, seed=SEED, device=torch.device(device))
        for members in ([{}, {name: value}, {name: value / 2}], [{name: value}])
    )
    together, single = wide.augment(batch), alone.augment(batch)
    for part in ("x", "y"):
        members = getattr(together, part).expand(3, *getattr(batch, part).shape[1:])
        same(members[0], getattr(batch, part)[0])
        same(members[1], getattr(single, part)[0])
    wide.keep(torch.tensor([1], device=device))
    same(wide.augment(batch).x, alone.augment(batch).x)


@every_knob
def test_save_and_load_agree(name, value, device, tmp_path):
    model, trainer = train_alone(on(name, value), device, like=name)
    trainer.save_checkpoint(tmp_path / "model.ckpt")
    loaded = type(model).load_from_checkpoint(tmp_path / "model.ckpt", map_location="cpu").eval()
    x = X if isinstance(model, MLP) else IMAGES
    assert loaded.hparams[name] == value
    assert loaded(x).equal(model(x))


@every_table_knob
def test_a_saved_stack_member_loads_as_an_mlp(name, value, device, tmp_path):
    knobs = on(name, value)
    plain = plain_mlp(knobs).eval()
    plain.load_state_dict(plain.state_dict() | train_stack([knobs], device)[0])
    saved = pack(plain.state_dict(), kind="mlp", hparams=BASE | knobs, params=knobs, schema=None)
    (tmp_path / "best.ckpt").write_bytes(saved)
    loaded = MLP.load_from_checkpoint(tmp_path / "best.ckpt").eval()
    assert list(loaded.state_dict()) == list(plain.state_dict())
    assert loaded(X).equal(plain(X))
    same(loaded(X), train_alone(knobs, device)[0](X), 1e-4)
