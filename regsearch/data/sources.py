"""Opening whatever `data` names, as a table with the roles of its columns, or as images."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from regsearch.data.arrays import pick, read_arrays
from regsearch.data.builtin import TARGET, read_builtin
from regsearch.data.columns import spelling_of
from regsearch.data.layout import Expected, Layout, Table
from regsearch.data.names import counted, find_column, listed, loose
from regsearch.data.tables import numbered, read_table, reading
from regsearch.data.target import Task
from regsearch.data.totals import without_totals
from regsearch.errors import InputError
from regsearch.spec.study import DataSpec

_ARRAY_TARGET = "y"


@dataclass(frozen=True)
class Rows:
    """The rows of one file. Images and soft targets lie beside the frame, row for row."""

    table: Table
    images: np.ndarray | None = None
    soft_targets: np.ndarray | None = None


@dataclass(frozen=True)
class Roles:
    """What the study file says about columns, under the names that the file gives them."""

    target: str
    task: Task | None
    text: str | None
    group: str | None
    time: str | None
    drop: set[str]
    categorical: set[str]
    numeric: set[str]


def open_source(spec: DataSpec) -> tuple[Rows, Rows | None, Roles]:
    """The rows, any test rows that came in the same file, and the roles."""
    if spec.builtin:
        rows, test = Rows(Table(read_builtin(spec.builtin), Layout())), None
        if spec.target is None or loose(spec.target) == TARGET:
            usual = "regression" if spec.builtin == "diabetes" else "classification"
            spec = spec.model_copy(update={"target": TARGET, "task": spec.task or usual})
        return rows, test, _roles(spec, rows)
    path = spec.path
    if path is None:
        raise InputError("data needs a path or a builtin.")
    with reading(path):
        if path.suffix.lower() == ".npz":
            arrays = read_arrays(path)
            rows = _array_rows(arrays, "train")
            test = _array_rows(arrays, "test") if {"x_test", "y_test"} & set(arrays) else None
            task = spec.task or ("classification" if rows.soft_targets is not None else None)
            spec = spec.model_copy(update={"target": _ARRAY_TARGET, "task": task})
            if rows.soft_targets is not None and task == "regression":
                raise InputError("y holds class probabilities, but data.task is regression.")
            return rows, test, _roles(spec, rows)
        layout = Layout(**{key: getattr(spec, key) for key in Layout.model_fields})
        named = [spec.target, spec.text, spec.group, spec.time, *spec.drop, *spec.categorical]
        expected = Expected([name for name in named if name], frozenset(map(loose, spec.missing)))
        rows = Rows(read_table(path, layout, expected))
        if rows.table.frame.empty:
            raise InputError("There are no rows under the header.")
        roles = _roles(spec, rows)
        if not spec.keep_totals:
            rows = Rows(without_totals(rows.table, roles.target, spelling_of(spec)))
        return rows, None, roles


def open_test_arrays(path: Path) -> Rows:
    arrays = read_arrays(path)
    return _array_rows(arrays, "test" if "x_train" not in arrays or "x_test" in arrays else "train")


def _array_rows(arrays: dict[str, np.ndarray], part: str) -> Rows:
    x, y = pick(arrays, f"x_{part}", "x"), pick(arrays, f"y_{part}", "y")
    if len(x) != len(y) or not x.size:
        raise InputError(f"x_{part} has {counted(len(x), 'row')} and y_{part} has {len(y):,}.")
    soft = None
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim > 1:
        plausible = y.ndim == 2 and y.dtype.kind in "biuf" and (y >= 0).all()
        if not plausible or not np.allclose(y.sum(axis=1), 1, atol=1e-2):
            raise InputError(
                f"y_{part} must have one value a row, or class probabilities that sum to 1 in "
                f"each row; its shape is {y.shape}."
            )
        soft = (
            (y / y.sum(axis=1, keepdims=True)).astype(np.float32) if y.dtype.kind == "f" else None
        )
        y = y.argmax(axis=1)
    frame = pd.DataFrame(index=range(len(y)))
    if x.ndim <= 2:
        cells = x.reshape(len(x), -1)
        frame = pd.DataFrame(cells, columns=[f"x{i}" for i in range(cells.shape[1])])
    labels = pd.Series(y.astype(str) if y.dtype.kind == "S" else y, name=_ARRAY_TARGET)
    rows = Rows(Table(numbered(pd.concat([frame, labels], axis=1)), Layout()), soft_targets=soft)
    return rows if x.ndim <= 2 else replace(rows, images=x)


def _roles(spec: DataSpec, rows: Rows) -> Roles:
    columns = list(rows.table.frame.columns)
    if spec.target is None:
        raise InputError(f"data.target must name one of the columns: {listed(columns, 30)}.")
    problems = []

    def find(key: str, *names: str | None) -> list[str]:
        found = []
        for name in filter(None, names):
            try:
                found.append(find_column(name, columns, f"data.{key}"))
            except InputError as error:
                problems.append(str(error))
        return found

    single = {key: find(key, getattr(spec, key)) for key in ("target", "text", "group", "time")}
    lists = {key: set(find(key, *getattr(spec, key))) for key in ("drop", "categorical", "numeric")}
    if not single["target"]:
        problems.append(
            "If those are not the names, set data.header to the header's line (0 if there is "
            "none), or data.separator or data.encoding."
        )
    for target in single["target"]:
        for key, names in {**single, "drop": lists["drop"]}.items():
            if key != "target" and target in names:
                problems.append(f"data.{key} names the target, {target!r}.")
        if f"{target} (2)" in columns and f"{target} (2)" not in lists["drop"]:
            problems.append(
                f"Two columns are named {target!r}; the second is read as '{target} (2)'. Make "
                "that the target, or list it under data.drop."
            )
    if both := lists["categorical"] & lists["numeric"]:
        problems.append(f"data.categorical and data.numeric both name {listed(sorted(both))}.")
    if single["group"] and single["time"]:
        problems.append(
            "data.group and data.time cannot both be kept to: a group may span the split in time. "
            "Use group to predict for new groups, or time to predict the future of known ones."
        )
    if problems:
        raise InputError("\n".join(problems))
    text, group, time = (next(iter(single[key]), None) for key in ("text", "group", "time"))
    return Roles(single["target"][0], spec.task, text, group, time, **lists)
