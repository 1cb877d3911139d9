"""What a column held in training, and which new cells are unlike that."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from regsearch.data.dates import MONTH
from regsearch.data.names import counted, is_id_name, quoted
from regsearch.data.values import Labels, Spelling, value_key

# It takes this share of at least this many rows to show that a whole column is wrong.
WHOLE_SHARE, ENOUGH_ROWS = 0.9, 10
# New rows like the old pass their range by a little: up to this share of it isn't counted.
MARGIN = 0.1
# A column with more labels than this isn't checked for new ones.
MOST_LABELS = 10_000
_SIZES = (0.01, 0.25, 0.5, 0.75, 0.99)
# Whole numbers that tell the time: 2024, 202412, 20241231, and seconds or milliseconds since 1970.
_TIMES = ((1900, 2100), (190_001, 210_012), (19_000_101, 21_001_231), (1e9, 2e9), (1e12, 2e12))
# Whole numbers under such a name count on in later rows.
_COUNTER = re.compile(
    r"(?i)(?!.*per)(.*[ _.-])?(hour|day|week|month|quarter|period|store|shop|no|nr|number|code)\.?"
)
_ANSWERS = frozenset({"yes", "no", "y", "n", "true", "false", "0", "1"})
_CODE_PAGES = ("cp1252", "cp1250", "cp1254", "cp1257", "cp1251", "cp1253", "utf_8")


@dataclass(frozen=True)
class Unlike:
    """The cells of one column that are unlike training in one way."""

    column: str
    count: int
    # Whether the column as a whole is wrong, and not just some rows.
    whole: bool
    message: str


def unlike_cells(cells: pd.Series, mask: np.ndarray, what: str, *, whole: bool) -> list[Unlike]:
    if not mask.any():
        return []
    row = int(mask.argmax())
    cell = "" if pd.isna(cells.iloc[row]) else str(cells.iloc[row]).strip()
    first = f"{cells.index.name} {cells.index[row]}" + (f": {quoted(cell)}" if cell else "")
    message = (
        f"Column {cells.name!r}, {mask.sum():,} of {counted(len(mask), 'row')}: {what} ({first})."
    )
    return [Unlike(str(cells.name), int(mask.sum()), whole and len(mask) >= ENOUGH_ROWS, message)]


class Seen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["words"] = "words"
    # The share of training rows with no value.
    empty: float

    def unlike_empty(
        self, cells: pd.Series, empty: np.ndarray, what: str = "empty"
    ) -> list[Unlike]:
        whole = bool(empty.sum() >= WHOLE_SHARE * len(empty)) and self.empty < 0.5
        # The more were empty in training, the more rows it takes.
        whole = whole and len(empty) >= ENOUGH_ROWS + 50 * self.empty
        expected = self.empty * len(empty)
        if empty.sum() <= 2 * expected + 3 * expected**0.5 and not whole:
            return []
        usual = f"{self.empty:.0%} of" if self.empty >= 0.01 else "few" if self.empty else "no"
        return unlike_cells(cells, empty, f"{what}, as {usual} training rows were", whole=whole)


class SeenNumbers(Seen):
    kind: Literal["numbers"] = "numbers"  # type: ignore[assignment]
    # The least and the greatest, and those of the middle 98%.
    low: float
    high: float
    usual_low: float
    usual_high: float
    # Of the values but 0, without their signs: the quantiles at `_SIZES`.
    sizes: tuple[float, ...]
    # Dates, years and running numbers: later rows have greater ones.
    rises: bool

    @classmethod
    def of(cls, values: np.ndarray, name: str = "", *, is_time: bool = False) -> "SeenNumbers":
        """`values` are in the order of their file."""
        known = values[np.isfinite(values)].astype(np.float64)
        low, usual_low, usual_high, high = np.quantile(known, [0, 0.01, 0.99, 1], method="nearest")
        if usual_low == usual_high:
            usual_low, usual_high = low, high
        whole = not (known % 1).any()
        counts = _COUNTER.fullmatch(name) or is_id_name(name)
        counts = counts or any(first <= low and high <= last for first, last in _TIMES)
        sizes = np.abs(known[known != 0]) if known.any() else known
        in_order = (known[1:] >= known[:-1]).all() or (known[1:] <= known[:-1]).all()
        return cls(
            empty=1 - len(known) / len(values),
            low=low,
            high=high,
            usual_low=usual_low,
            usual_high=usual_high,
            sizes=tuple(np.quantile(sizes, _SIZES, method="nearest")),
            rises=bool(is_time or (whole and (counts or in_order))),
        )

    @np.errstate(over="ignore", invalid="ignore")
    def unlike(
        self, cells: pd.Series, values: np.ndarray, shown: str, other_unit: np.ndarray | None = None
    ) -> list[Unlike]:
        """`shown` is the training range in words."""
        present = np.isfinite(values)
        found = self.unlike_empty(cells, ~present)
        if other_unit is not None:
            whole = bool(other_unit.sum() >= WHOLE_SHARE * present.sum())
            found += unlike_cells(cells, other_unit, f"in another unit than {shown}", whole=whole)
            present &= ~other_unit
        known = values[present]
        if not len(known):
            return found
        margin = MARGIN * (self.high - self.low)
        outside = present & ((values < self.low - margin) | (values > self.high + margin))
        unusual = present & ((values < self.usual_low) | (values > self.usual_high))
        middle, distinct = np.quantile(known, 0.5, method="nearest"), len(np.unique(known))
        # One value all the way down is one shop or one day, which may well be a new extreme.
        reach = (self.usual_high - self.usual_low) * (1 if distinct > 1 else 10)
        far = not self.usual_low - reach <= middle <= self.usual_high + reach
        if self.rises:
            # Later and earlier rows move on, but don't spread out or fall to a fraction.
            spreads = np.ptp(known) > 3 * (self.high - self.low) and middle > 3 * self.high
            far &= spreads or middle < self.low / 2 - 31
        if far and len(known) >= ENOUGH_ROWS and unusual.sum() >= WHOLE_SHARE * len(known):
            return found + unlike_cells(cells, unusual, f"far from {shown}", whole=True)
        scaled = self.in_another_scale(np.where(present, values, np.nan))
        if scaled.any() and not self.rises:
            return found + unlike_cells(cells, scaled, f"in another scale than {shown}", whole=True)
        return found + unlike_cells(cells, outside, f"outside {shown}", whole=False)

    def in_another_scale(self, values: np.ndarray, *, times: float = 2) -> np.ndarray:
        """The cells that show a column to be in cents or thousands, even within a wide range."""
        sizes = np.where(np.isfinite(values), np.abs(values), 0)
        least, lower, middle, upper, greatest = self.sizes
        unusual = (sizes > 0) & ((sizes < least) | (sizes > greatest))
        sizes = sizes[sizes > 0]
        if middle and unusual.sum() >= max(ENOUGH_ROWS, WHOLE_SHARE * len(sizes)) and np.ptp(sizes):
            first, median, third = np.quantile(sizes, _SIZES[1:4], method="nearest")
            factor = max(median / middle, middle / median)
            # Another unit keeps the spread in proportion, which another shop or season doesn't.
            ours, theirs = (upper - lower) / middle, (third - first) / median
            if factor >= 10 or (factor >= times and ours / 2 <= theirs <= 2 * ours):
                return unusual
        return np.zeros(len(values), bool)


class SeenLabels(Seen):
    kind: Literal["labels"] = "labels"  # type: ignore[assignment]
    labels: tuple[str, ...]
    # The share of training rows with a label of their own, and so of new rows with a new one.
    lone: float

    @classmethod
    def of(cls, column: Labels, rows: np.ndarray) -> "SeenLabels":
        counts = np.bincount(column.codes[rows], minlength=len(column.keys))
        labels = tuple(key for key, count in zip(column.keys, counts, strict=True) if count and key)
        return cls(
            empty=column.missing[rows].mean(),
            labels=labels if len(labels) <= MOST_LABELS else (),
            lone=(counts == 1).sum() / len(rows),
        )

    def unlike(
        self, cells: pd.Series, column: Labels, spelling: Spelling, *, by_value: bool
    ) -> list[Unlike]:
        def form(key: str) -> str:
            return spelling.fold(value_key(key) if by_value else key)

        found = self.unlike_empty(cells, column.missing)
        known = set(map(form, self.labels))
        new = [c for c, key in enumerate(column.keys) if key and known and form(key) not in known]
        unseen = np.isin(column.codes, new)
        for code in new[:100]:
            if match := _garbled(column.spellings[code][0], known, spelling):
                what = (
                    f"labels that training didn't have; {column.spellings[code][0]!r} is "
                    f"training's {match!r}, so one of the two files was read in the wrong encoding"
                )
                return found + unlike_cells(cells, unseen, what, whole=unseen.sum() > 1)
        labels, filled = [form(column.keys[code]) for code in new], (~column.missing).sum()
        if len(new) > 1:
            # Later periods and newer customers are written like the old.
            whole = self.lone < 0.5 and not set(map(_pattern, labels)) <= set(map(_pattern, known))
            whole = whole and unseen.sum() >= WHOLE_SHARE * filled
        else:
            # One new label is a new shop, unless it is `Y` and takes the place of `yes`.
            absent = known - set(map(form, column.keys))
            short = any(a.startswith(b) or b.startswith(a) for a in absent for b in labels)
            whole = len(known) <= 2 and bool(absent) and (short or known <= _ANSWERS)
            whole = whole and unseen.sum() >= filled / 10
        whole = bool(whole and unseen.sum() >= ENOUGH_ROWS)
        such = ", ".join(map(quoted, self.labels[:3])) + (", …" if self.labels[3:] else "")
        return found + unlike_cells(
            cells, unseen, f"labels other than training's {such}", whole=whole
        )


def _pattern(label: str) -> str:
    """`#q#` for `2024q1` and `2025q3`, and one pattern for all months. A bare number has none."""
    return label if label.isdecimal() else re.sub(rf"\d+|\b{MONTH}(?![a-z])", "#", label)


def _garbled(label: str, known: set[str], spelling: Spelling) -> str | None:
    """The known label that has this one's bytes in another code page."""
    for ours, theirs in () if label.isascii() else permutations(_CODE_PAGES, 2):
        with suppress(UnicodeError):
            other = label.encode(ours).decode(theirs)
            if spelling.fold(spelling.key(other)) in known:
                return other
    return None
