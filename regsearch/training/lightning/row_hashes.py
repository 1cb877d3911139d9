"""A hash for each row of a user's loader, whatever its batches and their order."""

import hashlib
import math
import os
from abc import ABC
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from lightning_fabric.utilities.data import sized_len
from torch import Tensor
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    Subset,
    WeightedRandomSampler,
)

from regsearch.modules.seeds import seeded
from regsearch.tracing.nested import Path, leaves

# Of a larger dataset an evenly spaced sample is read; of a stream, its start.
MOST_BYTES, MOST_ROWS, STREAM_ROWS = 2**30, 200_000, 20_000
# So many rows are read twice, to see whether they are the same each time.
SAMPLE_ROWS = 128


class _Array(ABC):  # noqa: B024
    """Whatever NumPy can read: a tensor, a picture, a table's row."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return hasattr(other, "__array__") or hasattr(other, "__array_interface__")


_VALUES = (Tensor, _Array, os.PathLike, str, bytes, int, float)


def _fields(row: Any) -> Iterator[tuple[Path, np.ndarray]]:
    for path, value in leaves(row, _VALUES):
        if isinstance(value, Tensor):
            value = value.detach().to_dense().cpu()
            value = value.float() if value.dtype == torch.bfloat16 else value
        array = np.asarray(value)
        yield path, array.astype(str) if array.dtype == object else array


def _hash(array: np.ndarray) -> bytes:
    return hashlib.sha256(array.tobytes()).digest()[:16]


def _size(row: Any) -> int:
    return sum(array.nbytes for _, array in _fields(row))


@dataclass(frozen=True)
class Row:
    # A hash of each array of several values, in order.
    arrays: tuple[bytes, ...]
    # Each single number or text, such as a label or an ID, by its place in the row.
    singles: dict[Path, Any]

    @classmethod
    def of(cls, row: Any) -> "Row":
        arrays, singles = [], {}
        for path, array in _fields(row):
            if array.size == 1 and array.dtype.kind in "biuf":
                singles[path] = array.item() if array == array else None
            elif array.size == 1:
                singles[path] = _hash(array)
            else:
                arrays.append(_hash(array))
        return cls(tuple(arrays), singles)


def _hashed(rows: list[Any]) -> list[Row]:
    return list(map(Row.of, rows))


def rows_in(batch: Any) -> list[Any]:
    """A batch whose tensors differ in length counts as one row."""
    lengths = {len(x) if x.dim() and x.layout == torch.strided else 0 for _, x in leaves(batch)}
    if len(lengths) != 1 or 0 in lengths:
        return [batch]
    return [[x[row] for _, x in leaves(batch)] for row in range(lengths.pop())]


def indices_of(loader: Any) -> list[int] | None:
    """The rows of its dataset that the loader may draw. None if it isn't read by row number."""
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        return None
    batches: Any = loader.batch_sampler
    if batches is None:
        return None
    drawn = batches.sampler if type(batches) is BatchSampler else (i for b in batches for i in b)
    if isinstance(drawn, WeightedRandomSampler):
        return drawn.weights.nonzero().flatten().tolist()
    if isinstance(drawn, RandomSampler | DistributedSampler):
        return list(range(len(loader.dataset)))  # type: ignore[arg-type]
    # A sampler may never end.
    most = 10 * len(loader.dataset) if hasattr(loader.dataset, "__len__") else MOST_ROWS
    try:
        return sorted(set(map(int, islice(drawn, most))))
    except (TypeError, ValueError):
        return None


