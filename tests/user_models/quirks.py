"""Modules that each do one unusual thing."""

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import (
    BaseFinetuning,
    EarlyStopping,
    LearningRateMonitor,
    ModelCheckpoint,
)
from torch import nn
from torch.nn import functional as F

from tests.user_models.tabular import Regressor, ReluMLP


class Scripted(ReluMLP):
    """Its validation losses are given, and a buffer counts its validations."""

    def __init__(self, input_dim, num_classes, losses=(), nan_at=None):
        super().__init__(input_dim, num_classes)
        self.losses, self.nan_at = losses, nan_at
        self.register_buffer("validations", torch.tensor(0))

    def training_step(self, batch, batch_idx):
        loss = super().training_step(batch, batch_idx) * 0 + 3
        self.log("batch", float(batch_idx))
        self.log("both", float(batch_idx), on_epoch=True, batch_size=1)
        return loss * torch.nan if self.global_step == self.nan_at else loss

    def on_validation_start(self):
        self.validations += not self.trainer.sanity_checking

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", float(self.losses[self.validations - 1]))

    def on_train_epoch_end(self):
        self.log("epoch_number", float(self.current_epoch))


class WithCallbacks(Scripted):
    def configure_callbacks(self):
        return [
            EarlyStopping("val_loss", patience=1),
            ModelCheckpoint(monitor="val_loss"),
            LearningRateMonitor(),
        ]

    def on_train_epoch_end(self):
        self.logger.experiment.add_text("note", "another epoch")


class Manual(ReluMLP):
    def __init__(self, input_dim, num_classes):
        super().__init__(input_dim, num_classes)
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.optimizers().zero_grad()
        self.manual_backward(super().training_step(batch, batch_idx))
        self.optimizers().step()


class DeadDropout(ReluMLP):
    def __init__(self, input_dim, num_classes):
        super().__init__(input_dim, num_classes)
        self.never_called = nn.Dropout(0.5)


class Broadcasting(Regressor):
    def forward(self, x):
        return self.net(x)


class LateLayers(ReluMLP):
    def __init__(self, input_dim, num_classes):
        super().__init__(input_dim, num_classes)
        del self.head

    def setup(self, stage):
        self.head = nn.Linear(self.hparams.hidden, self.hparams.num_classes)


class OneOutput(pl.LightningModule):
    def __init__(self, in_features, squash=False, outputs=1):
        super().__init__()
        self.linear, self.squash = nn.Linear(in_features, outputs), squash

    def forward(self, x):
        return self.linear(x).sigmoid().squeeze() if self.squash else self.linear(x).squeeze()

    def training_step(self, batch, batch_idx):
        x, y = batch
        return F.binary_cross_entropy(self.linear(x)[:, 0].sigmoid(), y.float())

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self):
        return torch.optim.RMSprop(self.parameters(), lr=0.05)


class Pretrained(pl.LightningModule):
    """Arrives as a downloaded model does: in eval mode, with statistics already learned."""

    def __init__(self, in_features, out_features):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(in_features, 8),
            nn.BatchNorm1d(8),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(8, out_features),
        )
        self.net(torch.randn(32, in_features))
        self.net.eval()

    def forward(self, x):
        return self.net(x)

    training_step = ReluMLP.training_step
    validation_step = ReluMLP.validation_step

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=2e-5)


class RankBiased(ReluMLP):
    """Under DDP each rank logs a number of its own, and doesn't sync it."""

    def validation_step(self, batch, batch_idx):
        super().validation_step(batch, batch_idx)
        self.log("rank", float(self.global_rank))


class Unfreeze(BaseFinetuning):
    def freeze_before_training(self, module):
        self.freeze(module.first)

    def finetune_function(self, module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(module.first, optimizer, initial_denom_lr=1)


class FineTuned(ReluMLP):
    def configure_optimizers(self):
        return torch.optim.Adam([p for p in self.parameters() if p.requires_grad], lr=1e-2)
