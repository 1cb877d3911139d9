"""Opening a table of any format."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa

from regsearch.data.delimited import ENCODINGS, read_delimited
from regsearch.data.layout import (
    HEAD_ROWS,
    Expected,
    Layout,
    Row,
    Table,
    cut_out,
    find_header,
    names_found,
)
from regsearch.data.limits import check_file, check_table
from regsearch.data.names import distinct_names, listed, loose
from regsearch.data.values import MISSING_NUMBERS
from regsearch.errors import InputError

PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_OTHER_FORMATS = (".json", ".jsonl", ".zip", ".pkl", ".pickle", ".npy", ".npz", ".h5", ".feather")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever is wrong with a file into a message that starts with its name."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(path.name):
            raise
        raise InputError(f"{path.name}: {error}") from None
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path} could not be read: {error}") from None


def read_table(
    path: Path, layout: Layout, expected: Expected, *, encodings: Sequence[str] = ENCODINGS
) -> Table:
    suffix = path.suffix.lower()
    with reading(path):
        if suffix in _OTHER_FORMATS:
            raise InputError("A table must be csv, tsv or txt (also as .gz), parquet or xlsx.")
        if suffix in PARQUET:
            table = _read_parquet(path)
        elif suffix in WORKBOOKS:
            table = _read_workbook(path, layout, expected)
        else:
            table = read_delimited(path, layout, expected, encodings)
    return table


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame from elsewhere, with names and row numbers like those of a file."""
    rows = pd.RangeIndex(1, len(frame) + 1, name="row")
    return frame.set_axis(distinct_names(frame.columns), axis="columns").set_axis(rows)


def _read_parquet(path: Path) -> Table:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            about = file.metadata
            check_table(about.num_rows, 2 * about.num_columns, "Use fewer rows or columns.")
            groups = map(about.row_group, range(about.num_row_groups))
            check_file(path, sum(group.total_byte_size for group in groups))
            cells = file.read()
    except pa.ArrowException as error:
        raise InputError(f"It is not a readable parquet file: {error}") from None
    cells = cells.select([i for i, name in enumerate(cells.column_names) if "__index_" not in name])
    # Floats would round the long integers of a column that has missing values.
    frame = cells.to_pandas(ignore_metadata=True, types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    return Table(numbered(frame), Layout())


def _read_workbook(path: Path, layout: Layout, expected: Expected) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    path.stat()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_file(path, sum(member.file_size for member in archive.infolist()))
    try:
        # It warns of a change to how it lists merged cells, which are not used here.
        quiet = warnings.catch_warnings(action="ignore", category=DeprecationWarning)
        with quiet, CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                for name in _candidate_sheets(book.sheet_names, layout.sheet)
            }
    except CalamineError as error:
        raise InputError(f"It is not a readable workbook: {error}") from None

    heads = {name: _text(rows[: HEAD_ROWS + (layout.header or 0)]) for name, rows in sheets.items()}
    fitness = {
        name: (
            max((names_found(cells, expected.columns) for _, cells in head), default=-1),
            len(sheets[name]),
        )
        for name, head in heads.items()
    }
    sheet = max(sheets, key=fitness.__getitem__)
    header = find_header(heads[sheet], expected.columns, layout.header)
    rows = sheets[sheet][header[0] :]
    index = pd.RangeIndex(header[0] + 1, header[0] + 1 + len(rows), name="row")
    columns = range(len(header[1]))
    body = pd.DataFrame([cells for _, cells in _text(rows)], index, columns, dtype="str")
    table = cut_out(body, heads[sheet], header, layout, expected)

    # Cells that were stored as numbers stay numbers: their decimal mark is not in doubt.
    frame = table.frame.copy()
    stored = pd.DataFrame(rows, index, distinct_names(header[1]), dtype=object).loc[frame.index]
    for name in frame.columns:
        is_number = stored[name].map(lambda cell: type(cell) in (int, float)).astype(bool)
        if is_number.any() and frame[name][~is_number].str.lower().isin(MISSING_NUMBERS).all():
            frame[name] = stored[name].where(is_number).astype(float).convert_dtypes()
    others = [name for name in sheets if name != sheet and sheets[name]]
    advice = expected.advice(" (data.sheet names another)")
    note = f"Read sheet {sheet!r}, not {listed(others)}{advice}."

    return Table(frame, layout, (note, *table.notes) if others else table.notes)


def _candidate_sheets(names: list[str], sheet: str | None) -> list[str]:
    if sheet is None:
        return names
    named = [name for name in names if loose(name) == loose(sheet)]
    if named or (sheet.isdecimal() and 1 <= int(sheet) <= len(names)):
        return named[:1] or [names[int(sheet) - 1]]
    raise InputError(f"data.sheet: there is no sheet {sheet!r}. The sheets are {listed(names)}.")


def _text(rows: Sequence[Sequence[object]]) -> list[Row]:
    def text(cell: object) -> str:
        # A spreadsheet keeps 15 digits.
        return f"{cell:.15g}" if isinstance(cell, float) else str(cell)

    return [(number, [text(cell) for cell in row]) for number, row in enumerate(rows, 1)]
