"""Delimited text, cut into cells that are still text."""

import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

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
from regsearch.data.limits import check_file
from regsearch.data.names import counted, listed
from regsearch.errors import InputError
from regsearch.spec.encodings import WESTERN, fitting_encodings

SEPARATORS = (",", ";", "\t", "|", " ")
ENCODINGS = (*WESTERN, "cp1251", "cp1253", "cp1255", "cp1256", "gb18030", "big5", "cp932", "cp949")
# How zip (and so xlsx), xls, gzip and parquet files start.
_BINARY_FILES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1\x15")
_BATCH_ROWS = 20_000


def read_delimited(
    path: Path, layout: Layout, expected: Expected, encodings: Sequence[str]
) -> Table:
    key = "--encoding" if expected.every_row else "data.encoding"
    text, encoding = _decode(path, layout.encoding, encodings, key)
    # The default of 128 KB would refuse a long document in a text column.
    csv.field_size_limit(2**31 - 1)
    heads = {
        separator: list(islice(_rows(text, separator), HEAD_ROWS + (layout.header or 0)))
        for separator in ([layout.separator] if layout.separator else SEPARATORS)
    }
    separator = max(heads, key=lambda candidate: _fitness(heads[candidate], expected.columns))
    head = heads[separator]
    header = find_header(head, expected.columns, layout.header)
    below = [cells for line, cells in head if line > header[0]]
    # R writes row names with no header cell above them. A bare decimal comma would look the same.
    longer = all(len(cells) == len(header[1]) + 1 and cells[-1] for cells in below)
    named = 1 < len({cells[0] for cells in below}) == len(below)
    if longer and named and (separator != "," or text.startswith(b'"')):
        header = header[0], ["", *header[1]]
    start = next((line for line, _ in head if line > header[0]), header[0] + 1)
    start = header[0] + 1 if len(header[1]) == 1 else start

    notes: list[str] = []
    body = _regular_body(text, separator, start, len(header[1]))
    if body is None:
        body, notes = _irregular_body(text, separator, header, layout.skip_lines, expected)
    if not layout.encoding and not encoding.startswith("utf"):
        notes.append(f"Decoded as {encoding}. If letters look wrong, set {key}.")
    found = layout.model_copy(update={"encoding": encoding, "separator": separator})
    table = cut_out(body, head, header, found, expected)
    return replace(table, notes=(*table.notes, *notes))


def _decode(path: Path, encoding: str | None, likely: Sequence[str], key: str) -> tuple[bytes, str]:
    """The file as UTF-8, and the encoding that it had."""
    check_file(path, path.stat().st_size)
    pieces, size = [], 0
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        while piece := file.read(1 << 24):
            pieces.append(piece)
            check_file(path, size := size + len(piece))
    raw = b"".join(pieces)
    pieces.clear()
    if raw.startswith(_BINARY_FILES):
        raise InputError("It is not text. Give it its real suffix, such as .xlsx, .parquet or .gz.")
    if encoding is None:
        if likely == ENCODINGS and (raw.isascii() or not re.search(rb"[\x80-\xff]{3}", raw)):
            # With no word in another script, the one °C in a header would be taken for Chinese.
            likely = WESTERN
        # Tables are full of punctuation, which the default threshold takes for a wrong decoding.
        fitting = fitting_encodings(raw, likely, mess=10)
        # Other bytes are hardly ever valid UTF-8 by chance, however odd the text looks.
        encoding = "utf_8" if "utf_8" in fitting or not fitting else fitting[0]
    try:
        text = raw.decode(encoding).lstrip("\ufeff").rstrip("\x1a")
    except (LookupError, UnicodeError) as error:
        raise InputError(f"It cannot be read as text ({error}). Set {key}.") from None
    return text.replace("\0", "").encode(), encoding


