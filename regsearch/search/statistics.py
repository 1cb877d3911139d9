"""Scores of predictions, and how sure we are that one model beats another."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from regsearch.results.summary import Comparison
from regsearch.spec.study import Objective

# A metric other than the loss is far dearer to compute.
RESAMPLES, METRIC_RESAMPLES = 1000, 250
# With fewer rows or blocks, a bootstrap's interval is just their range: two blocks that agree by
# chance, as they do half the time, would make a difference look certain.
FEWEST_UNITS = 5
# Where a model rules out the true class, its log loss is that of this probability.
LEAST_PROBABILITY = 1e-15

# (predictions, truth) -> a function from the rows to use to the metric.
Scorer = Callable[[np.ndarray, np.ndarray], Callable[[np.ndarray | slice], float]]


def row_losses(predictions: np.ndarray, y: np.ndarray, task: str) -> np.ndarray:
    """(..., rows, outputs) -> (..., rows): log loss, or squared error."""
    if task == "regression":
        return np.square(predictions[..., 0] - y)
    if y.ndim == 1:
        return -np.log(predictions[..., np.arange(len(y)), y].clip(LEAST_PROBABILITY))
    return -(np.log(predictions.clip(LEAST_PROBABILITY)) * y).sum(-1)


def metric_name(objective: Objective) -> str:
    return objective.metric.removeprefix("val_")


def scorer(objective: Objective, task: str) -> Scorer:
    name = metric_name(objective)

    def by_loss(predictions: np.ndarray, y: np.ndarray) -> Callable[[np.ndarray | slice], float]:
        losses = row_losses(predictions, y, task)
        return lambda rows: float(losses[rows].mean())

    def by_metric(predictions: np.ndarray, y: np.ndarray) -> Callable[[np.ndarray | slice], float]:
        import torch

        from regsearch.stack.metrics import measure

        return lambda rows: measure([name], *map(torch.tensor, (predictions[rows], y[rows])))[name]

    return by_loss if name == "loss" else by_metric


def _gain(objective: Objective, ours: float, theirs: float) -> float:
    """As a share of `theirs`."""
    return (objective.cost(theirs) - objective.cost(ours)) / (abs(theirs) or 1.0)


def compare_rows(
    ours: np.ndarray,
    theirs: np.ndarray,
    y: np.ndarray,
    *,
    objective: Objective,
    task: str,
    blocks: np.ndarray | None,
) -> Comparison:
    """A paired bootstrap, over rows and seeds, of two models' (seeds, rows, outputs)."""
    score = scorer(objective, task)
    pairs = [
        (score(first, y), score(second, y)) for first, second in zip(ours, theirs, strict=True)
    ]

    def means(seeds: Iterable[int], rows: np.ndarray | slice) -> list[float]:
        return list(np.mean([[side(rows) for side in pairs[seed]] for seed in seeds], axis=0))

    chance = np.random.default_rng(0)
    units = np.arange(len(y)) if blocks is None else np.unique(blocks, return_inverse=True)[1]
    count, rows, gains = units.max() + 1, np.arange(len(y)), []
    for _ in range(RESAMPLES if metric_name(objective) == "loss" else METRIC_RESAMPLES):
        drawn = chance.integers(count, size=count)
        if blocks is not None:
            drawn = rows.repeat(np.bincount(drawn, minlength=count)[units])
        gains.append(_gain(objective, *means(chance.integers(len(pairs), size=len(pairs)), drawn)))
    interval = np.quantile(gains, [0.025, 0.975]) if count >= FEWEST_UNITS else None
    first, second = means(range(len(pairs)), slice(None))
    over = "rows" if blocks is None else "blocks"
    return _comparison(objective, first, second, interval, over)


def compare_seeds(
    ours: Sequence[float], theirs: Sequence[float], objective: Objective
) -> Comparison:
    """Student's interval for totals on paired seeds."""
    from scipy.special import stdtrit

    # Each seed's difference, as a share of the mean over seeds.
    mean = float(np.mean(theirs))
    gains = np.array([_gain(objective, mean + gap, mean) for gap in np.subtract(ours, theirs)])
    interval = None
    if len(gains) > 1:
        half = stdtrit(len(gains) - 1, 0.975) * gains.std(ddof=1) / np.sqrt(len(gains))
        interval = gains.mean() + np.array([-half, half])
    return _comparison(objective, float(np.mean(ours)), mean, interval, "seeds")


def _comparison(
    objective: Objective, ours: float, theirs: float, interval: np.ndarray | None, over: str
) -> Comparison:
    low, high = (None, None) if interval is None else interval.tolist()
    return Comparison.model_validate(
        {
            "metric": metric_name(objective),
            "ours": ours,
            "theirs": theirs,
            "gain": _gain(objective, ours, theirs),
            "low": low,
            "high": high,
            "over": over,
        }
    )
