"""Whole studies of modules that know nothing of regsearch, in real worker processes."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
import torch
from torch.nn import functional

import regsearch
from regsearch.training.lightning.own_data import OwnData

ROOT = Path(__file__).parents[1]
HOME = "tests.user_models"


class SecondTrial(optuna.pruners.BasePruner):
    def prune(self, study, trial):
        return trial.number == 1 and trial.last_step == 2


def run(folder, model, data, *, conf=None, **study):
    usual = {
        "name": "own",
        "import_root": ROOT,
        "model": {"class_path": f"{HOME}.{model}"} if isinstance(model, str) else model,
        "data": data,
        "train": {"max_epochs": 3},
        "budget": {"trials": 3},
        "pruner": {"class_path": SecondTrial},
        "finish": False,
    }
    regsearch.run(usual | study, folder, conf=conf, workers=1, devices="cpu", quiet=True)
    result = regsearch.load(folder / "own")
    written = json.loads((folder / "own/result.json").read_text())
    assert written["trials"] == {"complete": 2, "pruned": 1, "failed": 0}
    assert sorted(result.study.trials[1].intermediate_values) == [1, 2]
    return result, written


def validation_loss(result):
    """Of the reloaded winner, on the split that the study saw."""
    import lightning

    trainer = lightning.Trainer(accelerator="cpu", barebones=True)
    data = OwnData(result.spec, "test").datamodule(lightning, trainer, seed=0, test=False)
    model, losses = result.model(), []
    for batch in data.val_dataloader():
        x, y = batch.values() if isinstance(batch, dict) else batch
        losses.append(functional.cross_entropy(model(x), y, reduction="none"))
    return torch.cat(losses).mean().item()


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(500, 90, 150), "b": rng.choice(["x", "y"], 150)})
    frame["label"] = np.where(frame.a > 500, "high", "low")
    frame.loc[::11, "a"] = np.nan
    frame.to_csv(tmp_path / "table.csv", index=False)
    return frame, {"path": tmp_path / "table.csv", "target": "label"}


def test_an_mlp_with_functional_activations(tmp_path, table):
    frame, data = table
    result, written = run(tmp_path, "tabular.ReluMLP", data, finish=True)
    assert type(result.model()).__name__ == "ReluMLP"
    assert (result.predict(frame).prediction == frame.label).mean() > 0.8
    assert written["best"]["confirmed"] and written["test"]


def test_a_subclass_of_regularized_module(tmp_path, table):
    frame, data = table
    search = {"mixup": [0.1, 0.2], "l0": [1e-6, 1e-5], "norm": "layer", "model.lr": 0.03}
    result, _ = run(tmp_path, "subclass.Narrow", data, search=search)
    assert result.model().settings["norm"] == "layer"
    assert (result.predict(frame).prediction == frame.label).mean() > 0.8


def test_convnet_on_an_archive(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.integers(100, size=(120, 8, 8), dtype=np.uint8), np.arange(120) % 2
    x[y == 1, :4] += 150
    np.savez(tmp_path / "images.npz", x_train=x, y_train=y)
    model = {"class_path": "regsearch.ConvNet", "init_args": {"width": 4}}
    train = {"max_epochs": 3, "batch_size": 8}
    result, _ = run(tmp_path, model, {"path": tmp_path / "images.npz"}, train=train)
    assert isinstance(result.model(), regsearch.ConvNet)
    assert (result.predict(x).prediction == y).mean() > 0.8


def test_a_cnn_with_batch_norm_and_loader_processes(tmp_path):
    data = {"class_path": f"{HOME}.data.Images", "init_args": {"num_workers": 2}}
    search = {"norm": ["group", "layer"], "dropout": {"low": 0.1, "high": 0.3}}
    result, written = run(tmp_path, "networks.BatchNormCNN", data, search=search)
    assert validation_loss(result) == pytest.approx(written["best"]["value"], rel=1e-4)


@pytest.mark.parametrize("model", ["networks.LSTM", "networks.Transformer"])
def test_sequence_models(tmp_path, model):
    result, written = run(tmp_path, model, {"class_path": f"{HOME}.data.token_loaders"})
    assert result.best_params.keys() == {"dropout", "weight_decay"}
    assert validation_loss(result) == pytest.approx(written["best"]["value"], rel=1e-4)


def test_a_project_in_the_style_of_the_hydra_template(tmp_path):
    optimizer = {"class_path": "torch.optim.Adam", "partial": True}
    parts = {
        "net": {"class_path": f"{HOME}.template.DenseNet", "init_args": {"hidden": 8}},
        "optimizer": optimizer | {"init_args": {"weight_decay": 1e-4}},
    }
    search = {
        "dropout": [0.1, 0.2],
        "weight_decay": [0.1, 1],
        "label_smoothing": [0.05, 0.1],
        "model.optimizer.lr": {"low": 1e-2, "high": 1e-1, "log": True},
    }
    model = {"class_path": f"{HOME}.template.LitModule", "init_args": parts}
    data = {"class_path": f"{HOME}.template.Records"}
    result, written = run(tmp_path, model, data, search=search, objective="val/loss")
    assert validation_loss(result) == pytest.approx(written["best"]["value"], rel=1e-4)


def test_two_ranks_prune_together_and_reduce_what_the_module_does_not(tmp_path, monkeypatch):
    monkeypatch.setenv("REGSEARCH_SNAPSHOT_SECONDS", "0")
    objective = {"metric": "rank", "direction": "minimize"}
    _, written = run(
        tmp_path,
        "quirks.RankBiased",
        {"builtin": "iris"},
        conf={"devices_per_trial": 2},
        search={"dropout": {"low": 0.1, "high": 0.3}},
        train={"max_epochs": 3, "batch_size": 16},
        objective=objective,
    )
    assert written["best"]["value"] == 0.5


SCRIPT = """
import regsearch
from tests.user_models.tabular import ReluMLP

class Mine(ReluMLP):
    def forward(self, x):
        return super().forward(x) * 2

study = {"data": {"builtin": "iris"}, "model": {"class_path": Mine}, "train": {"max_epochs": 2},
         "search": {"l2": [1e-4, 1e-3]}, "budget": {"trials": 2}, "finish": False}
assert type(regsearch.run(study, workers=1, devices="cpu", quiet=True).model()) is Mine
"""


def test_a_class_defined_in_main_by_a_script_with_no_guard(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True, timeout=300)
