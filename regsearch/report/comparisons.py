"""Comparisons on the test rows in words, and what they allow the verdict to say."""

from regsearch.report.wording import change, clearly_worse, in_effect, name_on_test, number
from regsearch.results.summary import Comparison, Summary


def baseline_won(summary: Summary) -> bool:
    """In format 1, a trial with the baseline's own settings could be the winner."""
    best, baseline = summary.best, summary.baseline
    if best is None or best.trial is None:
        return best is not None
    if baseline is None:
        return False
    ours, theirs = (in_effect(each.params, summary.kind) for each in (best, baseline))
    return ours == theirs and not (summary.verdict and summary.verdict.gain)


def no_signal(summary: Summary) -> bool:
    """Neither the winner's settings nor the delivered model clearly beat a constant guess."""
    skill, delivered = summary.skill, summary.recommended_skill
    if skill is None or skill.low is None or skill.clear or (delivered and delivered.clear):
        return False
    return not loss_stands_in(summary)


def loss_stands_in(summary: Summary) -> bool:
    """Whether a constant guess was scored by the loss, for an objective that only the module can
    compute. A model that was chosen for its accuracy can be accurate, and yet have a poor loss."""
    skill = summary.skill or summary.recommended_skill
    return skill is not None and skill.metric not in summary.objective.metric.lower()


def metric_on_test(metric: str) -> str:
    name = name_on_test(metric)
    return name if name.lower().startswith("test") else f"test {name}"


def size(comparison: Comparison) -> str:
    return change(comparison.stated.gain, share=comparison.difference is None)


def scores(comparison: Comparison, least: int = 3) -> tuple[str, str]:
    """With the digits that it takes to tell them apart."""
    pairs = [(number(comparison.ours, n), number(comparison.theirs, n)) for n in range(least, 10)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])


def _interval(comparison: Comparison) -> str:
    low, high = comparison.stated.low, comparison.stated.high
    if low is None or high is None or low == high:
        return ""
    near, far = (high, low) if high <= 0 else (low, high)
    start, end = (change(gain, share=comparison.difference is None) for gain in (near, far))
    if low >= 0 or high <= 0:
        start = start.rpartition(" ")[0]
    return f"; 95% interval {start} to {end}"


def against(comparison: Comparison, ours: str, theirs: str) -> str:
    """For example: test loss is 12% better with A than with B (0.11 against 0.125; 95% ...)."""
    relation = f"{size(comparison)} with {ours} than"
    if not comparison.gain:
        relation = f"the same with {ours} as"
    numbers = " against ".join(scores(comparison)) + _interval(comparison)
    return f"{metric_on_test(comparison.metric)} is {relation} with {theirs} ({numbers})"


def within_noise(comparison: Comparison) -> bool:
    return comparison.low is not None and not (comparison.clear or clearly_worse(comparison))
