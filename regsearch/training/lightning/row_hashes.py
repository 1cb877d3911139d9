"""A hash for each row of a user's loader, whatever its batches and their order."""

import hashlib
import math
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
from regsearch.tracing.nested import leaves

# Of a larger dataset an evenly spaced sample is read; of a stream, its start.
MOST_BYTES, MOST_ROWS = 2**30, 200_000
# So many rows are read twice, to see whether they are the same each time.
SAMPLE_ROWS = 64
_VALUES = (Tensor, np.ndarray, np.generic, str, bytes, int, float)


def _arrays(row: Any) -> list[np.ndarray]:
    arrays = []
    for _, value in leaves(row, _VALUES):
        if isinstance(value, Tensor):
            value = value.detach().to_dense().cpu()
            value = value.float() if value.dtype == torch.bfloat16 else value
        array = np.asarray(value)
        arrays.append(array.astype(str) if array.dtype == object else array)
    return arrays


@dataclass(frozen=True)
class Row:
    # A hash of its arrays and texts, or nothing if it has none.
    content: bytes
    # Its single numbers, such as a label or an index.
    numbers: tuple[Any, ...]

    @classmethod
    def of(cls, row: Any) -> "Row":
        numbers, parts = [], []
        for array in _arrays(row):
            if array.size == 1 and array.dtype.kind in "biuf":
                numbers.append(array.item() if array == array else None)
            else:
                parts.append(array.tobytes())
        return cls(hashlib.sha256(b"".join(parts)).digest()[:16] if parts else b"", tuple(numbers))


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

    def __init__(self, loader: Any, seed: int, *, whole: bool = False) -> None:
        self.loader, self.seed = loader, seed
        with seeded(seed):
            self.indices = indices = indices_of(loader)
        if indices is None:
            self.sample: list[Any] = []
            self.rows, self.is_whole = self._read_stream(seed, whole)
            first, again = self.rows, self._read_stream(seed + 1, whole)[0]
        else:
            some = indices[:: max(1, len(indices) // SAMPLE_ROWS)]
            with seeded(seed + 1):
                self.sample = [loader.dataset[index] for index in some]
            size = sum(array.nbytes for row in self.sample[:1] for array in _arrays(row))
            share = max(len(indices) * size / MOST_BYTES, len(indices) / MOST_ROWS, 1)
            self.indices, self.is_whole = (
                indices[:: 1 if whole else math.ceil(share)],
                whole or share == 1,
            )
            self.rows = self._read(self.indices, seed)
            with seeded(seed + 2):
                first, again = _hashed(self.sample), _hashed([loader.dataset[i] for i in some])
        # Random augmentation changes the content from pass to pass, but seldom the labels.
        self.same_content = _digest(r.content for r in first) == _digest(r.content for r in again)
        self.same_numbers = _digest(r.numbers for r in first) == _digest(r.numbers for r in again)

    def whole(self) -> "LoaderRows":
        return self if self.is_whole else LoaderRows(self.loader, self.seed, whole=True)

    def _read(self, indices: list[int], seed: int) -> list[Row]:
        loader = self.loader
        reader = DataLoader(
            loader.dataset,
            batch_size=loader.batch_size or 32,
            sampler=indices,
            num_workers=loader.num_workers,
            collate_fn=_hashed,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
        )
        with seeded(seed):
            return [row for rows in reader for row in rows]

    def _read_stream(self, seed: int, whole: bool) -> tuple[list[Row], bool]:
        rows: list[Row] = []
        size = 0
        with seeded(seed):
            for batch in self.loader:
                found = rows_in(batch)
                self.sample += found[: SAMPLE_ROWS - len(self.sample)]
                rows += _hashed(found)
                size += sum(array.nbytes for array in _arrays(batch))
                if (size > MOST_BYTES or len(rows) > MOST_ROWS // 10) and not (
                    whole and sized_len(self.loader)
                ):
                    return rows, False
        return rows, True

    def origins(self) -> Iterator[tuple[int, int] | None]:
        """For each row, its dataset and its place there, which augmentation doesn't hide."""
        if self.indices is None:
            yield from [None] * len(self.rows)
        for index in self.indices or ():
            dataset: Any = self.loader.dataset
            while isinstance(dataset, Subset):
                index, dataset = int(dataset.indices[index]), dataset.dataset
            yield id(dataset), index

    def digest(self) -> str | None:
        """Of what is the same on every pass; None if nothing is."""
        if not (self.same_content or self.same_numbers):
            return None
        return _digest(
            (row.content * self.same_content, row.numbers * self.same_numbers) for row in self.rows
        )

    def possible_rows(self) -> float:
        """About how many different rows there can be, going by the values in a sample."""
        arrays = [_arrays(row) for row in self.sample]
        if len({tuple(array.shape for array in row) for row in arrays}) != 1:
            return math.inf
        count = 1.0
        for column in zip(*arrays, strict=True):
            table = np.stack(column).reshape(len(column), -1)
            for values in table[:, :: max(1, table.shape[1] // 256)].T:
                distinct = len(np.unique(values))
                count *= math.inf if distinct > max(len(values) / 2, 1) else distinct
        return count


def _digest(items: Any) -> str:
    return hashlib.sha256("".join(sorted(map(repr, items))).encode()).hexdigest()[:16]
