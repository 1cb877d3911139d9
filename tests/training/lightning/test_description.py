import pytest
import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader

from regsearch.errors import InputError
from regsearch.knobs import KNOBS
from regsearch.spec.space import Choice, Fixed
from tests.user_models.tabular import ReluMLP
from tests.user_models.tasks import Task, convolution

TOKENS = {"class_path": "tests.user_models.data.token_loaders"}
IMAGES = {"class_path": "tests.user_models.data.Images"}


def describe(desk, *args, **kwargs):
    return desk(*args, **kwargs).runner.describe()


def can_be_off(dimension):
    return None in dimension.values if isinstance(dimension, Choice) else dimension.optional


@pytest.mark.parametrize(
    ("model", "data", "knobs"),
    [
        ("tabular.ReluMLP", "table", "dropout weight_decay l1 input_noise norm"),
        ("quirks.Manual", "table", "dropout weight_decay input_noise norm"),
        ("quirks.DeadDropout", "table", "weight_decay l1 input_noise norm"),
        ("quirks.Pretrained", "table", "dropout weight_decay l1 input_noise"),
        ("networks.BatchNormCNN", IMAGES, "dropout weight_decay shift flip cutout"),
        ("networks.Transformer", TOKENS, "dropout weight_decay"),
        ("subclass.Narrow", "table", "dropout weight_decay l1 input_noise norm label_smoothing"),
    ],
)
def test_the_default_space_is_what_applies(desk, model, data, knobs):
    description = describe(desk, model, data=data)
    assert set(description.space) == set(description.layers) == set(knobs.split())
    assert all(map(can_be_off, description.space.values()))


def test_convnet_has_a_space_of_its_own_less_what_is_fixed(desk):
    space = describe(desk, "regsearch.ConvNet", {"width": 2, "flip": 0}, data="images").space
    assert {"model.lr", "dropout", "norm", "shift", "mixup"} <= space.keys()
    assert space["model.schedule"] == Fixed("cosine") and "flip" not in space


def test_decay_and_averaging_follow_the_rate_and_the_number_of_updates(desk):
    def space(lr, epochs):
        return describe(desk, "tabular.ReluMLP", {"lr": lr}, train={"max_epochs": epochs}).space

    usual = space(1e-2, 50)
    assert usual["weight_decay"].high == 5
    assert usual["weight_averaging"].values == (None, 0.9)
    assert space(1e-3, 50)["weight_decay"].high == 50
    assert space(1e-2, 500)["weight_decay"].high == 0.5


def test_a_searched_knob_that_does_nothing_is_an_error(desk):
    search = {name: KNOBS[name].search for name in ("dropout", "l2", "mixup", "flip")}
    with pytest.raises(InputError) as caught:
        describe(desk, "quirks.DeadDropout", search=search)
    assert [line.split()[0] for line in str(caught.value).splitlines()] == [
        "dropout",
        "mixup",
        "flip",
    ]
    assert "never_called" in str(caught.value)


def test_knobs_show_under_a_warm_up_that_starts_at_zero(desk):
    names = ("l1", "l2", "weight_decay", "max_norm", "max_norm_order", "weight_averaging")
    search = {name: KNOBS[name].search for name in (*names, "regularize_biases")}
    description = describe(desk, "networks.Transformer", data=TOKENS, search=search)
    assert description.space.keys() == search.keys()
    assert not description.has_test


def test_every_knob_shows_on_convnet(desk):
    search = {name: knob.search for name, knob in KNOBS.items()}
    assert describe(desk, "regsearch.ConvNet", {"width": 4}, data="images", search=search).has_test


