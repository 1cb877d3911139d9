"""`Regularize` on batches, in checkpoints, and from the start of a fit to its end."""

import copy
import subprocess
import sys
from collections import namedtuple

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from torch import nn
from torch.nn import functional

from regsearch import MLP, InputError, Regularize
from regsearch.knobs import KNOBS
from tests.modules.support import (
    QUIET,
    Record,
    Theirs,
    adamw,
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

X, Y = table()
DATA = batches_of(X, Y)
MANY = {
    "l1": 0.01,
    "l2": 0.01,
    "weight_decay": 0.1,
    "max_norm": 1,
    "dropout": 0.2,
    "input_noise": 0.1,
    "weight_averaging": 0.8,
}
CHECKPOINTS = {"enable_checkpointing": True}
Pair = namedtuple("Pair", ["features", "answer"])


def test_with_every_knob_off_the_fit_is_unchanged():
    def build():
        return Theirs(two_layers(nn.BatchNorm1d(8), nn.Dropout(0.3)), adamw)

    same(steps_of(build(), Regularize(**dict.fromkeys(KNOBS))), steps_of(build()), 0)


def test_bad_arguments_are_listed_with_the_likely_spelling():
    with pytest.raises(InputError, match=r"(?s)Did you mean 'dropout'.*l2 must be at least 0"):
        Regularize(dropuot=0.1, l2=-1)


@pytest.mark.parametrize("knob", ["mixup", "cutmix", "l0", "dropconnect"])
def test_a_knob_that_needs_the_modules_help_says_so(knob):
    with pytest.raises(InputError, match=f"{knob} needs the module's help.*RegularizedModule"):
        Regularize(**{knob: 0.1})


class Watcher(Theirs):
    """Keeps its batches. `read` gives a batch's input and its target."""

    def __init__(self, read=lambda batch: batch, net=None):
        super().__init__(nn.Linear(6, 6) if net is None else net)
        self.batches, self.read = [], read

    def training_step(self, batch, batch_idx):
        self.batches.append(batch)
        x, y = self.read(batch)
        return functional.mse_loss(self.net(x), y)


@pytest.mark.parametrize(
    ("batch", "input_key", "target_key"),
    [
        ((X, X), 0, 1),
        ([X, X], 1, 0),
        (Pair(X, X), 0, 1),
        ({"image": X, "price": X}, "price", "image"),
        ({"labels": X, "id": Y, "signal": X}, "signal", "labels"),
    ],
    ids=["tuple", "list", "namedtuple", "misleading key", "unknown key"],
)
def test_input_knobs_change_the_input_and_nothing_else(batch, input_key, target_key):
    original = X.clone()
    module = Watcher(lambda batch: (batch[input_key], batch[target_key]))
    fit(module, loader([batch]), callbacks=[Regularize(input_noise=0.5)])
    (seen,) = module.batches
    assert type(seen) is type(batch)
    assert (seen[input_key] - X).std() == pytest.approx(0.5, abs=0.1)
    assert seen[target_key].equal(original) and X.equal(original)


@pytest.mark.parametrize("knob", ["input_noise", "input_dropout", "cutout"])
@pytest.mark.parametrize("tokens", [False, True])
def test_input_knobs_act_in_training_only_and_after_an_embedding(knob, tokens):
    first = nn.Embedding(9, 3) if tokens else nn.Identity()
    module = Theirs(nn.Sequential(first, nn.Flatten(), two_layers()))
    first.requires_grad_(False)
    x = torch.randint(9, (48, 2)) if tokens else X
    seen, data = inputs_of(module.net[1]), batches_of(x, Y, 48)
    fit(module, data, data, callbacks=[Regularize(**{knob: 0.3})])
    assert [found.equal(first(x)) for found in seen] == [False, True]


def test_image_knobs_take_uint8_images():
    images = torch.randint(256, (8, 1, 4, 4), dtype=torch.uint8)
    module = Watcher(lambda b: (b[0] / 255, b[1]), nn.Sequential(nn.Conv2d(1, 1, 4), nn.Flatten()))
    fit(module, loader([(images, X[:8, :1])]), callbacks=[Regularize(flip=1)])
    assert module.batches[0][0].equal(images.flip(-1))


@pytest.mark.parametrize(
    ("knobs", "batch", "read", "message"),
    [
        ({"flip": 0.5}, (X, X), lambda batch: batch, "flip needs images"),
        ({"input_noise": 0.1}, {"labels": X}, lambda b: (X, b["labels"]), "finds no input"),
        ({"input_noise": 0.1}, (["some", "text"], X), lambda b: (X, b[1]), "finds no input"),
    ],
)
def test_inputs_that_a_knob_cannot_change_are_an_error(knobs, batch, read, message):
    with pytest.raises(InputError, match=message):
        fit(Watcher(read), loader([batch]), callbacks=[Regularize(**knobs)])


def test_label_smoothing_reaches_the_training_loss_but_not_the_validation_loss():
    module = Theirs(loss=nn.CrossEntropyLoss())
    ours = steps_of(module, Regularize(label_smoothing=0.3), val=DATA)
    same(ours, steps_of(Theirs(loss=nn.CrossEntropyLoss(label_smoothing=0.3))))
    same(module.trainer.callback_metrics["val_loss"], functional.cross_entropy(module.net(X), Y))


def test_weight_averaging_is_scored_and_left_in_but_never_trained_on():
    module = Theirs()
    steps = steps_of(module, Regularize(weight_averaging=0.5), val=DATA, max_epochs=2)
    same(steps, steps_of(Theirs(), max_epochs=2), 0)
    shares = 0.5 ** torch.arange(5, -1, -1)
    for name, found in module.named_parameters():
        same(
            found, sum(s * step[name] for s, step in zip(shares, steps, strict=True)) / sum(shares)
        )
    loss = functional.cross_entropy(module.net(X), Y)
    same(module.trainer.callback_metrics["val_loss"], loss)
    assert module.trainer.validate(module, DATA, verbose=False)[0]["val_loss"] == pytest.approx(
        loss.item()
    )


@pytest.mark.parametrize("weights_only", [False, True])
@pytest.mark.parametrize("at_epoch_end", [False, True])
def test_every_callback_saves_the_scored_weights(weights_only, at_epoch_end, tmp_path):
    def build():
        return Theirs(two_layers(nn.BatchNorm1d(8)))

    before, after = Record(), Record()
    saver = ModelCheckpoint(
        tmp_path, monitor="val_loss", save_weights_only=weights_only,
        save_on_train_epoch_end=at_epoch_end,
    )  # fmt: skip
    callbacks = [before, Regularize(weight_averaging=0.9), after, saver]
    fit(build(), DATA, DATA, callbacks=callbacks, max_epochs=2, enable_checkpointing=True)
    same(before.states, after.states, 0)
    saved = (torch.load(saver.best_model_path)["state_dict"], saver.best_model_score)
    for state, loss in [(after.states[0], after.metrics[0]["val_loss"]), saved]:
        (fresh := build().eval()).load_state_dict(state)
        assert functional.cross_entropy(fresh.net(X), Y).item() == pytest.approx(float(loss))


@pytest.mark.parametrize("ours", [False, True])
@pytest.mark.parametrize("saved", ["during", "after"])
def test_a_resumed_fit_ends_where_an_unbroken_one_does(ours, saved, tmp_path):
    def train(epochs, *callbacks, **options):
        torch.manual_seed(0)
        if ours:
            module = MLP(6, 3, width=8, norm="batch", l0=0.01, mixup=0.4, seed=1, **MANY)
        else:
            module = Theirs(two_layers(nn.BatchNorm1d(8)), adamw)
            callbacks = [Regularize(seed=1, **MANY), *callbacks]
        return module, fit(module, DATA, DATA, callbacks=callbacks, max_epochs=epochs, **options)

    whole, _ = train(4, ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1), **CHECKPOINTS)
    path = tmp_path / "epoch=1.ckpt"
    if saved == "after":
        train(2)[1].save_checkpoint(path)
    saver = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    resumed, _ = train(4, saver, ckpt_path=path, **CHECKPOINTS)
    same(snapshot(resumed), snapshot(whole), 0)


