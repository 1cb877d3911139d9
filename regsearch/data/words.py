"""A text column as a sparse bag of words: a flag for each word of the vocabulary."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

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

        known = {word: feature for feature, word in enumerate(vocabulary)}
        features = np.array([known.get(word, -1) for word in self.words], np.int32)[self.places]
        kept = features >= 0
        pairs = self.rows[kept].astype(np.int32), features[kept]
        ones = np.ones(len(pairs[0]), np.float32)
        return csr_array((ones, pairs), shape=(self.row_count, len(vocabulary)))


def read_words(cells: pd.Series) -> Bags:
    text = pc.utf8_lower(pa.array(as_text(cells).str.replace("’", "'"), pa.large_string()))
    text = pc.replace_substring_regex(text, _NOT_A_WORD, " ")
    text = pc.replace_substring_regex(text, _UNSPACED, r" \1 ")
    lists = pc.ascii_split_whitespace(text)
    if isinstance(lists, pa.ChunkedArray):
        lists = lists.combine_chunks()
    tokens = pc.ascii_trim(lists.flatten(), "'").dictionary_encode()
    size = max(1, len(tokens.dictionary))
    pairs = np.sort(pc.list_parent_indices(lists).to_numpy() * size + tokens.indices.to_numpy())
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    return Bags(pairs // size, pairs % size, tokens.dictionary.to_pylist(), len(cells))