class LoaderRows:
    """`rows` are in the order of `indices`, where the loader has those."""

    def __init__(self, loader: Any, seed: int, *, most: float = MOST_ROWS) -> None:
        """`most` is the most rows to read."""
        self.loader, self.seed = loader, seed
        with seeded(seed):
            self.indices = indices = indices_of(loader)
        self.sample: list[Any] = []
        if indices is None:
            self.rows, self.is_whole = self._read_stream(seed, most)
            first, again = self.rows, self._read_stream(seed + 1, most)[0]
        else:
            some = indices[:: max(1, len(indices) // SAMPLE_ROWS)]
            self.sample = self._read(some, seed + 1, list, workers=0)
            first, again = _hashed(self.sample), self._read(some, seed + 2, _hashed, workers=0)
            if most < math.inf:
                most = min(most, MOST_BYTES / max(_size(self.sample[:1]), 1))
            self.indices = indices[:: max(1, math.ceil(len(indices) / most))]
            self.is_whole = len(self.indices) == len(indices)
            self.rows = self._read(self.indices, seed, _hashed, workers=loader.num_workers)
        # Random augmentation changes the arrays from pass to pass, but seldom the labels.
        self.same_arrays = _digest(r.arrays for r in first) == _digest(r.arrays for r in again)
        self.same_singles = _digest(r.singles for r in first) == _digest(r.singles for r in again)

    def whole(self) -> "LoaderRows":
        endless = self.indices is None and not sized_len(self.loader)
        return (
            self if self.is_whole or endless else LoaderRows(self.loader, self.seed, most=math.inf)
        )

    def _read(self, indices: list[int], seed: int, collate: Any, *, workers: int) -> list[Any]:
        loader = self.loader
        reader = DataLoader(
            loader.dataset,
            batch_size=loader.batch_size or 32,
            sampler=indices,
            num_workers=workers,
            collate_fn=collate,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context if workers else None,
        )
        with seeded(seed):
            found = [row for rows in reader for row in rows]
        if len(found) != len(indices):
            raise ValueError("The dataset gives whole batches.")
        return found

    def _read_stream(self, seed: int, most: float) -> tuple[list[Row], bool]:
        rows: list[Row] = []
        size = 0
        with seeded(seed):
            for batch in self.loader:
                found = rows_in(batch)
                self.sample += found[: SAMPLE_ROWS - len(self.sample)]
                rows += _hashed(found)
                size += _size(batch)
                if most < math.inf and (size > MOST_BYTES or len(rows) > min(most, STREAM_ROWS)):
                    return rows, False
        return rows, True

    def origins(self) -> Iterator[tuple[int, int] | None]:
        """For each row, its dataset and its place there, which augmentation doesn't hide."""
        # In a dataset that makes up each row, label and all, a place means nothing.
        made_up = not (self.same_arrays or (self.same_singles and self.rows[0].singles))
        if self.indices is None or (made_up and not isinstance(self.loader.dataset, Subset)):
            yield from [None] * len(self.rows)
            return
        for index in self.indices:
            dataset: Any = self.loader.dataset
            while isinstance(dataset, Subset):
                index, dataset = int(dataset.indices[index]), dataset.dataset
            yield id(dataset), index

    def digest(self) -> str | None:
        """Of what is the same on every pass; None if nothing is."""
        if not (self.same_arrays or self.same_singles):
            return None
        return _digest(
            (self.same_arrays and row.arrays, self.same_singles and row.singles)
            for row in self.rows
        )

    def are_varied(self, *, arrays_alone: bool) -> bool:
        """Whether two new rows would seldom be equal, going by the entropy of a sample's values."""
        sample = [
            [array for _, array in _fields(row) if array.size > 1 or not arrays_alone]
            for row in self.sample
        ]
        if len({tuple(array.shape for array in row) for row in sample}) != 1:
            return True
        bits = 0.0
        for column in zip(*sample, strict=True):
            table = np.stack(column).reshape(len(column), -1)
            stride = max(1, table.shape[1] // 256)
            for values in table[:, ::stride].T:
                shares = np.unique(values, return_counts=True)[1] / len(values)
                if len(shares) > max(len(values) / 2, 1):
                    return True
                bits -= stride * float(shares @ np.log2(shares))
        # Twice what it takes to number the rows, as one-hot flags overstate their entropy.
        return bits > 2 * math.log2(max(len(self.rows), 1))


def _digest(items: Any) -> str:
    return hashlib.sha256("".join(sorted(map(repr, items))).encode()).hexdigest()[:16]
