import os
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

from regsearch.data.dataset import Dataset, Fold
from regsearch.data.store import save_dataset
from regsearch.results.checkpoint import unpack
from regsearch.spec.load import load_study
from regsearch.training.lightning.runner import LightningRunner
from regsearch.training.messages import Fit, Job, Progress, Slot, Snapshot, Train, Verdict

ROOT = Path(__file__).parents[3]


def make_dataset(form: str) -> Dataset:
    """48 training rows, 16 for validation and 16 for the test."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 5)).astype(np.float32)
    y = (x[:, 0] + x[:, 1] > 0).astype(np.int64)
    kind, numeric = "table", np.ones(5, bool)
    if form == "regression":
        y = 3 + x[:, 0].astype(np.float64)
    if form == "text":
        x, kind, numeric = csr_array((x > 0).astype(np.float32)), "text", ~numeric
    elif form == "images":
        x, kind = rng.integers(200, size=(80, 1, 8, 8), dtype=np.uint8), "images"
        x[y == 1, :, :4] += 50
        numeric = np.ones(1, bool)
    else:
        x = 1000 + 50 * x
        x[::7, 2] = np.nan
    return Dataset(
        x=x,
        y=y,
        kind=kind,
        task="regression" if form == "regression" else "classification",
        classes=() if form == "regression" else (0, 1),
        sources=tuple("abcde"[: len(numeric)]),
        numeric=numeric,
        folds=(Fold(np.arange(48), np.arange(48, 64)),),
        test=np.arange(64, 80),
        test_blocks=None,
        fingerprint=form,
    )


@dataclass
class Owner:
    """The other end of a worker's channel, for one request."""

    prune_at: int | None = None
    events: list = field(default_factory=list)

    def send(self, event):
        self.events.append(event)

    def receive(self):
        assert self.events[-1].waiting
        return Verdict(frozenset([7] if self.events[-1].step == self.prune_at else []))

    @property
    def progress(self):
        return [event for event in self.events if isinstance(event, Progress)]

    @property
    def snapshots(self):
        return [event.state for event in self.events if isinstance(event, Snapshot)]

    @property
    def finished(self):
        return self.events[-1]

    @property
    def checkpoint(self):
        return unpack(self.finished.checkpoints[0])

    def curve(self, metric="val_loss"):
        return [event.metrics[7][metric] for event in self.progress]


class Desk:
    def __init__(self, job: Job, dataset: Dataset | None):
        self.job, self.spec, self.dataset = job, job.spec, dataset
        self.runner = LightningRunner(Owner(), job, Slot())

    def train(self, params=None, *, seed=1, weights_seed=2, prune_at=None, **options) -> Owner:
        owner = self.runner.channel = Owner(prune_at)
        self.runner.train(Train((Fit(7, params or {}, weights_seed),), seed, **options))
        return owner


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """Makes a runner for a class of `tests.user_models`, or of regsearch."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(os, "environ", os.environ.copy())
    # Freezing is for a worker's own process; collecting without it is slow.
    monkeypatch.setattr("regsearch.training.lightning.workbench.Workbench.sweep", lambda self: None)

    def make(model, init_args=None, *, data="table", train=None, **study):
        dataset = folder = None
        train = {"max_epochs": 3} | (train or {})
        if isinstance(data, str):
            dataset, folder = make_dataset(data), tmp_path / data
            save_dataset(dataset, folder)
            data, train = {"builtin": "iris"}, {"batch_size": 12} | train
        if isinstance(model, str) and not model.startswith("regsearch."):
            model = f"tests.user_models.{model}"
        model = {"class_path": model, "init_args": init_args or {}}
        study = {"import_root": ROOT, "model": model, "data": data, "train": train} | study
        return Desk(Job(uuid.uuid4().hex, load_study(study), folder), dataset)

    return make
