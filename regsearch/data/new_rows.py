"""Reading rows to predict, and writing the predictions."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from regsearch.data.arrays import pick, read_arrays
from regsearch.data.delimited import ENCODINGS, SEPARATORS
from regsearch.data.encoders import Category
from regsearch.data.layout import Expected, Layout, Table
from regsearch.data.names import loose
from regsearch.data.schema import Schema
from regsearch.data.tables import PARQUET, WORKBOOKS, read_table, reading
from regsearch.data.totals import find_totals
from regsearch.errors import InputError
from regsearch.files import is_standard_output, write_output

# Longer files come from programs, which add no totals.
_SPREADSHEET_ROWS = 100_000
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA = r"^(?:[\t\r]|\s*[=+\-@＝＋－＠])"
_SIGNED_NUMBER = r"^ *[+-](?:\d[\d.,]*|[.,]\d+)(?:[eE][+-]?\d+)?%? *$"


def read_new_rows(
    path: Path, schema: Schema, *, encoding: str | None = None, say: Callable[[str], object] = str
) -> pd.DataFrame | np.ndarray:
    """Rows for `Schema.encode`, with cells as they were written and indexed by line number.

    `say` is told of each line that is not a row, of totals, and of a guessed encoding.
    """
    if path.suffix.lower() in (".npz", ".npy"):
        arrays = read_arrays(path)
        with reading(path):
            return pick(arrays, "x", "x_test", "x_train", *(arrays if len(arrays) == 1 else ()))
    if schema.kind == "images":
        raise InputError(f"{path.name}: the model takes images, from an .npz or .npy file.")
    table = read_table_like(path, schema, every_row=True, encoding=encoding)
    for note in table.notes:
        say(note)
    if len(table.frame) <= _SPREADSHEET_ROWS:
        for total in find_totals(table.frame, schema.target, schema.spelling):
            say(f"Predicted like any other row, {total}.")
    return table.frame


def read_table_like(
    path: Path, schema: Schema, *, every_row: bool, encoding: str | None = None
) -> Table:
    """Another file with the columns of the training file. Its separator and titles may differ."""
    trained = schema.layout
    custom = trained.separator if trained.separator not in SEPARATORS else None
    layout = Layout(header=0 if trained.header == 0 else None, separator=custom, encoding=encoding)
    # A row or two is too little to tell one legacy encoding from another.
    legacy = trained.encoding and not trained.encoding.startswith("utf")
    encodings = ["utf_8", "utf_16", str(trained.encoding)] if legacy else ENCODINGS
    categories = [encoder for encoder in schema.encoders if isinstance(encoder, Category)]
    known = (e.seen.labels if e.seen else e.levels for e in categories)
    labels = frozenset(map(loose, chain(schema.spelling.missing, *known)))
    expected = Expected(schema.columns, labels, every_row)
    table = read_table(path, layout, expected, encodings=encodings)
    if trained.header == 0 and table.frame.shape[1] == len(schema.array_columns):
        # With no target among them, the columns after it have moved up by one.
        table = replace(table, frame=table.frame.set_axis(schema.array_columns, axis="columns"))
    with reading(path):
        schema.find_columns(table.frame)
    return table


def write_predictions(frame: pd.DataFrame, path: Path) -> None:
    """Parquet if the suffix says so, and otherwise csv (or tsv), also gzipped."""
    suffixes = [suffix.lower() for suffix in path.suffixes[-2:]] or [""]
    if suffixes[-1] in WORKBOOKS:
        raise InputError(f"{path.name}: predictions are written as csv, tsv or parquet.")
    if suffixes[-1] in PARQUET:
        contents = frame.to_parquet(index=False)
    else:
        text = _delimited(frame, "\t" if ".tsv" in suffixes else ",")
        # Without the mark, Excel reads UTF-8 as a legacy encoding. The next program in a pipe would
        # take it for part of the first name.
        piped = is_standard_output(path) or path.is_fifo()
        contents = text.encode("utf-8" if text.isascii() or piped else "utf-8-sig")
        if suffixes[-1] == ".gz":
            contents = pa.compress(contents, "gzip", asbytes=True)
    try:
        write_output(path, contents)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path} could not be written: {error.strerror}.") from None


def _delimited(frame: pd.DataFrame, separator: str) -> str:
    """Column by column: pandas' writer is ten times slower, and Arrow's quotes every string."""
    header = _cells(pd.Series([str(name) for name in frame.columns]), separator).to_pylist()
    columns = [_cells(frame.iloc[:, position], separator) for position in range(frame.shape[1])]
    lines = pc.binary_join_element_wise(*columns, pa.scalar(separator, pa.large_string()))
    return "\n".join([separator.join(header), *(line or '""' for line in lines.to_pylist()), ""])


def _cells(column: pd.Series, separator: str) -> pa.Array:
    if column.dtype.kind in "iuf":
        return pa.array(column).cast(pa.large_string()).fill_null("")
    text = column.astype("str").fillna("")
    formula = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
    if formula.any():
        text = text.mask(formula, "'" + text)
    # Semicolons too: a spreadsheet that splits on them would start a new cell there.
    special = text.str.contains(f'[{separator};"\r\n\t]')
    if special.any():
        text = text.mask(special, '"' + text.str.replace('"', '""') + '"')
    return pa.array(text, pa.large_string())
