"""Telling copies of a row from rows that are equal by chance, so that no copy is scored."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from zlib import crc32

import numpy as np
import pandas as pd

from regsearch.data.dataset import Dataset, Fold
from regsearch.data.names import counted, listed
from regsearch.errors import InputError

# With fewer different rows than this there is too little to split, or to give a verdict on.
FEW_ROWS = 30
# Rows were copied if they have under this share of the variety that chance would give them.
_COPIED = 0.7


def equal_rows(columns: Sequence[np.ndarray], y: np.ndarray, *, rich: bool) -> np.ndarray | None:
    """A number for each row, shared by rows that must stay on one side of a split.

    None where the features are so few that most rows must repeat, as new rows will. `rich` is for
    text and images, which chance does not repeat.
    """
    features = _combined(columns)
    distinct = _count(features)
    if 2 * distinct >= len(y):
        return features
    whole_rows = _combined([features, y])
    # Shuffling each column apart shows how many different rows chance would give.
    by_chance = _combined(_shuffled(columns))
    rich = rich or 2 * _count(by_chance) >= len(y)
    if rich and (distinct >= FEW_ROWS or _count(whole_rows) == distinct):
        return features
    copied = _count(whole_rows) < _COPIED * _count(_combined([by_chance, y]))
    units = whole_rows if y.dtype.kind == "f" else features
    return units if copied and _count(units) >= FEW_ROWS else None


def without_marks_of_copies(
    columns: dict[str, np.ndarray], y: np.ndarray
) -> tuple[list[np.ndarray], list[str]]:
    """The columns but those in which alone copies differ, such as an order number; and a note."""
    rows, names = len(y), list(columns)

    def hashed(name: str) -> np.ndarray:
        # Summed, so that one column can be taken off again.
        return pd.util.hash_array(pd.util.hash_array(columns[name]) + np.uint64(names.index(name)))

    every = sum(map(hashed, names), np.zeros(rows, np.uint64))
    different = _count(every)
    serial = [name for name in names if _count(columns[name]) > 0.9 * rows]
    for marks in ([serial] if len(serial) > 1 else []) + [[name] for name in names]:
        features = every - sum(map(hashed, marks), np.zeros(rows, np.uint64))
        left = _count(features)
        copies = different - left
        # Rows that differ in one ordinary column are common, so it takes more of them.
        least = max(5, rows / (50 if marks[0] in serial else 3))
        if copies < least or left < max(FEW_ROWS, rows / 20):
            continue
        others = [columns[name] for name in names if name not in marks]
        by_chance = rows - _count(_combined(_shuffled(others)))
        if by_chance < copies / 10 and _same_targets(features, y, within=0.25):
            return others, [f"{counted(copies, 'row')} repeat another in all but {listed(marks)}."]
    return list(columns.values()), []


def repeats_note(columns: Sequence[np.ndarray], units: np.ndarray | None) -> list[str]:
    """What a split did about `equal_rows`."""
    if units is None:
        return [
            f"The features take only {_count(_combined(columns)):,} different values in "
            f"{len(columns[0]):,} rows, so most rows must repeat. Equal rows were split like any "
            "others: scores hold for new rows with those same values."
        ]
    if copies := len(units) - _count(units):
        return [
            f"{counted(copies, 'row')} {'repeat' if copies > 1 else 'repeats'} an earlier row's "
            "features. Equal rows stay on one side of each split."
        ]
    return []


def image_hashes(images: np.ndarray) -> np.ndarray:
    pixels = np.ascontiguousarray(images).reshape(len(images), -1)
    return np.array([crc32(row) << 32 | crc32(row[::-1].copy()) for row in pixels], "u8")


def without_copies_of_training(
    dataset: Dataset, *, grouped: bool, time: str | None, test_apart: bool
) -> tuple[Dataset, np.ndarray, list[str]]:
    """For splits that groups, times or a second file decided, whatever rows were equal.

    Gives the dataset with fewer validation rows, the test rows to leave out, and notes.
    """
    y = dataset.y if dataset.y.ndim == 1 else dataset.y.argmax(axis=1)
    columns, rich = _columns(dataset), dataset.kind != "table"
    known, test = dataset.development, dataset.test
    copied = np.zeros(len(test), bool)
    notes: list[str] = []
    if test_apart:
        # One shop on later days is no copy.
        inputs, notes = ([*columns.values()], []) if time else without_marks_of_copies(columns, y)
        copied, by_chance_notes = _in_both_files(inputs, y, known, test, rich)
        notes = notes * bool(copied.any()) + by_chance_notes
    if not grouped and time is None:
        return dataset, test[copied], notes

    # A copy may bear another time.
    others = [column for name, column in columns.items() if name != time]
    rows = known if test_apart else np.arange(len(y))
    if not others or not _are_copies([c[rows] for c in others], y[rows], rich, timed=bool(time)):
        return dataset, test[copied], notes
    whole_rows = _combined([*others, y])
    by_chance = np.arange(len(y)) if rich else _combined([*_shuffled(others), y])

    def trained_on(held_out: np.ndarray, train: np.ndarray) -> np.ndarray:
        found = np.isin(whole_rows[held_out], whole_rows[train])
        expected = np.isin(by_chance[held_out], by_chance[train]).sum()
        return found & (found.sum() > expected + 3 * expected**0.5)

    folds = tuple(
        Fold(fold.train, fold.validation[~trained_on(fold.validation, fold.train)])
        for fold in dataset.folds
    )
    before, after = (sum(len(f.validation) for f in each) for each in (dataset.folds, folds))
    where = "at another time" if time else "in another group"
    if _too_few(after, before) or not all(len(fold.validation) for fold in folds):
        raise InputError(
            f"{before - after:,} of the {before:,} validation rows repeat a training row {where}, "
            "which leaves too few to score a trial on. Remove the copies, or leave out "
            f"data.{'time' if time else 'group'}: equal rows then stay on one side."
        )
    if after < before:
        notes.append(
            f"{before - after:,} of the {before:,} validation rows repeat a training row {where}, "
            "and are left out of the score."
        )
    return replace(dataset, folds=folds), test[copied | trained_on(test, known)], notes


def without_test_rows(dataset: Dataset, rows: np.ndarray) -> Dataset:
    kept = np.ones(len(dataset.y), bool)
    kept[rows] = False
    if kept.all():
        return dataset
    places, tested = np.cumsum(kept) - 1, kept[dataset.test]
    return replace(
        dataset,
        x=dataset.x[np.flatnonzero(kept)],
        y=dataset.y[kept],
        folds=tuple(Fold(places[fold.train], places[fold.validation]) for fold in dataset.folds),
        test=places[dataset.test[tested]],
        test_blocks=None if dataset.test_blocks is None else dataset.test_blocks[tested],
    )


def without_copied_test_rows(
    dataset: Dataset, copies: np.ndarray, why: str
) -> tuple[Dataset, list[str]]:
    if not len(copies):
        return dataset, []
    total = len(dataset.test)
    note = f"{len(copies):,} of the {total:,} test rows {why}"
    if _too_few(total - len(copies), total):
        return without_test_rows(dataset, dataset.test), [
            f"{note}. That leaves too few for a verdict, so there are no test rows, and no gain "
            "is claimed."
        ]
    return without_test_rows(dataset, copies), [f"{note}, and are left out of the score."]


def as_blocks(units: np.ndarray | None) -> np.ndarray | None:
    """Copies among the test rows are one piece of evidence, which a bootstrap must draw whole."""
    return None if units is None or _count(units) == len(units) else pd.factorize(units)[0]


def blocks_of_test_rows(dataset: Dataset) -> np.ndarray | None:
    x, y = dataset.x[dataset.test], dataset.y[dataset.test]
    columns = list(_columns(replace(dataset, x=x)).values())
    units = equal_rows(columns, y if y.ndim == 1 else y.argmax(1), rich=dataset.kind != "table")
    return as_blocks(units)


def _in_both_files(
    columns: list[np.ndarray], y: np.ndarray, known: np.ndarray, test: np.ndarray, rich: bool
) -> tuple[np.ndarray, list[str]]:
    features = _combined(columns)
    units = equal_rows([column[known] for column in columns], y[known], rich=rich)
    if units is not None and _count(units) == _count(features[known]):
        return np.isin(features[test], features[known]), []
    # Few features. New rows match a training row about as often as those match each other.
    whole_rows = _combined([features, y])
    found = np.isin(whole_rows[test], whole_rows[known])
    share = pd.Series(whole_rows[known]).duplicated(keep=False).mean() if units is None else 0
    expected = share * len(test)
    if found.sum() > expected + 3 * (expected * (1 - share)) ** 0.5 and share < 1:
        return found, []
    note = (
        f"{found.sum():,} of the {len(test):,} test rows equal a training row, as chance would "
        "have it with so few features. They are scored like any others."
    )
    return np.zeros(len(test), bool), [note] if found.any() else []


def _are_copies(columns: list[np.ndarray], y: np.ndarray, rich: bool, *, timed: bool) -> bool:
    if equal_rows(columns, y, rich=rich) is None:
        return False
    return _same_targets(_combined(columns), y, within=0.1 if timed else 0.5)


def _same_targets(features: np.ndarray, y: np.ndarray, *, within: float) -> bool:
    """Copies share their target. One shop's days have equal features, but other targets."""
    varied, by_chance = (
        _count(_combined([features, target])) - _count(features) for target in (y, *_shuffled([y]))
    )
    return varied <= within * by_chance


def _too_few(left: int, total: int) -> bool:
    return left < min(FEW_ROWS, total / 2)


def _columns(dataset: Dataset) -> dict[str, np.ndarray]:
    """For each source column, a number for each row that is equal where its features are."""
    x = dataset.x
    if dataset.kind == "images":
        return {"x": image_hashes(x)}
    if dataset.kind == "text":
        words = pd.util.hash_array(x.indices.astype(np.int64) + 1)
        return {"x": np.diff(np.append(np.uint64(0), np.cumsum(words))[x.indptr])}
    features = groupby(range(x.shape[1]), dataset.sources.__getitem__)
    return {name: _combined([x[:, i] + 0.0 for i in places]) for name, places in features}


def _combined(columns: Sequence[np.ndarray]) -> np.ndarray:
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = pd.util.hash_array(hashes * np.uint64(1_000_003) + pd.util.hash_array(column))
    return hashes


def _shuffled(columns: Sequence[np.ndarray]) -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    return [generator.permutation(column) for column in columns]


def _count(values: np.ndarray) -> int:
    return len(pd.unique(values))
