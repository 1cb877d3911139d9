"""From the `data` section of a study to encoded rows with their splits."""

import hashlib
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from regsearch.data.columns import spelling_of
from regsearch.data.dataset import Dataset
from regsearch.data.examples import Examples, group_numbers, read_examples
from regsearch.data.features import fit_features
from regsearch.data.fitting import ColumnReading, outlier_notes
from regsearch.data.held_out import add_test_rows
from regsearch.data.names import counted, listed
from regsearch.data.repeats import (
    as_blocks,
    blocks_of_test_rows,
    equal_rows,
    repeats_note,
    without_copied_test_rows,
    without_copies_of_training,
    without_marks_of_copies,
    without_test_rows,
)
from regsearch.data.schema import Label, Schema
from regsearch.data.sources import Roles, open_source
from regsearch.data.splits import (
    RAREST_SPLIT_CLASS,
    Splits,
    fold_count,
    stratified_splits,
    time_splits,
)
from regsearch.data.tables import reading
from regsearch.data.target import class_numbers, find_classes
from regsearch.data.values import Labels, Spelling
from regsearch.errors import InputError
from regsearch.spec.study import DataSpec, SplitSpec

_HASHED_ROWS = 4096


@dataclass(frozen=True)
class LoadedData:
    dataset: Dataset
    schema: Schema
    summary: str
    columns: tuple[ColumnReading, ...]
    # Everything that was done to the data, or guessed about it.
    notes: tuple[str, ...]
    # How many test rows were trained on, or their group. The fingerprint doesn't cover test rows.
    copied_test_rows: int = 0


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
        splits, how, split_notes = _split(examples, split, roles, seed, cross_validate)
        y, classes, target_notes = _encode_target(examples, splits, spelling_of(spec))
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
        fingerprint="",
    )
    test_notes: list[str] = []
    in_trained_groups = np.zeros(len(dataset.y), bool)
    if apart:
        dataset, in_trained_groups, test_notes = add_test_rows(
            dataset, test_rows, schema, examples, classes, roles, spec
        )
    copies = dataset.test[:0]
    copy_notes: list[str] = []
    if dataset.y.ndim == 1 and dataset.classes:
        in_trained_groups = in_trained_groups[dataset.y >= 0]
    dataset, unseen_notes = _without_unseen_classes(dataset)
    if apart or roles.group or roles.time:
        with reading(spec.path) if spec.path else nullcontext():
            dataset, copies, copy_notes = without_copies_of_training(
                dataset, grouped=bool(roles.group), time=roles.time, test_apart=apart
            )
    trained = "are among the training rows too"
    if in_trained_groups.any():
        copies = np.union1d(copies, np.flatnonzero(in_trained_groups))
        trained = f"have a {roles.group!r} that was trained on"
    dataset, left_notes = without_copied_test_rows(dataset, copies, trained)
    if apart and dataset.test_blocks is None and len(dataset.test):
        dataset = replace(dataset, test_blocks=blocks_of_test_rows(dataset))
    dataset = replace(dataset, fingerprint=_fingerprint(dataset))
    notes = (*examples.notes, *target_notes, *features.notes, *split_notes, *test_notes)
    return LoadedData(
        dataset,
        schema,
        summary=_summary(dataset, roles.target, how),
        columns=_readings(names, features.readings, dataset, roles),
        notes=(*notes, *unseen_notes, *copy_notes, *left_notes),
        copied_test_rows=len(copies),
    )


def _split(
    examples: Examples, split: SplitSpec, roles: Roles, seed: int, cross_validate: bool
) -> tuple[Splits, str, list[str]]:
    if split.test + split.validation >= 1 and split.folds in (1, "auto"):
        raise InputError("data.split.test and data.split.validation leave no rows for training.")
    units = group_numbers(examples.groups) if examples.groups else examples.times
    is_table = examples.text is None and examples.images is None
    notes: list[str] = []
    if units is None:
        inputs, notes = without_marks_of_copies(examples.inputs(), examples.target.values)
        equal = equal_rows(inputs, examples.target.values, rich=not is_table)
        units = np.arange(len(examples)) if equal is None else equal
        notes += repeats_note(inputs, equal)
    distinct = len(np.unique(units))
    folds = fold_count(split, len(examples), distinct, cross_validate=cross_validate and is_table)
    if roles.time:
        return time_splits(units, split, folds=folds), f"in order of {roles.time!r}", notes
    what = "group" if roles.group else "different row" if distinct < len(units) else "row"
    splits = stratified_splits(
        examples.target.values, units, split, folds=folds, seed=seed, what=what
    )
    if roles.group:
        splits = replace(splits, test_blocks=units[splits.test])
        return splits, f"each {roles.group!r} kept together", notes
    splits = replace(splits, test_blocks=as_blocks(units[splits.test]))
    how = "stratified" + (", equal rows kept together" if distinct < len(units) else "")
    return splits, how, notes


def _encode_target(
    examples: Examples, splits: Splits, spelling: Spelling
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
    y = class_numbers(target.column, classes, spelling)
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
    unseen = np.flatnonzero(dataset.y < 0)
    return without_test_rows(dataset, unseen), [
        f"Left out {counted(len(unseen), 'test row')} of a class that no other row has. The "
        "model cannot predict such a class, so test scores flatter it."
    ]


def _fingerprint(dataset: Dataset) -> str:
    """Of the rows outside the test set, and their folds."""
    x, y, development = dataset.x, dataset.y, dataset.development
    digest = hashlib.sha256(repr((dataset.task, dataset.classes, x.shape[1:])).encode())
    for start in range(0, len(development), _HASHED_ROWS):
        rows = development[start : start + _HASHED_ROWS]
        block = x[rows]
        for part in (
            (block.indptr.astype(np.int64), block.indices.astype(np.int64))
            if dataset.kind == "text"
            else (block,)
        ):
            digest.update(part.tobytes())
        digest.update(y[rows].tobytes())
    for fold in dataset.folds:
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
