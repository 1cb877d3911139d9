"""Choosing a column's features from the training rows, or leaving the column out."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from regsearch.data.columns import Column, Quantities
from regsearch.data.dates import as_moments
from regsearch.data.encoders import Category, Date, Number
from regsearch.data.names import counted, fold_case, is_id_name, listed
from regsearch.data.unlike import SeenLabels, SeenNumbers
from regsearch.data.values import Labels, value_key

# A value this many times the range of the middle 98% away from the median is pointed out.
OUTLIER_RANGES = 1000
# With fewer rows, distinct values and runs of numbers say nothing about a column.
_FEW_ROWS = 10


@dataclass(frozen=True)
class ColumnReading:
    """How one column was read, for `check`."""

    name: str
    read_as: str
    detail: str = ""


@dataclass(frozen=True)
class Fitted:
    # None for a column that is left out.
    encoder: Number | Date | Category | None
    detail: str
    notes: tuple[str, ...] = ()


def numbers_rows(column: Column, *, unnamed: bool) -> bool:
    """Whether a column only numbers the rows of its file, and so says nothing about them."""
    if not isinstance(column, Quantities) or column.kind != "number":
        return False
    values = column.values
    if len(values) < _FEW_ROWS or not np.isfinite(values).all() or (values % 1).any():
        return False
    least, most = values.min(), values.max()
    # Years count up too, but not from one. A few rows may have been deleted since.
    counts = least in (0, 1) and most < 1.2 * len(values)
    return bool(counts or unnamed) and len(np.unique(values)) == len(values)


def is_identifier(name: str, column: Column, rows: np.ndarray) -> bool:
    """Whether most of these rows have a name or a number of their own."""
    if isinstance(column, Labels):
        codes = column.codes[rows][~column.missing[rows]]
        return len(codes) >= _FEW_ROWS and 2 * len(np.unique(codes)) > len(codes) + _FEW_ROWS
    if column.kind != "number" or not is_id_name(name) or len(rows) < _FEW_ROWS:
        return False
    values = column.values[rows]
    values = values[np.isfinite(values)]
    return not (values % 1).any() and len(np.unique(values)) > 0.9 * len(rows)


def fit(
    name: str, column: Column, rows: np.ndarray, max_categories: int, *, is_time: bool
) -> Fitted:
    if isinstance(column, Labels):
        return _fit_category(name, column, rows, max_categories)
    values = column.values[rows]
    known = values[np.isfinite(values)]
    missing = len(values) - len(known)
    if not len(known):
        return Fitted(None, "empty")
    if not missing and known.min() == known.max():
        return Fitted(None, "constant")
    fitted = (_fit_number if column.kind == "number" else _fit_date)(name, column, known, missing)
    absent = int((~np.isfinite(column.values)).sum())
    infinite = int(np.isinf(column.values).sum())
    note = f"Column {name!r} has {counted(infinite, 'infinite value')}, taken as missing."
    assert fitted.encoder is not None
    seen = SeenNumbers.of(values, name, is_time=is_time or column.kind == "date")
    return Fitted(
        fitted.encoder.model_copy(update={"seen": seen}),
        fitted.detail + (f"; {absent:,} missing" if absent else ""),
        (*fitted.notes, note) if infinite else fitted.notes,
    )


def outlier_notes(name: str, known: np.ndarray) -> tuple[str, ...]:
    low, middle, high = np.quantile(known, [0.01, 0.5, 0.99], method="lower").tolist()
    farthest = max(float(known.min()), float(known.max()), key=lambda value: abs(value - middle))
    if high == low or abs(farthest - middle) <= OUTLIER_RANGES * (high - low):
        return ()
    return (
        f"Column {name!r} reaches {farthest:g}, though nearly all of it lies from {low:g} to "
        f"{high:g}. If that stands for no value, list it under data.missing.",
    )


def _fit_number(name: str, column: Quantities, known: np.ndarray, missing: int) -> Fitted:
    low, middle, high = np.quantile(known, [0.1, 0.5, 0.9], method="lower").tolist()
    least, most = float(known.min()), float(known.max())
    # Halved, since the whole range of doubles does not fit in one.
    spread = (high / 2 - low / 2) or (most / 2 - least / 2) or 1.0
    # Past 2**24, float32 no longer holds every whole number.
    offset = middle if abs(middle) > min(2**24, 1e4 * spread) else 0.0
    divisor = 1.0 if 1e-12 < spread < 1e12 else 10.0 ** max(-300, round(np.log10(spread)))
    encoder = Number(
        name=name,
        decimal=column.decimal,
        grouped=column.grouped,
        unit=column.unit,
        lenient=column.lenient,
        offset=offset,
        divisor=divisor,
        flag=not missing and bool(((known == 0) | (known == 1)).all()),
        indicator=bool(missing),
    )
    unit = "(100% is 1)" if column.unit == "%" else column.unit
    details = ["0 or 1" if encoder.flag else f"{least:.10g} to {most:.10g} {unit}".strip()]
    details += ["decimal comma"] * (column.decimal == ",") + ["thousands marks"] * column.grouped
    notes = outlier_notes(name, known)
    # The years 2000 to 2036.
    if 36_526 <= least < most < 50_000 and not column.unit and len(known) >= _FEW_ROWS:
        notes += (
            f"Column {name!r} was read as numbers. If they are a spreadsheet's serial dates, save "
            "them as dates to have the day of the week and the season as features too.",
        )
    return Fitted(encoder, "; ".join(details), notes)


def _fit_date(name: str, column: Quantities, known: np.ndarray, missing: int) -> Fitted:
    least, most = float(known.min()), float(known.max())
    ends = as_moments(np.array([least, most]))
    if column.kind == "time of day":
        clock = Date(name=name, kind=column.kind, cycles=("day",), indicator=bool(missing))
        return Fitted(clock, f"{ends[0][11:]} to {ends[1][11:]}")
    seen: dict[Literal["year", "week", "day"], bool] = {
        "year": most - least >= 180,
        "week": most - least >= 14 and len(np.unique(np.floor(known) % 7)) > 1,
        "day": bool(np.ptp(known % 1) > 1e-6),
    }
    cycles = tuple(cycle for cycle, varies in seen.items() if varies)
    encoder = Date(
        name=name,
        order=column.order,
        short_years=column.short_years,
        offset=least,
        cycles=cycles,
        indicator=bool(missing),
    )
    details = [f"{ends[0][:10]} to {ends[1][:10]}"]
    details += [f"{column.order} first"] if column.order else []
    details += [f"with its place in the {', '.join(cycles)}"] if cycles else []
    return Fitted(encoder, "; ".join(details))


def _fit_category(name: str, column: Labels, rows: np.ndarray, limit: int) -> Fitted:
    counts = np.bincount(column.codes[rows], minlength=len(column.keys))
    seen = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    if len(seen) == 1:
        return Fitted(None, "constant" if column.keys[seen[0]] else "empty")
    if len(seen) == 2:
        # The flag marks the rarer level, so that an unseen label counts as the usual one.
        kept = seen[1:]
    else:
        kept = seen[counts[seen] >= np.clip(len(rows) // 1000, 2, 5)][:limit]
    if not len(kept):
        return Fitted(None, "every label is rare")
    shown = [column.spellings[code][0] if column.keys[code] else "(missing)" for code in seen]
    detail = f"{counted(len(seen), 'level')}: {listed(shown, 4)}"
    if len(seen) > max(2, len(kept)):
        detail += f"; the rarest {len(seen) - len(kept):,} pooled"
    notes = case_notes(name, column)
    if len(kept) == limit < len(seen) > 2:
        notes += (
            f"Column {name!r} has {len(seen):,} different labels; all but the {limit} most "
            "frequent are pooled (data.max_categories). For sentences, use data.text.",
        )
    levels = tuple(sorted(column.keys[code] for code in kept))
    by_value = len({value_key(column.keys[code]) for code in seen}) == len(seen)
    encoder = Category(
        name=name, levels=levels, by_value=by_value, seen=SeenLabels.of(column, rows)
    )
    return Fitted(encoder, detail, notes)


def case_notes(name: str, column: Labels) -> tuple[str, ...]:
    for key, spellings in zip(column.keys, column.spellings, strict=True):
        forms = list(dict.fromkeys(spellings))
        if key and len(forms) > len({fold_case(form) for form in forms}):
            return (
                f"In column {name!r}, labels such as {listed(forms, 3)} count as one "
                "(data.match_case keeps them apart).",
            )
        if key and len({form.rstrip(".") for form in forms}) < len(forms):
            return (f"In column {name!r}, labels such as {listed(forms, 3)} count as one.",)
    return ()
