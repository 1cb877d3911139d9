"""A trial as tracking, the finish and the report see it, and as Optuna stores it."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial

# "waiting" was cut off by an interruption, and will run again under the same number.
State = Literal["waiting", "running", "complete", "pruned", "failed"]
# Each metric's value at steps 1, 2, ...; None where it wasn't logged or wasn't finite.
Curves = dict[str, list[float | None]]

_STATES: dict[str, State] = {
    "WAITING": "waiting",
    "RUNNING": "running",
    "COMPLETE": "complete",
    "PRUNED": "pruned",
    "FAIL": "failed",
}


@dataclass(frozen=True)
class TrialRecord:
    number: int
    state: State
    # Resolved values; None is off.
    params: dict[str, Any]
    # Seconds since 1970.
    started: float
    ended: float | None = None
    # The objective at its best step.
    value: float | None = None
    best_step: int | None = None
    epochs: float = 0
    # "finished", "patience", "timeout", "pruned" or "diverged".
    ending: str | None = None
    curves: Curves = field(default_factory=dict)
    # Every metric at the best step.
    metrics: dict[str, float] = field(default_factory=dict)
    # The norm of each input column's first-layer weights, where l1, l2 or l0 is on.
    input_norms: dict[str, float] = field(default_factory=dict)
    # A failed trial's traceback.
    error: str | None = None

    @property
    def finished(self) -> bool:
        return self.state not in ("waiting", "running")

    @classmethod
    def of(cls, trial: "FrozenTrial") -> "TrialRecord":
        """Read an Optuna trial, whose user attributes are named as these fields are."""
        start, end = trial.datetime_start, trial.datetime_complete
        known = {k: v for k, v in trial.user_attrs.items() if k in cls.__dataclass_fields__}
        return cls(
            number=trial.number,
            state=_STATES[trial.state.name],
            started=start.timestamp() if start else 0,
            ended=end.timestamp() if end else None,
            **known,
        )


def finite_or_none(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def extend_curves(curves: Curves, step: int, metrics: dict[str, float]) -> None:
    for name, value in metrics.items():
        curve = curves.setdefault(name, [])
        curve.extend([None] * (step - len(curve)))
        curve[step - 1] = finite_or_none(value)
