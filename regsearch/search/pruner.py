"""The default pruner."""

import math

import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

# These three were chosen by replay. Rungs are shares of a full trial's steps.
RUNGS = (0.075, 0.15, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
LEADING_SHARE = 0.15
OPTIMISM = 2.0
# A trial is judged only against at least this many others, and at most the latest so many.
FEWEST, WINDOW = 3, 256


class RungPruner(optuna.pruners.BasePruner):
    """At a few rungs, prunes the trials that couldn't be among the leaders even on a hopeful view.

    Strong regularizers start slowly and finish well, so a trial is credited with more of the
    progress that it has lately made; one that has begun to overfit gets no credit. Running
    trials count as rivals, so it works before any has finished. A trial that stopped early
    competes at later rungs with the best value that it reached. Steps count from 1.
    """

    def __init__(self, max_steps: int) -> None:
        self.max_steps = max_steps
        self.rungs = {max(2, round(place * max_steps)) for place in RUNGS} - {max_steps}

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
        own, halfway = _best_until(trial, step, sign), _best_until(trial, (step + 1) // 2, sign)
        hope = own - OPTIMISM * (1 - step / self.max_steps) * (halfway - own)
        places = max(2, math.ceil(LEADING_SHARE * (len(rivals) + losers + 1)))
        return sum(rival < hope for rival in rivals) >= places


def _best_until(trial: FrozenTrial, last: int, sign: int) -> float:
    values = trial.intermediate_values.items()
    return min((sign * v for step, v in values if step <= last and v == v), default=math.inf)
