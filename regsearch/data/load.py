"""From the `data` section of a study to encoded rows with their splits."""

import hashlib
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regsearch.data.columns import spelling_of
from regsearch.data.dataset import Dataset
from regsearch.data.examples import Examples, read_examples
from regsearch.data.features import fit_features
from regsearch.data.fitting import ColumnReading, outlier_notes
from regsearch.data.held_out import add_test_rows
from regsearch.data.names import counted, listed
from regsearch.data.schema import Label, Schema
from regsearch.data.sources import Roles, open_source
from regsearch.data.splits import (
    RAREST_SPLIT_CLASS,
    Splits,
    equal_rows,
    fold_count,
    stratified_splits,
    time_splits,
)
from regsearch.data.tables import reading
from regsearch.data.target import class_numbers, find_classes
from regsearch.data.values import Labels
from regsearch.errors import InputError
from regsearch.spec.study import DataSpec, SplitSpec

_HASHED_ROWS = 4096


@dataclass(frozen=True)
class LoadedData:
    dataset: Dataset
    schema: Schema
    summary: str
    columns: tuple[ColumnReading, ...]
    notes: tuple[str, ...]


def load_data(spec: DataSpec, *, seed: int, cross_validate: bool) -> LoadedData:
    """`cross_validate` says whether `folds: auto` may choose several folds."""
    rows, test_rows, roles = open_source(spec)
    names, layout = list(rows.table.frame.columns), rows.table.layout
    apart = test_rows is not None or spec.test_path is not None
    split = spec.split.model_copy(update={"test": 0.0}) if apart else spec.split
    with reading(spec.path) if spec.path else nullcontext():
        examples = read_examples(rows, roles, spec)
        # The cells as text are the largest thing held so far.
        del rows
        splits, how = _split(examples, split, roles, seed, cross_validate)
        y, classes, target_notes = _encode_target(examples, splits)
        schema = Schema(
            kind="images" if examples.images is not None else "text" if roles.text else "table",
            task=examples.target.task,
            target=roles.target,
            classes=tuple(classes.values()),
            layout=layout,
            spelling=spelling_of(spec),
            array_columns=tuple(name for name in names if name != roles.target),
        )
        features = fit_features(examples, splits.fitting, schema, roles, spec)
    schema = features.schema
    dataset = Dataset(
        x=features.x,
        y=y,
        kind=schema.kind,
        task=schema.task,
        classes=schema.classes,
        sources=schema.sources,
        numeric=schema.numeric,
        folds=splits.folds,
        test=splits.test,
        test_blocks=splits.test_blocks,
        fingerprint=_fingerprint(features.x, y, schema, splits),
    )
    test_notes: list[str] = []
    if apart:
        dataset, test_notes = add_test_rows(
            dataset, test_rows, schema, examples, classes, roles, spec
        )
    dataset, unseen_notes = _without_unseen_classes(dataset)
    return LoadedData(
        dataset,
        schema,
        summary=_summary(dataset, roles.target, how),
        columns=_readings(names, features.readings, dataset, roles),
        notes=(*examples.notes, *target_notes, *features.notes, *test_notes, *unseen_notes),
    )


def _split(
    examples: Examples, split: SplitSpec, roles: Roles, seed: int, cross_validate: bool
) -> tuple[Splits, str]:
    if split.test + split.validation >= 1 and split.folds in (1, "auto"):
        raise InputError("data.split.test and data.split.validation leave no rows for training.")
    units = examples.times if roles.time else examples.groups
    if units is None:
        units = equal_rows(examples.hashes())
    distinct = len(np.unique(units))
    is_table = examples.text is None and examples.images is None
    folds = fold_count(split, len(examples), distinct, cross_validate=cross_validate and is_table)
    if roles.time:
        return time_splits(units, split, folds=folds), f"in order of {roles.time!r}"
    what = "group" if roles.group else "row"
    splits = stratified_splits(
        examples.target.values, units, split, folds=folds, seed=seed, what=what
    )
    if roles.group:
        return replace(
            splits, test_blocks=units[splits.test]
        ), f"each {roles.group!r} kept together"
    return splits, "stratified" + (", equal rows kept together" if distinct < len(units) else "")


