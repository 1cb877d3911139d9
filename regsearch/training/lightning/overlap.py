"""Keeping rows that were trained on out of the scores, when the loaders are the user's own."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader, Subset

from regsearch.tracing.nested import mapped
from regsearch.training.lightning.row_hashes import LoaderRows, Row, rows_in

# With fewer rows left than this, a score says nothing.
FEWEST_ROWS = 10


class SeenRows:
    """The rows of some loaders, as far as `other`'s rows have the same fields."""

    def __init__(self, loaders: Sequence[LoaderRows], other: LoaderRows) -> None:
        self.keys: list[tuple[Callable[[Row], Any], set[Any]]] = []
        for loader in loaders:
            if loader.rows and other.rows:
                key = _key(loader, other.rows[0])
                self.keys.append((key, set(map(key, loader.rows)) - {((), ())}))
        self.origins = {origin for loader in loaders for origin in loader.origins()} - {None}

    def lacks(self, row: Row) -> bool:
        return not any(key(row) in keys for key, keys in self.keys)

    def new_in(self, loader: LoaderRows) -> list[bool]:
        return [
            self.lacks(row) and origin not in self.origins
            for row, origin in zip(loader.rows, loader.origins(), strict=True)
        ]


def _key(loader: LoaderRows, other: Row) -> Callable[[Row], Any]:
    """What two rows must have in common to be the same row."""
    first = loader.rows[0]
    arrays, places = slice(None), list(first.singles)
    if first.arrays and loader.are_varied(arrays_alone=True):
        # The arrays tell rows apart, so an ID, or a field that only one side has, doesn't count.
        if len(first.arrays) != len(other.arrays):
            arrays = slice(max(1, min(len(first.arrays), len(other.arrays))))
        places = [
            place
            for place, value in first.singles.items()
            if place in other.singles
            if isinstance(value, float)
            or len({row.singles.get(place) for row in loader.rows}) < len(loader.rows)
        ]
    return lambda row: (row.arrays[arrays], tuple(row.singles.get(place) for place in places))


def must_repeat(train: LoaderRows) -> bool:
    """Whether new rows would equal training rows anyway: there are few that can be, or they are
    only numbers of rows that the module keeps itself."""
    if all(
        not row.arrays and [*map(type, row.singles.values())] in ([], [int]) for row in train.rows
    ):
        return True
    counts = Counter((row.arrays, *row.singles.values()) for row in train.rows)
    alone = sum(count == 1 for count in counts.values())
    return (len(counts) == 1 or 2 * alone < len(train.rows)) and not train.are_varied(
        arrays_alone=False
    )


@dataclass(frozen=True)
class _Filtered:
    """A stream of batches, less the rows that aren't new."""

    loader: Any
    is_new: Callable[[Row], bool]

    def __iter__(self) -> Iterator[Any]:
        for batch in self.loader:
            keep = [self.is_new(Row.of(row)) for row in rows_in(batch)]
            if all(keep):
                yield batch
            elif any(keep):
                yield mapped(batch, lambda x, keep=keep: x[keep])  # type: ignore[misc]


@dataclass(frozen=True)
class Overlap:
    """How one loader's rows stand to those that were seen before."""

    rows: LoaderRows
    seen: SeenRows
    new: list[bool]

    @property
    def left_out(self) -> int:
        return self.new.count(False)

    @property
    def too_few(self) -> bool:
        return self.left_out > 0 and sum(self.new) < FEWEST_ROWS

    def without_seen(self, loader: Any) -> Any:
        """`loader` is another over the same rows."""
        if not self.left_out:
            return loader
        if self.rows.indices is None:
            return _Filtered(loader, self.seen.lacks)
        kept = [index for index, new in zip(self.rows.indices, self.new, strict=True) if new]
        return DataLoader(
            Subset(loader.dataset, kept),
            batch_size=loader.batch_size or len(next(iter(loader.batch_sampler))),
            num_workers=loader.num_workers,
            collate_fn=loader.collate_fn,
            pin_memory=loader.pin_memory,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
        )


def find_overlap(before: Sequence[LoaderRows], rows: LoaderRows) -> Overlap:
    seen = SeenRows(before, rows)
    overlap = Overlap(rows, seen, seen.new_in(rows))
    if overlap.left_out and not all(each.is_whole for each in (*before, rows)):
        # Samples overlap, so there is more to find in the rest.
        rows = rows.whole()
        seen = SeenRows([each.whole() for each in before], rows)
        overlap = Overlap(rows, seen, seen.new_in(rows))
    return overlap
