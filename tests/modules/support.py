"""Small data, small modules and a quiet Trainer."""

import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

QUIET = {
    "accelerator": "cpu",
    "devices": 1,
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "max_epochs": 1,
}


def table(rows=48, features=6, classes=3, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(rows, features, generator=generator)
    noise = torch.randn(rows, classes, generator=generator)
    return x, (x[:, :classes] + 0.5 * noise).argmax(1)


def loader(batches):
    return DataLoader(list(batches), batch_size=None, collate_fn=lambda batch: batch)


def batches_of(x, y, size=16):
    return loader(zip(x.split(size), y.split(size), strict=True))


def fit(module, train=None, val=None, *, callbacks=(), ckpt_path=None, lightning=pl, **options):
    trainer = lightning.Trainer(callbacks=list(callbacks), **QUIET | options)
    train = batches_of(*table()) if train is None else train
    trainer.fit(module, train, val, ckpt_path=ckpt_path)
    return trainer


def two_layers(*middle, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(6, 8), *middle, nn.ReLU(), nn.Linear(8, 3))


def sgd(module):
    return torch.optim.SGD(module.parameters(), 0.1)


def adamw(module):
    return torch.optim.AdamW(module.parameters(), 0.01, weight_decay=0)


class Theirs(pl.LightningModule):
    """Someone's module. `l2` is a penalty that they wrote into the loss."""

    def __init__(self, net=None, optimizer=sgd, l2=0.0, loss=functional.cross_entropy):
        super().__init__()
        self.net = two_layers() if net is None else net
        self.make_optimizer, self.l2, self.loss = optimizer, l2, loss

    def training_step(self, batch, batch_idx):
        loss = self.loss(self.net(batch[0]), batch[1])
        if self.l2:
            loss = loss + self.l2 * sum(p.square().sum() for p in self.parameters() if p.dim() > 1)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(self.net(batch[0]), batch[1]), batch_size=len(batch[1]))

    def configure_optimizers(self):
        return self.make_optimizer(self)


def snapshot(module):
    return {name: tensor.detach().clone() for name, tensor in module.state_dict().items()}


class Record(pl.Callback):
    """The parameters after each batch, and the state and metrics after each validation."""

    def __init__(self):
        self.steps, self.states, self.metrics = [], [], []

    def on_train_batch_end(self, trainer, module, *_):
        self.steps.append({name: p.detach().clone() for name, p in module.named_parameters()})

    def on_validation_end(self, trainer, module):
        self.states.append(snapshot(module))
        self.metrics.append({name: float(v) for name, v in trainer.callback_metrics.items()})


def steps_of(module, *callbacks, **options):
    fit(module, callbacks=[*callbacks, record := Record()], **options)
    return record.steps


def same(first, second, tolerance=1e-6):
    torch.testing.assert_close(first, second, atol=tolerance, rtol=tolerance, check_device=False)


def differ(first, second):
    return first.keys() != second.keys() or any(not first[k].equal(second[k]) for k in first)


def inputs_of(layer):
    """A list that fills with what the layer is given, after every hook that changes it."""
    seen = []
    layer.register_forward_hook(lambda _, args, __: seen.append(args[0]))
    return seen
