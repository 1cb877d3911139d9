"""Numbers with a unit before or after them: `74 bhp`, `650 000,00 zł`, `PLN 650`, `%12`."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from regsearch.data.dates import MONTH
from regsearch.data.names import fold_case, tidy

# Before a whole number only these are units: `PLN 650` is a quantity, and `SKU 650` a name.
_CURRENCY_WORDS = (
    "AED|ARS|AUD|BDT|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|GHS|HKD|HUF|IDR|ILS|INR|ISK"
    "|JPY|KES|KRW|KZT|LKR|MAD|MXN|MYR|NGN|NOK|NZD|PEN|PHP|PKR|PLN|QAR|RMB|RON|RSD|RUB|SAR|SEK|SGD"
    r"|THB|TRY|TWD|TZS|UAH|UGX|USD|VND|XAF|XOF|ZAR|Bs|Fr|Ft|Kč|[Kk]r|K[Ss]h|lei|RM|Rp|Rs|S/|Tk|TL"
    r"|zł|руб|грн|дин|ر\.س|د\.إ"
)
_CURRENCY = rf"(?:[A-Z]{{0,3}}\p{{Sc}}|(?:{_CURRENCY_WORDS})\.?)"
_AMOUNT = (
    rf"^(?P<sign>[-+−–(]?)(?P<before>(?:\pL{{1,6}}\.?\pZ)??(?:{_CURRENCY}|%)?)\pZ*"
    r"(?P<number>[-+−–(]?[.,]?\d(?:[\d.,'’\pZ]*\d)?(?:[eE][+-]?\d+)?\)?)(?:[.,][-–])?\pZ*"
    r"(?P<after>(?:[^\d\pZ.,+\-−–)_@]|m[23])(?:\D|[mtO][23]|/100 ?\pL|of \d+){0,20}?|/ ?\d{1,3})??"
    r"(?P<close>\)?)$"
)
_SAME = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "inr": "₹", "pln": "zł", "％": "%"}

_NUMBER = r"\d+(?:[.,\pZ]\d{3})*(?:[.,]\d+)?"
# With # for each number: `#`, `<# mg`, `$#M`, `#h #m`, `#'#`, `# ± #`, `# days #:#:#`.
_AMOUNT_SHAPE = (
    rf"[<>≤≥~≈±=%+\-( ]*(?:{_CURRENCY} ?)?"
    r"(?:#[^#]{0,20}|(?:# ?[\pL'′°]+[., ]*){2,}[\"″]?|# ?['′h±] ?#[\"″]?|# #/#|# days? #:#:#)"
)
_NAME = "|".join(
    (
        r"^\d+(?:st|nd|rd|th|er|ème|\.?[ºª])(?: |$)|^\d\d?\. \pL",
        # Periods, hours, and ranges that name a bin.
        r"^(?:19|20)\d\d\W\pL{4}|^\d\d? ?[ap]\.?m\.?$|\d ?[A-Za-z]{0,3} ?(?:[-–]|to) ?\D?\d",
        rf"^\d\d? (?i:{MONTH})$",
        # 10-Jan, 12.jpg, 7_left, RM3.
        r"^\d+[-._@]\pL|^[A-Z]+\d\d?$",
    )
)
# Other short or capitalized words after a number are more often part of a name than its unit.
_MEASURE = re.compile(
    r"[BKLMVW]|[dghlmstwxy]|(?i:k|[kmgt](?:b|w|wh|hz|bps)|[kmc][glm]|bn|mn|mio|mrd|cr(?:ore)?"
    r"|lakh|lac|[mb]illion|thousand|cc|b?hp|ps|lb|oz|gr(?:am)?|l(?:tr|itre|iter)|ft|in|mi(?:le)?"
    r"|sq\w*|acre|ha|ms|sec(?:ond)?|min(?:ute)?|hr|hour|day|wk|week|mo(?:nth)?|yr|year|season"
    rf"|{_CURRENCY_WORDS})[sS]?"
)
# Addresses and codes have more shapes than this.
_FEW_SHAPES = 8


@dataclass(frozen=True)
class Amounts:
    """For each cell: its number as written, and its unit. Both are '' where it holds no number."""

    numbers: pd.Series
    units: np.ndarray
    # The units as `unit_key` gives them.
    keys: np.ndarray


def split_amounts(text: pd.Series) -> Amounts:
    codes, distinct = pd.factorize(text)
    found = pc.extract_regex(pa.array(distinct, pa.string()), _AMOUNT)
    sign, before, number, after, close = (
        part.fill_null("").to_pandas() for part in found.flatten()
    )
    # In `5 (net)` the bracket belongs to the unit, and in `(5 kg)` to the number.
    inside = after.str.contains("(", regex=False)
    after, close = after.mask(inside, after + close), close.mask(inside, "")
    places, units = pd.factorize((before.str.strip() + " " + after).str.strip())
    keys = np.array([unit_key(unit) for unit in units], object)
    return Amounts(
        (sign + number + close).take(codes).set_axis(text.index),
        units.to_numpy(object)[places[codes]],
        keys[places[codes]],
    )


def unit_key(unit: str) -> str:
    """One form for the ways of writing a unit: `kg` and `KG`, `day` and `days`, `€` and `EUR`."""
    words = unicodedata.normalize("NFKC", tidy(unit)).replace(".", " ").split()
    key = " ".join(dict.fromkeys(_SAME.get(word, word) for word in map(fold_case, words)))
    # Mega is not milli.
    mega = re.fullmatch("M(?:|W|Wh|J|V|Hz|Pa)", unit)
    return unit if mega else re.sub(r"(?<=[a-z]{3})es?$|(?<=[a-z]{2})s$", "", key)


def is_code(shape: str) -> bool:
    """Whether the letters after # make it a name, as in `#b`, `# TDI` and `# Main St`."""
    return any(
        (word.isascii() or (len(word) == 1 and word.isupper() and not space))
        and not _MEASURE.fullmatch(word)
        and (word[0].isupper() or (len(word) <= 2 and not space))
        for space, word in re.findall(r"#(\s?)([^\W\d]+)", shape)
    )


def is_name(cell: str) -> bool:
    return bool(pc.match_substring_regex(cell, _NAME).as_py())


def is_currency(unit: str) -> bool:
    return bool(pc.match_substring_regex(unit, f"(?i)^{_CURRENCY}$").as_py())


def amount_shapes(text: pd.Series) -> np.ndarray:
    """Each cell with # for its numbers, if it is an amount in one of the commonest few; or ''."""
    codes, distinct = pd.factorize(text)
    cells = pa.array(distinct, pa.string())
    shapes = pc.replace_substring_regex(cells, _NUMBER, "#")
    is_amount = pc.and_not(
        pc.match_substring_regex(shapes, f"^{_AMOUNT_SHAPE}$"),
        pc.match_substring_regex(cells, f"#|{_NAME}"),
    )
    found = pc.if_else(is_amount, shapes, "").to_pandas().take(codes)
    common = found[found != ""].value_counts().index[:_FEW_SHAPES]
    return found.where(found.isin(common), "").to_numpy(object)
