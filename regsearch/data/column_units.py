"""Deciding which unit a column is in, and refusing one that has several."""

import re

import numpy as np
import pandas as pd

from regsearch.data.names import is_id_name, quoted
from regsearch.data.units import (
    Amounts,
    amount_shapes,
    is_code,
    is_currency,
    is_name,
    split_amounts,
)
from regsearch.data.values import Spelling, as_text
from regsearch.errors import InputError

# With no more than this share of other cells, a column is numbers or dates with mistakes in it.
MISTAKES = 0.1
# Up to this many different numbers beside a recurring word are labels: 1, 2, 3, `4+`.
FEW_NUMBERS = 10


def find_unit(cells: pd.Series, spelling: Spelling, *, forced: bool) -> str:
    """The one unit that the column's numbers are in; '' if they have none, or several."""
    text = as_text(cells)
    missing = spelling.is_missing(text)
    amounts = split_amounts(text.mask(missing, ""))
    has_number, has_unit = (amounts.numbers != "").to_numpy(), amounts.keys != ""
    if not has_unit.any() or not (forced or 2 * has_number.sum() > (~missing).sum()):
        return ""
    usual = amounts.keys == pd.Series(amounts.keys[has_unit]).mode()[0]
    unit = str(pd.Series(amounts.units[usual]).mode()[0])
    # Zero is zero in any unit.
    bare = amounts.numbers.str.contains("[1-9]").to_numpy() & ~has_unit
    others = has_unit & ~usual
    # `RM300` is an amount, and `RM3` a room.
    if not forced and text[has_number].str.fullmatch(r"[A-Z]+\d\d?").all():
        return ""
    if unit == "%" or is_currency(unit):
        clashing = [key for key in set(amounts.keys[others]) if key == "%" or is_currency(key)]
        clash = np.isin(amounts.keys, clashing)
        if unit == "%" and bare.any() and not _are_shares(amounts, bare, usual):
            clash |= bare
        if clash.any():
            raise _mixed_units(cells, usual, clash)
        return unit if forced or not others.any() else ""
    if forced:
        return unit if usual.sum() > bare.sum() else ""
    distinct = amounts.numbers[has_number].nunique()
    first = text[usual].iloc[0]
    shape = re.sub(r"\d+", "#", first)
    if others.any() or bare.any() or is_name(first):
        return ""
    named = is_code(shape) or re.search("#[A-Za-z]$", shape)
    if first[0].isalpha() and (" " not in unit or distinct <= FEW_NUMBERS or named):
        # `R 263,50` is a quantity, and `Zone 12` or `Sector 2.1` a name.
        decimals = r"\d[.,\s]\d" + (r"\d" if len(unit) > 2 and not unit.islower() else "")
        measured = amounts.numbers[usual].str.contains(decimals).mean() > 0.5
        return unit if measured and distinct > FEW_NUMBERS else ""
    # A few values such as 2D and 3D, or a few beside words, are names.
    coded = " " not in first and (is_code(shape) or bool(re.fullmatch("[A-Za-z]", unit)))
    few_will_do = not coded and (has_number | missing).all()
    return unit if distinct > (2 if few_will_do else FEW_NUMBERS) else ""


def refuse_amounts(cells: pd.Series, spelling: Spelling) -> None:
    """Amounts in several units, such as `2h 50m` or `19M`, must never train as labels."""
    text = as_text(cells)
    shapes = amount_shapes(text)
    is_amount, present = shapes != "", ~spelling.is_missing(text)
    if 2 * is_amount.sum() <= present.sum() or is_id_name(cells.name):
        return
    if _are_names(text[is_amount], pd.Series(shapes[is_amount], text.index[is_amount], "str")):
        return
    # Addresses, and ticket numbers of which some have letters, are left out as IDs.
    unique = 2 * text[present].nunique() > present.sum() + FEW_NUMBERS
    if unique and (is_amount.sum() < (1 - MISTAKES) * present.sum() or {*shapes} <= {"#", ""}):
        return
    usual = shapes == pd.Series(shapes[is_amount]).mode()[0]
    others = is_amount & ~usual if (is_amount & ~usual).any() else present & ~usual
    raise _mixed_units(cells, usual, others)


def _are_names(text: pd.Series, shapes: pd.Series) -> bool:
    """Whether cells that look like amounts are codes, or the choices on a form."""
    values = text.groupby(shapes).nunique()
    fractions = text[text.str.contains(r"\d[.,]\d\d?(?:\D|$)")].nunique()
    codes = shapes.isin([shape for shape in values.index if is_code(shape)])
    if codes.mean() > MISTAKES:
        # Two or three words, each after many numbers, are units all the same. Not so in seats such
        # as 12A, or in postcodes.
        counted = values[~values.index.str.fullmatch(r"#\pL")]
        units = len(values) <= 3 and (counted > 2 * FEW_NUMBERS).any()
        return fractions <= 3 * FEW_NUMBERS and (not units or text.str.match(r"\d{4,5} ").all())
    # Choices end openly: `< 1 year` to `10+ years`.
    if shapes.str.contains(r"^[<>≤≥]|#\+").any() and not fractions:
        return values.sum() <= 2 * FEW_NUMBERS
    # Of a few values, it takes two units with several each.
    several = (values[values.index.str.contains(r"# ?\pL")] > 1).sum()
    return values.sum() <= FEW_NUMBERS and several < 2


def _are_shares(amounts: Amounts, bare: np.ndarray, percent: np.ndarray) -> bool:
    """Whether the bare numbers are to the percentages as 0.12 is to 12%."""
    sizes = pd.to_numeric(amounts.numbers.str.replace(",", "."), errors="coerce").abs()
    ratio = 100 * sizes[bare].median() / max(sizes[percent].median(), 1e-9)
    return bool((sizes[bare] < 1).all() and 0.2 < ratio < 5)


def _mixed_units(cells: pd.Series, usual: np.ndarray, others: np.ndarray) -> InputError:
    examples = [
        f"{cells.index.name} {cells.index[row]} has {quoted(str(cells.iloc[row]).strip())}"
        for row in sorted(int(mask.argmax()) for mask in (usual, others) if mask.any())
    ]
    return InputError(
        f"Column {cells.name!r} holds numbers, but not in one unit: {' and '.join(examples)}. "
        "Write each as one number in the same unit, or list the column under data.categorical or "
        "data.drop, or a word for no value under data.missing."
    )
