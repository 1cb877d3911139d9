"""A project laid out for Hydra: `lightning.pytorch`, parts passed in, and batches as dicts."""

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchmetrics import MeanMetric
from torchmetrics.classification import MulticlassAccuracy


class DenseNet(nn.Module):
    def __init__(self, hidden=16):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(6, hidden), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, 3)
        )

    def forward(self, x):
        return self.layers(x)


class LitModule(L.LightningModule):
    def __init__(self, net, optimizer):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.net = net
        self.criterion = nn.CrossEntropyLoss()
        self.losses = nn.ModuleDict({"fit": MeanMetric(), "val": MeanMetric()})
        self.accuracy = MulticlassAccuracy(3)

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx):
        loss = self.criterion(self(batch["features"]), batch["label"])
        self.losses["fit"](loss)
        self.log("train/loss", self.losses["fit"], on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        logits = self(batch["features"])
        self.losses["val"](self.criterion(logits, batch["label"]))
        self.accuracy(logits, batch["label"])
        self.log_dict({"val/loss": self.losses["val"], "val/acc": self.accuracy})

    def configure_optimizers(self):
        optimizer = self.hparams.optimizer(params=self.trainer.model.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer,
            optimizer.defaults["lr"],
            total_steps=self.trainer.estimated_stepping_batches,
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


class Records(L.LightningDataModule):
    def __init__(self, batch_size=16):
        super().__init__()
        self.save_hyperparameters(logger=False)

    def setup(self, stage=None):
        self.batch_size = self.hparams.batch_size // self.trainer.world_size
        x = torch.randn(112, 6)
        self.rows = [{"features": row, "label": row[:3].argmax()} for row in x]

    def train_dataloader(self):
        return DataLoader(self.rows[:48], self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.rows[48:80], self.batch_size)

    def test_dataloader(self):
        return DataLoader(self.rows[80:], self.batch_size)