def test_dropout_acts_on_a_model_that_arrives_in_eval_mode(desk):
    study = desk("quirks.Pretrained", search={"dropout": [0.1, 0.5], "norm": ["batch", "layer"]})
    assert study.runner.describe().notes == (
        "The model counts as pretrained: its norm layers have learned something.",
        "The model's own dropout: 0.1 in net.3.",
        "It arrives in eval mode, so that acts only once the dropout knob is on.",
        "The model's own weight decay: 0.01, under AdamW at a learning rate of 2e-05.",
        "Changing norm discards what the model's norm layers have already learned.",
    )
    assert study.train({"dropout": 0.5}).curve("train_loss") != study.train().curve("train_loss")


def test_the_subgradient_is_pointed_out(desk):
    notes = describe(desk, "quirks.OneOutput", search={"l1": [1e-3, 1e-2]}).notes
    assert "RMSprop, l1 is a subgradient" in notes[-1]


def test_layers_can_be_spared(desk):
    study = desk("tabular.ReluMLP", search={"l1": [0.1, 9]}, layers={"exclude": ["head"]})
    assert study.runner.describe().layers == {"l1": ("first", "second")}
    weights = study.train({"l1": 9}).checkpoint["state_dict"]
    assert weights["head.weight"].all() and not weights["first.weight"].any()


@pytest.mark.parametrize(
    ("init_args", "search", "hint"),
    [
        ({"hiden": 4}, None, "hidden"),
        ({}, {"model.hiden": [4, 8]}, "hidden"),
        ({}, {"data.batchsize": [4, 8]}, "batch_size"),
    ],
)
def test_unknown_arguments_get_their_likely_spelling(desk, init_args, search, hint):
    sizes = {"input_dim": 1, "num_classes": 2}
    with pytest.raises(InputError, match=f"Did you mean '{hint}'"):
        describe(desk, "tabular.ReluMLP", sizes | init_args, data=IMAGES, search=search)


def test_a_loss_that_broadcasts_is_an_error(desk):
    with pytest.raises(InputError, match="squeeze the output"):
        describe(desk, "quirks.Broadcasting", data="regression")


def test_a_bare_network_is_told_what_to_do(desk):
    with pytest.raises(InputError, match="must give a LightningModule; got DenseNet"):
        describe(desk, "template.DenseNet")


def test_a_knob_may_wait_for_its_layers_to_be_unfrozen(desk):
    study = desk(
        "quirks.FineTuned",
        search={"l1": [0.1, 9]},
        layers={"include": ["first"]},
        train={"callbacks": [{"class_path": "tests.user_models.quirks.Unfreeze"}]},
    )
    assert study.runner.describe().layers == {"l1": ("first",)}
    frozen, *_, thawed = study.train({"l1": 9}).curve("sparsity")
    assert (frozen, thawed) == (0, 1)


@pytest.mark.parametrize("how", ["new", "seeded", "loaded"])
def test_a_model_is_pretrained_by_its_weights_and_not_by_its_rate(desk, how):
    saved = ReluMLP(5, 2).state_dict()

    def build():
        if how == "seeded":
            torch.manual_seed(3)
        module = ReluMLP(5, 2, lr=1e-5)
        if how == "loaded":
            module.load_state_dict(saved)
        return module

    description = describe(desk, build)
    assert ("counts as pretrained" in description.notes[0]) == (how == "loaded")
    assert ("norm" in description.space) == (how != "loaded")


@pytest.mark.parametrize(("outputs", "why"), [(1, "may be a place"), (2, "not their target")])
def test_images_stay_where_they_are_when_the_target_may_be_a_place(desk, outputs, why):
    def loss(self, batch):
        return F.mse_loss(self.net(batch["photo"]).mean((2, 3)), batch["spot"])

    def loaders():
        rows = [{"spot": torch.rand(outputs), "photo": torch.rand(3, 8, 8)} for _ in range(32)]
        return DataLoader(rows[:16], 8), DataLoader(rows[16:], 8)

    def build():
        return Task(loss, net=convolution(3, outputs))

    description = describe(desk, build, data={"class_path": loaders})
    assert description.layers["cutout"] == ("batch['photo']",)
    for knob in ("flip", "shift"):
        assert knob not in description.space and why in description.left_out[knob]
