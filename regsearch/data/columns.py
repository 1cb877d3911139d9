"""Deciding what each column of a file holds: numbers, dates, times of day or labels."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from regsearch.data.dates import Dates, is_typed_date, read_clock, read_dates
from regsearch.data.names import is_id_name
from regsearch.data.numbers import Mark, Numbers, common_unit, read_numbers
from regsearch.data.values import Labels, Spelling, as_text, first_cell, read_labels
from regsearch.errors import InputError
from regsearch.spec.study import DataSpec

# With no more than this share of other cells, a column is numbers or dates with mistakes in it.
MISTAKES = 0.1
# Up to this many different numbers beside a recurring word are labels: 1, 2, 3, `4+`.
FEW_NUMBERS = 10
_SAMPLE = 1000
_AMOUNT = re.compile(r"\W?\d[\d.,]* ?[^\d.,]{1,8}")


@dataclass(frozen=True)
class Quantities:
    """A column of numbers, dates or times, with NaN for missing, and how it was written."""

    kind: Literal["number", "date", "time of day"]
    values: np.ndarray
    decimal: Mark = "."
    grouped: bool = False
    unit: str = ""
    lenient: bool = False
    dayfirst: bool | None = None


Column = Quantities | Labels


def spelling_of(spec: DataSpec) -> Spelling:
    return Spelling(missing=tuple(map(str, spec.missing)), match_case=spec.match_case)


@dataclass
class _Evidence:
    """What the clear columns of a file show about those that could be read two ways."""

    marks: set[Mark] = field(default_factory=set)
    dayfirst: set[bool] = field(default_factory=set)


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
        unit = ""
        if numbers.unreadable.any() and np.isnan(numbers.values).all():
            unit = common_unit(cells, self.spelling)
            if unit and (forced or cells.nunique() > FEW_NUMBERS):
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
        labels = read_labels(cells, self.spelling)
        amounts = sum(bool(_AMOUNT.fullmatch(key)) for key in labels.keys)
        if amounts > max(FEW_NUMBERS, len(labels.keys) / 2):
            self.notes.append(
                f"Column {cells.name!r} was read as labels: its numbers have different units or "
                "words beside them. To use it as a quantity, write it in one unit."
            )
        return labels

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
        return any(_mostly_readable(read_dates(sample, o, self.spelling)) for o in (True, False))

    def _dates(self, cells: pd.Series, last_try: bool) -> Quantities | None:
        dayfirst = self.spec.dayfirst
        dates = read_dates(cells, True if dayfirst is None else dayfirst, self.spelling)
        if dayfirst is None and as_text(cells).str.match(r"\d{1,2}[-/.] ?\d").any():
            other = read_dates(cells, False, self.spelling)
            differ = np.abs(dates.values - other.values) > 0
            if dates.unreadable.sum() != other.unreadable.sum():
                dayfirst = bool(dates.unreadable.sum() < other.unreadable.sum())
                self.evidence.dayfirst.add(dayfirst)
            elif differ.any():
                if not last_try:
                    return None
                dayfirst = self._order_by_evidence(cells, differ)
            dates = other if dayfirst is False else dates
        _refuse_mistakes(cells, dates, "dates")
        return Quantities("date", dates.values, dayfirst=dayfirst)

    def _order_by_evidence(self, cells: pd.Series, differ: np.ndarray) -> bool:
        if len(self.evidence.dayfirst) == 1:
            return next(iter(self.evidence.dayfirst))
        # No country writes the month first with dots.
        if as_text(cells[differ]).str.match(r"\d+\.").all():
            return True
        raise InputError(
            f"{first_cell(cells, differ)}, and no date shows whether the day or the month comes "
            "first. Set data.dayfirst to true or false."
        )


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