def _encode_target(
    examples: Examples, splits: Splits
) -> tuple[np.ndarray, dict[str, Label], tuple[str, ...]]:
    target, development = examples.target, splits.development
    if examples.soft_targets is not None:
        return examples.soft_targets, {str(i): i for i in range(examples.soft_targets.shape[1])}, ()
    if not isinstance(target.column, Labels):
        return np.array(target.values), {}, outlier_notes(target.name, target.values[development])
    classes = find_classes(target, development)
    if len(classes) < 2:
        raise InputError(
            f"Outside the test rows, the target {target.name!r} has one class only, "
            f"{listed(classes.values())}. Lower data.split.test."
        )
    y = class_numbers(target.column, classes)
    counts = np.bincount(y[y >= 0])
    rare = [
        label for label, n in zip(classes.values(), counts, strict=True) if n < RAREST_SPLIT_CLASS
    ]
    if not rare or examples.times is not None:
        return y, classes, ()
    note = (
        f"Too rare to split, with under {RAREST_SPLIT_CLASS} rows, and so only trained on: "
        f"{'classes' if rare[1:] else 'class'} {listed(rare)}."
    )
    return y, classes, (note,)


def _without_unseen_classes(dataset: Dataset) -> tuple[Dataset, list[str]]:
    """A test row of a class that no model has an output for has no loss, so it is removed."""
    if dataset.y.dtype.kind == "f" or dataset.y.min() >= 0:
        return dataset, []
    kept = dataset.y >= 0
    places, tested = np.cumsum(kept) - 1, kept[dataset.test]
    smaller = replace(
        dataset,
        x=dataset.x[np.flatnonzero(kept)],
        y=dataset.y[kept],
        folds=tuple(
            replace(fold, train=places[fold.train], validation=places[fold.validation])
            for fold in dataset.folds
        ),
        test=places[dataset.test[tested]],
        test_blocks=None if dataset.test_blocks is None else dataset.test_blocks[tested],
    )
    return smaller, [
        f"Left out {counted(int((~kept).sum()), 'test row')} of a class that no other row has. The "
        "model cannot predict such a class, so test scores flatter it."
    ]


def _fingerprint(x: Any, y: np.ndarray, schema: Schema, splits: Splits) -> str:
    """Of the rows outside the test set, and their folds."""
    development = splits.development
    digest = hashlib.sha256(repr((schema.task, schema.classes, x.shape[1:])).encode())
    for start in range(0, len(development), _HASHED_ROWS):
        rows = development[start : start + _HASHED_ROWS]
        block = x[rows]
        for part in (
            (block.indptr.astype(np.int64), block.indices.astype(np.int64))
            if schema.kind == "text"
            else (block,)
        ):
            digest.update(part.tobytes())
        digest.update(y[rows].tobytes())
    for fold in splits.folds:
        for rows in (fold.train, fold.validation):
            digest.update(np.append(np.searchsorted(development, rows), -1).tobytes())
    return digest.hexdigest()[:16]


def _summary(dataset: Dataset, target: str, how: str) -> str:
    if dataset.kind == "images":
        size = f"{counted(len(dataset.y), 'image')} of {'×'.join(map(str, dataset.x.shape[1:]))}"
    else:
        columns = 1 if dataset.kind == "text" else len(set(dataset.sources))
        size = f"{counted(len(dataset.y), 'row')}, {counted(dataset.x.shape[1], 'feature')}"
        size += f" from {counted(columns, 'column')}" if columns != dataset.x.shape[1] else ""
    task = f"{dataset.task} of {target!r}"
    task += f" ({counted(len(dataset.classes), 'class')})" if dataset.classes else ""
    first = dataset.folds[0]
    if len(dataset.folds) == 1:
        parts = f"{len(first.train):,} training and {len(first.validation):,} validation rows"
    else:
        parts = f"{len(dataset.folds)} folds over {len(dataset.y) - len(dataset.test):,} rows"
    test = counted(len(dataset.test), "test row") if len(dataset.test) else "no test rows"
    return f"{size}; {task}\n{parts}, {test}; {how}"


def _readings(
    names: list[str], features: list[ColumnReading], dataset: Dataset, roles: Roles
) -> tuple[ColumnReading, ...]:
    """In the order of the file."""
    known = dataset.y[dataset.development]
    if dataset.classes:
        detail = f"{counted(len(dataset.classes), 'class')}: {listed(dataset.classes)}"
    else:
        detail = f"a quantity, {known.min():.10g} to {known.max():.10g}"
    readings = {reading.name: reading for reading in features}
    readings[roles.target] = ColumnReading(roles.target, "target", detail)
    if roles.group:
        readings[roles.group] = ColumnReading(roles.group, "group", "splits the rows; no feature")
    if roles.time:
        readings.setdefault(roles.time, ColumnReading(roles.time, "time", "orders the rows"))
    places = {name: place for place, name in enumerate(names)}
    return tuple(sorted(readings.values(), key=lambda reading: places.get(reading.name, -1)))
