"""Column names: matching them as a person would, and listing them in messages."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from regsearch.errors import InputError, did_you_mean

UNNAMED = "column {}"
_ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid|guid)|id[ _.-].*|index|idx|row ?(id|number|names?)?"
    r"|unnamed: \d+|编号|序号)|.*[a-z](Id|ID)"
)
_LOST_IN_CAPITALS = str.maketrans("ıάέήίόύώΐΰ", "iαεηιουωϊϋ")


def tidy(name: object) -> str:
    """Without padding, doubled spaces, line breaks or invisible characters."""
    text = unicodedata.normalize("NFC", str(name))
    return " ".join(text.replace("\ufeff", "").replace("\u200b", "").split())


def fold_case(text: str) -> str:
    """`casefold`, but also for Turkish's two i's, and for Greek capitals, which drop accents."""
    folded = text.casefold()
    if folded.isascii():
        return folded
    return unicodedata.normalize("NFC", folded).replace("i\u0307", "i").translate(_LOST_IN_CAPITALS)


def loose(name: object) -> str:
    return fold_case(tidy(str(name).replace("_", " ")))


def is_id_name(name: object) -> bool:
    return bool(_ID_NAME.fullmatch(str(name)))


def distinct_names(header: Iterable[object]) -> list[str]:
    """Empty names become `column N`, and repeats `name (2)`, `name (3)`."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = stem = tidy(cell) or UNNAMED.format(position)
        copy = 1
        while name in names:
            copy += 1
            name = f"{stem} ({copy})"
        names[name] = None
    return list(names)


def match_columns(wanted: Iterable[str], columns: Sequence[str]) -> dict[str, str]:
    """The column for each wanted name that has one. An exact name wins over a loose one."""
    present = set(columns)
    wanted = list(wanted)
    found = {name: name for name in wanted if name in present}
    spare: dict[str, list[str]] = {}
    for column in columns:
        if column not in found:
            spare.setdefault(loose(column), []).append(column)
    for name in wanted:
        candidates = [] if name in found else spare.get(loose(name), [])
        if len(candidates) > 1:
            raise InputError(f"{name!r} could mean {listed(candidates)}. Give the exact name.")
        if candidates:
            found[name] = candidates[0]
    return found


def find_column(name: str, columns: Sequence[str], key: str) -> str:
    """The column that the user means by `name`, which they gave under `key`."""
    found = match_columns([name], columns)
    if not found:
        raise InputError(
            f"{key}: there is no column {name!r}.{did_you_mean(name, columns)} "
            f"The columns are {listed(columns, 30)}."
        )
    return found[name]


def listed(items: Iterable[object], limit: int = 6) -> str:
    shown = [quoted(item) for item in items]
    more = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more


def quoted(value: object) -> str:
    return repr(value[:60] + "…" if isinstance(value, str) and len(value) > 61 else value)


def counted(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{number:,} {noun if number == 1 else plural}"
