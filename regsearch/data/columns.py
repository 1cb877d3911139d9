"""Deciding what each column of a file holds: numbers, dates, times of day or labels."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from regsearch.data.column_units import FEW_NUMBERS, MISTAKES, find_unit, refuse_amounts
from regsearch.data.dates import (
    ORDERS,
    Dates,
    Order,
    is_typed_date,
    possible_orders,
    read_clock,
    read_dates,
    short_year_marks,
)
from regsearch.data.names import is_id_name
from regsearch.data.numbers import Mark, Numbers, read_numbers
from regsearch.data.values import Labels, Spelling, as_text, first_cell, read_labels
from regsearch.errors import InputError
from regsearch.spec.study import DataSpec

_SAMPLE = 1000


@dataclass(frozen=True)
class Quantities:
    """A column of numbers, dates or times, with NaN for missing, and how it was written."""

    kind: Literal["number", "date", "time of day"]
    values: np.ndarray
    decimal: Mark = "."
    grouped: bool = False
    unit: str = ""
    lenient: bool = False
    order: Order | None = None
    short_years: str = ""


Column = Quantities | Labels


def spelling_of(spec: DataSpec) -> Spelling:
    return Spelling(missing=tuple(map(str, spec.missing)), match_case=spec.match_case)


@dataclass
class _Evidence:
    """What the clear columns of a file show about those that could be read two ways."""

    marks: set[Mark] = field(default_factory=set)
    # Each order, with the marks of any two-digit years that showed it.
    orders: set[tuple[Order, str]] = field(default_factory=set)


def read_columns(
    frame: pd.DataFrame,
    spec: DataSpec,
    *,
    labels: set[str],
    numbers: set[str],
    separator: str | None,
) -> tuple[dict[str, Column], list[str]]:
    """Each column and any notes. `labels` and `numbers` are those whose type the user gave."""
    reader = _Reader(spec, separator)
    columns: dict[str, Column | None] = {}
    for name in frame.columns:
        if name in labels:
            columns[name] = read_labels(frame[name], reader.spelling)
        else:
            columns[name] = reader.read(frame[name], forced=name in numbers, last_try=False)
    settled = {}
    for name, column in columns.items():
        column = column or reader.read(frame[name], forced=name in numbers, last_try=True)
        assert column is not None
        settled[name] = column
    return settled, list(dict.fromkeys(reader.notes))


class _Reader:
    def __init__(self, spec: DataSpec, separator: str | None) -> None:
        self.spec, self.separator = spec, separator
        self.spelling = spelling_of(spec)
        self.evidence = _Evidence()
        self.notes: list[str] = []

    def read(self, cells: pd.Series, *, forced: bool, last_try: bool) -> Column | None:
        """None, before the last try, for a column that needs the evidence of the others."""
        if is_typed_date(cells):
            return Quantities("date", read_dates(cells, None, self.spelling).values)
        mark, numbers = self._numbers(cells, "")
        has_digits = not numbers.plain and as_text(cells).str.contains(r"\d").any()
        unit = find_unit(cells, self.spelling, forced=forced) if has_digits else ""
        if unit:
            mark, numbers = self._numbers(cells, unit)
        if not numbers.unreadable.any() or forced:
            column = self._settle_mark(cells, mark, numbers, unit, last_try)
            return column and replace(column, lenient=forced)
        self._refuse_broken_numbers(cells, numbers)
        if self._looks_like_dates(cells):
            return self._dates(cells, last_try)
        sample = read_clock(cells.iloc[:_SAMPLE], self.spelling)
        if _mostly_readable(sample):
            clock = read_clock(cells, self.spelling)
            _refuse_mistakes(cells, clock, "times of day")
            return Quantities("time of day", clock.values)
        if has_digits:
            refuse_amounts(cells, self.spelling)
        return read_labels(cells, self.spelling)

    def _numbers(self, cells: pd.Series, unit: str) -> tuple[Mark, Numbers]:
        mark = self.spec.decimal or "."
        numbers = read_numbers(cells, mark, self.spelling, unit)
        if self.spec.decimal is None and numbers.unreadable.any():
            comma = read_numbers(cells, ",", self.spelling, unit)
            if comma.unreadable.sum() < numbers.unreadable.sum():
                return ",", comma
        return mark, numbers

    def _settle_mark(
        self, cells: pd.Series, mark: Mark, numbers: Numbers, unit: str, last_try: bool
    ) -> Quantities | None:
        if numbers.unreadable.any():
            self.notes.append(
                f"{first_cell(cells, numbers.unreadable)}: not a number, so taken as missing."
            )
        if numbers.proven:
            self.evidence.marks.add(mark)
        elif self.spec.decimal is None and numbers.ambiguous.any():
            if not last_try:
                return None
            mark = self._mark_by_evidence(cells, numbers)
            numbers = read_numbers(cells, mark, self.spelling, unit)
        could_be_codes = cells.dtype == "str" and not numbers.proven
        if could_be_codes and as_text(cells.iloc[:_SAMPLE]).str.fullmatch(r"0\d{3,}").any():
            self.notes.append(
                f"Column {cells.name!r} has leading zeros and was read as numbers. If they are "
                "codes, list it under data.categorical."
            )
        return Quantities("number", numbers.values, mark, numbers.grouped, unit)

    def _mark_by_evidence(self, cells: pd.Series, numbers: Numbers) -> Mark:
        where = first_cell(cells, numbers.ambiguous)
        if len(self.evidence.marks) == 1:
            (mark,) = self.evidence.marks
            reason = "as in the other columns"
        elif not self.evidence.marks and self.separator != ";" and not numbers.grouped:
            return "."
        elif not self.evidence.marks and self.separator == ",":
            mark, reason = ".", "as is usual in comma-separated files"
        else:
            raise InputError(
                f"{where}, where the mark could stand before decimals or between thousands. "
                "Set data.decimal to '.' or ','."
            )
        if mark == "," or numbers.grouped:
            self.notes.append(
                f"{where}: read with {mark!r} as the decimal mark, {reason} (data.decimal sets it)."
            )
        return mark

    def _refuse_broken_numbers(self, cells: pd.Series, numbers: Numbers) -> None:
        """Numbers with a few words among them must never train as categories."""
        readable = ~np.isnan(numbers.values)
        if not readable.any() or is_id_name(cells.name):
            return
        words = as_text(cells[numbers.unreadable])
        share = len(words) / (len(words) + readable.sum())
        many = len(np.unique(numbers.values[readable])) > FEW_NUMBERS
        if share <= 0.5 and (np.modf(numbers.values[readable])[0] != 0).any():
            broken = many or share <= 2 * MISTAKES or words.str.fullmatch(r"[\d.,+-]+").all()
        elif many:
            broken = share <= MISTAKES or words.nunique() <= 3
        else:
            broken = len(words) == 1 and share <= MISTAKES
        if broken:
            raise _mistake(cells, numbers.unreadable, "numbers")
        if many or share < 0.5:
            self.notes.append(
                f"{first_cell(cells, numbers.unreadable)}, so it was read as labels, though "
                f"{1 - share:.0%} of it is numbers. data.numeric reads it as numbers."
            )

    def _looks_like_dates(self, cells: pd.Series) -> bool:
        sample = cells.iloc[:: max(1, len(cells) // _SAMPLE)]
        if not as_text(sample).str.contains(r"\d\d").any():
            return False
        return any(_mostly_readable(read_dates(sample, order, self.spelling)) for order in ORDERS)

    def _dates(self, cells: pd.Series, last_try: bool) -> Quantities | None:
        order: Order | None
        if self.spec.yearfirst or self.spec.dayfirst is not None:
            order = "day" if self.spec.dayfirst else "month"
            order = "year" if self.spec.yearfirst and short_year_marks(cells) else order
            dates = read_dates(cells, order, self.spelling)
        else:
            possible = possible_orders(cells, self.spelling)
            if len(possible) > 1 and not last_try:
                return None
            order = self._order_by_evidence(cells, possible) if len(possible) > 1 else min(possible)
            dates = possible[order]
            unclear = read_dates(cells, None, self.spelling).unreadable & ~dates.unreadable
            if unclear.any() and (len(possible) > 1 or short_year_marks(cells)):
                self.notes.append(
                    f"{first_cell(cells, unclear)}: read with the {order} first "
                    "(data.dayfirst or data.yearfirst sets it)."
                )
            if len(possible) == 1 and _shows_order(cells, dates, order, self.spelling):
                self.evidence.orders.add((order, short_year_marks(cells)))
            elif len(possible) == 1:
                order = None
        _refuse_mistakes(cells, dates, "dates")
        return Quantities("date", dates.values, order=order, short_years=short_year_marks(cells))

    def _order_by_evidence(self, cells: pd.Series, possible: dict[Order, Dates]) -> Order:
        one, *others = (dates.values for dates in possible.values())
        differ = (np.abs(np.array(others) - one) > 0).any(axis=0)
        alike = short_year_marks(cells) if "year" in possible else None
        shown = {order for order, marks in self.evidence.orders if alike in (None, marks)}
        if len(shown) == 1 and shown <= possible.keys():
            return shown.pop()
        if "year" in possible:
            raise InputError(
                f"{first_cell(cells, differ)}, and no date shows which part is the year. Set "
                "data.yearfirst to true or, if the year is last, data.dayfirst to true or false."
            )
        # No country writes the month first with dots.
        if as_text(cells[differ]).str.match(r"\d+\.").all():
            return "day"
        raise InputError(
            f"{first_cell(cells, differ)}, and no date shows whether the day or the month comes "
            "first. Set data.dayfirst to true or false."
        )


def _shows_order(cells: pd.Series, dates: Dates, order: Order, spelling: Spelling) -> bool:
    other = read_dates(cells, "month" if order == "day" else "day", spelling)
    return not np.array_equal(dates.values, other.values, equal_nan=True)


def _mostly_readable(dates: Dates) -> bool:
    return bool((~np.isnan(dates.values)).sum() > 2 * dates.unreadable.sum())


def _refuse_mistakes(cells: pd.Series, dates: Dates, what: str) -> None:
    if dates.unreadable.any():
        raise _mistake(cells, dates.unreadable, what)


def _mistake(cells: pd.Series, unreadable: np.ndarray, what: str) -> InputError:
    return InputError(
        f"{first_cell(cells, unreadable)}, which otherwise holds {what}. Correct it, or list the "
        "value under data.missing, the line under data.skip_lines, or the column under "
        "data.categorical or data.drop."
    )
