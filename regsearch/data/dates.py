"""Dates and times of day. A date is read as days since 1970, a time as a share of a day."""

import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from regsearch.data.values import Spelling, as_text

# Which comes first in a date such as 03/04/05.
Order = Literal["day", "month", "year"]
ORDERS: tuple[Order, ...] = ("day", "month", "year")

_TIME = r"(?:(?:T|,? +)\d{1,2}[:.]\d.*)?"
_YEAR_FIRST = r"\d{4}(?:-\d{2}|[-/.]\d{1,2}[-/.]\d{1,2}" + _TIME + ")"
_YEAR_LAST = r"(\d{1,2})[-/.] ?(\d{1,2})[-/.] ?(\d{4}|\d{2})(" + _TIME + ")"
_SHORT_YEAR = r"(\d\d)([-/.]) ?(\d{1,2})[-/.] ?(\d{1,2})(" + _TIME + ")"
MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_DAY_AND_MONTH = rf"(?:{_DAY}[- /]?{MONTH}|{MONTH}[- /]{_DAY})"
_NAMED = (
    rf"(?i:(?:[a-z]{{3,9}},? )?"
    rf"(?:{_DAY_AND_MONTH},?[- /](?:\d{{4}}|\d{{2}})"
    rf"|\d\d{MONTH}\d{{4}}|{MONTH}[- /]\d{{4}}){_TIME})"
)
_CLOCK = r"^(\d{1,2})(?::|\.(?=\d\d\.))([0-5]\d)(?:[:.]([0-5]\d(?:\.\d+)?))? ?([AaPp][Mm])?$"


@dataclass(frozen=True)
class Dates:
    # NaN where a cell is missing or unreadable.
    values: np.ndarray
    unreadable: np.ndarray


def is_typed_date(cells: pd.Series) -> bool:
    return cells.dtype.kind == "M"


def read_dates(cells: pd.Series, order: Order | None, spelling: Spelling) -> Dates:
    """With no `order`, a cell such as 03/04/2020 or 21-04-03 is unreadable."""
    if is_typed_date(cells):
        return Dates(_days(pd.to_datetime(cells, utc=True)), np.zeros(len(cells), bool))
    codes, distinct = pd.factorize(as_text(cells))
    text = pd.Series(distinct, dtype="str")
    missing = spelling.is_missing(text)
    text = text.str.replace(r"^(\d{4})年(\d{1,2})月(\d{1,2})日", r"\1-\2-\3", regex=True)
    values = np.full(len(text), np.nan)
    clear = text.str.fullmatch(f"(?:{_YEAR_FIRST}|{_NAMED})").to_numpy()
    values[clear] = _parse(text[clear])
    if order:
        values[~clear] = _parse_in_order(text[~clear], order)
    elif not clear.all():
        each = [_parse_in_order(text[~clear], order) for order in ORDERS]
        earliest, latest = np.fmin.reduce(each), np.fmax.reduce(each)
        values[~clear] = np.where(earliest == latest, earliest, np.nan)
    values[missing] = np.nan
    return Dates(values[codes], (np.isnan(values) & ~missing)[codes])


def possible_orders(cells: pd.Series, spelling: Spelling) -> dict[Order, Dates]:
    """The different readings that the column as a whole allows."""
    if is_typed_date(cells) or not as_text(cells).str.match(r"\d{1,2}[-/.] ?\d").any():
        return {"day": read_dates(cells, "day", spelling)}
    readings = {order: read_dates(cells, order, spelling) for order in ORDERS}
    fewest = min(dates.unreadable.sum() for dates in readings.values())
    possible: dict[Order, Dates] = {}
    for order, dates in readings.items():
        same = (np.array_equal(dates.values, d.values, equal_nan=True) for d in possible.values())
        if dates.unreadable.sum() == fewest and not any(same):
            possible[order] = dates
    if "year" in possible and len(possible) > 1:
        parts = _short_year_parts(cells)
        first, last = parts[0].nunique(), parts[3].nunique()
        # Every day of a month at one end shows that the year is at the other. With slashes and
        # dots the year is nearly always last, so less will do.
        if first > last and first >= (28 if (parts[1] == "-").any() else 8):
            del possible["year"]
        elif last >= 28 and last > first:
            return {"year": possible["year"]}
    return possible


def short_year_marks(cells: pd.Series) -> str:
    """The marks between the parts of dates such as 21-04-03, where a year may be at either end."""
    return "" if is_typed_date(cells) else "".join(sorted(set(_short_year_parts(cells)[1])))


def _short_year_parts(cells: pd.Series) -> pd.DataFrame:
    text = as_text(cells).drop_duplicates()
    return text[text.str.fullmatch(_SHORT_YEAR)].str.extract(_SHORT_YEAR)


def read_clock(cells: pd.Series, spelling: Spelling) -> Dates:
    codes, distinct = pd.factorize(as_text(cells))
    text = pd.Series(distinct, dtype="str")
    parts = text.astype(object).str.extract(_CLOCK)
    hours, minutes, seconds = (parts[i].astype(float).to_numpy() for i in range(3))
    half = parts[3].fillna("").astype("str").str.lower().to_numpy()
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "pm"))
    values = (hours + minutes / 60 + np.nan_to_num(seconds) / 3600) / 24
    return Dates(values[codes], (np.isnan(values) & ~spelling.is_missing(text))[codes])


def _parse_in_order(text: pd.Series, order: Order) -> np.ndarray:
    pattern, as_iso = {
        "day": (_YEAR_LAST, r"\3-\2-\1\4"),
        "month": (_YEAR_LAST, r"\3-\1-\2\4"),
        "year": (_SHORT_YEAR, r"\1-\3-\4\5"),
    }[order]
    days, fits = np.full(len(text), np.nan), text.str.fullmatch(pattern).to_numpy()
    text = text[fits].str.replace(f"^{pattern}$", as_iso, regex=True)
    # Two-digit years follow POSIX: 69 to 99 are in the last century.
    text = text.str.replace(r"^(69|[7-9]\d)-", r"19\1-", regex=True)
    text = text.str.replace(r"^(\d\d)-", r"20\1-", regex=True)
    days[fits] = _parse(text)
    return days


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


def as_moments(days: np.ndarray) -> np.ndarray:
    """As text such as 2024-12-31T18:30:00."""
    return np.datetime_as_string((days * 86400).round().astype("datetime64[s]"))


def _days(moments: pd.Series) -> np.ndarray:
    naive = moments.dt.tz_localize(None).to_numpy("datetime64[us]")
    return (naive - np.datetime64(0, "us")) / np.timedelta64(1, "D")