def _rows(
    text: bytes, separator: str, *, strict: bool = False, blank: bool = False
) -> Iterator[Row]:
    """Each row with the line that it starts on. A blank line is none, unless `blank`."""
    lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="")
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if cells or blank:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"Line {line} opens a quote that is not closed where its cell ends. Close it, and "
            'write a quote inside a quoted cell as "".'
        ) from None


def _fitness(head: Sequence[Row], wanted: Sequence[str]) -> tuple[int, bool, float]:
    """How well a separator cut these rows."""
    if not head:
        return 0, False, 0
    found, width = max((names_found(cells, wanted), len(cells)) for _, cells in head)
    widths = Counter(len(cells) for _, cells in head)
    width = width if found else widths.most_common(1)[0][0]
    share = widths[width] / len(head)
    return found, width > 1 and share > 0.5, round(share, 1)


def _regular_body(text: bytes, separator: str, start: int, width: int) -> pd.DataFrame | None:
    """The fast way, for a file with one full row on each line from `start` on."""
    if separator == " " or not separator.isascii() or f'{separator} "'.encode() in text:
        return None
    names = [str(position) for position in range(width)]
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=start - 1, block_size=1 << 24),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=b'"' in text),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    tail = text[-4096:]
    last_line = text.count(b"\n", 0, len(text) - len(tail) + len(tail.rstrip(b"\r\n"))) + 1
    if start + cells.num_rows - 1 != last_line:
        return None
    return cells.to_pandas().set_axis(pd.RangeIndex(start, last_line + 1, name="line"))


def _irregular_body(
    text: bytes, separator: str, header: Row, skip_lines: Sequence[int], expected: Expected
) -> tuple[pd.DataFrame, list[str]]:
    """The slow way, for blank lines, line breaks in cells and rows of other lengths."""
    width = len(header[1])
    lines, short = [], []
    columns: list[list[pa.Array]] = [[] for _ in range(width)]
    # In a file of one column, a blank line is how a missing value is written.
    blank = expected.every_row and width == 1
    every = _rows(text.rstrip(b"\r\n") if blank else text, separator, blank=blank)
    # Elsewhere a row has separators, so a line of spaces is none.
    every = (r for r in every if width == 1 or len(r[1]) > 1 or r[1][0].strip())
    rows = (r for r in every if r[0] > header[0] and r[0] not in skip_lines)
    line_breaks = False
    while batch := list(islice(rows, _BATCH_ROWS)):
        for line, cells in batch:
            if len(cells) > width and "".join(cells[width:]).strip(" \t,;"):
                raise _too_many_cells((line, cells), header, expected)
            if 1 < len(cells) < width and "".join(cells).strip():
                short.append(line)
            line_breaks = line_breaks or "\n" in "".join(cells)
            cells[:] = cells[:width] + [""] * (width - len(cells))
            lines.append(line)
        transposed = zip(*(cells for _, cells in batch), strict=True)
        for column, values in zip(columns, transposed, strict=True):
            column.append(pa.array(values, pa.large_string()))
    if line_breaks:
        # A stray quote swallows the rows after it without changing the number of cells.
        for _ in _rows(text, separator, strict=True):
            pass
    arrays = {str(i): pa.chunked_array(parts, pa.large_string()) for i, parts in enumerate(columns)}
    body = pa.table(arrays).to_pandas().set_axis(pd.Index(lines, name="line", dtype="int64"))
    if not short or not "".join(header[1][-1:]).strip():
        return body, []
    return body, [
        f"{counted(len(short), 'row')} had fewer cells than the header (line {listed(short)}); the "
        f"last ones were taken as missing.{expected.advice(' data.skip_lines leaves a line out.')}"
    ]


def _too_many_cells(row: Row, header: Row, expected: Expected) -> InputError:
    advice = expected.advice(", or set data.separator, data.header or data.skip_lines")
    return InputError(
        f"Line {row[0]} has {len(row[1])} cells, but the header on line {header[0]} has "
        f"{len(header[1])}. Put quotes around a value that holds the separator{advice}."
    )
