"""`MLP`, `ConvNet` and subclasses of `RegularizedModule`, in a user's own Trainer."""

import math

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.tuner import Tuner
from sklearn import metrics
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from regsearch import MLP, ConvNet, InputError, Regularize, RegularizedModule
from regsearch.knobs import KNOBS
from tests.modules.support import (
    QUIET,
    Record,
    batches_of,
    differ,
    fit,
    inputs_of,
    loader,
    same,
    snapshot,
    table,
    two_layers,
)

X, Y = table()
DATA = batches_of(X, Y)
VALUES = 1000 + 50 * X[:, 0]


class Passes(RegularizedModule):
    def __init__(self, hidden=8, **knobs):
        super().__init__(task="classification", lr=0.01, **knobs)
        self.network = nn.Sequential(nn.Linear(6, hidden), nn.ReLU(), nn.Linear(hidden, 3))


class Keeps(RegularizedModule):
    def __init__(self, hidden=8):
        super().__init__(nn.Sequential(nn.Linear(6, hidden), nn.ReLU(), nn.Linear(hidden, 3)))


def mlp(outputs=3, **settings):
    torch.manual_seed(0)
    return MLP(6, outputs, **{"width": 8, "lr": 0.02} | settings)


def logged(trainer):
    return {name: float(value) for name, value in trainer.callback_metrics.items()}


def test_logged_losses_are_means_over_rows_and_hold_no_penalty():
    model, uneven = mlp(lr=1e-12, l1=1.0, l2=1.0, optimizer="sgd"), batches_of(X, Y, 40)
    trainer = fit(model, uneven, uneven, callbacks=[record := Record()], num_sanity_val_steps=1)
    chances = model(X).double().softmax(1).detach()
    scores = {
        "loss": metrics.log_loss(Y, chances),
        "accuracy": metrics.accuracy_score(Y, chances.argmax(1)),
        "balanced_accuracy": metrics.balanced_accuracy_score(Y, chances.argmax(1)),
        "auroc": metrics.roc_auc_score(Y, chances, multi_class="ovr"),
    }
    expected = {f"val_{name}": value for name, value in scores.items()}
    assert record.metrics[-1] == pytest.approx(
        expected | {"train_loss": scores["loss"], "sparsity": 0}, rel=1e-5
    )
    (tested,) = trainer.test(model, uneven, verbose=False)
    assert tested == pytest.approx({f"test_{name}": v for name, v in scores.items()}, rel=1e-5)


@pytest.mark.parametrize(
    "settings", [{"loss": "hinge"}, {"label_smoothing": 0.3}, {"class_weight": [1, 2, 9]}]
)
def test_val_loss_is_plain_log_loss_whatever_the_training_loss(settings):
    found = logged(fit(model := mlp(**settings), DATA, DATA))
    assert found["val_loss"] == pytest.approx(functional.cross_entropy(model(X), Y).item())


def test_regression_learns_and_reports_in_the_targets_units():
    data = batches_of(X, VALUES)
    found = logged(
        fit(model := mlp(1, depth=0, lr=0.1, schedule="cosine"), data, data, max_epochs=25)
    )
    errors = model(X)[:, 0].detach() - VALUES
    assert model.task == "regression" and found["val_rmse"] < 2
    assert found["val_loss"] == pytest.approx(errors.square().mean().item(), rel=1e-3)
    assert found["val_mae"] == pytest.approx(errors.abs().mean().item(), rel=1e-3)
    assert found["train_loss"] == pytest.approx(found["val_loss"], rel=0.2)


def test_hard_labels_and_their_soft_targets_train_alike():
    fit(hard := mlp(), DATA, DATA)
    for y in (functional.one_hot(Y), functional.one_hot(Y).float(), Y.float(), Y[:, None].int()):
        fit(model := mlp(), batches_of(X, y), batches_of(X, y))
        same(snapshot(model), snapshot(hard))


def test_balanced_class_weights_come_from_the_training_rows():
    fit(balanced := mlp(class_weight="balanced"))
    fit(listed := mlp(class_weight=16 / np.bincount(Y)))
    fit(plain := mlp())
    same(snapshot(balanced), snapshot(listed))
    assert differ(snapshot(balanced), snapshot(plain))


def test_preprocessing_is_fitted_once_and_on_training_rows_only():
    fit(model := mlp(1), batches_of(X + 5, VALUES), batches_of(X - 50, -VALUES))
    fit(model, batches_of(X * 9, VALUES * 9))
    same(model.scaler.center, X.mean(0) + 5)
    same(model.target.mean, VALUES.mean())
    model.fit_preprocessing(X.numpy(), Y.numpy())
    fit(model, batches_of(X * 9, VALUES))
    same(model.scaler.center, X.mean(0))


def test_fitting_the_preprocessing_does_not_change_the_shuffle():
    def trained(beforehand):
        model = mlp()
        if beforehand:
            model.fit_preprocessing(X, Y)
        fit(model, DataLoader(TensorDataset(X, Y), batch_size=16, shuffle=True))
        return snapshot(model)

    same(trained(True), trained(False), 1e-5)


