"""Test rows that come apart from the rest, and are read like rows to predict."""

from dataclasses import replace

import numpy as np
import pandas as pd

from regsearch.data.dataset import Dataset
from regsearch.data.dates import read_dates
from regsearch.data.examples import Examples, read_groups
from regsearch.data.names import find_column
from regsearch.data.new_rows import read_table_like
from regsearch.data.numbers import read_numbers
from regsearch.data.schema import Label, Schema
from regsearch.data.sources import Roles, Rows, open_test_arrays
from regsearch.data.splits import time_blocks
from regsearch.data.tables import reading
from regsearch.data.target import class_numbers, missing_note, read_like
from regsearch.data.values import Labels, read_labels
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
) -> tuple[Dataset, list[str]]:
    """Append the rows of `data.test_path` or, without one, `rows`. Unseen classes are -1."""
    path = spec.test_path or spec.path
    assert path is not None
    with reading(path):
        if spec.test_path or rows is None:
            is_archive = path.suffix.lower() == ".npz"
            rows = (
                open_test_arrays(path)
                if is_archive
                else Rows(read_table_like(path, schema, every_row=False))
            )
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
        x = schema.encode(frame if rows.images is None else rows.images[known])

        if dataset.y.ndim == 2 and rows.soft_targets is not None:
            y = rows.soft_targets[known]
            if y.shape[1] != dataset.y.shape[1]:
                raise InputError(
                    f"y has {y.shape[1]} classes in test and {len(classes)} in training."
                )
        elif isinstance(target.column, Labels):
            y = class_numbers(target.column, classes)[known]
            if y.max() < 0 or (dataset.y.ndim == 2 and y.min() < 0):
                raise InputError(
                    f"The test rows have classes that training does not, such as "
                    f"{str(cells[known].iloc[int(y.argmin())])!r}."
                )
            y = np.eye(len(classes), dtype=np.float32)[y] if dataset.y.ndim == 2 else y
        else:
            y = target.values[known]

        blocks = None
        if roles.group:
            name = find_column(roles.group, list(frame.columns), "data.group")
            blocks = read_groups(frame[name], schema.spelling)
        elif roles.time:
            name = find_column(roles.time, list(frame.columns), "data.time")
            blocks = time_blocks(_order(frame[name], schema, examples.dayfirst))

    if dataset.kind == "text":
        from scipy.sparse import vstack

        x = vstack([dataset.x, x], format="csr")
    else:
        x = np.concatenate([dataset.x, x])
    test = np.arange(len(dataset.y), len(dataset.y) + len(y))
    joined = replace(dataset, x=x, y=np.concatenate([dataset.y, y]), test=test, test_blocks=blocks)
    return joined, [f"{path.name}: {note}" for note in notes]


def _order(cells: pd.Series, schema: Schema, dayfirst: bool | None) -> np.ndarray:
    """Numbers that sort as these times do."""
    numbers = read_numbers(cells, ".", schema.spelling)
    if not numbers.unreadable.any():
        return numbers.values
    dates = read_dates(cells, dayfirst, schema.spelling)
    return read_labels(cells, schema.spelling).codes if dates.unreadable.any() else dates.values
