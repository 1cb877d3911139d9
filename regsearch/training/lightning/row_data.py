"""A study's own dataset as `(x, y)` batches, cut from resident tensors with no collation."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from regsearch.data.dataset import Dataset
from regsearch.modules.shape import Shape, scaled
from regsearch.regularizers.input_scaling import InputScaler, sample_stride
from regsearch.spec.seeds import derive_seed
from regsearch.stack.schedule import batch_edges
from regsearch.training.feed import RUN_VALUES, Rows
from regsearch.training.messages import Slot


class RowData:
    def __init__(self, dataset: Dataset, slot: Slot) -> None:
        self.dataset, self.slot = dataset, slot
        self.rows = Rows(dataset, torch.device(slot.device))
        self.y = self.rows.y.float() if self.rows.y.is_floating_point() else self.rows.y
        self.shape = Shape(
            tuple(dataset.x.shape[1:]), dataset.out_features, dataset.task, self.rows.numeric
        )
        self.scaler = cache(self._scaler)

    def training_rows(self, refit: bool) -> np.ndarray:
        return self.dataset.development if refit else self.dataset.folds[0].train

    def inputs(self, rows: Tensor) -> Tensor:
        return self.rows.dense(rows).view(-1, *self.shape.inputs).float()

    def numbers(self, rows: np.ndarray) -> Tensor:
        return torch.tensor(rows, dtype=torch.long, device=self.rows.home)

    def sample(self, refit: bool) -> tuple[Tensor, Tensor]:
        """Enough training rows to fit a scaler on, and every training label."""
        train = self.numbers(self.training_rows(refit))
        if self.rows.sparse:
            return self.rows.compressed(train[:1]), self.rows.y[train]
        stride = sample_stride(len(train), self.rows.features)
        return self.inputs(train[::stride]), self.rows.y[train]

    def _scaler(self, refit: bool) -> InputScaler | None:
        """For a module that has no preprocessing of ours inside it. Words stay 0 or 1."""
        if self.rows.sparse:
            return None
        scaler = self.shape.scaler().to(self.rows.device)
        scaler.fit(self.sample(refit)[0])
        return scaler


class Batches:
    """A loader. With a seed it shuffles; under DDP each rank gets as many batches as the next."""

    batch_sampler = None

    def __init__(
        self,
        data: RowData,
        rows: np.ndarray,
        *,
        batch_size: int,
        scaler: InputScaler | None,
        seed: int | None = None,
        shard: bool = True,
    ) -> None:
        self.data, self.batch_size, self.scaler, self.seed = data, batch_size, scaler, seed
        self.rows = data.numbers(rows)
        self.epoch = 0
        ranks = data.slot.world_size
        self.share = slice(None)
        shortest = len(rows)
        if shard and len(rows) >= ranks:
            self.share, shortest = slice(data.slot.rank, None, ranks), len(rows) // ranks
        self.edges = [*batch_edges(shortest, batch_size)[:-1], len(self.rows[self.share])]

    @property
    def sampler(self) -> "Batches":
        """Where Lightning looks for `set_epoch`."""
        return self

    @property
    def dataset(self) -> Any:
        """Modules ask `len(loader.dataset)` to plan their schedules."""
        return self.rows

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        order = self.rows
        if self.seed is not None:
            generator = torch.Generator().manual_seed(derive_seed(self.seed, "order", self.epoch))
            order = order[torch.randperm(len(order), generator=generator).to(order.device)]
        order = order[self.share]
        run = max(1, RUN_VALUES // (self.batch_size * self.data.rows.features))
        for first in range(0, len(self), run):
            edges = self.edges[first : first + run + 1]
            rows, sizes = order[edges[0] : edges[-1]], np.diff(edges).tolist()
            x = self.data.inputs(rows)
            x = scaled(self.scaler, x) if self.scaler else x
            yield from zip(x.split(sizes), self.data.y[rows].split(sizes), strict=True)
