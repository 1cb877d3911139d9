"""Rows that sum up the others. They are told by their numbers, so in any language or place."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from regsearch.data.layout import Table
from regsearch.data.names import listed, match_columns, quoted
from regsearch.data.numbers import read_numbers
from regsearch.data.units import split_amounts
from regsearch.data.values import Spelling, as_text

# A published total is rounded, or includes what no row does.
TOLERANCE, _EXACT = 0.03, 1e-6
# Fewer numbers than this add up to one of their own too easily.
_FEW_ROWS = 5
# A table of more cells than this is added up in its first columns only.
_CELLS, _COLUMNS = 5_000_000, 12
# A sheet ends with no more rows of statistics than this.
_STATISTICS = 8
# Only its name shows a total whose rows were filtered or deleted since.
_NAMED = r"(?i)(grand )?(totals?|totale|sum|summe|gesamt|average|mean|合计|总计|合計|итого):?"


def without_totals(table: Table, target: str, spelling: Spelling) -> Table:
    totals = find_totals(table.frame, target, spelling)
    if not totals:
        return table
    frame = table.frame.drop(index=[line for lines in totals.values() for line in lines])
    notes = (f"Left out {total}. data.keep_totals keeps such rows." for total in totals)
    return replace(table, frame=frame, notes=(*table.notes, *notes))


def find_totals(frame: pd.DataFrame, target: str, spelling: Spelling) -> dict[str, list[int]]:
    """What each kind of total is, in words, and its lines."""
    if len(frame) <= _FEW_ROWS:
        return {}
    most = max(_COLUMNS, _CELLS // len(frame))
    columns = list(islice(_numeric_columns(frame, target, spelling), most))
    if not columns:
        return {}
    values = np.nan_to_num(np.column_stack(columns), nan=np.nan, posinf=np.nan, neginf=np.nan)
    totals = {}
    sums, others = "about the sum", "a summary"
    # A total may stand at both ends, and its mean beside it.
    steps = [(_subtotals, sums), (_total, sums), (_total, sums), (_statistics, others)]
    for find, what in (*steps, (_total, sums), (_named, others)):
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            found = find(values, frame) if len(frame) > _FEW_ROWS else []
        if found:
            lines = frame.index[found].tolist()
            where = f"{frame.index.name} {listed(lines)}"
            totals[f"{where}: {what} of other rows ({quoted(_first_cell(frame, found[0]))})"] = (
                lines
            )
            frame, values = frame.drop(index=lines), np.delete(values, found, axis=0)
    return totals


def _numeric_columns(frame: pd.DataFrame, target: str, spelling: Spelling) -> Iterator[np.ndarray]:
    """The target first, since a total under no other column still does harm there."""
    first = match_columns([target], list(frame.columns)).values()
    for name in dict.fromkeys([*first, *frame.columns]):
        values = _numbers(frame[name], spelling)
        if values is not None and np.isfinite(values).sum() > _FEW_ROWS:
            yield values


def _numbers(cells: pd.Series, spelling: Spelling) -> np.ndarray | None:
    if cells.dtype == "str" and not spelling.missing:
        # The fast way, which a wide table needs.
        with suppress(pa.ArrowInvalid):
            text = pa.array(cells)
            text = pc.if_else(pc.equal(text, ""), None, text)
            pc.cast(text[:100], pa.float64())
            return pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)
    sample = as_text(cells.iloc[:: max(1, len(cells) // 20)])
    if cells.dtype.kind == "M" or sample.str.contains(r"\d").mean() <= 0.5:
        return None
    unit = ""
    if sample.str.contains(r"[^\d.,+-]").mean() > 0.5:
        amounts = split_amounts(sample)
        if (amounts.numbers != "").mean() <= 0.5:
            return None
        unit = str(pd.Series(amounts.units).mode()[0])
    tried = [read_numbers(cells, ".", spelling, unit)]
    if tried[0].unreadable.any():
        tried.append(read_numbers(cells, ",", spelling, unit))
    return min(tried, key=lambda numbers: numbers.unreadable.sum()).values


def _total(values: np.ndarray, frame: pd.DataFrame) -> list[int]:
    """(rows, columns) -> the row that is the sum of all the others, if one is."""
    filled = np.nan_to_num(values)
    sizes = np.abs(filled)
    rows, columns = sizes.argmax(axis=0), np.arange(values.shape[1])
    largest, second = sizes[rows, columns], np.partition(sizes, -2, axis=0)[-2]
    times = filled.sum(axis=0) / filled[rows, columns] - 1
    error, far_above = np.abs(times - 1), largest > 3 * second
    # Where most rows are zero, one small count is often the sum of the rest.
    others = (sizes > 0).sum(axis=0) - 1
    enough = (others > len(values) / 4) | (largest > 100)
    enough &= (others >= _FEW_ROWS) & (largest > second)
    # The others make twice the total if they hold it again, or its parts.
    twice = (np.abs(times - 2) <= _EXACT) & (largest > 1000)
    twice &= np.array([len(np.unique(column[:200])) > _FEW_ROWS for column in sizes.T])
    for row in np.unique(rows[(enough & (error <= TOLERANCE)) | twice]).tolist():
        own, sums = rows == row, enough & (rows == row)
        most = max(1, own.sum() / 2)
        exact, near = sums & (error <= _EXACT), sums & (error <= TOLERANCE) & far_above
        if (exact & (far_above | (largest > 1000))).any() and exact.sum() > own.sum() / 4:
            return [row]
        if (sums & (error <= 1e-3) & (largest > 20)).sum() > most or (own & twice).sum() > most:
            return [row]
        # The largest of a long tail can be near the sum of the rest, but is seldom so far above the
        # second. 9999 in one column may be a code.
        at_an_end = row in (0, len(values) - 2, len(values) - 1)
        if near.sum() > (own.sum() / 4 if at_an_end else most) and _has_own_word(frame, row):
            return [row]
    return []


def _subtotals(values: np.ndarray, frame: pd.DataFrame) -> list[int]:
    """The rows that each sum up their part, in a table made of such parts, and their own total."""
    columns, everything = np.nan_to_num(values).T, np.arange(len(values))
    for column in columns[:_COLUMNS]:
        if 2 * np.count_nonzero(column) < len(column) or len(np.unique(column[:200])) <= _FEW_ROWS:
            continue
        # They may stand above their parts, and the grand total at the other end.
        for order, start, shortest in product((everything, everything[::-1]), (0, 1), (2, 1)):
            rows = order[start:]
            ends = _ends_of_parts(column[rows], shortest)
            if not 1 < len(ends) <= len(rows) / 3:
                continue
            found, left = rows[ends].tolist(), [*order[:start], *rows[ends[-1] + 1 :]]
            whole = len(left) == 1 and np.isclose(column[left[0]], column[found].sum(), 1e-4)
            if left and not whole:
                continue
            # Small or signed numbers add up by chance, so a second column must agree.
            agreeing = sum(_ends_of_parts(other[rows], shortest) == ends for other in columns)
            if agreeing > 1 or (column.min() >= 0 and column.max() > 100):
                return sorted(found + left)
    return []


def _ends_of_parts(column: np.ndarray, shortest: int) -> list[int]:
    """Each row that equals the sum of the `shortest` or more since the last such row."""
    sums, start = np.cumsum(column), 0
    ends: list[int] = []
    # Row i is the sum of the rows from `start` if this equals the sum of those before `start`.
    before = sums - 2 * column
    while True:
        base, rows = sums[start - 1] if start else 0.0, slice(start + shortest, start + 100_000)
        hits = np.flatnonzero(np.abs(before[rows] - base) < _EXACT * np.abs(column[rows]))
        if not len(hits):
            return ends
        ends.append(start + shortest + int(hits[0]))
        start = ends[-1] + 1


def _statistics(values: np.ndarray, frame: pd.DataFrame) -> list[int]:
    """Rows at either end that give each column's mean, say, to their last digit."""
    everything = np.arange(len(values))
    for order in (everything[::-1], everything):
        most = min(_STATISTICS, len(order) - _FEW_ROWS) if _has_own_word(frame, order[0]) else 0
        for count in range(most, 0, -1):
            rows, body = values[order[:count], :_COLUMNS], values[order[count:], :_COLUMNS]
            if _describe(rows, body) and _has_own_word(frame, order[count - 1]):
                return sorted(order[:count])
    return []


