"""How one column becomes features. Each record holds all that new rows need."""

from abc import abstractmethod
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from regsearch.data.dates import read_clock, read_dates
from regsearch.data.numbers import OTHER_MARK, Mark, read_numbers
from regsearch.data.values import Labels, Spelling, first_cell, read_labels, value_key
from regsearch.errors import InputError

# Squares of values up to here can still be summed in float32.
LARGEST = 1e15
# In days.
CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}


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
    def write(self, values: Any, out: np.ndarray) -> None:
        """Fill `out`, which is zeros of shape (rows, features)."""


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

    @property
    def numeric(self) -> list[bool]:
        return [not self.flag] + [False] * self.indicator

    def read(self, cells: pd.Series, spelling: Spelling) -> np.ndarray:
        if self.flag and pd.api.types.is_bool_dtype(cells):
            return cells.to_numpy(np.float64, na_value=np.nan)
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

    def write(self, values: np.ndarray, out: np.ndarray) -> None:
        missing = ~np.isfinite(values)
        with np.errstate(over="ignore"):
            shifted = np.clip((values - self.offset) / self.divisor, -LARGEST, LARGEST)
        out[:, 0] = np.where(missing, 0 if self.flag else np.nan, shifted)
        if self.indicator:
            out[:, 1] = missing


class Date(Encoder):
    """Days since `offset`, then the sine and cosine of the place in each cycle."""

    kind: Literal["date", "time of day"] = "date"
    dayfirst: bool | None = None
    offset: float = 0.0
    cycles: tuple[Literal["year", "week", "day"], ...] = ()
    indicator: bool = False

    @property
    def numeric(self) -> list[bool]:
        return [True] * (1 + 2 * len(self.cycles)) + [False] * self.indicator

    def read(self, cells: pd.Series, spelling: Spelling) -> np.ndarray:
        if self.kind == "date":
            dates = read_dates(cells, self.dayfirst, spelling)
            order = {True: ", day first", False: ", month first", None: ""}[self.dayfirst]
            expected = f"dates{order}. The form 2024-12-31 is always read"
        else:
            dates, expected = read_clock(cells, spelling), "times of day, such as 18:30"
        if dates.unreadable.any():
            raise InputError(f"{first_cell(cells, dates.unreadable)}, which must hold {expected}.")
        return dates.values

    def write(self, values: np.ndarray, out: np.ndarray) -> None:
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

    @property
    def numeric(self) -> list[bool]:
        return [False] * len(self.levels)

    def read(self, cells: pd.Series, spelling: Spelling) -> Labels:
        return read_labels(cells, spelling)

    def write(self, values: Labels, out: np.ndarray) -> None:
        form = value_key if self.by_value else str
        places = {form(level): place for place, level in enumerate(self.levels)}
        flags = np.array([places.get(form(key), -1) for key in values.keys], np.int64)[values.codes]
        rows = np.flatnonzero(flags >= 0)
        out[rows, flags[rows]] = 1
