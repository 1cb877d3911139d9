"""Greedy ensemble selection with replacement (Caruana et al. 2004)."""

from collections.abc import Callable, Sequence

import numpy as np

ROUNDS = 16
# Starting from the few best, not from nothing, fits the validation rows' noise less.
HEAD_START = 2


def select(predictions: Sequence[np.ndarray], cost: Callable[[np.ndarray], float]) -> np.ndarray:
    """A weight for each candidate's out-of-fold predictions. They sum to 1."""
    counts = np.zeros(len(predictions))
    counts[np.argsort([cost(candidate) for candidate in predictions])[:HEAD_START]] = 1
    total = np.tensordot(counts, predictions, 1)
    while counts.sum() < ROUNDS:
        size = counts.sum() + 1
        chosen = int(np.argmin([cost((total + candidate) / size) for candidate in predictions]))
        counts[chosen] += 1
        total = total + predictions[chosen]
    return counts / counts.sum()
