"""A dataset's rows as a stack wants them: scaled by each fold's own training rows, in batches."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from regsearch.data.dataset import Dataset, Fold
from regsearch.regularizers.base import Batch
from regsearch.regularizers.input_scaling import InputScaler, TargetScaler, sample_stride
from regsearch.stack.losses import dense_targets
from regsearch.stack.plain import BinEmbedding
from regsearch.stack.schedule import batch_edges

# Rows are gathered and scaled in runs of about this many values: few calls, and little memory.
RUN_VALUES = 2**19
# A dataset is small if all its folds, prepared, come to this many values.
SMALL_VALUES = 2**23
# The data lives on a GPU if it takes no more than this share of the free memory.
RESIDENT_SHARE = 0.3


class Rows:
    """The whole dataset, shared with other workers through the page cache or moved to a GPU."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self.dataset, self.device = dataset, device
        self.sparse = not isinstance(dataset.x, np.ndarray)
        self.features = int(np.prod(dataset.x.shape[1:]))
        self.numeric = (
            None if dataset.kind == "images" else np.flatnonzero(dataset.numeric).tolist()
        )
        self.y = torch.from_numpy(dataset.y).to(device)
        self.home = torch.device("cpu")
        if not self.sparse:
            if device.type == "cuda" and (
                dataset.x.nbytes < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
            ):
                self.home = device
            self.x = torch.from_numpy(dataset.x).flatten(1).to(self.home)

    def dense(self, rows: Tensor) -> Tensor:
        if self.sparse:
            return torch.from_numpy(self.dataset.x[rows.numpy()].toarray()).to(self.device)
        return self.x.index_select(0, rows).to(self.device)

    def compressed(self, rows: Tensor) -> Tensor:
        part = self.dataset.x[rows.numpy()]
        starts, columns, values = map(torch.from_numpy, (part.indptr, part.indices, part.data))
        with warnings.catch_warnings(action="ignore"):  # "Sparse CSR support is in beta."
            return torch.sparse_csr_tensor(starts, columns, values, part.shape).to(self.device)


@dataclass(frozen=True)
class PreparedFold:
    rows: Rows
    train: Tensor
    validation: Tensor
    scaler: InputScaler
    target: TargetScaler
    embedding: BinEmbedding | None
    # Of a small dataset, every row scaled and embedded, so that no epoch does it again.
    everything: Tensor | None = None

    @classmethod
    def fit(cls, rows: Rows, fold: Fold, method: str, bins: int) -> "PreparedFold":
        train, validation = (
            torch.tensor(part, dtype=torch.long, device=rows.home)
            for part in (fold.train, fold.validation)
        )
        scaler = InputScaler(rows.features, method, rows.numeric).to(rows.device)
        target = TargetScaler().to(rows.device)
        embedding = (
            BinEmbedding(rows.features, bins, rows.numeric).to(rows.device) if bins else None
        )
        if rows.dataset.task == "regression":
            target.fit(rows.y[train])
        if not rows.sparse:
            sample = rows.dense(train[:: sample_stride(len(train), rows.features)])
            scaler.fit(sample.view(-1, *rows.dataset.x.shape[1:]))
            if embedding:
                embedding.fit(scaler(sample))
        prepared, count = cls(rows, train, validation, scaler, target, embedding), len(rows.y)
        width = embedding.out_features if embedding else rows.features
        if rows.sparse or count * width * len(rows.dataset.folds) > SMALL_VALUES:
            return prepared
        return replace(prepared, everything=prepared.inputs(torch.arange(count, device=rows.home)))

    def inputs(self, rows: Tensor, *, embedded: bool = True) -> Tensor:
        if self.everything is None:
            x = self.scaler(self.rows.dense(rows))
            return self.embedding(x) if embedded and self.embedding else x
        x = self.everything.index_select(0, rows.to(self.rows.device))
        return x if embedded else x[:, : self.rows.features]

    def targets(self, rows: Tensor) -> Tensor:
        """(rows, outputs): class probabilities, or the standardized target."""
        y, dataset = self.rows.y[rows], self.rows.dataset
        if dataset.task == "regression":
            return self.target(y)[:, None]
        return dense_targets(y, dataset.out_features)


class Feed:
    """Batches with a leading fold axis. The order depends on the seed alone."""

    def __init__(self, folds: Sequence[PreparedFold], *, batch_size: int, seed: int) -> None:
        self.folds = folds
        self.rows = folds[0].rows
        # Folds step together, so one with fewer rows sees a few of them twice in an epoch.
        self.length = max(len(fold.train) for fold in folds)
        self.edges = batch_edges(self.length, batch_size)
        self.steps = len(self.edges) - 1
        self.run = max(1, RUN_VALUES // (batch_size * self.rows.features))
        self.generator = torch.Generator(self.rows.home).manual_seed(seed)

    def epoch(self, *, final: torch.dtype | None) -> Iterator[Batch]:
        """If no regularizer will change the inputs, they come ready for the first product.

        That is in the `final` format: embedded or, for a bag of words, one compressed matrix.
        """
        sparse = final and self.rows.sparse and len(self.folds) == 1 and not self.folds[0].embedding
        shuffle = torch.randperm(self.length, generator=self.generator, device=self.rows.home)
        orders = [(fold, fold.train[shuffle % len(fold.train)]) for fold in self.folds]
        for first in range(0, self.steps, self.run):
            edges = self.edges[first : first + self.run + 1]
            run, sizes = slice(edges[0], edges[-1]), np.diff(edges).tolist()
            y = torch.stack([fold.targets(order[run]) for fold, order in orders]).split(sizes, 1)
            x: Sequence[Tensor]
            if sparse:
                x = [self.rows.compressed(rows) for rows in orders[0][1][run].split(sizes)]
            else:
                each = [fold.inputs(order[run], embedded=bool(final)) for fold, order in orders]
                x = torch.stack([inputs.to(final) for inputs in each]).split(sizes, 1)
            yield from map(Batch, x, y)
