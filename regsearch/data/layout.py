"""Where the table is in a file: its header, and the rows and columns that are not data."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from regsearch.data.names import counted, distinct_names, listed, loose, quoted
from regsearch.data.values import MISSING_NUMBERS
from regsearch.errors import InputError

# The header is looked for in this many rows.
HEAD_ROWS = 100
# What is left in an empty cell of a file that was saved again with another separator.
_FILLER = " \t\xa0,;"

_NUMBER = re.compile(r"[^\w\s]{0,2}[\d.,]*\d([eE][+-]?\d+)?\W?")

# A line or row number, and the cells found there.
Row = tuple[int, list[str]]


class Layout(BaseModel):
    """None is found from the file."""

    model_config = ConfigDict(frozen=True)

    encoding: str | None = None
    separator: str | None = None
    header: int | None = None
    sheet: str | None = None
    skip_lines: tuple[int, ...] = ()


@dataclass(frozen=True)
class Table:
    # Cells as written. The index holds line or row numbers, and its name says which.
    frame: pd.DataFrame
    layout: Layout
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Expected:
    """What is known of a table before it is read, which tells its rows from titles and remarks."""

    # Names that the header should have.
    columns: Sequence[str]
    # Words that cells may hold, as `loose` gives them. None marks a remark or a unit.
    labels: frozenset[str] = frozenset()
    # Whether each row is owed a prediction, even one with only `columns` filled in, or nothing.
    every_row: bool = False

    def advice(self, text: str) -> str:
        """About a key of the study file, which has no say over rows to predict."""
        return "" if self.every_row else text


def names_found(cells: Iterable[str], wanted: Iterable[str]) -> int:
    return len({loose(cell) for cell in cells} & {loose(name) for name in wanted})


def find_header(head: Sequence[Row], wanted: Sequence[str], line: int | None) -> Row:
    """The header among a file's first rows: line 0, with empty names, where it has none."""
    filled = [row for row in head if _filled(row[1])]
    if not filled:
        raise InputError("There are no rows.")
    if line == 0:
        return 0, [""] * max(len(cells) for _, cells in filled)
    if line is not None:
        for row in filled:
            if row[0] == line:
                return row
        raise InputError(f"data.header is {line}, but line {line} is empty or past the end.")
    usual = median(_filled(cells) for _, cells in filled)
    wide = [row for row in filled if 2 * _filled(row[1]) > usual]
    found = [(names_found(cells, wanted), (line, cells)) for line, cells in wide]
    most = max(count for count, _ in found)
    first, *others = (row for count, row in found if count == most)
    # A caption such as `Target,price` names a column too, but in fewer cells.
    return others[0] if most and others and _filled(first[1]) < usual - 1 else first


def cut_out(
    body: pd.DataFrame, head: Sequence[Row], header: Row, layout: Layout, expected: Expected
) -> Table:
    """Name the columns of the text under a header, and leave out what is not data."""
    unit = body.index.name
    notes = []
    above = [line for line, cells in head if line < header[0] and _filled(cells)]
    if above:
        notes.append(
            f"The header is {unit} {header[0]}; left out {counted(len(above), unit)} above it"
            f"{expected.advice(' (data.header names another)')}."
        )
    written = header[1] + [""] * (body.shape[1] - len(header[1]))
    if layout.skip_lines:
        body = body[~body.index.isin(layout.skip_lines)]
        notes.append(f"Left out {unit} {listed(layout.skip_lines, 50)}: data.skip_lines.")
    used = [
        position
        for position, name in enumerate(written)
        # With no header, a column is known by its place alone, so each must keep it.
        if not header[0] or name.strip(_FILLER) or not _empty(body.iloc[:, position]).all()
    ]
    names = distinct_names(written)
    body = body.iloc[:, used].set_axis([names[position] for position in used], axis="columns")
    if body.empty:
        return Table(body, layout, tuple(notes))

    lonely = _rows_where(body.iloc[:, 1:], [""] * (len(used) - 1))
    empty = lonely.copy()
    empty[lonely] = _empty(body.iloc[lonely, 0])
    repeated = _rows_where(body, [written[position] for position in used]) & ~empty
    inputs = {loose(name) for name in expected.columns} if expected.every_row else set()
    if inputs == {loose(body.columns[0])}:
        lonely = empty
    is_input = loose(body.columns[0]) in inputs
    remarks = _remarks(body, lonely & ~empty, empty, repeated, expected.labels, is_input)
    units = _units(body, expected.labels)
    if inputs and any(loose(cell) in expected.labels - {""} for cell in body.iloc[0]):
        units[0] = False
    kinds = {"units": units, "the header again": repeated, "a title or footnote": remarks}
    for what, mask in kinds.items():
        if mask.any():
            first = next(cell for cell in body[mask].iloc[0] if cell.strip())
            notes.append(f"Left out {unit} {listed(body.index[mask])}: {what} ({quoted(first)}).")
    if expected.every_row:
        # One empty row is a row whose values are all missing; a run at the end is padding.
        padding = np.logical_and.accumulate((empty | remarks)[::-1])[::-1]
        empty = padding if padding.sum() > 1 else np.zeros_like(empty)
    if empty.any():
        notes.append(f"Left out {counted(int(empty.sum()), 'empty row')}.")
    unwanted = empty | units | repeated | remarks
    return Table(body[~unwanted] if unwanted.any() else body, layout, tuple(notes))