@pytest.mark.parametrize("rows", [1, 5, 17])
@pytest.mark.parametrize("images", [False, True])
def test_batch_norm_trains_on_every_row_however_few_are_left(rows, images):
    model = ConvNet(1, 3, width=2, norm="batch") if images else mlp(norm="batch")
    x = X[:rows].view(-1, 1, 2, 3) if images else X[:rows]
    seen = inputs_of(model.network[0])
    found = logged(fit(model, batches_of(x, Y[:rows])))
    assert sum(len(batch) for batch in seen) == rows and math.isfinite(found["train_loss"])
    assert model.train()(x[:1]).shape == (1, 3)


def test_group_norm_in_a_narrow_layer_passes_its_input_on():
    fit(model := mlp(norm="group", width=4), batches_of(*table(rows=17)))
    assert model(X).std(0).min() > 0.01


@pytest.mark.parametrize("knobs", [{"l1": 0.02}, {"l0": 0.02}])
def test_l1_and_l0_give_exact_zeros_and_log_sparsity(knobs):
    keys = list(mlp().state_dict())
    found = logged(fit(model := mlp(**knobs), DATA, DATA, max_epochs=10))
    weights = torch.cat([p.flatten() for p in model.parameters() if p.dim() > 1])
    assert 0.2 < found["sparsity"] < 1
    assert found["sparsity"] == pytest.approx((weights == 0).float().mean().item())
    assert found["val_loss"] == pytest.approx(functional.cross_entropy(model(X), Y).item())
    assert list(model.state_dict()) == keys


@pytest.mark.parametrize("ending", ["patience", "max_epochs", "error"])
def test_the_best_epoch_is_restored_however_the_fit_ends(ending):
    class Fail(pl.Callback):
        def on_train_epoch_start(self, trainer, module):
            if ending == "error" and trainer.current_epoch == 4:
                raise RuntimeError("out of luck")

    model = mlp(patience=2 if ending == "patience" else 99, weight_averaging=0.5)
    # Learning the training rows can only make these worse.
    wrong, callbacks = batches_of(X, (Y + 1) % 3), [record := Record(), Fail()]
    try:
        fit(model, DATA, wrong, callbacks=callbacks, max_epochs=6)
    except RuntimeError:
        assert ending == "error"
    best = np.argmin([found["val_loss"] for found in record.metrics])
    assert len(record.metrics) == {"patience": best + 3, "max_epochs": 6, "error": 4}[ending]
    assert best < len(record.metrics) - 1
    same(snapshot(model), record.states[best], 0)


def test_a_fit_with_patience_stops_as_soon_as_it_diverges():
    trainer = fit(mlp(lr=1e30, optimizer="sgd", patience=5), DATA, DATA, max_epochs=9)
    assert trainer.current_epoch == 1 and math.isnan(logged(trainer)["val_accuracy"])


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("knobs", [{"label_smoothing": 0.1, "l0": 0.01}, {"input_dropout": 0.2}])
def test_sparse_inputs_train_as_unscaled_dense_ones_do(layout, knobs):
    x = (X > 0.5).float()
    sparse = loader((a.to_sparse(layout=layout), b) for a, b in batches_of(x, Y))
    model = mlp(seed=0, **knobs)
    seen = inputs_of(model.network[0])
    fit(model, sparse, sparse)
    fit(dense := mlp(seed=0, input_scaling="none", **knobs), batches_of(x, Y))
    assert seen[-1].layout == layout
    same(model(x), dense(x), 1e-5)


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
@pytest.mark.parametrize("outputs", [1, 3])
def test_other_precisions_train(precision, outputs):
    knobs = dict.fromkeys(["l0", "l1", "l2", "dropout", "mixup", "weight_averaging"], 0.01)
    data = batches_of(X, X[:, 0]) if outputs == 1 else DATA
    found = logged(fit(mlp(outputs, **knobs), data, data, precision=precision))
    assert all(math.isfinite(value) for value in found.values())


def test_convnet_learns_digits_from_uint8():
    digits = load_digits()
    x, y = torch.tensor(digits.images * 15).to(torch.uint8), torch.tensor(digits.target)
    model = ConvNet(1, 10, width=8, norm="batch", lr=5e-3)
    trainer = fit(model, batches_of(x[:640], y[:640], 32), batches_of(x[640:900], y[640:900], 260),
                  max_epochs=2)  # fmt: skip
    assert logged(trainer)["val_accuracy"] > 0.8
    same(model.eval()(x[:4]), model(x[:4, None].float()))


@pytest.mark.parametrize("norm", KNOBS["norm"].choices)
def test_convnet_takes_any_image_size(norm):
    model = ConvNet(3, 2, width=4, depth=3, norm=norm)
    for size in [(1, 1), (5, 9), (33, 32)]:
        assert model(torch.rand(2, 3, *size)).shape == (2, 2)


