"""`Regularize` on a model's layers: dropout, norms, and choosing layers by name."""

import copy
import pickle

import pytest
import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional

from regsearch import MLP, ConvNet, InputError, Regularize
from regsearch.knobs import KNOBS
from regsearch.modules.survey import survey
from tests.modules.support import (
    Theirs,
    batches_of,
    differ,
    fit,
    inputs_of,
    same,
    snapshot,
    steps_of,
    table,
    two_layers,
)

NORMS = KNOBS["norm"].choices


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(64, 3)
        self.first, self.other, self.middle = nn.Linear(6, 64), nn.Linear(6, 64), nn.Linear(64, 64)

    def forward(self, x):
        return self.head(self.middle(torch.sigmoid(self.first(x) + self.other(x))).sigmoid())


class Attention(nn.Module):
    """As Hugging Face writes it: a layer's rate is read, and the parent's mode decides."""

    def __init__(self):
        super().__init__()
        self.dropout, self.activation_dropout, self.layerdrop = nn.Dropout(0.1), 0.2, 0.3

    def forward(self, x):
        return functional.dropout(x, self.dropout.p, self.training)


@pytest.mark.parametrize(("knob", "like"), [(0.5, 0.5), (0, 0), (None, 0.2)])
def test_dropout_replaces_the_models_own_rate(knob, like):
    ours = steps_of(Theirs(two_layers(nn.Dropout(0.2))), Regularize(dropout=knob))
    same(ours, steps_of(Theirs(two_layers(nn.Dropout(like)))))


def test_rates_that_are_kept_as_numbers_are_set():
    module = nn.ModuleDict(
        {
            "attention": nn.MultiheadAttention(4, 2, dropout=0.1),
            "stacked": nn.LSTM(4, 4, num_layers=2),
            "single": nn.GRU(4, 4),
            "theirs": Attention(),
        }
    )
    rates = {
        "attention.dropout": 0.1,
        "stacked.dropout": 0,
        "theirs.activation_dropout": 0.2,
        "theirs.dropout": 0.1,
    }
    assert survey(module).dropout == rates
    Regularize(dropout=0.4).apply(module)
    assert survey(module).dropout == dict.fromkeys(rates, 0.4)
    assert module["theirs"].layerdrop == 0.3


def test_dropout_is_added_to_hidden_units_only_and_in_training_only():
    module = Theirs(Functional())
    keys = list(module.state_dict())
    seen = {name: inputs_of(layer) for name, layer in module.net.named_children()}
    data = batches_of(*table(), size=48)
    fit(module, data, data, callbacks=[Regularize(dropout=0.5)])
    zeros = {name: [float((x == 0).float().mean()) for x in seen[name]] for name in seen}
    assert zeros["first"] == zeros["other"] == [0, 0]
    assert zeros["middle"] == pytest.approx([0.5, 0], abs=0.03)
    assert zeros["head"] == pytest.approx([0.5, 0], abs=0.03)
    assert list(module.state_dict()) == keys


def test_dropout_is_added_before_a_recurrent_layer_with_packed_inputs():
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.lstm = nn.Embedding(9, 32), nn.LSTM(32, 3, batch_first=True)

        def forward(self, x):
            packed = nn.utils.rnn.pack_padded_sequence(self.words(x), [4] * len(x), True)
            return self.lstm(packed)[1][0][0]

    module = Theirs(Reader())
    seen = inputs_of(module.net.lstm)
    tokens = batches_of(torch.randint(9, (48, 4)), table()[1])
    fit(module, tokens, callbacks=[Regularize(dropout=0.5)])
    assert (seen[0].data == 0).float().mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.filterwarnings("ignore:Found .* in eval mode")
@pytest.mark.parametrize("own", [nn.Identity, nn.Dropout, Attention])
def test_searched_dropout_acts_in_a_model_that_arrives_in_eval_mode(own):
    def trained(rate):
        module = Theirs(two_layers(nn.BatchNorm1d(8), own())).eval()
        fit(module, callbacks=[Regularize(dropout=rate)])
        assert not any(layer.training for layer in module.modules())
        assert module.net[1].num_batches_tracked == 0
        return snapshot(module)

    assert differ(trained(0.5), trained(0))


@pytest.mark.parametrize("rate", [0, 0.3])
def test_a_rate_that_is_written_into_forward_is_an_error_not_a_second_dropout(rate):
    class Fixed(nn.Module):
        def forward(self, x):
            return functional.dropout(x, 0.5, self.training)

    with pytest.raises(InputError, match=r"Fixed\.forward passes"):
        Regularize(dropout=rate).apply(Theirs(two_layers(Fixed())))


@pytest.mark.parametrize("kind", NORMS)
@pytest.mark.parametrize(
    ("old", "shape"),
    [
        (nn.BatchNorm1d(8), (5, 8)),
        (nn.BatchNorm1d(8), (5, 8, 3)),
        (nn.BatchNorm2d(8), (5, 8, 3, 2)),
        (nn.GroupNorm(2, 8), (5, 8, 3, 2)),
        (nn.InstanceNorm2d(8), (5, 8, 3, 2)),
        (nn.LayerNorm(8), (5, 3, 8)),
        (nn.LayerNorm((2, 4)), (5, 3, 2, 4)),
        (nn.RMSNorm(8), (5, 8)),
    ],
    ids=lambda case: type(case).__name__,
)
def test_any_norm_replaces_any_other_once_and_keeps_dtype_and_mode(old, shape, kind):
    module = nn.Sequential(copy.deepcopy(old), nn.Linear(1, 1)).double().eval()
    Regularize(norm=kind).apply(module)
    new = module[0]
    Regularize(norm=kind).apply(module)
    assert module[0] is new
    assert not any(layer.training for layer in module.modules())
    assert all(parameter.dtype == torch.float64 for parameter in module.parameters())
    x = 3 * torch.randn(shape, dtype=torch.float64) + 2
    output = new.train()(x)
    assert output.shape == shape
    assert output.equal(x) if kind == "none" else 0.95 < output.square().mean() < 1.01