def _filled(cells: Iterable[str]) -> int:
    return sum(bool(cell.strip(_FILLER)) for cell in cells)


def _empty(cells: pd.Series) -> np.ndarray:
    return (cells.str.strip(_FILLER) == "").to_numpy()


def _rows_where(body: pd.DataFrame, cells: Sequence[str]) -> np.ndarray:
    """A mask of the rows that equal `cells`. Each column sees only the rows that still match."""
    rows = np.arange(len(body))
    for position, cell in enumerate(cells):
        if not len(rows):
            break
        found = body.iloc[rows, position].str.strip(_FILLER)
        rows = rows[(found == cell.strip(_FILLER)).to_numpy()]
    mask = np.zeros(len(body), bool)
    mask[rows] = True
    return mask


def _units(body: pd.DataFrame, labels: frozenset[str]) -> np.ndarray:
    """A mask of the first row, if it holds no number and has words above columns of numbers."""
    mask = np.zeros(len(body), bool)
    first = [cell.strip() for cell in body.iloc[0]]
    if len(body) > 3 and not any(_NUMBER.fullmatch(cell) for cell in first):
        over_numbers = [
            position
            for position, cell in enumerate(first)
            if cell.lower() not in MISSING_NUMBERS
            and loose(cell) not in labels
            and all(_NUMBER.fullmatch(below.strip()) for below in body.iloc[1:4, position])
        ]
        mask[0] = len(over_numbers) > 1 or all(re.fullmatch(":?-{3,}:?", cell) for cell in first)
    return mask


def _remarks(
    body: pd.DataFrame,
    lonely: np.ndarray,
    empty: np.ndarray,
    repeated: np.ndarray,
    labels: frozenset[str],
    is_input: bool,
) -> np.ndarray:
    """Rows of words in the first cell alone, at the end or above a repeated header."""
    remarks = np.zeros(len(body), bool)
    if body.shape[1] < 2:
        return remarks
    first = body.iloc[:, 0]
    for end in [*np.flatnonzero(repeated), len(body)]:
        row = end - 1
        while row > 0 and (empty[row] or lonely[row]):
            cell = first.iloc[row].strip()
            if lonely[row] and (
                loose(cell) in labels or not _is_remark(first, row, empty, is_input)
            ):
                break
            remarks[row] = lonely[row]
            row -= 1
    return remarks


def _is_remark(first: pd.Series, row: int, empty: np.ndarray, is_input: bool) -> bool:
    """Whether a lone first cell is a remark, and not a row with everything else missing."""
    cell = first.iloc[row].strip()
    above = first.iloc[: min(row, HEAD_ROWS)].str.strip()
    set_apart = empty[row - 1] or first.index[row] - first.index[row - 1] > 1
    longer = cell.count(" ") > above.str.count(" ").median()
    if is_input and above.str.contains(r"[^\d\W]").any():
        # It may be a new label, such as `Rio de Janeiro`, which is owed a prediction.
        set_apart, longer = set_apart and " " in cell, cell.count(" ") > 4 or ": " in cell
    is_sentence = any(character.isalpha() for character in cell) and bool(set_apart or longer)
    return is_sentence or cell.startswith(("# ", "*", "```"))
