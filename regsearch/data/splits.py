"""Seeded splits into test rows and validation folds."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from regsearch.data.dataset import Fold
from regsearch.data.names import counted
from regsearch.errors import InputError
from regsearch.spec.study import SplitSpec

# With fewer validation rows than this, one split is too noisy to rank trials by.
ENOUGH_VALIDATION_ROWS = 2000
AUTO_FOLDS = 5
# A class needs a row each for training, validation and test.
RAREST_SPLIT_CLASS = 3
QUANTILE_BINS = 10
_TRAINING = -1


@dataclass(frozen=True)
class Splits:
    folds: tuple[Fold, ...]
    test: np.ndarray
    test_blocks: np.ndarray | None = None

    @property
    def development(self) -> np.ndarray:
        last = self.folds[-1]
        return np.sort(np.concatenate([last.train, last.validation]))

    @property
    def fitting(self) -> np.ndarray:
        """The rows that encoding may learn from."""
        return self.folds[0].train if len(self.folds) == 1 else self.development


def fold_count(split: SplitSpec, rows: int, units: int, *, cross_validate: bool) -> int:
    """`units` is how many things there are to deal out: rows, groups or distinct times."""
    if split.folds != "auto":
        if split.folds > units:
            raise InputError(
                f"data.split.folds is {split.folds:,}, but the rows cannot be split into more "
                f"than {counted(units, 'part')}."
            )
        return split.folds
    noisy = split.validation * rows < ENOUGH_VALIDATION_ROWS
    return AUTO_FOLDS if cross_validate and noisy and units >= 2 * AUTO_FOLDS + 2 else 1


def stratified_splits(
    y: np.ndarray, units: np.ndarray, split: SplitSpec, *, folds: int, seed: int, what: str = "row"
) -> Splits:
    """`y` is class numbers or, as floats, a quantity. Rows of one unit stay together."""
    generator = np.random.default_rng(seed % 2**64)
    # Numbered as they appear, so that the split does not depend on what a cell holds.
    units = pd.factorize(units)[0]
    is_quantity = y.dtype.kind == "f"
    strata = _quantile_bins(y) if is_quantity else y
    rare = np.zeros(len(y), bool) if is_quantity else np.bincount(y)[y] < RAREST_SPLIT_CLASS
    pinned = np.isin(units, units[rare])

    def deal(rows: np.ndarray, shares: list[float], held_out: range) -> np.ndarray:
        parts = np.full(len(rows), _TRAINING)
        free = ~pinned[rows]
        parts[free] = _deal(strata[rows[free]], units[rows[free]], np.array(shares), generator)
        if not is_quantity:
            _keep_classes_in_training(parts, y[rows], units[rows], held_out)
        return parts

    rows = np.arange(len(y))
    test = rows[:0]
    if split.test:
        parts = deal(rows, [split.test, 1 - split.test], range(1))
        test, rows = rows[parts == 0], rows[parts != 0]
    share = split.validation / (1 - split.test)
    parts = deal(rows, [share, 1 - share] if folds == 1 else [1 / folds] * folds, range(folds))
    made = tuple(Fold(rows[parts != k], rows[parts == k]) for k in range(folds))
    return _checked(Splits(made, test), split, counted(int(units.max()) + 1, what))


def time_splits(times: np.ndarray, split: SplitSpec, *, folds: int) -> Splits:
    """The latest rows are the test set, and each fold trains on all that precedes its window."""
    _, moments, sizes = np.unique(times, return_inverse=True, return_counts=True)
    end = 1 - split.test
    # Windows cover the later half, so that the first fold has enough to learn from.
    shares = np.linspace(end / 2, end, folds + 1) if folds > 1 else [end - split.validation, end]
    middles = (np.cumsum(sizes) - sizes / 2) / len(times)
    edges = np.searchsorted(middles, shares)
    # However uneven the moments are, each part gets one.
    steps = np.arange(len(edges))
    edges = np.maximum.accumulate(np.maximum(edges - steps, 1))
    edges = np.minimum(edges, len(sizes) - bool(split.test) - folds) + steps
    made = tuple(
        Fold(np.flatnonzero(moments < start), np.flatnonzero((moments >= start) & (moments < stop)))
        for start, stop in pairwise(edges)
    )
    test = np.flatnonzero(moments >= edges[-1])
    splits = Splits(made, test, time_blocks(times[test]))
    return _checked(splits, split, counted(len(sizes), "different time"))


def time_blocks(times: np.ndarray) -> np.ndarray:
    """About √n runs of neighbouring times, which are too alike to be drawn one by one."""
    earlier = np.searchsorted(np.sort(times), times)
    return np.unique(earlier // max(1, round(len(times) ** 0.5)), return_inverse=True)[1]


def _quantile_bins(y: np.ndarray) -> np.ndarray:
    bins = int(np.clip(len(y) // 10, 1, QUANTILE_BINS))
    return np.searchsorted(np.sort(y), y) * bins // len(y)


def _deal(
    strata: np.ndarray, units: np.ndarray, shares: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """A part for each row, such that each part has about its share of each stratum."""
    if not len(units):
        return units
    _, units, sizes = np.unique(units, return_inverse=True, return_counts=True)
    # A unit counts towards its rarest stratum, which is the hardest to spread.
    by_rarity = np.argsort(np.argsort(np.bincount(strata), kind="stable"))
    unit_strata = np.full(len(sizes), len(by_rarity))
    np.minimum.at(unit_strata, units, by_rarity[strata])
    # Large units first, so that the small ones can even out the parts.
    order = np.lexsort((generator.random(len(sizes)), -np.log2(sizes).astype(int), unit_strata))
    parts = np.empty(len(sizes), np.int64)
    # Rows that each part is owed. Rounding carries over, so that the totals come out right.
    owed = generator.random(len(shares)) * 1e-6
    for members in np.split(order, np.flatnonzero(np.diff(unit_strata[order])) + 1):
        owed += shares * sizes[members].sum()
        for unit in members[sizes[members] > 1].tolist():
            parts[unit] = part = ((owed - sizes[unit] / 2) / shares).argmax()
            owed[part] -= sizes[unit]
        singles = members[sizes[members] == 1]
        if len(singles):
            wanted = np.maximum(owed, 1e-9)
            exact = wanted / wanted.sum() * len(singles)
            counts = exact.astype(np.int64)
            counts[np.argsort(counts - exact)[: len(singles) - counts.sum()]] += 1
            parts[singles] = np.repeat(np.arange(len(shares)), counts)
            owed -= counts
    for empty in np.setdiff1d(np.arange(len(shares)), parts):
        fullest = np.flatnonzero(parts == np.bincount(parts).argmax())
        if len(fullest) > 1:
            parts[fullest[sizes[fullest].argmin()]] = empty
    return parts[units]


def _keep_classes_in_training(
    parts: np.ndarray, y: np.ndarray, units: np.ndarray, held_out: range
) -> None:
    totals = np.bincount(y)
    for part in held_out:
        inside = np.bincount(y[parts == part], minlength=len(totals))
        for label in np.flatnonzero((inside == totals) & (totals > 0)):
            parts[units == units[np.argmax(y == label)]] = _TRAINING


def _checked(splits: Splits, split: SplitSpec, amount: str) -> Splits:
    starved = any(len(fold.train) < 2 or not len(fold.validation) for fold in splits.folds)
    if starved or (split.test and not len(splits.test)):
        parts = "validation" if len(splits.folds) == 1 else f"{len(splits.folds)} folds"
        raise InputError(
            f"{amount.capitalize()} cannot be split into training, {parts}"
            f"{' and test' if split.test else ''}, with every class in training. Add data, or "
            "lower data.split.folds or data.split.test."
        )
    return splits
