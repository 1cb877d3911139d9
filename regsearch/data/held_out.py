"""Test rows that come apart from the rest, and are read like rows to predict."""

from dataclasses import replace

import numpy as np
import pandas as pd

from regsearch.data.dataset import Dataset
from regsearch.data.dates import Order, read_dates
from regsearch.data.examples import Examples, group_numbers
from regsearch.data.names import counted, find_column, listed
from regsearch.data.new_rows import read_table_like
from regsearch.data.numbers import read_numbers
from regsearch.data.schema import Label, Schema
from regsearch.data.sources import Roles, Rows, open_test_arrays
from regsearch.data.splits import time_blocks
from regsearch.data.tables import reading
from regsearch.data.target import class_numbers, missing_note, read_like
from regsearch.data.totals import without_totals
from regsearch.data.unlike import SeenNumbers
from regsearch.data.values import Labels, as_text, read_labels
from regsearch.errors import InputError
from regsearch.spec.study import DataSpec


def add_test_rows(
    dataset: Dataset,
    rows: Rows | None,
    schema: Schema,
    examples: Examples,
    classes: dict[str, Label],
    roles: Roles,
    spec: DataSpec,
) -> tuple[Dataset, np.ndarray, list[str]]:
    """Append the rows of `data.test_path` or, without one, `rows`. Unseen classes are -1.

    Also gives a mask of the test rows whose group is in training, among all rows, and notes.
    """
    path = spec.test_path or spec.path
    assert path is not None
    with reading(path):
        if spec.test_path or rows is None:
            if path.suffix.lower() == ".npz":
                rows = open_test_arrays(path)
            else:
                table = read_table_like(path, schema, every_row=False)
                if not spec.keep_totals:
                    table = without_totals(table, roles.target, schema.spelling)
                rows = Rows(table)
        frame = rows.table.frame
        cells = frame[find_column(roles.target, list(frame.columns), "data.test_path")]
        target = read_like(examples.target, cells, schema.spelling)
        known = ~target.missing
        if not known.any():
            raise InputError(f"No test row has a value for the target {roles.target!r}.")
        notes = [*rows.table.notes, *([] if known.all() else [missing_note(cells, ~known)])]
        frame = frame[known]
        if (rows.images is None) != (examples.images is None):
            raise InputError("Training and test rows must both be images, or both be tables.")
        x, unlike = schema.read(frame if rows.images is None else rows.images[known])
        notes += [each.message for each in unlike if each.whole or 20 * each.count > x.shape[0]]

        if dataset.y.ndim == 2 and rows.soft_targets is not None:
            y = rows.soft_targets[known]
            if y.shape[1] != dataset.y.shape[1]:
                raise InputError(
                    f"y has {y.shape[1]} classes in test and {len(classes)} in training."
                )
        elif isinstance(target.column, Labels):
            y = class_numbers(target.column, classes, schema.spelling)[known]
            _refuse_other_spellings(cells[known], y, dataset)
            y = np.eye(len(classes), dtype=np.float32)[y] if dataset.y.ndim == 2 else y
        else:
            y = target.values[known]
            _refuse_other_scale(cells[known], y, dataset.y)

        blocks, shared = None, np.zeros(len(y), bool)
        if roles.group and examples.groups:
            name = find_column(roles.group, list(frame.columns), "data.group")
            groups, fold = read_labels(frame[name], schema.spelling), schema.spelling.fold
            trained = set(map(fold, examples.groups.keys)) - {""}
            shared = np.array([fold(key) in trained for key in groups.keys])[groups.codes]
            blocks = group_numbers(groups)
        elif roles.time:
            name = find_column(roles.time, list(frame.columns), "data.time")
            blocks = time_blocks(_order(frame[name], schema, examples.order))

    if dataset.kind == "text":
        from scipy.sparse import vstack

        x = vstack([dataset.x, x], format="csr")
    else:
        x = np.concatenate([dataset.x, x])
    test = np.arange(len(dataset.y), len(dataset.y) + len(y))
    joined = replace(dataset, x=x, y=np.concatenate([dataset.y, y]), test=test, test_blocks=blocks)
    mask = np.append(np.zeros(len(dataset.y), bool), shared)
    return joined, mask, [f"{path.name}: {note}" for note in notes]


def _refuse_other_spellings(cells: pd.Series, y: np.ndarray, dataset: Dataset) -> None:
    """A rare class may be in the test rows alone. A common one, or a swap, is another spelling."""
    if y.min() >= 0:
        return
    unseen = as_text(cells[y < 0]).value_counts()
    trained = dataset.y if dataset.y.ndim == 1 else dataset.y.argmax(axis=1)
    shares = np.bincount(trained, minlength=len(dataset.classes)) / len(trained)
    absent = [c for c in np.argsort(-shares).tolist() if c not in y]
    common = unseen.iloc[0] >= max(3, 10 * len(y) / len(trained))
    swapped = absent and shares[absent[0]] >= 0.1
    if common or swapped or y.max() < 0 or dataset.y.ndim == 2:
        theirs = (
            f"no test row has training's {listed(dataset.classes[c] for c in absent)}"
            if swapped
            else f"training's are {listed(dataset.classes, 20)}"
        )
        raise InputError(
            f"The test rows have classes that training does not: {listed(unseen.index)}, in "
            f"{counted(int(unseen.sum()), 'row')} from {cells.index.name} "
            f"{cells.index[int(y.argmin())]}; {theirs}. Spell the classes alike in both, or list "
            "a label under data.missing to leave its rows out."
        )


def _refuse_other_scale(cells: pd.Series, y: np.ndarray, trained: np.ndarray) -> None:
    seen = SeenNumbers.of(trained)
    if seen.in_another_scale(y, times=10).any():
        raise InputError(
            f"The target {cells.name!r} is about {np.median(y):.6g} in the test rows and "
            f"{np.median(trained):.6g} in training. Write it in the same unit in both."
        )


def _order(cells: pd.Series, schema: Schema, order: Order | None) -> np.ndarray:
    """Numbers that sort as these times do."""
    numbers = read_numbers(cells, ".", schema.spelling)
    if not numbers.unreadable.any():
        return numbers.values
    dates = read_dates(cells, order, schema.spelling)
    return read_labels(cells, schema.spelling).codes if dates.unreadable.any() else dates.values
