import os
from pathlib import Path

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset, random_split


def note(log, event):
    if log:
        with Path(log).open("a") as file:
            file.write(f"{event} {os.getpid()}\n")


class Images(pl.LightningDataModule):
    """Noisy squares that are brighter on the left or on the right. The split isn't seeded."""

    def __init__(self, batch_size=16, num_workers=0, log=None):
        super().__init__()
        self.save_hyperparameters()

    def prepare_data(self):
        note(self.hparams.log, "prepare")

    def setup(self, stage):
        note(self.hparams.log, f"setup-{stage}")
        y = torch.randint(2, (96,))
        x = torch.randn(96, 1, 8, 8)
        x[..., :4] += 0.5 * (2 * y.view(-1, 1, 1, 1) - 1)
        self.train, self.val, self.test = random_split(TensorDataset(x, y), [48, 24, 24])

    def train_dataloader(self):
        size, workers = self.hparams.batch_size, self.hparams.num_workers
        return DataLoader(self.train, size, shuffle=True, num_workers=workers)

    def val_dataloader(self):
        return DataLoader(self.val, self.hparams.batch_size)

    def test_dataloader(self):
        return DataLoader(self.test, self.hparams.batch_size)


def token_loaders(batch_size=16):
    """Sequences of 6 tokens out of 12; the label says whether small tokens prevail."""
    x = torch.randint(12, (72, 6))
    y = (x.float().mean(1) < 5.5).long()
    train, val = TensorDataset(x[:48], y[:48]), TensorDataset(x[48:], y[48:])
    return DataLoader(train, batch_size, shuffle=True), DataLoader(val, batch_size)
