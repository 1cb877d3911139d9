"""The target: whether it is classes or a quantity, and its labels as they were written."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from regsearch.data.column_units import FEW_NUMBERS
from regsearch.data.columns import Column, Quantities
from regsearch.data.encoders import Number
from regsearch.data.fitting import case_notes
from regsearch.data.names import counted, listed
from regsearch.data.schema import Label
from regsearch.data.units import is_currency
from regsearch.data.values import MISSING_LABELS, Labels, Spelling, as_text, read_labels
from regsearch.errors import InputError

Task = Literal["classification", "regression"]

# Whole numbers with more values than this are a quantity, unless they look like class numbers.
MANY_CLASSES = 20
_CLASS_NAME = re.compile(r"(?i)(?<![a-z])(class(es)?|labels?|category|type|digit|species|cluster)$")


@dataclass(frozen=True)
class Target:
    name: str
    task: Task
    # Labels for classes, Quantities for regression.
    column: Column
    notes: tuple[str, ...] = ()

    @property
    def missing(self) -> np.ndarray:
        if isinstance(self.column, Labels):
            return self.column.missing
        return ~np.isfinite(self.column.values)

    @property
    def values(self) -> np.ndarray:
        return self.column.codes if isinstance(self.column, Labels) else self.column.values


def read_target(
    cells: pd.Series, column: Column, task: Task | None, spelling: Spelling, *, of_images: bool
) -> Target:
    """`column` is how the cells were read, as for any feature."""
    name = str(cells.name)
    if isinstance(column, Labels):
        if task == "regression":
            # Raises, naming the first cell that is not a number.
            Number(name=name).read(cells, spelling)
        if task is None and 2 * len(column.keys) > len(cells) + MANY_CLASSES:
            raise InputError(
                f"The target {name!r} is not numbers, and has {len(column.keys):,} different "
                f"labels in {len(cells):,} rows, such as {listed(column.spellings[-1][:1])}: too "
                "many for classes. Check data.target, or set data.task to classification."
            )
        return Target(name, "classification", column, case_notes(name, column))
    if column.kind != "number":
        raise InputError(
            f"The target {name!r} is a {column.kind}. Give a column of numbers or classes, or set "
            "data.task to classification."
        )
    notes: tuple[str, ...] = ()
    known = column.values[np.isfinite(column.values)]
    # A few terms or grades, as `12 months` to `36 months` are, may be classes. Prices are not.
    distinct = len(np.unique(known))
    few = distinct <= FEW_NUMBERS and (known <= 100).all() and not is_currency(column.unit)
    if task is None and column.unit and distinct > 2 and not few:
        task = "regression"
    elif task is None:
        task, notes = _infer_task(name, known, of_images)
    if task == "regression":
        return Target(name, task, column, notes)
    labels = read_labels(cells.where(np.isfinite(column.values)), spelling)
    return Target(name, task, labels, notes)


def _infer_task(name: str, known: np.ndarray, of_images: bool) -> tuple[Task, tuple[str, ...]]:
    values, counts = np.unique(known, return_counts=True)
    if len(values) <= 2:
        return "classification", ()
    if (values % 1).any():
        return "regression", ()
    consecutive = values[-1] - values[0] < 2 * len(values)
    balanced = counts.min() >= 5 and counts.max() <= 2 * counts.min()
    numbered = consecutive and values[0] in (0, 1) and np.median(counts) >= 3
    if of_images and numbered and balanced:
        return "classification", ()
    if (_CLASS_NAME.search(name) and np.median(counts) >= 3) or (of_images and numbered):
        classes = True
    elif len(values) > MANY_CLASSES:
        classes = bool(numbered and balanced)
        if not classes and not (consecutive and len(values) <= 5 * MANY_CLASSES):
            return "regression", ()
    else:
        # Counts and ratings thin out on both sides of their most frequent value; classes need not.
        peak, noise = int(np.argmax(counts)), np.sqrt(counts[1:] + counts[:-1])
        steps = np.diff(counts)
        one_peak = (steps[:peak] > -noise[:peak]).all() and (steps[peak:] < noise[peak:]).all()
        ordered = not consecutive or (one_peak and counts.max() >= 4 * counts.min())
        classes = len(values) < 5 or bool(not ordered and np.median(counts) >= 3)
    task: Task = "classification" if classes else "regression"
    return task, (
        f"The target {name!r} has {len(values)} different whole numbers, {values[0]:g} to "
        f"{values[-1]:g}, taken as {'classes' if classes else 'a quantity'}. If they are "
        f"{'a quantity' if classes else 'classes'}, set data.task to "
        f"{'regression' if classes else 'classification'}.",
    )


def missing_note(cells: pd.Series, missing: np.ndarray) -> str:
    written = [cell for cell in as_text(cells[missing]).unique() if cell]
    as_written = f", written {listed(written, 3)}" if written else ""
    return (
        f"Left out {counted(int(missing.sum()), 'row')} with no {cells.name!r} "
        f"({cells.index.name} {listed(cells.index[missing].tolist(), 3)}{as_written})."
    )


def find_classes(target: Target, rows: np.ndarray) -> dict[str, Label]:
    """The classes of these rows in order: each key with its label as a plain JSON value."""
    column = target.column
    assert isinstance(column, Labels)
    codes = np.unique(column.codes[rows]).tolist()
    keys, written = [column.keys[c] for c in codes], [column.spellings[c][0] for c in codes]
    labels: list[Label]
    if all(key.lower() in ("true", "false") for key in keys) and len(keys) <= 2:
        labels = [key.lower() == "true" for key in keys]
    elif all(re.fullmatch(r"[+-]?(0|[1-9][0-9]{0,17})([.,]0{1,2})?", text) for text in written):
        labels = [int(key) for key in keys]
    elif all(re.fullmatch(r"-?(0|[1-9][0-9]{0,9})(\.[0-9]*[1-9]|\.0)?", text) for text in written):
        labels = [float(text) for text in written]
    else:
        return dict(sorted(zip(keys, written, strict=True), key=lambda pair: pair[1].casefold()))
    return dict(sorted(zip(keys, labels, strict=True), key=lambda pair: pair[1]))


def class_numbers(labels: Labels, classes: dict[str, Label], spelling: Spelling) -> np.ndarray:
    """Each row's place among the classes, or -1."""
    places = {spelling.fold(key): place for place, key in enumerate(classes)}
    found = [places.get(spelling.fold(key), -1) for key in labels.keys]
    return np.array(found, np.int64)[labels.codes]


def read_like(target: Target, cells: pd.Series, spelling: Spelling) -> Target:
    """The target of another file, read by the decisions made for this one."""
    column = target.column
    if isinstance(column, Labels):
        # Under data.categorical, a word such as NA is a class.
        missing = MISSING_LABELS - {key.lower() for key in column.keys if key}
        return Target(target.name, target.task, read_labels(cells, spelling, missing))
    number = Number(
        name=target.name,
        decimal=column.decimal,
        grouped=column.grouped,
        unit=column.unit,
        lenient=column.lenient,
    )
    return Target(target.name, target.task, Quantities("number", number.read(cells, spelling)))


def require_variety(target: Target) -> None:
    """Rows with no target have been left out by now."""
    values = target.values
    if not len(values):
        raise InputError(f"No row has a value for the target {target.name!r}.")
    if values.min() == values.max():
        column = target.column
        only = column.spellings[values[0]][0] if isinstance(column, Labels) else values[0].item()
        raise InputError(
            f"The target {target.name!r} has one value only, {only!r}, so there is nothing to "
            "learn. Check data.target."
        )
