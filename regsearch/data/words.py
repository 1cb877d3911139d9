"""A text column as a sparse bag of words: a flag for each word of the vocabulary."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from regsearch.data.names import fold_case
from regsearch.data.values import as_text

# These scripts put no spaces between words, so each character counts as one.
_UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}])"
_NOT_A_WORD = r"[^\p{L}\p{N}\p{M}' ]+"


@dataclass(frozen=True)
class Bags:
    """Which words each row has: pairs of a row and a place in `words`, each pair once."""

    rows: np.ndarray
    places: np.ndarray
    words: list[str]
    row_count: int
    fold: Callable[[str], str]

    def most_frequent(self, rows: np.ndarray, size: int) -> tuple[str, ...]:
        """The words that most of these rows have; alphabetical among equals."""
        chosen = np.zeros(self.row_count, bool)
        chosen[rows] = True
        counts = np.bincount(self.places[chosen[self.rows]], minlength=len(self.words)).tolist()
        ranked = sorted(
            (-n, word) for n, word in zip(counts, self.words, strict=True) if n and word
        )
        return tuple(word for _, word in ranked[:size])

    def flags(self, vocabulary: tuple[str, ...]) -> Any:
        from scipy.sparse import csr_array

        fold = self.fold
        known = {fold(word): feature for feature, word in enumerate(vocabulary)}
        features = np.array([known.get(fold(w), -1) for w in self.words], np.int32)[self.places]
        kept = features >= 0
        pairs = self.rows[kept].astype(np.int32), features[kept]
        ones = np.ones(len(pairs[0]), np.float32)
        return csr_array((ones, pairs), shape=(self.row_count, len(vocabulary)))


def needs_folding(cells: pd.Series) -> bool:
    """Whether the text is Turkish or Greek, whose capitals `lower` does not undo."""
    sample = as_text(cells.iloc[:: max(1, len(cells) // 1000)])
    return bool(sample.str.contains("[ıİ]|[α-ωΑ-Ω]{3}").mean() > 0.01)


def read_words(cells: pd.Series, *, folded: bool) -> Bags:
    fold: Callable[[str], str] = fold_case if folded else str
    text = pc.utf8_lower(pa.array(as_text(cells).str.replace("’", "'"), pa.large_string()))
    text = pc.replace_substring_regex(text, _NOT_A_WORD, " ")
    text = pc.replace_substring_regex(text, _UNSPACED, r" \1 ")
    lists = pc.ascii_split_whitespace(text)
    if isinstance(lists, pa.ChunkedArray):
        lists = lists.combine_chunks()
    tokens = pc.ascii_trim(lists.flatten(), "'").dictionary_encode()
    words = tokens.dictionary.to_pylist()
    # Words that differ only in case go under the first of their spellings.
    first: dict[str, int] = {}
    merged = np.array([first.setdefault(fold(w), i) for i, w in enumerate(words)], int)
    size = max(1, len(words))
    places = merged[tokens.indices.to_numpy()]
    pairs = np.sort(pc.list_parent_indices(lists).to_numpy() * size + places)
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    return Bags(pairs // size, pairs % size, words, len(cells), fold)
