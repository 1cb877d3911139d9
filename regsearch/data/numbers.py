"""Numbers as people write them: either decimal mark, thousands, currencies and percentages."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from regsearch.data.units import split_amounts, unit_key
from regsearch.data.values import Spelling, as_text

Mark = Literal[".", ","]
OTHER_MARK: dict[Mark, Mark] = {".": ",", ",": "."}

_SPACES = " \xa0\u202f\u2009"
_CURRENCY = rf"[{_SPACES}]*(?:R\$|US\$|[$€£¥₹₩₽]|\b(?:USD|EUR|GBP|CHF)\b)[{_SPACES}]*"
# 1,234 or 1.234: a thousand and more, or a little over one.
_EITHER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
# Full-width, Arabic, Persian, Devanagari, Bengali and Thai digits.
_DIGITS = {ord(zero) + digit: str(digit) for zero in "０٠۰०০๐" for digit in range(10)}
_AS_ASCII = _DIGITS | str.maketrans("．，－＋％٫٬٪", ".,-+%.,%")
_FIRST_CELLS = 100


@dataclass(frozen=True)
class Numbers:
    """A column read with one decimal mark."""

    # NaN where a cell is missing or unreadable.
    values: np.ndarray
    unreadable: np.ndarray
    # The cells that the other mark would read as another number.
    ambiguous: np.ndarray
    # Whether some cell can be read with this mark only.
    proven: bool = False
    # Whether some cell has the other mark between its thousands.
    grouped: bool = False
    # Whether every cell is a bare number, or missing.
    plain: bool = True


def is_typed_number(cells: pd.Series) -> bool:
    kind = pd.api.types.infer_dtype(cells) if cells.dtype == object else cells.dtype.kind
    return kind in ("i", "u", "f", "integer", "floating", "mixed-integer-float", "decimal")


def read_numbers(cells: pd.Series, mark: Mark, spelling: Spelling, unit: str = "") -> Numbers:
    none = np.zeros(len(cells), bool)
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    if is_typed_number(cells):
        numbers = Numbers(cells.to_numpy(np.float64, na_value=np.nan), none, none)
    else:
        text = _without_unit(as_text(cells), unit, spelling) if unit else as_text(cells)
        numbers = _plain(text, mark, spelling) or _written(text, mark, spelling)
    codes = [float(word) for word in spelling.missing if re.fullmatch(r"-?\d+(\.\d+)?", word)]
    if codes:
        return replace(
            numbers, values=np.where(np.isin(numbers.values, codes), np.nan, numbers.values)
        )
    return numbers


def _without_unit(text: pd.Series, unit: str, spelling: Spelling) -> pd.Series:
    if spelling.format > 1:
        amounts, key = split_amounts(text), unit_key(unit)
        if key == "%":
            percent = amounts.numbers.str.replace(r"^(.*\d)", r"\1%", regex=True)
            return text.mask(amounts.keys == key, percent)
        text = text.mask(amounts.keys == key, amounts.numbers)
    # What is left of `n/a kg` is missing.
    return text.str.removesuffix(unit).str.strip()


def _plain(text: pd.Series, mark: Mark, spelling: Spelling) -> Numbers | None:
    """The fast way, for a column of bare numbers and missing values."""
    cells = pa.array(text)
    if mark == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    missing = spelling.is_missing(text)
    cells = pc.if_else(missing, None, cells) if missing.any() else cells
    try:
        # Failing is slow, so a few cells go first.
        pc.cast(cells[:_FIRST_CELLS], pa.float64())
        values = pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    none = np.zeros(len(text), bool)
    marked = np.asarray(pc.match_substring(cells, ".").fill_null(False))
    # The first few nearly always prove the mark, which saves a pattern match on the rest.
    for rows in (np.flatnonzero(marked)[:_FIRST_CELLS], np.flatnonzero(marked)):
        if len(rows) and not text.iloc[rows].str.fullmatch(_EITHER).all():
            return Numbers(values, none, none, proven=True)
    return Numbers(values, none, marked)


def _written(cells: pd.Series, mark: Mark, spelling: Spelling) -> Numbers:
    codes, distinct = pd.factorize(cells)
    text = pd.Series(distinct, dtype="str")
    missing = spelling.is_missing(text)
    if text.str.contains(f"[{''.join(map(chr, _DIGITS))}]").any():
        text = text.str.translate(_AS_ASCII)
    text = (
        text.str.replace(r'^="(.*)"$|^\'(.*)$', r"\1\2", regex=True)
        .str.replace(_CURRENCY, "", regex=True)
        .str.replace("[−–]", "-", regex=True)
        .str.replace(r"^\(([\d.,].*)\)$|^([\d.,]+)-$", r"-\1\2", regex=True)
        .str.replace("∞", "inf")
    )
    missing = missing | (text == "-").to_numpy()
    percent = text.str.endswith("%").to_numpy()
    text = text.str.removesuffix("%").str.strip()

    readable = text.str.fullmatch(_grammar(mark)).to_numpy() & ~missing
    plain = text[readable].str.replace(f"[{OTHER_MARK[mark]}{_SPACES}'’]", "", regex=True)
    values = np.full(len(text), np.nan)
    digits = pa.array(plain.str.replace(",", ".").str.removeprefix("+"))
    values[readable] = pc.cast(digits, pa.float64()).to_numpy(zero_copy_only=False)
    values[percent] /= 100
    ambiguous = text.str.fullmatch(_EITHER).to_numpy()
    marked = text.str.contains("[.,]").to_numpy()
    return Numbers(
        values[codes],
        unreadable=(~readable & ~missing)[codes],
        ambiguous=ambiguous[codes],
        proven=bool((readable & marked & ~ambiguous).any()),
        grouped=bool(text[readable].str.contains(OTHER_MARK[mark], regex=False).any()),
        plain=False,
    )


def _grammar(mark: Mark) -> str:
    point, group = re.escape(mark), f"[{OTHER_MARK[mark]}{_SPACES}'’]"
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"
    if mark == ".":
        # India's groups of two: 12,34,567.
        whole += r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
    number = rf"(?:(?:{whole})(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][+-]?[0-9]+)?"
    return rf"[+-]?(?:{number}|(?i:inf|infinity))"
