import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional as F


class Heads(pl.LightningModule):
    """Format 1 put a norm after `first`, whose width fits `second`, though both are outputs."""

    def __init__(self):
        super().__init__()
        self.body, self.first, self.second = nn.Linear(4, 3), nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x):
        hidden = self.body(x).tanh()
        return self.first(hidden) + self.second(hidden)

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)
