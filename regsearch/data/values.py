"""What a cell says: whether it is missing, and which label it is."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict

from regsearch.data.names import fold_case, quoted, tidy

# Of a saved schema. 2 ignores case in every alphabet, reads a unit on either side of its number,
# and records the form of two-digit years and what the training rows held.
FORMAT = 2

# In lower case. Among labels, `None`, `-` and `unknown` are often real answers.
MISSING_LABELS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "(null)", "\\n", "?"}
)
MISSING_NUMBERS = MISSING_LABELS | {
    *("none", "nil", "missing", "unknown", "undefined", "not available", "no data", "tbd"),
    *("(blank)", "n.a", "n/d", "n.d.", "k.a.", "-nan", "-", "--", "---", "–", "—"),
    *(".", "..", "...", "…", "??", "#div/0!", "#value!", "#ref!", "#num!", "#null!", "#name?"),
    "#nv",
}
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_WHOLE_NUMBER = re.compile(r"\+?(-?)0*(\d+)(?:[.,]0{1,2})?")
# A comma before three digits may stand between thousands.
_FRACTION = re.compile(r"(-?\d+)(?:\.|,(?!\d{3}$))(\d*[1-9])0*")


class Spelling(BaseModel):
    """What the user said about how cells are written."""

    model_config = ConfigDict(frozen=True)

    missing: tuple[str, ...] = ()
    match_case: bool = False
    # The format of the schema that this belongs to: new cells are read as its training cells were.
    format: int = FORMAT

    def key(self, label: str) -> str:
        """One form for all the ways of writing a label: `Yes ` and `yes`, or `1` and `1.0`."""
        label = tidy(label)
        if whole := _WHOLE_NUMBER.fullmatch(label):
            return whole[1] + whole[2]
        folded = label.casefold()
        return label if self.match_case and folded not in ("true", "false") else folded

    def fold(self, key: str) -> str:
        """One form for the keys of `Satıldı` and `SATILDI`, or of `flat.` and `ｆｌａｔ`."""
        if self.format == 1:
            return key
        key = key if key.isascii() else key.translate(_FULL_WIDTH)
        key = key[:-1] if key.endswith(".") and key[-2:-1].isalpha() else key
        return key if self.match_case else fold_case(key)

    def is_missing(self, text: pd.Series) -> np.ndarray:
        """For cells that should be numbers or dates, already stripped."""
        spellings = pa.array([*MISSING_NUMBERS, *(word.strip().lower() for word in self.missing)])
        return np.asarray(pc.is_in(pa.array(text.str.lower()), spellings))


@dataclass(frozen=True)
class Labels:
    """A column of labels. Each row has a place in `keys`; a missing label has the key ''."""

    codes: np.ndarray
    keys: list[str]
    # For each key, its spellings without padding, the most frequent first.
    spellings: list[list[str]]

    @property
    def missing(self) -> np.ndarray:
        return np.array([not key for key in self.keys], bool)[self.codes]


def value_key(key: str) -> str:
    """One form for the keys that another program would hold as one value: `0.50` and `0,5`."""
    if fraction := _FRACTION.fullmatch(key):
        return f"{fraction[1]}.{fraction[2]}"
    return {"true": "1", "false": "0"}.get(key, key)


def as_text(cells: pd.Series) -> pd.Series:
    if cells.dtype != "str":
        cells = cells.astype(object).map(str, na_action="ignore").astype("str")
    return cells.fillna("").str.strip()


def read_labels(
    cells: pd.Series, spelling: Spelling, missing: frozenset[str] = MISSING_LABELS
) -> Labels:
    codes, distinct = pd.factorize(as_text(cells))
    absent = {spelling.fold(spelling.key(word)) for word in spelling.missing}
    written = distinct.tolist()
    keys = [spelling.key(label) for label in written]
    # The most frequent spelling of a label gives its key.
    usual: dict[str, str] = {}
    spellings: dict[str, list[str]] = {}
    for position in np.argsort(-np.bincount(codes), kind="stable").tolist():
        key, folded = keys[position], spelling.fold(keys[position])
        is_missing = folded in absent or key.lower() in missing
        keys[position] = key = "" if is_missing else usual.setdefault(folded, key)
        spellings.setdefault(key, []).append(tidy(written[position]))
    groups = dict(sorted(spellings.items()))
    places = {key: place for place, key in enumerate(groups)}
    merged = np.array([places[key] for key in keys], np.int32)
    return Labels(merged[codes], list(groups), list(groups.values()))


def first_cell(cells: pd.Series, mask: np.ndarray) -> str:
    """The start of a message about the first of the masked cells."""
    row = int(np.argmax(mask))
    value = quoted(str(cells.iloc[row]).strip())
    place = f"{cells.index.name or 'row'} {cells.index[row]}".capitalize()
    others = f" (and {mask.sum() - 1:,} more like it)" if mask.sum() > 1 else ""
    return f"{place} has {value}{others} in column {cells.name!r}"
