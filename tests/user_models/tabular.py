import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional as F


class ReluMLP(pl.LightningModule):
    """Takes `(x, y)` batches, has no dropout and logs no training loss."""

    def __init__(self, input_dim, num_classes, hidden=16, lr=1e-2):
        super().__init__()
        self.save_hyperparameters()
        self.first = nn.Linear(input_dim, hidden)
        self.second = nn.Linear(hidden, hidden)
        self.head = nn.Linear(hidden, num_classes)

    def forward(self, x):
        return self.head(F.relu(self.second(F.relu(self.first(x)))))

    def training_step(self, batch, batch_idx):
        x, y = batch
        return F.cross_entropy(self(x), y)

    def validation_step(self, batch, batch_idx):
        x, y = batch
        logits = self(x)
        self.log("val_loss", F.cross_entropy(logits, y))
        self.log("val_acc", (logits.argmax(1) == y).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.hparams.lr)


class Regressor(pl.LightningModule):
    def __init__(self, in_features, out_features, dropout=0.1):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(in_features, 16), nn.ReLU(), nn.Dropout(dropout), nn.Linear(16, out_features)
        )

    def forward(self, x):
        return self.net(x).squeeze(1)

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = F.mse_loss(self(x), y)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        x, y = batch
        self.log("val_loss", F.mse_loss(self(x), y))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-2, momentum=0.9)
