"""What is delivered is what was scored, or it is refused."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import StochasticWeightAveraging
from torch import nn
from torch.nn import functional as F

from regsearch.errors import InputError
from regsearch.modules.prediction import predict_rows
from regsearch.modules.restoring import restore
from regsearch.training.messages import Rescore, Score
from regsearch.training.round_trip import check_score
from tests.user_models.networks import Classifier
from tests.user_models.tasks import distilling, two_heads


class Plain(Classifier):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 2))
        self.scale = 1.0

    def forward(self, x):
        return self.net(x) * float(self.scale)


class Annealed(Plain):
    def on_train_epoch_start(self):
        self.scale *= 1.5


class SetUp(Plain):
    def setup(self, stage):
        self.scale = torch.tensor(self.trainer.max_epochs)


class ExtraState(Plain):
    def on_train_epoch_start(self):
        self.scale = np.array([1.5 * self.scale]).reshape(1, 1)[0, 0]

    def get_extra_state(self):
        return {"scale": self.scale}

    def set_extra_state(self, state):
        self.scale = state["scale"]


class Merging(Plain):
    """Adds a learned change to its weight in eval mode."""

    def __init__(self):
        super().__init__()
        self.change, self.merged = nn.Parameter(torch.zeros(2, 8)), False

    def train(self, mode=True):
        if mode == self.merged:
            self.net[2].weight.data += self.change.data * (-1 if mode else 1)
            self.merged = not mode
        return super().train(mode)

    def on_validation_model_train(self):
        self.train()

    def forward(self, x):
        return self.net(x) + (0 if self.merged else self.net[:2](x) @ self.change.T)


class HeadOnly(Plain):
    """Its random body is frozen, but its statistics move; neither is in its state dict."""

    def __init__(self):
        super().__init__()
        self.net[0] = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8)).requires_grad_(False)
        self.strict_loading = False

    def state_dict(self, *args, **kwargs):
        return {k: v for k, v in super().state_dict(*args, **kwargs).items() if "net.2" in k}


class Swapping(Plain):
    """Validates weights that it keeps outside its layers."""

    def __init__(self):
        super().__init__()
        self.average = np.zeros((2, 8), np.float32)

    def on_validation_start(self):
        self.trained = self.net[2].weight.data
        if self.trainer.state.fn == "fit":
            self.average = (self.average + self.trained.numpy()) / 2
        self.net[2].weight.data = torch.from_numpy(self.average.copy())

    def on_validation_end(self):
        self.net[2].weight.data = self.trained


class Hiding(Plain):
    def __init__(self):
        super().__init__()
        self.scale = Fraction(1)

    def forward(self, x):
        return self.net(x) * float(self.scale)

    def on_train_epoch_start(self):
        self.scale = self.scale * 2


class Hooked(Hiding):
    def on_save_checkpoint(self, checkpoint):
        checkpoint["scale"] = np.array([int(self.scale)])

    def on_load_checkpoint(self, checkpoint):
        self.scale = Fraction(int(checkpoint["scale"][0]))


class EpochInLoss(Plain):
    def validation_step(self, batch, batch_idx):
        self.log("val_loss", F.cross_entropy(self(batch[0]), batch[1]) / (1 + self.current_epoch))


class EpochInForward(Plain):
    def forward(self, x):
        return self.net(x) * (1 + self.current_epoch)


class Noisy(Plain):
    def forward(self, x):
        return self.net(x + 0.3 * torch.randn_like(x))


class Preparing(Plain):
    def training_step(self, batch, batch_idx):
        return super().training_step((-batch[0], batch[1]), batch_idx)

    def validation_step(self, batch, batch_idx):
        super().validation_step((-batch[0], batch[1]), batch_idx)


def loss_of(study, checkpoint, rows):
    predictions = predict_rows(restore(study.spec, checkpoint), checkpoint, study.dataset.x[rows])
    return -np.log(predictions[np.arange(len(rows)), study.dataset.y[rows]]).mean()


@pytest.mark.parametrize(
    "model", [Annealed, SetUp, ExtraState, Merging, HeadOnly, Swapping, Hooked]
)
def test_state_beside_the_weights_comes_back(desk, model):
    study = desk(model)
    owner, dataset = study.train(), study.dataset
    found = loss_of(study, owner.checkpoint, dataset.folds[0].validation)
    assert found == pytest.approx(min(owner.curve()), rel=1e-4)
    scored = study.runner.score(Score(0, {}, owner.finished.checkpoints, (1.0,)))
    on_test = loss_of(study, owner.checkpoint, dataset.test)
    assert scored.totals["val_loss"] == pytest.approx(on_test, rel=1e-4)


@pytest.mark.parametrize("model", [Hiding, EpochInForward])
def test_a_model_that_cannot_be_brought_back_is_refused_at_its_first_fit(desk, model):
    with pytest.raises(InputError, match=f"A saved {model.__name__} doesn't reproduce its score"):
        desk(model).train()


def test_a_loss_that_depends_on_the_epoch_is_scored_at_the_best_one(desk):
    study = desk(EpochInLoss)
    owner = study.train()
    scored = study.runner.score(Score(0, {}, owner.finished.checkpoints, (1.0,)))
    on_test = loss_of(study, owner.checkpoint, study.dataset.test)
    assert scored.totals["val_loss"] == pytest.approx(on_test / owner.finished.best_step, rel=1e-4)


def test_a_checkpoint_is_checked_against_what_was_reported(desk):
    study = desk(Plain)
    owner = study.train()
    saved, reported = owner.finished.checkpoints, min(owner.curve())
    assert not study.runner.rescore(Rescore(saved, {"val_loss": reported}, None)).notes
    with pytest.raises(InputError, match="doesn't reproduce"):
        study.runner.rescore(Rescore(saved, {"val_loss": reported * 0.99}, None))


def test_a_random_validation_is_allowed_its_noise(desk):
    assert desk(Noisy).train().finished.checkpoints
    rng = np.random.default_rng(0)

    def score(seed):
        return {"loss": rng.normal(1, 0.01)}

    for _ in range(100):
        check_score("loss", rng.normal(1, 0.01, 20).min(), score, "module")
    with pytest.raises(InputError):
        check_score("loss", 0.8, score, "module")


def test_predict_refuses_a_forward_that_was_not_what_was_scored(desk):
    study = desk(Preparing, train={"max_epochs": 10})
    with pytest.raises(InputError, match="forward doesn't give the outputs"):
        loss_of(study, study.train().checkpoint, study.dataset.test)


@pytest.mark.parametrize("norm", [None, "layer", "batch"])
def test_the_average_of_swa_is_scored_and_saved(desk, norm):
    class Averaging(StochasticWeightAveraging):
        def on_train_end(self, trainer, module):
            super().on_train_end(trainer, module)
            averages.append(module.net[2].weight.detach().clone())

    averages = []
    callback = {"class_path": Averaging, "init_args": {"swa_lrs": 0.05, "swa_epoch_start": 1}}
    study = desk(Plain, train={"callbacks": [callback]})
    owner = study.train({"norm": norm})
    assert owner.checkpoint["state_dict"]["net.2.weight"].equal(averages[0])
    found = loss_of(study, owner.checkpoint, study.dataset.folds[0].validation)
    assert found == pytest.approx(owner.curve()[owner.finished.best_step - 1], rel=1e-4)


def six_columns():
    rows = [[(torch.randn(16, 6),)] * 1 for _ in range(3)]
    return [torch.utils.data.DataLoader(part, batch_size=None) for part in rows]


@pytest.mark.parametrize(("model", "added"), [(distilling, "net.0"), (two_heads, "body")])
def test_a_checkpoint_keeps_where_the_knobs_went(desk, model, added):
    study = desk(model, data={"class_path": six_columns})
    module = restore(study.spec, study.train({"norm": "batch", "dropout": 0.4}).checkpoint)
    norms = [name for name, layer in module.named_modules() if isinstance(layer, nn.BatchNorm1d)]
    assert norms == [f"{added}.norm.norm"]
    assert all(layer.p == 0.1 for layer in module.modules() if isinstance(layer, nn.Dropout))


@pytest.mark.parametrize("by_hand", [False, True])
def test_the_test_rows_are_compared_with_a_constant_guess(desk, by_hand):
    class Module(Plain):
        def validation_step(self, batch, batch_idx):
            picked = -self(batch[0]).log_softmax(1)[range(len(batch[1])), batch[1]]
            self.log(
                "val_loss", picked.mean() if by_hand else F.cross_entropy(self(batch[0]), batch[1])
            )

    study = desk(Module)
    scored = study.runner.score(Score(0, {}, study.train().finished.checkpoints, (1.0,)))
    shares = np.bincount(study.dataset.y[study.dataset.test]) / 16
    expected = [scored.totals["val_loss"], -(shares * np.log(shares)).sum()]
    assert scored.against_guess.shape == (2, 16)
    np.testing.assert_allclose(scored.against_guess.mean(1), expected, rtol=1e-5)
