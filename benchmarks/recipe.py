"""The usual recipe: Optuna, a Lightning Trainer per trial and MLflow, in one process per core.

The defaults are those of the quality comparison. For a speed comparison at equal work, add
`--sampler random --pruner none --patience none`.
"""

from __future__ import annotations

import os

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

import argparse
import json
import logging
import multiprocessing
import tempfile
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import optuna
import pandas as pd
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import MLFlowLogger
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.tables import hold_out, read_csv, score

NAME = "recipe"
HELD_SHARE = 0.2
VOCABULARY = 10_000
VALIDATION_BATCH = 1024
NORMS = {"none": nn.Identity, "batch": nn.BatchNorm1d, "layer": nn.LayerNorm}

Rows = NDArray[np.int_]


@dataclass(frozen=True)
class Data:
    """Encoded inputs. `classes` is None for regression, whose target is standardized."""

    train: TensorDataset
    validation: TensorDataset
    test_inputs: Tensor
    test_target: NDArray[Any]
    classes: NDArray[Any] | None
    target_mean: float
    target_std: float


def read(args: argparse.Namespace) -> tuple[Any, NDArray[Any], int]:
    """Return features, target, and how many of the last rows are a given test set."""
    if args.input == "digits":
        digits = load_digits()
        return pd.DataFrame(digits.data), digits.target, 0
    if args.input == "mnist":
        with np.load(args.data / "mnist.npz") as file:
            x, y = (np.concatenate([file[f"{v}_train"], file[f"{v}_test"]]) for v in "xy")
            return x.reshape(len(x), -1), y, len(file["y_test"])
    if args.input == "imdb":
        reviews = pd.read_csv(args.data / "imdb.csv.gz")
        return reviews["text"], reviews["label"].to_numpy(), 0
    features, target = read_csv(args.data / args.input, args.target, args.task)
    if args.test is None:
        return features, target, 0
    test_features, test_target = read_csv(args.data / args.test, args.target, args.task)
    features = pd.concat([features, test_features], ignore_index=True)
    return features, np.concatenate([target, test_target]), len(test_target)


def encode(features: Any, train: Rows, *others: Rows) -> list[Tensor]:
    """Turn text, pixels or a table into a `(rows, features)` tensor a part, fitted on `train`."""
    if isinstance(features, pd.Series):
        words = CountVectorizer(max_features=VOCABULARY, binary=True, dtype=np.float32)
        parts = [words.fit_transform(features.iloc[train]).toarray()]
        parts += [words.transform(features.iloc[rows]).toarray() for rows in others]
    elif isinstance(features, np.ndarray):
        # One scale for all pixels: those at the border hardly vary.
        parts = [features[rows].astype(np.float32) for rows in (train, *others)]
        mean, std = parts[0].mean(), parts[0].std()
        parts = [(part - mean) / std for part in parts]
    else:
        features = features.rename(columns=str)
        numbers = SimpleImputer(strategy="median", keep_empty_features=True)
        categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        columns = make_column_transformer(
            (
                make_pipeline(numbers, StandardScaler()),
                make_column_selector(dtype_include="number"),
            ),
            remainder=categories,
        )
        parts = [columns.fit_transform(features.iloc[train])]
        parts += [columns.transform(features.iloc[rows]) for rows in others]
    return [torch.from_numpy(np.ascontiguousarray(part, dtype=np.float32)) for part in parts]


def load(args: argparse.Namespace) -> Data:
    """Split 60/20/20, or 80/20 beside a given test set, and encode."""
    features, target, given_test_rows = read(args)
    split = partial(hold_out, task=args.task, seed=args.seed)
    rows = np.arange(len(target))
    given = dict(np.load(args.rows)) if args.rows else {}
    if given:
        train, validation, test = (given[part] for part in ("train", "validation", "test"))
        known = np.concatenate([train, validation])
    elif given_test_rows:
        known, test = rows[:-given_test_rows], rows[-given_test_rows:]
        train, validation = split(known, target, HELD_SHARE)
    else:
        known, test = split(rows, target, HELD_SHARE)
        train, validation = split(known, target, len(test))

    classes, mean, std = None, 0.0, 1.0
    if args.task == "classification":
        classes = np.unique(target[known])
        y = torch.from_numpy(np.searchsorted(classes, target))
    else:
        mean, std = float(target[train].mean()), float(target[train].std())
        y = torch.from_numpy((target - mean) / std).float().unsqueeze(1)
    x_train, x_validation, x_test = encode(features, train, validation, test)
    if "x" in given:
        x_train, x_validation, x_test = (
            torch.from_numpy(given["x"][part]) for part in (train, validation, test)
        )
    return Data(
        train=TensorDataset(x_train, y[train]),
        validation=TensorDataset(x_validation, y[validation]),
        test_inputs=x_test,
        test_target=target[test],
        classes=classes,
        target_mean=mean,
        target_std=std,
    )