def test_a_norm_of_the_right_kind_keeps_what_it_learned():
    fit(module := Theirs(two_layers(nn.BatchNorm1d(8))))
    before = snapshot(module)
    Regularize(norm="batch", norm_momentum=0.3).apply(module)
    assert not differ(snapshot(module), before)
    assert module.net[1].momentum == 0.3


@pytest.mark.parametrize("hook", ["__init__", "setup", "configure_model"])
@pytest.mark.parametrize("old", [nn.Identity, nn.BatchNorm1d])
def test_new_norms_are_trained_and_a_saved_state_loads_again(hook, old, tmp_path):
    def build(self, stage=None):
        if isinstance(self.net, nn.Identity):
            self.net = two_layers(old(8))

    def make():
        if hook == "__init__":
            return Theirs(two_layers(old(8)))
        return type("Late", (Theirs,), {hook: build})(nn.Identity())

    trainer = fit(module := make(), callbacks=[Regularize(norm="layer")])
    (norm,) = [
        layer for layer in module.modules() if isinstance(layer, nn.LayerNorm | nn.GroupNorm)
    ]
    assert (norm.weight != 1).any()
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    fit(make(), callbacks=[Regularize(norm="layer")], ckpt_path=tmp_path / "last.ckpt")
    fresh = Theirs(two_layers(old(8), seed=1))
    Regularize(norm="layer").apply(fresh)
    Regularize(norm="layer").apply(fresh)
    fresh.load_state_dict(module.state_dict())
    x = table()[0]
    assert pickle.loads(pickle.dumps(fresh.net))(x).equal(module.net(x))


def test_norms_are_inserted_after_hidden_layers_but_not_after_any_head():
    module = nn.ModuleDict(
        {
            "conv": nn.Conv2d(1, 4, 3),
            "dense": nn.Linear(4 * 9, 16),
            "classes": nn.Linear(16, 3),
            "value": nn.Linear(16, 1),
        }
    )
    assert survey(module).layers["norm"] == ("conv", "dense")


@pytest.mark.parametrize("kind", ["none", "rms", "group"])
def test_a_transformer_uses_its_new_norms_in_eval_mode_too(kind):
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    encoder, x = nn.TransformerEncoder(layer, 2), torch.randn(3, 5, 8)
    padding = torch.arange(5) >= torch.tensor([[5], [3], [4]])
    Regularize(norm=kind).apply(encoder)
    with torch.no_grad():
        expected = encoder(x, src_key_padding_mask=padding)
        same(encoder.eval()(x, src_key_padding_mask=padding), expected, 1e-4)


@pytest.mark.parametrize("old", [nn.Identity, nn.BatchNorm1d, nn.LayerNorm])
def test_batch_norm_survives_a_last_batch_of_one_row(old):
    module = Theirs(two_layers(old(8)))
    steps = steps_of(module, Regularize(norm="batch"), train=batches_of(*table(rows=17)))
    assert differ(*steps)
    assert all(layer.training for layer in module.modules())


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ({"include": "net.middle"}, ("net.middle",)),
        ({"include": ["*.first", "*.o*"]}, ("net.first", "net.other")),
        ({"include": "net", "exclude": ["*head", "*.first"]}, ("net.other", "net.middle")),
    ],
)
def test_patterns_choose_the_layers_that_the_survey_lists(patterns, expected):
    module = Theirs(Functional())
    assert survey(module, **patterns).layers["max_norm"] == expected
    fit(module, callbacks=[Regularize(max_norm=0.01, **patterns)])
    held = [n for n, p in module.named_parameters() if p.dim() > 1 and p.abs().max() <= 0.01]
    assert held == [f"{name}.weight" for name in expected]


def test_a_pattern_that_matches_nothing_is_an_error():
    with pytest.raises(InputError, match=r"'net\.haed' matches no layer. Did you mean 'net\.head'"):
        fit(Theirs(Functional()), callbacks=[Regularize(l2=0.1, exclude="net.haed")])


def test_one_error_lists_every_knob_that_touches_nothing():
    regularize = Regularize(dropout=0.1, norm="layer", label_smoothing=0.1, l2=0.1)
    with pytest.raises(InputError) as error:
        fit(Theirs(nn.Linear(6, 3)), callbacks=[regularize])
    named = [line.split()[0] for line in str(error.value).splitlines()]
    assert named == ["dropout", "norm", "label_smoothing"]
    with pytest.raises(InputError, match=r"l2 touches nothing.*among the chosen layers"):
        Regularize(l2=0.1, include="net.1").apply(Theirs())


def test_the_survey_tells_trained_norms_from_new_ones():
    module = Theirs(two_layers(nn.BatchNorm1d(8)))
    assert not survey(module).trained_norms
    module.net(table()[0])
    assert survey(module).trained_norms
    assert not survey(module, exclude="net.1").trained_norms


def test_the_survey_lists_only_the_knobs_that_apply():
    def missing(module):
        return set(KNOBS) - set(survey(module).layers)

    ours_only = {name for name, knob in KNOBS.items() if "other" not in knob.models}
    assert missing(ConvNet(1, 3)) == set()
    assert missing(MLP(4, 1)) == {"flip", "shift", "label_smoothing"}
    assert missing(MLP(4, 2, depth=0)) >= {"dropout", "norm", "norm_groups"}
    assert missing(Theirs()) == ours_only | {"flip", "shift", "label_smoothing"}
    assert "l2" in missing(pl.LightningModule())