class Fail(pl.Callback):
    def on_train_epoch_end(self, trainer, module):
        raise RuntimeError("out of luck")


@pytest.mark.parametrize("fails", [False, True])
def test_nothing_of_ours_stays_behind(fails):
    module = Theirs(two_layers(nn.BatchNorm1d(8)), loss=nn.CrossEntropyLoss())
    callbacks = [Regularize(label_smoothing=0.1, **MANY), record := Record(), *[Fail()] * fails]
    trainer = pl.Trainer(callbacks=callbacks, **QUIET)
    if fails:
        with pytest.raises(RuntimeError, match="out of luck"):
            trainer.fit(module, DATA, DATA)
    else:
        trainer.fit(module, DATA, DATA)
    for layer in module.modules():
        assert not (layer._forward_hooks or layer._forward_pre_hooks or layer._state_dict_hooks)
    assert not {"setup", "training_step"} & vars(module).keys()
    assert "step" not in vars(trainer.optimizers[0])
    same(snapshot(module), record.states[-1], 0)


def test_one_callback_serves_one_fit_after_another():
    regularize = Regularize(seed=0, **MANY)
    first = steps_of(Theirs(), regularize)
    same(steps_of(Theirs(), regularize), first, 0)
    same(steps_of(Theirs(), copy.deepcopy(regularize)), first, 0)
    assert differ(steps_of(Theirs(), Regularize(seed=1, **MANY))[0], first[0])


def test_a_module_from_the_lightning_package_works():
    lightning = pytest.importorskip("lightning.pytorch")

    class Other(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = two_layers()

        def training_step(self, batch, batch_idx):
            return functional.cross_entropy(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            return adamw(self)

    knobs = MANY | {"norm": "layer", "seed": 0}
    ours = steps_of(Other(), Regularize(**knobs), lightning=lightning)
    same(ours, steps_of(Theirs(optimizer=adamw), Regularize(**knobs)), 0)


def test_using_a_module_imports_no_search_library_and_writes_no_file(tmp_path):
    script = f"""
import sys
sys.modules["lightning"] = None
import pytorch_lightning as pl, regsearch, torch
rows = torch.utils.data.DataLoader([(torch.randn(2), 1)] * 4, batch_size=4)
trainer = pl.Trainer(callbacks=[regsearch.Regularize(l1=0.1)], **{QUIET})
trainer.fit(regsearch.MLP(2, 2, patience=1), rows, rows)
assert not {{"optuna", "mlflow"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    assert not list(tmp_path.iterdir())
