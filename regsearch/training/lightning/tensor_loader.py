"""A stock DataLoader over tensors, without its cost of fetching and stacking row by row."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Subset, TensorDataset, default_collate


class _TensorLoader(DataLoader[Any]):
    def __iter__(self) -> Iterator[list[Tensor]]:  # type: ignore[override]
        # A stock loader draws a seed for its workers; the shuffle that follows must not change.
        torch.empty((), dtype=torch.int64).random_(generator=self.generator)
        return map(self._batch, self.batch_sampler or ())

    def _batch(self, rows: list[int]) -> list[Tensor]:
        dataset: Any = self.dataset
        while isinstance(dataset, Subset):
            rows, dataset = [dataset.indices[row] for row in rows], dataset.dataset
        index = torch.tensor(rows)
        return [tensor[index] for tensor in dataset.tensors]


def quickened(loader: Any) -> Any:
    """A loader of the same batches. Anything that a user has customized is returned as it is."""
    if type(loader) is not DataLoader or loader.collate_fn is not default_collate:
        return loader
    dataset: Any = loader.dataset
    while type(dataset) is Subset:
        dataset = dataset.dataset
    if loader.num_workers or type(dataset) is not TensorDataset:
        return loader
    if not all(type(t) is Tensor and t.layout == torch.strided for t in dataset.tensors):
        return loader
    quick = copy.copy(loader)
    quick.__class__ = _TensorLoader
    return quick