class Network(pl.LightningModule):
    """A plain ReLU network. One output means regression; `val_loss` is in the target's units."""

    def __init__(
        self,
        *,
        sizes: list[int],
        target_std: float,
        l1: float,
        weight_decay: float,
        dropout: float,
        norm: str,
        lr: float,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential()
        for fan_in, width in pairwise(sizes[:-1]):
            block = nn.Linear(fan_in, width), NORMS[norm](width), nn.ReLU(), nn.Dropout(dropout)
            self.layers.extend(block)
        self.layers.append(nn.Linear(sizes[-2], sizes[-1]))
        self.loss = nn.MSELoss() if sizes[-1] == 1 else nn.CrossEntropyLoss()
        self.weights = [layer.weight for layer in self.layers if isinstance(layer, nn.Linear)]
        self.l1, self.weight_decay, self.lr = l1, weight_decay, lr
        self.loss_scale = target_std**2

    def training_step(self, batch: list[Tensor]) -> Tensor:
        x, y = batch
        loss: Tensor = self.loss(self.layers(x), y)
        self.log("train_loss", loss * self.loss_scale, on_step=False, on_epoch=True)
        return loss + self.l1 * sum(weight.abs().sum() for weight in self.weights)

    def validation_step(self, batch: list[Tensor]) -> None:
        x, y = batch
        self.log("val_loss", self.loss(self.layers(x), y) * self.loss_scale)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        others = [parameter for parameter in self.parameters() if parameter.ndim == 1]
        groups: list[dict[str, Any]] = [
            {"params": self.weights, "weight_decay": self.weight_decay},
            {"params": others, "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, lr=self.lr)


class Prune(pl.Callback):
    """Report each epoch's validation loss to Optuna, and stop when it says so."""

    def __init__(self, trial: optuna.Trial) -> None:
        self.trial = trial

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.trial.report(float(trainer.callback_metrics["val_loss"]), trainer.current_epoch)
        if self.trial.should_prune():
            raise optuna.TrialPruned


def objective(trial: optuna.Trial, *, args: argparse.Namespace, data: Data, folder: Path) -> float:
    """Train one network; return its best validation loss."""
    torch.manual_seed(args.seed * 100_000 + trial.number)
    outputs = 1 if data.classes is None else len(data.classes)
    network = Network(
        sizes=[data.test_inputs.shape[1], *[args.width] * args.depth, outputs],
        target_std=data.target_std,
        l1=trial.suggest_float("l1", 1e-7, 1e-2, log=True),
        weight_decay=trial.suggest_float("weight_decay", 1e-4, 1, log=True),
        dropout=trial.suggest_float("dropout", 0, 0.6),
        norm=trial.suggest_categorical("norm", list(NORMS)),
        lr=trial.suggest_float("lr", 3e-4, 1e-2, log=True),
    )
    checkpoint = ModelCheckpoint(folder, str(trial.number), "val_loss", save_weights_only=True)
    callbacks: list[pl.Callback] = [checkpoint]
    if args.patience is not None:
        callbacks.append(EarlyStopping("val_loss", patience=args.patience))
    if args.pruner != "none":
        callbacks.append(Prune(trial))
    trainer = pl.Trainer(
        accelerator=args.accelerator,
        precision=args.precision,
        max_epochs=args.epochs,
        logger=MLFlowLogger(NAME, f"trial-{trial.number}", f"sqlite:///{folder}/mlflow.db"),
        callbacks=callbacks,
        num_sanity_val_steps=0,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    # Batch norm can't train on a batch of one row.
    drop_last = len(data.train) % args.batch_size == 1
    trainer.fit(
        network,
        DataLoader(data.train, args.batch_size, shuffle=True, drop_last=drop_last),
        DataLoader(data.validation, VALIDATION_BATCH),
    )
    assert checkpoint.best_model_score is not None
    return float(checkpoint.best_model_score)


def create_stores(folder: Path) -> None:
    """Create both databases up front, since workers that race to do so fail."""
    optuna.create_study(study_name=NAME, storage=f"sqlite:///{folder}/optuna.db")
    client = mlflow.MlflowClient(f"sqlite:///{folder}/mlflow.db")
    client.create_experiment(NAME, artifact_location=(folder / "artifacts").as_uri())


def search(worker: int, *, args: argparse.Namespace, data: Data, folder: Path) -> None:
    """Run trials until the shared study has enough."""
    sampler = {"tpe": optuna.samplers.TPESampler, "random": optuna.samplers.RandomSampler}
    study = optuna.load_study(
        study_name=NAME,
        storage=f"sqlite:///{folder}/optuna.db",
        sampler=sampler[args.sampler](seed=args.seed * 1000 + worker),
    )
    study.optimize(
        partial(objective, args=args, data=data, folder=folder),
        callbacks=[optuna.study.MaxTrialsCallback(args.trials, states=None)],
    )


def run_forked(jobs: Iterable[Callable[[], None]]) -> None:
    """Run each job in a fork, which shares the imports and the data but no database handle."""
    processes = [multiprocessing.get_context("fork").Process(target=job) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if any(process.exitcode for process in processes):
        raise SystemExit("A worker failed; its error is above.")


def summarize(data: Data, folder: Path) -> dict[str, Any]:
    """List the trials, and score the winner's best epoch on the test rows."""
    study = optuna.load_study(study_name=NAME, storage=f"sqlite:///{folder}/optuna.db")
    winner = Network.load_from_checkpoint(folder / f"{study.best_trial.number}.ckpt", "cpu").eval()
    with torch.no_grad():
        output = winner.layers(data.test_inputs).double()
    if data.classes is None:
        prediction = output * data.target_std + data.target_mean
    else:
        prediction = output.softmax(dim=1)
    return {
        "test_loss": score(data.test_target, prediction.numpy(), classes=data.classes),
        "best_trial": study.best_trial.number,
        "trials": [
            {
                "number": trial.number,
                "state": trial.state.name.lower(),
                "params": trial.params,
                "val_loss": min(trial.intermediate_values.values(), default=trial.value),
            }
            for trial in study.trials
        ],
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("input", help="digits, mnist, imdb or a csv file")
    add("--data", type=Path, default=Path(), help="the folder that input files are relative to")
    add("--test", help="a csv file of test rows")
    add("--rows", type=Path, help="an npz: train, validation and test rows; inputs x")
    add("--target", help="the target column of a csv file")
    add("--task", choices=["classification", "regression"], default="classification")
    add("--out", type=Path, required=True, help="the JSON file to write")
    add("--trials", type=int, default=100)
    add("--sampler", choices=["tpe", "random"], default="tpe")
    add("--pruner", choices=["default", "none"], default="default")
    add("--patience", type=lambda v: None if v == "none" else int(v), default=15, help="or none")
    add("--epochs", type=int, default=80)
    add("--width", type=int, default=128)
    add("--depth", type=int, default=2)
    add("--batch-size", type=int, default=128)
    add("--precision", choices=["32-true", "bf16-mixed"], default="32-true")
    add("--accelerator", choices=["cpu", "gpu"], default="cpu")
    add("--workers", type=int, default=os.cpu_count(), help="default: one per core")
    add("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.input not in ("digits", "mnist", "imdb") and args.target is None:
        parser.error("a csv file needs --target")
    return args


def main() -> None:
    args = parse_arguments()
    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for library in ("pytorch_lightning", "lightning_fabric", "mlflow"):
        logging.getLogger(library).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pytorch_lightning")

    data = load(args)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run_forked([partial(create_stores, folder)])
        workers = range(min(args.workers, args.trials))
        run_forked(partial(search, i, args=args, data=data, folder=folder) for i in workers)
        args.out.write_text(json.dumps(summarize(data, folder), indent=1) + "\n")


if __name__ == "__main__":
    main()
