"""Dates and times of day. A date is read as days since 1970, a time as a share of a day."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from regsearch.data.values import Spelling, as_text

_TIME = r"(?:(?:T|,? +)\d{1,2}[:.]\d.*)?"
_YEAR_FIRST = r"\d{4}(?:-\d{2}|[-/.]\d{1,2}[-/.]\d{1,2}" + _TIME + ")"
_YEAR_LAST = r"(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4}|\d{2})(" + _TIME + ")"
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_DAY_AND_MONTH = rf"(?:{_DAY}[- /]?{_MONTH}|{_MONTH}[- /]{_DAY})"
_NAMED = (
    rf"(?i:(?:[a-z]{{3,9}},? )?"
    rf"(?:{_DAY_AND_MONTH},?[- /](?:\d{{4}}|\d{{2}})"
    rf"|\d\d{_MONTH}\d{{4}}|{_MONTH}[- /]\d{{4}}){_TIME})"
)
_CLOCK = r"^(\d{1,2})(?::|\.(?=\d\d\.))([0-5]\d)(?:[:.]([0-5]\d(?:\.\d+)?))? ?([AaPp][Mm])?$"


@dataclass(frozen=True)
class Dates:
    # NaN where a cell is missing or unreadable.
    values: np.ndarray
    unreadable: np.ndarray


def is_typed_date(cells: pd.Series) -> bool:
    return cells.dtype.kind == "M"


def read_dates(cells: pd.Series, dayfirst: bool | None, spelling: Spelling) -> Dates:
    """With `dayfirst` None, a cell such as 03/04/2020 is unreadable."""
    if is_typed_date(cells):
        return Dates(_days(pd.to_datetime(cells, utc=True)), np.zeros(len(cells), bool))
    codes, distinct = pd.factorize(as_text(cells))
    text = pd.Series(distinct, dtype="str")
    missing = spelling.is_missing(text)
    text = text.str.replace(r"^(\d{4})年(\d{1,2})月(\d{1,2})日", r"\1-\2-\3", regex=True)
    values = np.full(len(text), np.nan)
    clear = text.str.fullmatch(f"(?:{_YEAR_FIRST}|{_NAMED})").to_numpy()
    values[clear] = _parse(text[clear])
    year_last = text.str.fullmatch(_YEAR_LAST).to_numpy()
    if dayfirst is not None:
        values[year_last] = _parse_year_last(text[year_last], dayfirst)
    else:
        one, other = (_parse_year_last(text[year_last], order) for order in (True, False))
        values[year_last] = np.where(np.abs(one - other) > 0, np.nan, np.fmax(one, other))
    values[missing] = np.nan
    return Dates(values[codes], (np.isnan(values) & ~missing)[codes])


def read_clock(cells: pd.Series, spelling: Spelling) -> Dates:
    codes, distinct = pd.factorize(as_text(cells))
    text = pd.Series(distinct, dtype="str")
    parts = text.astype(object).str.extract(_CLOCK)
    hours, minutes, seconds = (parts[i].astype(float).to_numpy() for i in range(3))
    half = parts[3].fillna("").astype("str").str.lower().to_numpy()
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "pm"))
    values = (hours + minutes / 60 + np.nan_to_num(seconds) / 3600) / 24
    return Dates(values[codes], (np.isnan(values) & ~spelling.is_missing(text))[codes])


def _parse_year_last(text: pd.Series, dayfirst: bool) -> np.ndarray:
    order = r"\3-\2-\1\4" if dayfirst else r"\3-\1-\2\4"
    text = text.str.replace(f"^{_YEAR_LAST}$", order, regex=True)
    # Two-digit years follow POSIX: 69 to 99 are in the last century.
    text = text.str.replace(r"^(69|[7-9]\d)-", r"19\1-", regex=True)
    text = text.str.replace(r"^(\d\d)-", r"20\1-", regex=True)
    return _parse(text)


def _parse(text: pd.Series) -> np.ndarray:
    text = text.str.replace(r" (\d{1,2})\.(\d\d)\.(\d\d)$", r" \1:\2:\3", regex=True)
    days = _days(pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce"))
    # The lenient parser would swap a month above 12 with the day.
    rest = np.isnan(days) & ~text.str.match(r"\d{4}[-/.](?:1[3-9]|[2-9]\d)").to_numpy()
    if rest.any():
        with warnings.catch_warnings(action="ignore"):
            days[rest] = _days(
                pd.to_datetime(text[rest], format="mixed", utc=True, errors="coerce")
            )
    return days


def _days(moments: pd.Series) -> np.ndarray:
    naive = moments.dt.tz_localize(None).to_numpy("datetime64[us]")
    return (naive - np.datetime64(0, "us")) / np.timedelta64(1, "D")
