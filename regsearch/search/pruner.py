"""The default pruner."""

import math
from collections.abc import Sequence

import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

# (share of a full trial's steps, share of all trials that go on past it). Chosen by replay.
RUNGS = ((0.15, 0.5), (0.3, 0.3), (0.5, 0.2))
# A trial this close to the best at a rung, as a share of the best value, goes on regardless.
MARGIN = 0.005
# A trial is judged only against at least this many others, and at most the latest so many.
FEWEST, WINDOW = 3, 256


class RungPruner(optuna.pruners.BasePruner):
    """At a few rungs, keeps the trials whose best value so far is among the leading share.

    Running trials count as rivals, so it works before any trial has finished. A trial that
    stopped early competes at later rungs with the best value that it reached. Steps count from 1.
    """

    def __init__(
        self,
        max_steps: int,
        *,
        rungs: Sequence[tuple[float, float]] = RUNGS,
        margin: float = MARGIN,
    ) -> None:
        steps = {max(2, round(place * max_steps)): share for place, share in reversed(rungs)}
        self.rungs = {step: share for step, share in steps.items() if step < max_steps}
        self.margin = margin

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        step = trial.last_step
        if step is None:
            return False
        if math.isnan(trial.intermediate_values[step]):
            return True
        if step not in self.rungs:
            return False
        sign = 1 if study.direction == StudyDirection.MINIMIZE else -1
        rivals, losers = [], 0
        for other in study.get_trials(deepcopy=False)[-WINDOW:]:
            if other.number == trial.number or other.last_step is None:
                continue
            if other.last_step >= step or other.state == TrialState.COMPLETE:
                rivals.append(_best_until(other, step, sign))
            elif other.state == TrialState.PRUNED:
                losers += 1
        if len(rivals) < FEWEST:
            return False
        own, best = _best_until(trial, step, sign), min(rivals)
        places = max(2, math.ceil(self.rungs[step] * (len(rivals) + losers + 1)))
        ahead = sum(rival < own for rival in rivals)
        return ahead >= places and own - best > self.margin * abs(best)


def _best_until(trial: FrozenTrial, last: int, sign: int) -> float:
    values = trial.intermediate_values.items()
    return min((sign * v for step, v in values if step <= last and v == v), default=math.inf)
