"""Keeping rows that were trained on out of the scores, when the loaders are the user's own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader, Subset

from regsearch.tracing.nested import mapped
from regsearch.training.lightning.row_hashes import LoaderRows, Row, rows_in

# With fewer rows left than this, a score says nothing.
FEWEST_ROWS = 10


class SeenRows:
    """The rows of some loaders, by their values and by their places in a dataset."""

    def __init__(self, loaders: Sequence[LoaderRows]) -> None:
        rows = [row for loader in loaders[:1] for row in loader.rows]
        # Beside other content, a whole number that never repeats is a row's index.
        self.indexes = {
            place
            for place, column in enumerate(zip(*(row.numbers for row in rows), strict=False))
            if rows[0].content and type(column[0]) is int and len(set(column)) == len(column) > 2
        }
        self.keys = {self.key(row) for loader in loaders for row in loader.rows}
        self.origins = {origin for loader in loaders for origin in loader.origins()} - {None}

    def key(self, row: Row) -> Any:
        return row.content, tuple(n for i, n in enumerate(row.numbers) if i not in self.indexes)

    def lacks(self, row: Row) -> bool:
        return self.key(row) not in self.keys

    def new_in(self, loader: LoaderRows) -> list[bool]:
        return [
            self.lacks(row) and origin not in self.origins
            for row, origin in zip(loader.rows, loader.origins(), strict=True)
        ]


def must_repeat(train: LoaderRows) -> bool:
    """Whether new rows would equal training rows anyway: there are few that can be, or they are
    only numbers of rows that the module keeps itself."""
    bare = all(not row.content and len(row.numbers) <= 1 for row in train.rows)
    return bare or train.possible_rows() <= 2 * len(train.rows)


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
    seen = SeenRows(before)
    overlap = Overlap(rows, seen, seen.new_in(rows))
    if overlap.left_out and not all(each.is_whole for each in (*before, rows)):
        # Samples overlap, so there is more to find in the rest.
        seen, rows = SeenRows([each.whole() for each in before]), rows.whole()
        overlap = Overlap(rows, seen, seen.new_in(rows))
    return overlap
