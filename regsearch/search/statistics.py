"""Scores of predictions, and how sure we are that one model beats another."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np

from regsearch.knobs import METRICS
from regsearch.results.summary import Comparison, Difference, is_positive_loss
from regsearch.spec.study import Objective

# A metric other than the loss is far dearer to compute.
RESAMPLES, METRIC_RESAMPLES = 1000, 250
# With fewer rows or blocks, a bootstrap's interval is just their range: two blocks that agree by
# chance, as they do half the time, would make a difference look certain.
FEWEST_UNITS = 5
# Where a model rules out the true class, its log loss is that of this probability.
LEAST_PROBABILITY = 1e-15
# On two seeds, the interval of a ratio can reach further than a float can tell from 0 or infinity.
LARGEST_LOG_RATIO = 30.0

# From the rows to use to one fit's metric on them.
RowScore = Callable[[np.ndarray | slice], float]
# (predictions, truth) -> that function.
Scorer = Callable[[np.ndarray, np.ndarray], RowScore]


def row_losses(predictions: np.ndarray, y: np.ndarray, task: str) -> np.ndarray:
    """(..., rows, outputs) -> (..., rows): log loss, or squared error."""
    if task == "regression":
        return np.square(predictions[..., 0] - y)
    if y.ndim == 1:
        return -np.log(predictions[..., np.arange(len(y)), y].clip(LEAST_PROBABILITY))
    return -(np.log(predictions.clip(LEAST_PROBABILITY)) * y).sum(-1)


def metric_name(objective: Objective) -> str:
    return objective.metric.removeprefix("val_")


def row_objective(objective: Objective, task: str) -> Objective:
    """What predictions are judged by: the plain loss, if only the module knows its objective."""
    known = metric_name(objective) in ("loss", *METRICS[task])
    return objective if known else Objective()


def _mean_of(losses: np.ndarray) -> RowScore:
    return lambda rows: float(losses[rows].mean())


def scorer(objective: Objective, task: str) -> Scorer:
    name = metric_name(objective)

    def by_loss(predictions: np.ndarray, y: np.ndarray) -> RowScore:
        return _mean_of(row_losses(predictions, y, task))

    def by_metric(predictions: np.ndarray, y: np.ndarray) -> RowScore:
        import torch

        from regsearch.stack.metrics import measure

        return lambda rows: measure([name], *map(torch.tensor, (predictions[rows], y[rows])))[name]

    return by_loss if name == "loss" else by_metric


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
    return _bootstrap(pairs, len(y), objective, blocks, signed=False)


def compare_losses(losses: np.ndarray, *, blocks: np.ndarray | None) -> Comparison:
    """The same for each row's loss under two models: (seeds, 2, rows)."""
    pairs = [(_mean_of(first), _mean_of(second)) for first, second in losses]
    return _bootstrap(pairs, losses.shape[-1], Objective(), blocks, signed=losses.min() < 0)


def _bootstrap(
    pairs: Sequence[tuple[RowScore, RowScore]],
    size: int,
    objective: Objective,
    blocks: np.ndarray | None,
    *,
    signed: bool,
) -> Comparison:
    def means(seeds: Iterable[int], rows: np.ndarray | slice) -> list[float]:
        return list(np.mean([[side(rows) for side in pairs[seed]] for seed in seeds], axis=0))

    rng, rows, draws = np.random.default_rng(0), np.arange(size), []
    units = rows if blocks is None else np.unique(blocks, return_inverse=True)[1]
    count = units.max() + 1
    for _ in range(RESAMPLES if metric_name(objective) == "loss" else METRIC_RESAMPLES):
        drawn = rng.integers(count, size=count)
        if blocks is not None:
            drawn = rows.repeat(np.bincount(drawn, minlength=count)[units])
        draws.append(means(rng.integers(len(pairs), size=len(pairs)), drawn))
    ours, theirs = np.transpose(draws)
    first, second = means(range(len(pairs)), slice(None))
    ratio = not signed and is_positive_loss(objective, [second, *theirs])
    gains = 1 - ours / theirs if ratio else _sign(objective) * (ours - theirs)
    interval = np.quantile(gains, [0.025, 0.975]) if count >= FEWEST_UNITS else None
    over: Literal["rows", "blocks"] = "rows" if blocks is None else "blocks"
    return _comparison(objective, first, second, interval, over, seeds=len(pairs), ratio=ratio)


def compare_seeds(
    ours: Sequence[float], theirs: Sequence[float], objective: Objective, seen: Iterable[float] = ()
) -> Comparison:
    """Student's interval for totals on paired seeds: of the log ratio, or of the difference.

    Other values that the metric was `seen` to take may show that it can fall below zero.
    """
    from scipy.special import stdtrit

    ratio = is_positive_loss(objective, [*ours, *theirs, *seen])
    gaps = np.log(theirs) - np.log(ours) if ratio else _sign(objective) * np.subtract(ours, theirs)
    interval = None
    # Seeds that agree to the last digit, as counts of a few rows often do, don't measure noise.
    if np.ptp(gaps) > 1e-5 * abs(gaps.mean()) or (len(gaps) > 1 and not gaps.any()):
        half = stdtrit(len(gaps) - 1, 0.975) * gaps.std(ddof=1) / np.sqrt(len(gaps))
        interval = gaps.mean() + np.array([-half, half])
        if ratio:
            interval = 1 - np.exp(-interval.clip(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO))
    first, second = float(np.mean(ours)), float(np.mean(theirs))
    return _comparison(objective, first, second, interval, "seeds", seeds=len(gaps), ratio=ratio)


def _sign(objective: Objective) -> int:
    return 1 if objective.direction == "maximize" else -1


def _comparison(
    objective: Objective,
    ours: float,
    theirs: float,
    interval: np.ndarray | None,
    over: Literal["rows", "blocks", "seeds"],
    *,
    seeds: int,
    ratio: bool,
) -> Comparison:
    """`interval` is that of the gain as a share if `ratio`, and otherwise in the metric's units."""
    unit = abs(theirs) or 1.0
    gain = (objective.cost(theirs) - objective.cost(ours)) / (unit if ratio else 1)
    low, high = (None, None)
    if interval is not None:
        low, high = min(float(interval[0]), gain), max(float(interval[1]), gain)
    difference = None
    if not ratio:
        difference = Difference(gain=gain, low=low, high=high)
        gain, low, high = gain / unit, low and low / unit, high and high / unit
    return Comparison(
        metric=metric_name(objective),
        ours=ours,
        theirs=theirs,
        gain=gain,
        low=low,
        high=high,
        over=over,
        seeds=seeds,
        difference=difference,
    )
