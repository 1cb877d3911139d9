"""Logistic regression on scikit-learn's breast cancer data, for logistic-path.yaml."""

import pytorch_lightning as pl
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

Rows = tuple[Tensor, Tensor]
DATA = load_breast_cancer()


def split(seed: int) -> tuple[Rows, Rows]:
    """Training and validation rows, standardized by the former."""
    x, y = torch.tensor(DATA.data).float(), torch.tensor(DATA.target).float()
    train, validation = train_test_split(range(len(y)), stratify=DATA.target, random_state=seed)
    x = (x - x[train].mean(0)) / x[train].std(0)
    return (x[train], y[train]), (x[validation], y[validation])


def loaders(seed: int, steps: int) -> tuple[DataLoader, DataLoader]:
    """An epoch is `steps` steps, each on all the training rows."""
    train, validation = split(seed)
    return DataLoader([train] * steps, batch_size=None), DataLoader([validation], batch_size=None)


class Logistic(pl.LightningModule):
    """Has one output where `regsearch.MLP` has two, so that its weights are scikit-learn's."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(len(DATA.feature_names), 1)

    def training_step(self, batch: Rows, batch_idx: int) -> Tensor:
        x, y = batch
        return functional.binary_cross_entropy_with_logits(self.linear(x)[:, 0], y)

    def validation_step(self, batch: Rows, batch_idx: int) -> None:
        self.log("val_loss", self.training_step(batch, batch_idx))
        for name, weight in zip(DATA.feature_names, self.linear.weight[0], strict=True):
            self.log(f"weight/{name}", weight)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # The columns are nearly collinear, so weak L1 needs this much momentum to converge.
        return torch.optim.SGD(self.parameters(), lr=1, momentum=0.98)
