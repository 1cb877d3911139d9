import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import WeightAveraging

import regsearch
from regsearch.errors import InputError
from regsearch.modules.prediction import predict_rows
from regsearch.modules.restoring import restore
from regsearch.training.messages import Score

LASTING = {"norm": "batch", "dropout": 0.2, "weight_averaging": 0.9}


def loss_of(predictions, y):
    if y.dtype.kind == "f":
        return np.mean((predictions[:, 0] - y) ** 2)
    return -np.log(predictions[np.arange(len(y)), y]).mean()


@pytest.mark.parametrize(
    ("model", "data", "params"),
    [
        ("tabular.ReluMLP", "table", LASTING),
        ("tabular.ReluMLP", "text", {"l1": 1e-3}),
        ("tabular.Regressor", "regression", {"dropout": 0.3, "model.dropout": 0.6}),
        ("networks.BatchNormCNN", "images", {"norm": "group", "shift": 1}),
        ("quirks.LateLayers", "table", LASTING),
        ("quirks.OneOutput", "table", {}),
        ("quirks.OneOutput", "table", {"model.squash": True}),
        ("subclass.Narrow", "table", LASTING | {"l0": 1e-3, "model.lr": 0.02}),
        ("subclass.Narrow", "regression", {"mixup": 0.3}),
        ("regsearch.MLP", "regression", LASTING | {"model.width": 8}),
        ("regsearch.MLP", "text", {"model.width": 8}),
        ("regsearch.ConvNet", "images", LASTING | {"model.width": 2}),
    ],
)
def test_a_restored_module_scores_what_was_reported(desk, model, data, params):
    study = desk(model, data=data)
    owner, dataset = study.train(params), study.dataset
    checkpoint = owner.checkpoint
    module = restore(study.spec, checkpoint)
    assert type(module).__name__ == model.split(".")[1] and not module.training
    rows = dataset.folds[0].validation
    predictions = predict_rows(module, checkpoint, dataset.x[rows])
    assert loss_of(predictions, dataset.y[rows]) == pytest.approx(min(owner.curve()), rel=1e-4)
    alone = predict_rows(module, checkpoint, dataset.x[rows[:1]])
    np.testing.assert_allclose(alone, predictions[:1], rtol=1e-4)

    scored = study.runner.score(Score(3, params, owner.finished.checkpoints, (1.0,)))
    on_test = predict_rows(module, checkpoint, dataset.x[dataset.test])
    if isinstance(module, regsearch.RegularizedModule):
        np.testing.assert_allclose(owner.finished.predictions, predictions, rtol=1e-5)
        np.testing.assert_allclose(scored.predictions, on_test, rtol=1e-5)
    else:
        assert owner.finished.predictions is scored.predictions is None
        expected = loss_of(on_test, dataset.y[dataset.test])
        assert scored.totals["val_loss"] == pytest.approx(expected, rel=1e-4)


def test_the_weights_that_a_users_callback_swaps_in_are_the_ones_kept(desk):
    study = desk("tabular.ReluMLP", train={"callbacks": [WeightAveraging()]})
    owner, rows = study.train(), study.dataset.folds[0].validation
    module = restore(study.spec, owner.checkpoint)
    predictions = predict_rows(module, owner.checkpoint, study.dataset.x[rows])
    assert loss_of(predictions, study.dataset.y[rows]) == pytest.approx(min(owner.curve()))


def test_a_bare_name_is_the_knob_and_model_dot_is_the_argument(desk):
    study = desk("tabular.Regressor", data="regression")
    for params, rate in (({"model.dropout": 0.6}, 0.6), ({"model.dropout": 0.6, "dropout": 0}, 0)):
        assert restore(study.spec, study.train(params).checkpoint).net[2].p == rate


def test_lightning_loads_the_checkpoint_of_a_built_in_module(desk, tmp_path):
    owner = desk("regsearch.ConvNet", {"width": 2}, data="images").train({"norm": "batch"})
    (tmp_path / "best.ckpt").write_bytes(owner.finished.checkpoints[0])
    module = regsearch.ConvNet.load_from_checkpoint(tmp_path / "best.ckpt")
    torch.testing.assert_close(dict(module.state_dict()), owner.checkpoint["state_dict"])


def test_outputs_of_the_wrong_shape_are_refused(desk):
    study = desk("quirks.OneOutput", {"outputs": 3})
    checkpoint = study.train().checkpoint
    with pytest.raises(InputError, match="each of 2 classes for each row; got 3"):
        predict_rows(restore(study.spec, checkpoint), checkpoint, study.dataset.x)


def test_weights_that_no_longer_fit_say_so(desk):
    checkpoint = desk("tabular.ReluMLP").train().checkpoint
    with pytest.raises(InputError, match="Has its code changed"):
        restore(desk("tabular.ReluMLP", {"hidden": 4}).spec, checkpoint)
