"""After the search: a baseline, confirmation on fresh seeds, ablation, and an ensemble.

Every choice is made here, on validation rows. `verdict.py` then scores the test rows.
"""

import hashlib
import json
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from regsearch.report.wording import listed
from regsearch.results.summary import Candidate, Confirmed
from regsearch.search.baseline import active_knobs, baseline_settings, is_baseline, without
from regsearch.search.crew import Crew
from regsearch.search.ensemble import select
from regsearch.search.fitting import Attempt, Sponsor
from regsearch.search.loop import candidate_of
from regsearch.search.plan import Plan
from regsearch.search.shelf import Shelf, Trained
from regsearch.search.stacking import Stacking
from regsearch.search.statistics import row_losses, row_objective, scorer
from regsearch.spec.seeds import derive_seed
from regsearch.training.messages import Failed, Finished, Fit

# The finish makes about this many fits for each trial of the search.
SHARE = 0.5
FIRST_FOLD = "best.ckpt is the winner's first fold, not trained on all rows."


@dataclass(frozen=True)
class Order:
    params: dict[str, Any]
    trial: int | None
    # Numbers a fresh seed. None is the search's own.
    seed: int | None
    refit_epochs: int | None = None

    @property
    def name(self) -> str:
        text = json.dumps([self.params, self.trial, self.seed, self.refit_epochs], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Contender:
    first: Trained
    # One for each fresh seed; empty if it wasn't confirmed.
    fresh: Sequence[Trained] = ()

    @property
    def candidate(self) -> Candidate:
        values = [trained.candidate.value for trained in self.fresh]
        if not values:
            return self.first.candidate
        mean, std = statistics.fmean(values), statistics.stdev(values)
        confirmed = Confirmed(mean=mean, std=std, seeds=len(values))
        return self.first.candidate.model_copy(update={"confirmed": confirmed})


@dataclass
class Choices:
    winner: Contender
    # Its first checkpoint is best.ckpt.
    final: Trained
    baseline: Contender | None = None
    ranking: Sequence[Contender] = ()
    ensemble: Sequence[tuple[Trained, float]] = ()
    ensemble_loss: float = 0
    recommended: Literal["best", "ensemble"] = "best"
    # The winner without each knob, on the first of its fresh seeds.
    ablations: dict[str, list[Trained]] = field(default_factory=dict)
    epochs: float = 0
    notes: list[str] = field(default_factory=list)
    timed_out: bool = False

    def replace_first(self, trained: Trained) -> None:
        """Let another fit of the winner's settings be the one that is reported."""
        old, self.winner = self.winner, replace(self.winner, first=trained)
        self.ranking = [self.winner if each is old else each for each in self.ranking]
        if self.baseline is old:
            self.baseline = self.winner


class Finish(Sponsor):
    def __init__(
        self,
        plan: Plan,
        crew: Crew,
        stacking: Stacking,
        *,
        deadline: float,
        grace: float,
        announce: Callable[[str], None],
    ) -> None:
        self.plan, self.crew, self.stacking = plan, crew, stacking
        self.deadline, self.grace, self.announce = deadline, grace, announce
        self.snapshots = plan.folder.finish / "snapshots"
        self.shelf = Shelf(plan.folder.finish / "fits")
        self.orders: Sequence[Order] = ()
        self.epochs = 0.0
        self.notes: list[str] = []
        self.doing = ""
        # The steps that time cut short.
        self.cut: list[str] = []

    def choose(
        self, trials: Sequence[Trained], *, searched: int, earlier: Candidate | None = None
    ) -> Choices:
        """`trials` are the search's leaders, best first. `earlier` won the last finish."""
        fits = int(SHARE * searched)
        seeds, rates = (3, 5) if fits >= 30 else (2, 3)
        if not self.plan.predicts_rows and fits >= 15:
            seeds = 3  # Seeds are all that the verdict will have.
        baselines = self._tune_baseline(trials[0].candidate.params, rates)
        # The baseline's settings follow the best trial's, which may be another by now.
        tuned = [trained.candidate.params for trained in baselines]
        if earlier and earlier.trial is None and earlier.params not in tuned:
            again = self._train("tuning the baseline", [Order(earlier.params, None, None)])
            baselines = sorted(filter(None, [*baselines, *again]), key=self._cost)
        rivals, plain = self._apart(trials, baselines)
        leaders = rivals[: min(max(fits // (2 * seeds) - 1, 2), 5)]
        contenders = self._confirm([*leaders, *plain[:1]], seeds)
        baseline = contenders[-1] if plain else None
        ranking = [contender for contender in contenders if contender.fresh]
        # A tie goes to the baseline: such a trial is often the same network.
        ranking.sort(key=lambda c: (sum(map(self._cost, c.fresh)), c is not baseline))
        winner = ranking[0] if ranking else contenders[0]
        # If the baseline has only been quicker to train than the leaders, the first scores decide.
        alone = winner is baseline and len(ranking) == 1 and self.out_of_time
        if baseline and (alone or not ranking):
            winner = min(baseline, contenders[0], key=lambda c: self._cost(c.first))
        choices = Choices(winner, winner.first, baseline, ranking)
        if winner.fresh and winner.first.candidate.ending == "timeout":
            choices.replace_first(winner.fresh[0])
            choices.final = winner.fresh[0]
            self.notes.append(
                "Time cut the winner short in the search, so its first fresh seed stands for it."
            )
        self._refit_and_ablate(choices, fits - rates - seeds * len(contenders))
        if self.plan.predicts_rows:
            fresh = [trained for contender in contenders for trained in contender.fresh]
            self._blend(choices, [*trials, *baselines, *fresh])
        if self.cut:
            self.notes.append(f"Time ran out for {listed(list(dict.fromkeys(self.cut)))}.")
        choices.epochs, choices.notes = self.epochs, list(dict.fromkeys(self.notes))
        choices.timed_out = bool(self.cut)
        return choices

    def _cost(self, trained: Trained) -> float:
        return self.plan.spec.objective.cost(trained.candidate.value)

    def _tune_baseline(self, best: dict[str, Any], rates: int) -> list[Trained]:
        """Best first."""
        # A user's module may have no value of its own for an argument that was searched.
        for as_it_came in (False,) if self.plan.spec.built_in else (True, False):
            settings = baseline_settings(self.plan, best, rates=rates, as_it_came=as_it_came)
            done = self._train("tuning the baseline", [Order(s, None, None) for s in settings])
            if tuned := [trained for trained in done if trained]:
                return sorted(tuned, key=self._cost)
        return []

    def _apart(
        self, trials: Sequence[Trained], baselines: Sequence[Trained]
    ) -> tuple[list[Trained], list[Trained]]:
        """The baseline's rivals, and its own fits, best first. A trial with no knob on is one."""
        rivals, plain = [], list(baselines)
        for trial in trials:
            params = trial.candidate.params
            if baselines and is_baseline(self.plan, params, baselines[0].candidate.params):
                unnumbered = trial.candidate.model_copy(update={"trial": None})
                plain.append(replace(trial, candidate=unnumbered))
            else:
                rivals.append(trial)
        return rivals, sorted(plain, key=self._cost)

    def _confirm(self, firsts: Sequence[Trained], seeds: int) -> list[Contender]:
        orders = [
            Order(first.candidate.params, first.candidate.trial, seed)
            for first in firsts
            for seed in range(seeds)
        ]
        done = self._train("confirming the leaders on fresh seeds", orders)
        contenders = []
        for place, first in enumerate(firsts):
            fresh = [trained for trained in done[place * seeds : (place + 1) * seeds] if trained]
            contenders.append(Contender(first, fresh if len(fresh) == seeds else ()))
        return contenders

    def _refit_and_ablate(self, choices: Choices, fits: int) -> None:
        winner, dataset = choices.winner, self.plan.dataset
        params, trial = winner.candidate.params, winner.candidate.trial
        knobs = active_knobs(self.plan, params) if self.plan.description.has_test else []
        seeds = min(max(fits // max(len(knobs), 1), 1), len(winner.fresh))
        orders = [Order(without(params, [k]), trial, seed) for k in knobs for seed in range(seeds)]
        refits = []
        if dataset and len(dataset.folds) > 1:
            epochs = [trained.candidate.best_step for trained in (winner.first, *winner.fresh)]
            refits = [Order(params, trial, 0, round(statistics.median(epochs)))]
        doing = "measuring each knob's worth" if orders else "training best.ckpt on all rows"
        done = self._train(doing, refits + orders)
        if refits:
            choices.final = done.pop(0) or winner.first
            if choices.final is winner.first:
                self.notes.append(FIRST_FOLD)
        for place, knob in enumerate(knobs):
            each = [trained for trained in done[place * seeds : (place + 1) * seeds] if trained]
            if each and len(each) == seeds:
                choices.ablations[knob] = each

    def _blend(self, choices: Choices, candidates: Sequence[Trained]) -> None:
        dataset = self.plan.dataset
        assert dataset is not None
        objective = row_objective(self.plan.spec.objective, dataset.task)
        y = dataset.y[np.concatenate([fold.validation for fold in dataset.folds])]
        score = scorer(objective, dataset.task)

        def cost(predictions: np.ndarray) -> float:
            return objective.cost(score(predictions, y)(slice(None)))

        predictions = [np.asarray(trained.predictions, float) for trained in candidates]
        weights = select(predictions, cost)
        choices.ensemble = [(c, float(w)) for c, w in zip(candidates, weights, strict=True) if w]
        mean = np.tensordot(weights, predictions, 1)
        choices.ensemble_loss = float(row_losses(mean, y, dataset.task).mean())
        # Folds in time have seen only the earlier rows, which out-of-fold scores don't reveal.
        outdated = (
            self.plan.spec.data.time is not None and choices.final is not choices.winner.first
        )
        if not outdated and cost(mean) <= cost(np.asarray(choices.winner.first.predictions, float)):
            choices.recommended = "ensemble"

    def _train(self, doing: str, orders: Sequence[Order]) -> list[Trained | None]:
        """None for each fit that failed or found no time. Fits from a cut-off run are reused."""
        self.orders, self.doing = orders, doing
        groups: dict[tuple[int | None, int | None], list[Attempt]] = {}
        spec = self.plan.spec
        for key, order in enumerate(orders):
            if self.shelf.get(order.name) is None:
                start = derive_seed(
                    spec.seed, "weights", 0 if order.seed is None else -1 - order.seed
                )
                attempt = Attempt(Fit(key, order.params, start), order.name)
                groups.setdefault((order.seed, order.refit_epochs), []).append(attempt)
        spread = -(-self.crew.pool.size // max(len(groups), 1))
        tasks = [
            task
            for (seed, refit), attempts in groups.items()
            for task in self.tasks(
                attempts,
                seed=derive_seed(spec.seed, "search" if seed is None else seed),
                spread=spread,
                refit=refit,
            )
        ]
        if tasks and time.monotonic() < self.deadline:
            self.announce(doing)
            self.crew.work(tasks, overdue=lambda: time.monotonic() > self.deadline + self.grace)
        done = [self.shelf.get(order.name) for order in orders]
        self.epochs += sum(trained.epochs for trained in done if trained)
        if not all(done) and time.monotonic() >= self.deadline:
            self.cut.append(doing)
        return done

    def finished(self, attempt: Attempt, result: Finished) -> None:
        if result.ending == "diverged":
            self.notes.append(f"A fit diverged while {self.doing}, and was set aside.")
        elif result.ending != "timeout":
            trial = self.orders[attempt.fit.key].trial
            self.shelf.put(attempt.name, candidate_of(self.plan, attempt, result, trial), result)

    def failed(self, attempt: Attempt, fault: Failed) -> None:
        self.notes.append(f"A fit of the finish failed: {fault.message}")
