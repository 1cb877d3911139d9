"""`result.json`: what a study found."""

import math
from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import BaseModel, model_validator

from regsearch.knobs import METRICS, ModelKind
from regsearch.results.records import Curves
from regsearch.spec.objective import direction_of
from regsearch.spec.study import Objective

FORMAT = 2


def is_positive_loss(objective: Objective, values: Iterable[float]) -> bool:
    """Whether a change is well told as a share. R² or a log likelihood can lie about zero."""
    named = objective.direction == direction_of(objective.metric) == "minimize"
    return named and all(value > 0 for value in values)


class Counts(BaseModel):
    complete: int = 0
    pruned: int = 0
    failed: int = 0


class Epochs(BaseModel):
    trained: float = 0
    # What the same trials would have taken with neither pruning nor patience.
    budget: float = 0
    # Spent by the finish, beside `trained`.
    finish: float = 0


class Confirmed(BaseModel):
    """The objective on fresh seeds."""

    mean: float
    std: float
    seeds: int


class Candidate(BaseModel):
    # None is the baseline.
    trial: int | None
    params: dict[str, Any]
    # The score in the search; for the baseline, in its own tuning.
    value: float
    best_step: int
    # What ended that fit: "finished", "patience" or "timeout".
    ending: str | None = None
    confirmed: Confirmed | None = None
    curves: Curves = {}
    # Every metric at the best step.
    metrics: dict[str, float] = {}
    # Input columns whose first-layer weights are all exactly zero.
    dropped_inputs: list[str] = []


class Member(BaseModel):
    trial: int | None
    weight: float
    # One for each fold, relative to the study's folder.
    files: list[str]


class Ensemble(BaseModel):
    members: list[Member]
    # Plain loss of its out-of-fold predictions, on the rows that chose it.
    loss: float


class Difference(BaseModel):
    """An improvement in the metric's own units, with a 95% interval where there is one."""

    gain: float
    low: float | None
    high: float | None


class Comparison(BaseModel):
    """How much better one model did on the test rows than another."""

    metric: str
    ours: float
    theirs: float
    # The improvement as a share of `theirs`, with a 95% interval where there is one.
    gain: float
    low: float | None
    high: float | None
    # What the interval is over: a paired bootstrap of rows or of blocks (equal rows, groups, spans
    # of time), or seeds, where a module gives only a total and the rows' own noise is unknown.
    over: Literal["rows", "blocks", "seeds"]
    # How many fits of each side were scored.
    seeds: int | None = None
    # For any metric but a positive loss, where a share of `theirs` can be of any size.
    difference: Difference | None = None

    @property
    def stated(self) -> "Comparison | Difference":
        """The gain and interval that are put in words."""
        return self.difference or self

    @property
    def clear(self) -> bool:
        """Whether the gain is beyond noise."""
        return self.low is not None and self.low > 0


class Summary(BaseModel):
    format: int = FORMAT
    name: str
    # "stopped" is by a signal or an error; running again goes on.
    status: Literal["running", "stopped", "finished"] = "running"
    # What `budget.timeout` cut short in the latest run; running again goes on.
    timed_out: list[Literal["search", "finish"]] = []
    kind: ModelKind
    task: Literal["classification", "regression"] | None = None
    objective: Objective
    # The space that was searched, as a study file would write it.
    space: dict[str, Any]
    # The data, in a line or two.
    data: str = ""
    # What was done to the data: rows and columns left out, a guessed task and the like.
    data_notes: list[str] = []
    folds: int = 1
    # False where the Trainer was told to validate more or less often.
    validates_each_epoch: bool = True
    trials: Counts = Counts()
    epochs: Epochs = Epochs()
    best: Candidate | None = None
    # Of the best.ckpt that all this describes. The two files can't be replaced in one step.
    best_sha256: str | None = None
    # For a built-in module, the keyword arguments that build the winner, less the data's shape.
    arguments: dict[str, Any] = {}
    # The rest comes from the finish.
    baseline: Candidate | None = None
    # Those confirmed on fresh seeds, the baseline among them, best first; without curves.
    leaders: list[Candidate] = []
    ensemble: Ensemble | None = None
    recommended: Literal["best", "ensemble"] = "best"
    # Metrics on the test rows, such as `loss` and `accuracy`, of "best" (best.ckpt), "ensemble"
    # and "baseline". None if there are no test rows, or no finish.
    test: dict[str, dict[str, float]] | None = None
    # The winner against the baseline: mean scores over the same fresh seeds, with folds bagged.
    verdict: Comparison | None = None
    # The winner, scored in the same way, against the best constant guess. None if not checked.
    skill: Comparison | None = None
    # The recommended model itself against that guess.
    recommended_skill: Comparison | None = None
    # The ensemble against best.ckpt.
    ensemble_gain: Comparison | None = None
    # The winner against itself with one knob removed, and nothing retuned.
    worth: dict[str, Comparison] = {}
    # Sentences: what the finish left out for lack of time, and the like.
    notes: list[str] = []
    # The parent run in MLflow.
    experiment_id: str | None = None
    run_id: str | None = None
    # A hash of what the finish was given. If that is unchanged, running again repeats nothing.
    basis: str | None = None

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        if self.format == 1:
            _from_format_1(self)
        return self

    @property
    def has_finish(self) -> bool:
        """Whether a finish chose the models, in this run or an earlier one."""
        return bool(self.leaders or self.ensemble or self.test)

    @property
    def claims_gain(self) -> bool:
        """Beating the baseline counts for nothing if guessing does as well."""
        return bool(self.verdict and self.verdict.clear and (not self.skill or self.skill.clear))


def _from_format_1(summary: Summary) -> None:
    summary.format = 2
    if any(note.startswith("Time ran out") for note in summary.notes):
        summary.timed_out = ["finish"]
    measured = {"loss", *(name for names in METRICS.values() for name in names)}
    saved = [summary.verdict, summary.skill, summary.ensemble_gain, *summary.worth.values()]
    comparisons = list(filter(None, saved))
    # For an objective that only the module can compute, another metric stood in its place.
    if any(each.over != "seeds" and each.metric not in measured for each in comparisons):
        summary.verdict = summary.skill = summary.ensemble_gain = None
        summary.worth = {}
        summary.notes.append("The comparisons were saved under the wrong metric, and are left out.")
    for each in (each for each in comparisons if each.over == "seeds"):
        # Seeds that agree to the last digit don't measure noise.
        if each.low and each.high and math.isclose(each.low, each.high, rel_tol=1e-4):
            each.low = each.high = None
        # The interval was Student's for the difference, divided by `theirs`. That of a ratio
        # would need each seed's score, which wasn't saved.
        unit = abs(each.theirs) or 1.0
        each.difference = Difference(
            gain=each.gain * unit,
            low=each.low and each.low * unit,
            high=each.high and each.high * unit,
        )