def _describe(rows: np.ndarray, body: np.ndarray) -> bool:
    """Whether each row is one statistic of the body in all of its columns, and not by chance."""
    digits = sum(np.round(rows, places) != rows for places in range(4))

    def match(statistic: np.ndarray) -> np.ndarray:
        return ~np.isfinite(rows) | (np.abs(rows - statistic) <= 0.51 * 10.0**-digits)

    described = (match(np.nansum(body, axis=0)) | match(np.nanmean(body, axis=0))).all(axis=1)
    if not described.any() and len(rows) > 1:
        return False
    # Extremes may be real rows, unless they stand beside a sum or a mean.
    others = [*np.nanquantile(body, [0, 0.25, 0.5, 0.75, 1] if len(rows) > 1 else [0.5], axis=0)]
    others += [np.nanstd(body, axis=0, ddof=1), np.isfinite(body).sum(axis=0)]
    if not np.any([described, *(match(each).all(axis=1) for each in others)], axis=0).all():
        return False
    # A real row may be the middle of a designed experiment, or hold each column's usual zero.
    distinct = np.array([len(np.unique(column)) for column in body.T])
    usual = np.array([(body == row).mean(axis=0) for row in rows])
    chances = np.where(np.isfinite(rows), np.clip(2 / distinct, usual, 1), 1).prod(axis=1)
    return bool(chances.max() < 0.1 and chances.prod() < 2e-3)


def _named(values: np.ndarray, frame: pd.DataFrame) -> list[int]:
    last = len(frame) - 1
    word = _first_cell(frame, last)
    # A category that is called `total` would be in other rows too.
    return [last] if re.fullmatch(_NAMED, word) and (frame == word).sum().sum() <= 1 else []


def _first_cell(frame: pd.DataFrame, row: int) -> str:
    return next((cell for cell in as_text(frame.iloc[row]) if cell), "")


def _has_own_word(frame: pd.DataFrame, row: int) -> bool:
    """Whether the row has a word, or a gap, where hardly another has."""
    cells = as_text(frame.iloc[row])
    words = cells[split_amounts(cells).numbers == ""]
    return any((as_text(frame[name]) == word).sum() <= 2 for name, word in words.items())
