"""What a column held in training, and which new cells are unlike that."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from regsearch.data.names import counted, quoted
from regsearch.data.values import Labels, Spelling, value_key

# It takes this share of at least this many rows to show that a whole column is wrong.
WHOLE_SHARE, ENOUGH_ROWS = 0.9, 10
# New rows like the old pass their range by a little: up to this share of it isn't counted.
MARGIN = 0.1
# A column with more labels than this isn't checked for new ones.
MOST_LABELS = 10_000
_CODE_PAGES = ("cp1252", "cp1250", "cp1254", "cp1257", "cp1251", "cp1253", "utf_8")


@dataclass(frozen=True)
class Unlike:
    """The cells of one column that are unlike training in one way."""

    column: str
    count: int
    # Whether the column as a whole is wrong, and not just some rows.
    whole: bool
    message: str


def _unlike(cells: pd.Series, mask: np.ndarray, what: str, *, whole: bool) -> list[Unlike]:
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
        expected = self.empty * len(empty)
        if empty.sum() <= 2 * expected + 3 * expected**0.5 and not whole:
            return []
        usual = f"{self.empty:.0%} of" if self.empty >= 0.01 else "few" if self.empty else "no"
        return _unlike(cells, empty, f"{what}, as {usual} training rows were", whole=whole)


class SeenNumbers(Seen):
    kind: Literal["numbers"] = "numbers"  # type: ignore[assignment]
    # The least and the greatest, and those of the middle 98%.
    low: float
    high: float
    usual_low: float
    usual_high: float
    # A quarter of the values were nearer to zero than this.
    small: float
    # Dates, years and running numbers: later rows have greater ones.
    rises: bool

    @classmethod
    def of(cls, values: np.ndarray, *, is_time: bool = False) -> "SeenNumbers":
        """`values` are in the order of their file."""
        known = values[np.isfinite(values)].astype(np.float64)
        low, usual_low, usual_high, high = np.quantile(known, [0, 0.01, 0.99, 1], method="nearest")
        if usual_low == usual_high:
            usual_low, usual_high = low, high
        whole = not (known % 1).any()
        # Years, or seconds since 1970.
        is_time |= whole and ((low >= 1900 and high <= 2100) or (low >= 1e9 and high <= 2e9))
        in_order = (known[1:] >= known[:-1]).all() or (known[1:] <= known[:-1]).all()
        return cls(
            empty=1 - len(known) / len(values),
            low=low,
            high=high,
            usual_low=usual_low,
            usual_high=usual_high,
            small=np.quantile(np.abs(known), 0.25, method="nearest"),
            rises=bool(is_time or (whole and in_order)),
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
            found += _unlike(cells, other_unit, f"in another unit than {shown}", whole=whole)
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
        far = middle < self.usual_low - reach or (
            middle > self.usual_high + reach and not self.rises
        )
        enough = len(known) >= ENOUGH_ROWS
        if enough and far and unusual.sum() >= WHOLE_SHARE * len(known):
            return found + _unlike(cells, unusual, f"far from {shown}", whole=True)
        # In thousands, or as shares of 1, values can be far too small and yet in range.
        if enough and distinct >= ENOUGH_ROWS / 2 and np.abs(known).max() < self.small / 10:
            return found + _unlike(cells, present, f"far smaller than {shown}", whole=True)
        return found + _unlike(cells, outside, f"outside {shown}", whole=False)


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
                return found + _unlike(cells, unseen, what, whole=unseen.sum() > 1)
        # One new label all the way down is a new shop, unless the column was a yes or a no.
        whole = (len(new) > 1 or len(known) <= 2) and self.lone < 0.5
        whole = whole and bool(
            unseen.sum() >= max(WHOLE_SHARE * (~column.missing).sum(), ENOUGH_ROWS)
        )
        such = ", ".join(map(quoted, self.labels[:3])) + (", …" if self.labels[3:] else "")
        return found + _unlike(cells, unseen, f"labels other than training's {such}", whole=whole)


def _garbled(label: str, known: set[str], spelling: Spelling) -> str | None:
    """The known label that has this one's bytes in another code page."""
    for ours, theirs in () if label.isascii() else permutations(_CODE_PAGES, 2):
        with suppress(UnicodeError):
            other = label.encode(ours).decode(theirs)
            if spelling.fold(spelling.key(other)) in known:
                return other
    return None
