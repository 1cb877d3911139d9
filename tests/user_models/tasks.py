"""Modules whose input or target isn't simply a batch's first or second item."""

import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional as F


class Task(pl.LightningModule):
    """`loss(self, batch)` over named layers."""

    def __init__(self, loss, **layers):
        super().__init__()
        self.loss = loss
        for name, layer in layers.items():
            self.add_module(name, layer)

    def training_step(self, batch, batch_idx):
        return self.loss(self, batch)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("val_loss", self.loss(self, batch), batch_size=1)

    def configure_optimizers(self):
        taught = [p for name, p in self.named_parameters() if not name.startswith("teacher")]
        return torch.optim.Adam([p for p in taught if p.requires_grad], 1e-2)


def mlp(inputs=6, outputs=3, *middle):
    return nn.Sequential(nn.Linear(inputs, 16), *middle, nn.ReLU(), nn.Linear(16, outputs))


def distilling(how="frozen"):
    """The teacher is frozen, run without gradients, or only left out of the optimizer."""

    def loss(self, batch):
        with torch.set_grad_enabled(how != "no_grad" and torch.is_grad_enabled()):
            soft = self.teacher(batch[0]).softmax(1)
        return -(soft * self.net(batch[0]).log_softmax(1)).sum(1).mean()

    with torch.random.fork_rng():
        torch.manual_seed(5)
        teacher = mlp(6, 3, nn.LayerNorm(16), nn.Dropout(0.1)).eval()
    return Task(loss, teacher=teacher.requires_grad_(how != "frozen"), net=mlp())


def two_heads():
    """Every width fits every other, and the heads are defined first."""

    def loss(self, batch):
        hidden = self.body(batch[0]).relu()
        return F.gaussian_nll_loss(self.mean(hidden), batch[0], self.variance(hidden).exp())

    return Task(loss, mean=nn.Linear(6, 6), variance=nn.Linear(6, 6), body=nn.Linear(6, 6))


def convolution(inputs=3, outputs=3):
    return nn.Sequential(nn.Conv2d(inputs, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, outputs, 1))
