"""Telling how a study file or a table was encoded."""

from collections.abc import Sequence

from charset_normalizer import from_bytes

# Those that spreadsheets and editors write. One Latin code page only: a file has too few words
# to tell Western from Central European or Turkish, and Spanish would be taken for Polish.
WESTERN = ("utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252")


def fitting_encodings(raw: bytes, likely: Sequence[str], *, mess: float = 0.2) -> list[str]:
    """Those that give text with less than this share of odd characters, the likeliest first."""
    # Left on, the detector would take an `encoding:` in the text for the file's own.
    matches = from_bytes(raw, cp_isolation=list(likely), threshold=mess, preemptive_behaviour=False)
    return [name for match in matches for name in match.could_be_from_charset]
