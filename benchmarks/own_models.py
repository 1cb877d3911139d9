"""Users' own modules for the speed benchmark. Run it for bare fits of the CNN."""

import argparse
import logging
import multiprocessing
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(pl.LightningModule):
    def __init__(self, layers: nn.Module, lr: float, weight_decay: float) -> None:
        super().__init__()
        self.layers, self.lr, self.weight_decay = layers, lr, weight_decay

    def training_step(self, batch: list[Tensor]) -> Tensor:
        loss = nn.functional.cross_entropy(self.layers(batch[0]), batch[1])
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch: list[Tensor]) -> None:
        self.log("val_loss", nn.functional.cross_entropy(self.layers(batch[0]), batch[1]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=self.lr, weight_decay=self.weight_decay)


class SmallMLP(Classifier):
    """The recipe's network for digits, with layer norm and no regularizer of its own."""

    def __init__(self, lr: float = 1e-3) -> None:
        hidden = [
            layer
            for _ in range(2)
            for layer in (nn.Linear(64, 64), nn.LayerNorm(64), nn.ReLU(), nn.Dropout(0))
        ]
        super().__init__(nn.Sequential(*hidden, nn.Linear(64, 10)), lr, 0)


class CNN(Classifier):
    def __init__(self, lr: float = 1e-3, dropout: float = 0.25, weight_decay: float = 0.01) -> None:
        blocks = [
            layer
            for sizes in ((1, 16), (16, 32))
            for layer in (
                nn.Conv2d(*sizes, 3),
                nn.BatchNorm2d(sizes[1]),
                nn.ReLU(),
                nn.MaxPool2d(2),
            )
        ]
        head = nn.Flatten(), nn.Linear(800, 128), nn.ReLU(), nn.Dropout(dropout), nn.Linear(128, 10)
        super().__init__(nn.Sequential(*blocks, *head), lr, weight_decay)


class OneCycleCNN(CNN):
    def configure_optimizers(self) -> Any:
        optimizer = super().configure_optimizers()
        steps = int(self.trainer.estimated_stepping_batches)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.lr, total_steps=steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def _loaders(x: Tensor, y: Tensor, batch_size: int) -> tuple[DataLoader[Any], DataLoader[Any]]:
    cut = len(x) * 3 // 4
    return (
        DataLoader(TensorDataset(x[:cut], y[:cut]), batch_size, shuffle=True),
        DataLoader(TensorDataset(x[cut:], y[cut:]), 1024),
    )


def digits() -> tuple[DataLoader[Any], DataLoader[Any]]:
    """As many training and validation rows as the recipe has."""
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    x = (x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1)
    rows = np.random.default_rng(0).permutation(len(x))[:1437]
    return _loaders(torch.tensor(x[rows]).float(), torch.tensor(y[rows]), 64)


def mnist(path: str, rows: int, batch_size: int = 128) -> tuple[DataLoader[Any], DataLoader[Any]]:
    with np.load(path) as file:
        x, y = (torch.tensor(file[name][:rows]) for name in ("x_train", "y_train"))
    return _loaders(x[:, None] / 255, y.long(), batch_size)


def _fit(loaders: tuple[DataLoader[Any], DataLoader[Any]], epochs: int, seeds: range) -> None:
    for seed in seeds:
        chance = np.random.default_rng(seed)
        trainer = pl.Trainer(
            accelerator="cpu",
            max_epochs=epochs,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
        )
        model = CNN(dropout=chance.uniform(0, 0.6), weight_decay=10 ** chance.uniform(-4, 0))
        trainer.fit(model, *loaders)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="mnist.npz")
    for name in ("rows", "trials", "epochs"):
        parser.add_argument(f"--{name}", type=int, required=True)
    args = parser.parse_args()
    torch.set_num_threads(1)
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pytorch_lightning")
    fit = partial(_fit, mnist(args.path, args.rows), args.epochs)
    cores, fork = multiprocessing.cpu_count(), multiprocessing.get_context("fork")
    workers = [fork.Process(target=fit, args=(range(i, args.trials, cores),)) for i in range(cores)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    raise SystemExit(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    main()
