"""Pointing out a column that all but gives away the target."""

import numpy as np

from regsearch.data.columns import Column
from regsearch.data.values import Labels

# The share of the target's variation that one column must explain.
GIVEAWAY = 0.97
_FEWEST_ROWS = 30
_SAMPLE_ROWS = 5000


def leak_notes(columns: dict[str, Column], y: np.ndarray, rows: np.ndarray) -> list[str]:
    """Sorted by a column that gives it away, neighbouring rows have nearly the same target."""
    if len(rows) < _FEWEST_ROWS or y.ndim > 1:
        return []
    # Shuffled, or ties in a file sorted by its target would look like a leak.
    rows = np.random.default_rng(0).permutation(rows)[:_SAMPLE_ROWS]
    y = y[rows]
    if y.dtype.kind == "f":
        y = np.searchsorted(np.sort(y), y).astype(float)
        by_chance = 2 * y.var()
    else:
        by_chance = 1 - ((np.bincount(y) / len(y)) ** 2).sum()
    notes = []
    for name, column in columns.items():
        values = column.codes if isinstance(column, Labels) else column.values
        steps = np.diff(y[np.argsort(values[rows], kind="stable")])
        if y.dtype.kind == "f":
            change = np.mean(steps**2)
        else:
            # Even a perfect column has to pass from each class to the next.
            change = max(0, int(np.count_nonzero(steps)) - len(np.unique(y)) + 1) / len(steps)
        if change < (1 - GIVEAWAY) * by_chance:
            notes.append(
                f"Column {name!r} all but gives away the target. If it will not be known when "
                "you predict, list it under data.drop."
            )
    return notes
