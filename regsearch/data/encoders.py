"""How one column becomes features. Each record holds all that new rows need."""

from abc import abstractmethod
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from regsearch.data.dates import (
    Order,
    as_moments,
    possible_orders,
    read_clock,
    read_dates,
    short_year_marks,
)
from regsearch.data.numbers import OTHER_MARK, Mark, is_typed_number, read_numbers
from regsearch.data.units import split_amounts, unit_key
from regsearch.data.unlike import ENOUGH_ROWS, SeenLabels, SeenNumbers, Unlike, unlike_cells
from regsearch.data.values import Labels, Spelling, as_text, first_cell, read_labels, value_key
from regsearch.errors import InputError

# Squares of values up to here can still be summed in float32.
LARGEST = 1e15
# In days.
CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}
_SERIAL_1970 = 25569


class Encoder(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str

    @property
    @abstractmethod
    def numeric(self) -> list[bool]:
        """For each feature, whether it is a quantity and not a 0/1 flag."""

    @abstractmethod
    def read(self, cells: pd.Series, spelling: Spelling) -> Any:
        """New cells, in the form that `write` takes."""

    @abstractmethod
    def write(self, values: Any, out: np.ndarray, spelling: Spelling) -> None:
        """Fill `out`, which is zeros of shape (rows, features)."""

    @abstractmethod
    def unlike(self, cells: pd.Series, values: Any, spelling: Spelling) -> list[Unlike]:
        """The new cells, read as `values`, that are unlike those of training."""


class Number(Encoder):
    kind: Literal["number"] = "number"
    decimal: Mark = "."
    grouped: bool = False
    unit: str = ""
    # Whether a cell that is not a number is missing, as `data.numeric` asks, or a mistake.
    lenient: bool = False
    # The feature is (value - offset) / divisor: a change of origin and unit that float32 needs.
    offset: float = 0.0
    divisor: float = 1.0
    flag: bool = False
    indicator: bool = False
    # None in format 1.
    seen: SeenNumbers | None = None

    @property
    def numeric(self) -> list[bool]:
        return [not self.flag] + [False] * self.indicator

    def read(self, cells: pd.Series, spelling: Spelling) -> np.ndarray:
        if self.flag and pd.api.types.is_bool_dtype(cells):
            return cells.to_numpy(np.float64, na_value=np.nan)
        if self.flag and not self.lenient and not is_typed_number(cells):
            cells = as_text(cells).replace({"(?i)^true$": "1", "(?i)^false$": "0"}, regex=True)
        numbers = read_numbers(cells, self.decimal, spelling, self.unit)
        doubtful = numbers.grouped and not self.grouped and not numbers.proven
        if numbers.unreadable.any():
            # Saved again under other regional settings: every cell must then agree.
            other = read_numbers(cells, OTHER_MARK[self.decimal], spelling, self.unit)
            if not other.unreadable.any():
                return other.values
            if self.lenient:
                return numbers.values
            unreadable = min(numbers.unreadable, other.unreadable, key=np.sum)
            raise InputError(f"{first_cell(cells, unreadable)}, which must hold numbers.")
        if doubtful and numbers.ambiguous.any():
            raise InputError(
                f"{first_cell(cells, numbers.ambiguous)}, which could be decimals or thousands. "
                f"Write it as in training: {self.decimal!r} before decimals, and no other mark."
            )
        return numbers.values

    def unlike(self, cells: pd.Series, values: np.ndarray, spelling: Spelling) -> list[Unlike]:
        if self.seen is None:
            return []
        recoded = np.isfinite(values) & ((values < 0) | (values > 1))
        if self.flag and recoded.sum() >= ENOUGH_ROWS and not np.isin([0, 1], values).all():
            return unlike_cells(cells, recoded, "neither of training's 0 and 1", whole=True)
        low, high, other_unit = self.seen.low, self.seen.high, None
        text = None if is_typed_number(cells) else as_text(cells)
        if text is not None and text.str.contains(r"[^\d.,+-]").any():
            # Other units were refused as they were read, but signs such as € and % never are.
            units, ours = split_amounts(text).keys, unit_key(self.unit)
            differs = (units != "") & (units != ours) & np.isfinite(values)
            # Trained on bare numbers, 6% is right for 0.06 and wrong for 6.
            out_of_range = (values < low) | (values > high)
            other_unit = differs if ours else differs & (units == "%") & out_of_range
        ends = [f"{100 * end:.6g}%" if self.unit == "%" else f"{end:.10g}" for end in (low, high)]
        shown = f"training's {ends[0]} to {ends[1]} {self.unit.strip('%')}".strip()
        return self.seen.unlike(cells, values, shown, other_unit)

    def write(self, values: np.ndarray, out: np.ndarray, spelling: Spelling) -> None:
        missing = ~np.isfinite(values)
        with np.errstate(over="ignore"):
            shifted = np.clip((values - self.offset) / self.divisor, -LARGEST, LARGEST)
        out[:, 0] = np.where(missing, 0 if self.flag else np.nan, shifted)
        if self.indicator:
            out[:, 1] = missing


class Date(Encoder):
    """Days since `offset`, then the sine and cosine of the place in each cycle."""

    kind: Literal["date", "time of day"] = "date"
    # None if no date in training needed one.
    order: Order | None = None
    # The marks in training's dates with two-digit years. Those with others may have another order.
    short_years: str = ""
    offset: float = 0.0
    cycles: tuple[Literal["year", "week", "day"], ...] = ()
    indicator: bool = False
    seen: SeenNumbers | None = None

    @property
    def numeric(self) -> list[bool]:
        return [True] * (1 + 2 * len(self.cycles)) + [False] * self.indicator

    def read(self, cells: pd.Series, spelling: Spelling) -> np.ndarray:
        if self.kind == "date":
            dates = read_dates(cells, self._order(cells, spelling), spelling)
            order = f", {self.order} first" if self.order else ""
            expected = f"dates{order}, that can be read one way only. 2024-12-31 is always read"
        else:
            dates, expected = read_clock(cells, spelling), "times of day, such as 18:30"
        if dates.unreadable.any() and self.kind == "date":
            # A spreadsheet that has lost a column's format shows days since 30 December 1899.
            serial = read_numbers(cells, ".", spelling)
            days = serial.values - _SERIAL_1970
            if not serial.unreadable.any() and not ((days < 0) | (days > 130 * 365)).any():
                return days
        if dates.unreadable.any():
            raise InputError(f"{first_cell(cells, dates.unreadable)}, which must hold {expected}.")
        return dates.values

    def _order(self, cells: pd.Series, spelling: Spelling) -> Order | None:
        """That of training for dates written as in training; otherwise what the cells show."""
        if self.order and set(short_year_marks(cells)) <= set(self.short_years):
            return self.order
        possible = possible_orders(cells, spelling)
        if self.order in possible and "year" not in possible:
            return self.order
        # No country writes the month first with dots.
        if possible.keys() == {"day", "month"} and not as_text(cells).str.match(r"\d\d?[-/]").any():
            return "day"
        return next(iter(possible)) if len(possible) == 1 else None

    def unlike(self, cells: pd.Series, values: np.ndarray, spelling: Spelling) -> list[Unlike]:
        if self.seen is None:
            return []
        ends = as_moments(np.array([self.seen.low, self.seen.high]))
        part = slice(10) if self.kind == "date" else slice(11, None)
        return self.seen.unlike(cells, values, f"training's {ends[0][part]} to {ends[1][part]}")

    def write(self, values: np.ndarray, out: np.ndarray, spelling: Spelling) -> None:
        out[:, 0] = values - self.offset
        for position, cycle in enumerate(self.cycles):
            angle = 2 * np.pi * (values % CYCLES[cycle]) / CYCLES[cycle]
            out[:, 1 + 2 * position], out[:, 2 + 2 * position] = np.sin(angle), np.cos(angle)
        if self.indicator:
            out[:, -1] = np.isnan(values)


class Category(Encoder):
    """A flag for each level. Rare and unseen labels share the row of zeros."""

    kind: Literal["category"] = "category"
    levels: tuple[str, ...]
    # Whether to match by `value_key`. Not where training told, say, 1.1 from 1.10.
    by_value: bool = False
    seen: SeenLabels | None = None

    @property
    def numeric(self) -> list[bool]:
        return [False] * len(self.levels)

    def read(self, cells: pd.Series, spelling: Spelling) -> Labels:
        return read_labels(cells, spelling)

    def unlike(self, cells: pd.Series, values: Labels, spelling: Spelling) -> list[Unlike]:
        if self.seen:
            return self.seen.unlike(cells, values, spelling, by_value=self.by_value)
        # Format 1 has only the labels with a flag. Of two, that is one, so one other is expected.
        pooled = (self._flags(values, spelling) < 0) & ~values.missing
        if len(self.levels) == 1 and len(np.unique(values.codes[pooled])) < 2:
            return []
        return unlike_cells(cells, pooled, "labels that the model can't tell apart", whole=False)

    def write(self, values: Labels, out: np.ndarray, spelling: Spelling) -> None:
        flags = self._flags(values, spelling)
        rows = np.flatnonzero(flags >= 0)
        out[rows, flags[rows]] = 1

    def _flags(self, values: Labels, spelling: Spelling) -> np.ndarray:
        """Each row's place among the levels, or -1."""

        def form(key: str) -> str:
            return spelling.fold(value_key(key) if self.by_value else key)

        places = {form(level): place for place, level in enumerate(self.levels)}
        return np.array([places.get(form(key), -1) for key in values.keys], np.int64)[values.codes]
