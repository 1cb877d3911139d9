"""Rows that sum up the others. They are told by their numbers, so in any language or place."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from regsearch.data.layout import Table
from regsearch.data.names import listed, match_columns, quoted
from regsearch.data.numbers import read_numbers
from regsearch.data.units import split_amounts
from regsearch.data.values import Spelling, as_text

# A published total is rounded, or includes what no row does.
TOLERANCE, _EXACT = 0.03, 1e-6
# Fewer numbers than this add up to one of their own too easily.
_FEW_ROWS = 5
# Only so many columns are added up, so that a wide table is not read twice.
_COLUMNS = 12


def without_totals(table: Table, target: str, spelling: Spelling) -> Table:
    totals = find_totals(table.frame, target, spelling)
    if not totals:
        return table
    frame = table.frame.drop(index=[line for lines in totals.values() for line in lines])
    return replace(table, frame=frame, notes=(*table.notes, *(f"Left out {t}." for t in totals)))


def find_totals(frame: pd.DataFrame, target: str, spelling: Spelling) -> dict[str, list[int]]:
    """What each kind of total is, in words, and its lines."""
    if len(frame) <= _FEW_ROWS:
        return {}
    columns = list(islice(_numeric_columns(frame, target, spelling), _COLUMNS))
    if not columns:
        return {}
    values = np.nan_to_num(np.column_stack(columns), nan=np.nan, posinf=np.nan, neginf=np.nan)
    rows, totals = np.arange(len(frame)), {}
    with np.errstate(all="ignore"):
        # A table may end with its sum and its mean, in either order.
        for find, what in ((_subtotals, "sum"), (_mean, "mean"), (_total, "sum"), (_mean, "mean")):
            found = rows[find(values[rows])]
            if len(found) == 1 and not _stands_out(frame, found[0]):
                # With nothing to mark it, only an exact sum will do.
                found = rows[_total(values[rows], _EXACT)] if what == "sum" else found[:0]
            if len(found):
                first = next((cell for cell in as_text(frame.iloc[found[0]]) if cell), "")
                lines = frame.index[found].tolist()
                where = f"{frame.index.name} {listed(lines)}"
                totals[f"{where}: about the {what} of other rows ({quoted(first)})"] = lines
                rows = np.setdiff1d(rows, found)
    return totals


def _numeric_columns(frame: pd.DataFrame, target: str, spelling: Spelling) -> Iterator[np.ndarray]:
    """The target first, since a total under no other column still does harm there."""
    first = match_columns([target], list(frame.columns)).values()
    for name in dict.fromkeys([*first, *frame.columns]):
        cells = frame[name]
        sample = as_text(cells.iloc[:: max(1, len(cells) // 20)])
        if cells.dtype.kind == "M" or sample.str.contains(r"\d").mean() <= 0.5:
            continue
        unit = ""
        if sample.str.contains(r"[^\d.,+-]").mean() > 0.5:
            amounts = split_amounts(sample)
            if (amounts.numbers != "").mean() <= 0.5:
                continue
            unit = str(pd.Series(amounts.units).mode()[0])
        marks = ".," if sample.str.contains("[.,]").any() else "."
        tried = [read_numbers(cells, marks[0], spelling, unit)]  # type: ignore[arg-type]
        if marks[1:] and (not tried[0].proven or tried[0].unreadable.sum() > len(cells) / 10):
            tried.append(read_numbers(cells, ",", spelling, unit))
        best = min(tried, key=lambda numbers: numbers.unreadable.sum())
        if np.isfinite(best.values).sum() > _FEW_ROWS:
            yield best.values


def _total(values: np.ndarray, tolerance: float = TOLERANCE) -> list[int]:
    """(rows, columns) -> the row that is the sum of all the others, if one is."""
    filled = np.nan_to_num(values)
    sizes = np.abs(filled)
    rows, columns = sizes.argmax(axis=0), np.arange(values.shape[1])
    largest, second = sizes[rows, columns], np.partition(sizes, -2, axis=0)[-2]
    error = np.abs(filled.sum(axis=0) - 2 * filled[rows, columns]) / largest
    # Where most rows are zero, one small count is often the sum of the rest.
    dense = (sizes > 0).sum(axis=0) > max(_FEW_ROWS, len(values) / 4)
    sums = dense & (error <= tolerance)
    for row in np.unique(rows[sums]).tolist():
        own = sums & (rows == row)
        at_an_end = row in (0, len(values) - 2, len(values) - 1)
        # The largest of a long tail can be near the sum of the rest, but seldom so far above the
        # second, in most columns, or to the last of many digits. 9999 in one column may be a code.
        exact, far_above = error <= _EXACT, largest > 3 * second
        clear = (exact & (largest > 1000)) | (far_above & (exact | at_an_end | (own.sum() > 1)))
        most = own.sum() > max(1, np.isfinite(values[row]).sum() / 2)
        if most or (own & clear).any():
            return [row]
    return []


def _subtotals(values: np.ndarray) -> list[int]:
    """The rows that each sum up their part, in a table made of such parts, and their own total."""
    for column in np.nan_to_num(values).T:
        if 2 * np.count_nonzero(column) < len(column) or len(np.unique(column[:200])) <= _FEW_ROWS:
            continue
        for rows in (np.arange(len(column)), np.arange(len(column))[::-1]):
            # The grand total may stand at the other end from the subtotals.
            for start in (0, 1):
                ends = _ends_of_parts(column[rows[start:]])
                left = rows[:start].tolist() + rows[start:][ends[-1] + 1 :].tolist() if ends else []
                found = rows[start:][ends].tolist()
                whole = len(left) == 1 and np.isclose(column[left[0]], column[found].sum(), 1e-4)
                if len(ends) > 1 and (whole or not left):
                    return sorted(found + left)
    return []


def _ends_of_parts(column: np.ndarray) -> list[int]:
    """Each row that equals the sum of two or more since the last such row."""
    sums, start = np.cumsum(column), 0
    ends: list[int] = []
    # Row i is the sum of the rows from `start` if this equals the sum of those before `start`.
    before = sums - 2 * column
    while True:
        base, rows = sums[start - 1] if start else 0.0, slice(start + 2, start + 100_000)
        hits = np.flatnonzero(np.abs(before[rows] - base) < _EXACT * np.abs(column[rows]))
        if not len(hits):
            return ends
        ends.append(start + 2 + int(hits[0]))
        start = ends[-1] + 1


def _mean(values: np.ndarray) -> list[int]:
    """A row at either end that is the mean of every column to its last digit, and not by chance."""
    if len(values) <= _FEW_ROWS:
        return []
    for row in (len(values) - 1, 0):
        others = np.delete(values, row, axis=0)
        counts = np.isfinite(others).sum(axis=0)
        mean = np.nansum(others, axis=0) / counts
        spread = np.sqrt(np.nansum((others - mean) ** 2, axis=0) / counts)
        errors = np.abs(values[row] - mean)
        digits = sum(np.round(values[row], places) != values[row] for places in range(4))
        used = np.isfinite(errors / spread)
        rounded = (errors <= 0.51 * 10.0**-digits)[used].all()
        if used.any() and rounded and np.prod(3 * (errors / spread)[used]) < 1e-3:
            return [row]
    return []


def _stands_out(frame: pd.DataFrame, row: int) -> bool:
    """Whether the row has a word, or a gap, where hardly another has."""
    cells = as_text(frame.iloc[row])
    words = cells[split_amounts(cells).numbers == ""]
    return any((as_text(frame[name]) == word).sum() <= 2 for name, word in words.items())
