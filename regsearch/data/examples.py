"""The rows that have a target, with each column read: everything that precedes the split."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from regsearch.data.columns import Column, Quantities, read_columns, spelling_of
from regsearch.data.dates import Order
from regsearch.data.fitting import is_identifier, numbers_rows
from regsearch.data.names import UNNAMED
from regsearch.data.repeats import image_hashes
from regsearch.data.sources import Roles, Rows
from regsearch.data.target import Target, missing_note, read_target, require_variety
from regsearch.data.values import Labels, as_text, first_cell, read_labels
from regsearch.errors import InputError
from regsearch.spec.study import DataSpec


@dataclass(frozen=True)
class Examples:
    target: Target
    # Those that may become features.
    columns: dict[str, Column]
    text: pd.Series | None
    images: np.ndarray | None
    soft_targets: np.ndarray | None
    groups: Labels | None
    times: np.ndarray | None
    # How the dates in data.time are written.
    order: Order | None
    # Each column that will not become a feature, and why.
    left_out: dict[str, str]
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.target.values)

    def inputs(self) -> dict[str, np.ndarray]:
        """For each input column, a number for each row that is equal where the cells are."""
        if self.images is not None:
            return {"x": image_hashes(self.images)}
        if self.text is not None:
            return {"x": pd.factorize(as_text(self.text))[0]}
        rows = np.arange(len(self))
        return {
            name: column.codes if isinstance(column, Labels) else column.values + 0.0
            for name, column in self.columns.items()
            if not is_identifier(name, column, rows)
        } or {"x": rows}


def read_examples(rows: Rows, roles: Roles, spec: DataSpec) -> Examples:
    frame, spelling = rows.table.frame, spelling_of(spec)
    left_out = {name: "listed under data.drop" for name in frame.columns if name in roles.drop}
    special = {roles.target, roles.text, roles.group}
    if roles.text:
        others = [name for name in frame.columns if name not in {*special, roles.time}]
        left_out = dict.fromkeys(others, "data.text is the only input") | left_out
    features = [name for name in frame.columns if name not in special and name not in left_out]
    needed = list(dict.fromkeys([*features, roles.target, *filter(None, [roles.time])]))
    as_classes = roles.task == "classification" or roles.target in roles.categorical
    columns, notes = read_columns(
        frame[needed],
        spec,
        labels=roles.categorical | ({roles.target} if as_classes else set()),
        numbers=roles.numeric,
        separator=rows.table.layout.separator,
    )
    cells = frame[roles.target]
    if roles.target in roles.categorical:
        columns[roles.target] = read_labels(cells, spelling, missing=frozenset({""}))
    target = read_target(
        cells, columns[roles.target], roles.task, spelling, of_images=rows.images is not None
    )

    for name in features:
        unnamed = name == UNNAMED.format(1) and spec.header != 0
        if name not in roles.numeric and numbers_rows(columns[name], unnamed=unnamed):
            left_out[name] = "it numbers the rows"
    known = ~target.missing
    if not known.all():
        notes.append(missing_note(cells, ~known))
    kept = slice(None) if known.all() else known
    target = replace(target, column=_take(target.column, kept))
    require_variety(target)
    timing = _take(columns[roles.time], kept) if roles.time else None
    times = _times(frame[roles.time][kept], timing) if timing else None
    return Examples(
        target=target,
        columns={
            n: _take(columns[n], kept) for n in features if n not in left_out and not roles.text
        },
        text=frame[roles.text][kept] if roles.text else None,
        images=None if rows.images is None else rows.images[kept],
        soft_targets=None if rows.soft_targets is None else rows.soft_targets[kept],
        groups=read_labels(frame[roles.group][kept], spelling) if roles.group else None,
        times=times,
        order=timing.order if isinstance(timing, Quantities) else None,
        left_out=left_out,
        notes=(*rows.table.notes, *notes, *target.notes),
    )


def group_numbers(labels: Labels) -> np.ndarray:
    """A number for each group. A row with none is a group of its own."""
    alone = len(labels.keys) + np.arange(len(labels.codes))
    return np.unique(np.where(labels.missing, alone, labels.codes), return_inverse=True)[1]


def _times(cells: pd.Series, column: Column) -> np.ndarray:
    if isinstance(column, Labels):
        text = as_text(cells)
        # Quarters and weeks that start with their year sort rightly as text.
        unordered = ~text.str.fullmatch(r"\d{4}[- ]?(?:[Qq][1-4]|[WwMm]\d\d)").to_numpy()
        values = np.where(unordered, np.nan, column.codes)
    else:
        values = column.values
    if not np.isfinite(values).all():
        raise InputError(
            f"{first_cell(cells, ~np.isfinite(values))}, but data.time needs a date or a number "
            "in every row. Correct it, or list the line under data.skip_lines."
        )
    return values


def _take(column: Column, rows: np.ndarray | slice) -> Column:
    if isinstance(column, Quantities):
        return replace(column, values=column.values[rows])
    return replace(column, codes=column.codes[rows])
