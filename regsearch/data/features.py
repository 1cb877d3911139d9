"""Fitting a schema to the training rows, and encoding every row with it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from regsearch.data.arrays import as_images, brightest, image_shape
from regsearch.data.columns import Column, Quantities
from regsearch.data.encoders import Category
from regsearch.data.examples import Examples
from regsearch.data.fitting import ColumnReading, fit, is_identifier
from regsearch.data.leaks import leak_notes
from regsearch.data.names import counted, listed
from regsearch.data.schema import Schema
from regsearch.data.sources import Roles
from regsearch.data.unlike import Seen, SeenNumbers
from regsearch.data.words import needs_folding, read_words
from regsearch.errors import InputError
from regsearch.spec.study import DataSpec

_MOST_NAMES = 50
_IDENTIFIER = "nearly every row has its own value"
_WAYS_BACK = {
    "it numbers the rows": " data.numeric keeps a column.",
    _IDENTIFIER: " data.categorical or data.numeric keeps a column, and data.text reads sentences.",
}


@dataclass(frozen=True)
class Features:
    x: Any
    schema: Schema
    readings: list[ColumnReading]
    notes: list[str]


def fit_features(
    examples: Examples, rows: np.ndarray, schema: Schema, roles: Roles, spec: DataSpec
) -> Features:
    """`schema` so far describes the file and the target. Only `rows` inform what is added."""
    left_out = dict(examples.left_out)
    readings: list[ColumnReading] = []
    notes: list[str] = []
    if examples.images is not None:
        shape, as_bytes = image_shape(examples.images), examples.images.dtype == np.uint8
        x = as_images(examples.images, shape, as_bytes)
        pixels = SeenNumbers.of(brightest(x)[rows]).model_copy(update={"rises": False})
        schema = schema.model_copy(
            update={"image_shape": shape, "image_bytes": bool(as_bytes), "seen_pixels": pixels}
        )
        readings.append(
            ColumnReading("x", "images", f"channels, height, width: {shape}; {x.dtype}")
        )
    elif examples.text is not None:
        folded = needs_folding(examples.text.iloc[rows])
        bags = read_words(examples.text, folded=folded)
        vocabulary = bags.most_frequent(rows, spec.vocabulary)
        if not vocabulary:
            raise InputError(f"data.text: column {roles.text!r} has no words.")
        x = bags.flags(vocabulary)
        words = Seen(empty=(np.diff(x.indptr)[rows] == 0).mean())
        schema = schema.model_copy(
            update={
                "text": roles.text,
                "vocabulary": vocabulary,
                "folded_words": folded,
                "seen_words": words,
            }
        )
        detail = f"a flag for each of the {counted(len(vocabulary), 'most frequent word')}"
        readings.append(ColumnReading(str(roles.text), "text", detail))
    else:
        encoders = []
        for name, column in examples.columns.items():
            if name not in roles.categorical | roles.numeric and is_identifier(name, column, rows):
                left_out[name] = _IDENTIFIER
                continue
            fitted = fit(name, column, rows, spec.max_categories, is_time=name == roles.time)
            notes += fitted.notes
            if fitted.encoder is None:
                left_out[name] = f"{fitted.detail} in the training rows"
            else:
                encoders.append(fitted.encoder)
                readings.append(ColumnReading(name, fitted.encoder.kind, fitted.detail))
        if not encoders:
            raise InputError(" ".join(["No column is left to learn from.", *_why(left_out)]))
        schema = schema.model_copy(update={"encoders": tuple(encoders)})
        used = {encoder.name: examples.columns[encoder.name] for encoder in encoders}
        values = (c.values if isinstance(c, Quantities) else c for c in used.values())
        x = schema.assemble(values, len(examples))
        notes += leak_notes(used, examples.target.values, rows)
        notes += _encoding_notes(schema, used)
    readings += [ColumnReading(name, "left out", reason) for name, reason in left_out.items()]
    return Features(x, schema, readings, _why(left_out) + notes)


def _why(left_out: dict[str, str]) -> list[str]:
    names: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        names.setdefault(reason, []).append(name)
    return [
        f"Left out {listed(names[why], _MOST_NAMES)}: {why}.{_WAYS_BACK.get(why, '')}"
        for why in names
    ]


def _encoding_notes(schema: Schema, columns: dict[str, Column]) -> list[str]:
    """Where features say less, or more, than the cells did."""
    units, filled, pooled = [], [], []
    for encoder in schema.encoders:
        column = columns[encoder.name]
        if isinstance(column, Quantities):
            units += [f"{encoder.name!r} in {column.unit}"] * bool(column.unit)
            filled += [encoder.name] * (not np.isfinite(column.values).all())
        elif isinstance(encoder, Category) and encoder.seen:
            labels = set(encoder.seen.labels)
            pooled += [encoder.name] * (len(labels - set(encoder.levels)) > 1)
    return [
        *[f"Read as numbers: {', '.join(units)}."] * bool(units),
        *[f"Missing values are filled in for {listed(filled, _MOST_NAMES)}."] * bool(filled),
        *[f"Rare labels are pooled in {listed(pooled, _MOST_NAMES)}."] * bool(pooled),
    ]