@pytest.mark.parametrize("kind", [Passes, Keeps])
@pytest.mark.parametrize("route", ["configure_knobs", "callback"])
def test_a_subclass_takes_knobs_and_loads_from_its_checkpoint(kind, route, tmp_path):
    knobs = {"norm": "batch", "input_scaling": "robust", "l0": 0.01, "mixup": 0.3, "lr": 0.03}
    shared = {"dropout": np.float64(0.1), "weight_averaging": 0.5}
    model = kind(hidden=5)
    model.configure_knobs(**knobs, **shared if route == "configure_knobs" else {})
    trainer = fit(model, callbacks=[Regularize(**shared)] if route == "callback" else [])
    trainer.save_checkpoint(tmp_path / "mine.ckpt")
    loaded = kind.load_from_checkpoint(tmp_path / "mine.ckpt")
    assert loaded.settings == model.settings == model.settings | knobs | shared
    assert loaded.hparams["hidden"] == 5 and loaded.hparams["dropout"] == 0.1
    assert loaded.eval()(X).equal(model.eval()(X))


@pytest.mark.parametrize(
    "name", [n for n, k in KNOBS.items() if "subclass" in k.models and isinstance(k.search, dict)]
)
def test_a_subclass_inherits_every_knob(name):
    def trained(**knobs):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Conv2d(1, 4, 2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 3))
        fit(model := RegularizedModule(network, **knobs), batches_of(X.view(-1, 1, 2, 3), Y))
        return snapshot(model)

    assert differ(trained(**{name: 1 if name == "shift" else 0.3}), trained())


def test_a_subclass_has_no_input_scaling_by_default_and_so_takes_tokens():
    network = nn.Sequential(nn.Embedding(9, 3), nn.Flatten(), two_layers())
    fit(model := RegularizedModule(network, l0=0.1), batches_of(torch.randint(9, (48, 2)), Y))
    assert isinstance(model.scaler, nn.Identity)


def test_reconfiguring_an_mlp_builds_what_its_constructor_would():
    model, settings = mlp(), {"width": 4, "norm": "rms", "input_scaling": "quantile"}
    torch.manual_seed(0)
    model.configure_knobs(**settings)
    same(snapshot(model), snapshot(mlp(**settings)))
    assert model.hparams == mlp(**settings).hparams


def test_the_rate_that_lightnings_tuner_finds_is_used(tmp_path):
    model = mlp(l0=0.01, mixup=0.2, weight_averaging=0.5)
    trainer = pl.Trainer(default_root_dir=tmp_path, **QUIET | {"max_epochs": 9})
    found = Tuner(trainer).lr_find(model, DATA, num_training=20).suggestion()
    assert fit(model).optimizers[0].param_groups[0]["lr"] == found != 0.02


def test_knobs_reach_the_logger(tmp_path):
    fit(mlp(dropout=0.25), logger=CSVLogger(tmp_path), log_every_n_steps=1)
    assert "dropout: 0.25" in next(tmp_path.rglob("hparams.yaml")).read_text()


def subclass(**methods):
    return type("Mine", (RegularizedModule,), methods)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: mlp(dropuot=0.1, width=0), "(?s)width must be at least 1.*Did you mean 'dropout'"),
        (lambda: mlp(flip=0.5), "flip doesn't apply"),
        (lambda: mlp(1, loss="hinge"), "must be squared_error for regression"),
        (lambda: mlp(1, task="classification"), "an output for each class"),
        (lambda: mlp(1, label_smoothing=0.1), "label_smoothing is for classification"),
        (lambda: mlp(2, task="regression"), r"must match; got \(16, 2\) and \(16, 1\)"),
        (lambda: mlp(2), "class numbers from 0 to 1; got 2"),
        (lambda: mlp(depth=0, dropout=0.1), "dropout touches nothing"),
        (lambda: mlp(class_weight=[1, 2]), "a list of 3 weights"),
        (lambda: mlp(patience=1), "patience needs validation batches"),
        (lambda: MLP(5, 3), "must hold 5 values"),
        (lambda: ConvNet(3, 3), r"Images must have shape \(B, 3, H, W\)"),
        (RegularizedModule, "has no network"),
        (lambda: RegularizedModule(nn.Linear(6, 1)), "pass task='regression'"),
        (lambda: subclass(forward=lambda s, x: x)(two_layers()), "overrides `forward`"),
        (lambda: subclass(configure_callbacks=lambda s: [])(two_layers()), "configure_callbacks"),
        (
            lambda: subclass(training_step=lambda s, b, i: s(b[0]).sum())(two_layers(), mixup=1),
            r"self\.training_batch",
        ),
        (
            lambda: subclass(
                configure_optimizers=lambda s: torch.optim.SGD(s.network.parameters())
            )(two_layers(), l0=0.1),
            "l0 trains gates",
        ),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(InputError, match=message):
        fit(build())


def test_a_target_far_from_zero_keeps_its_precision():
    x = table()[0]
    model = MLP(6, 1, depth=0)
    model.fit_preprocessing(x, 2.0**33 + x[:, 0].double())
    learned = model.run_network(model.scale(x)) * model.target.spread
    same(model(x) - 2.0**33, learned.double(), 1e-5)


def test_a_regression_module_can_be_exported():
    model, x = RegularizedModule(nn.Linear(6, 1), task="regression").eval(), table()[0]
    same(torch.export.export(model, (x,)).module()(x), model(x))
