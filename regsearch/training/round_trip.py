"""What is delivered must be what was scored: a saved model is loaded and scored again."""

import statistics
from collections.abc import Callable, Mapping

import numpy as np

from regsearch.errors import InputError

# Sums in another order, or in batches of another size, differ by far less than this share.
TOLERANCE = 2e-3
# A validation that is random is repeated at most so often; one that isn't shows it in fewer.
MOST_DRAWS, FEWEST_DRAWS = 12, 4
# The reported score is the best of many draws, so it may lie well away from their mean.
DEVIATIONS = 6


def check_score(
    metric: str, reported: float, score: Callable[[int], Mapping[str, float]], name: str
) -> None:
    """`score` validates the loaded model under a seed."""
    draws: list[Mapping[str, float]] = []
    while len(draws) < MOST_DRAWS:
        draws.append(score(len(draws)))
        values = [draw[metric] for draw in draws]
        mean, spread = statistics.fmean(values), float(np.std(values))
        # A few draws understate their spread more often than not, but can overstate it.
        deviations = DEVIATIONS if len(draws) >= FEWEST_DRAWS else 0
        if abs(mean - reported) <= TOLERANCE * abs(reported) + 1e-7 + deviations * spread:
            return
        if len(draws) >= FEWEST_DRAWS and all(draw == draws[0] for draw in draws):
            break
    raise InputError(
        f"A saved {name} doesn't reproduce its score: {metric} was {reported:.4g} in the fit, and "
        f"is {mean:.4g} once it is loaded, so it can't be delivered. Either the fit changes "
        "something that a checkpoint can't hold, such as an object of another class, or `forward` "
        "depends on the Trainer, or a callback changes the validation. Keep such state in a "
        "buffer, or in attributes that hold tensors and plain values."
    )


def check_predictions(reported: np.ndarray, again: np.ndarray) -> None:
    """Both are (rows, outputs)."""
    gap = np.abs(again - reported).mean()
    if not gap <= TOLERANCE * reported.std() + 1e-6 * np.abs(reported).mean():
        raise InputError(
            f"A saved model doesn't reproduce its predictions: they differ by {gap:.3g} on average "
            "once it is loaded, so it can't be delivered."
        )
