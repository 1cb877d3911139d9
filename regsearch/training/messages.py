"""What the owner of a study and its workers say to each other.

A worker says `Ready` once. It answers each request with events, the last of which is `Idle`.
A *step* is a validation, counted from 1; for our own modules that is the epoch.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from regsearch.knobs import ModelKind
from regsearch.spec.space import Space
from regsearch.spec.study import StudySpec


@dataclass(frozen=True)
class Job:
    """What every worker needs to know, once."""

    # New for each invocation.
    id: str
    # With the defaults of `train` filled in.
    spec: StudySpec
    # The folder that `save_dataset` wrote, or None when the data is the user's own class.
    dataset: Path | None = None
    # How raw rows become features, as JSON. Every checkpoint carries it.
    schema: str | None = None
    # The layers that `norm` adds its norms after, in a study that must keep earlier places.
    norms_after: tuple[str, ...] = ()


@dataclass(frozen=True)
class Slot:
    """The share of a machine that one worker process has."""

    device: str = "cpu"
    threads: int = 1
    # How many workers use this device.
    sharers: int = 1
    rank: int = 0
    world_size: int = 1


@dataclass(frozen=True)
class Fit:
    """One setting to train, on every fold."""

    key: int
    # Resolved: knobs, `model.X`, `data.X` and `train.X`.
    params: dict[str, Any]
    # Seeds the initial weights.
    seed: int


@dataclass(frozen=True)
class Train:
    """Train these fits: as one stack if the model stacks, and otherwise there is just one."""

    fits: tuple[Fit, ...]
    # Seeds the order of rows and every random draw.
    seed: int
    # The steps at which to wait for a `Verdict`; None is every step.
    rungs: frozenset[int] | None = frozenset()
    # Past this many seconds, stop at the next step.
    seconds: float | None = None
    # Train on all non-test rows instead, and keep the weights after this many epochs.
    refit_epochs: int | None = None
    # The latest `Snapshot` of an earlier attempt.
    resume: bytes | None = None


@dataclass(frozen=True)
class Score:
    """Score checkpoints on the test rows. Answered by `Scored`."""

    key: int
    params: dict[str, Any]
    # Their predictions are averaged with these weights.
    checkpoints: tuple[bytes, ...]
    weights: tuple[float, ...]


@dataclass(frozen=True)
class Rescore:
    """Load a fit's checkpoints and score the validation rows again. Answered by `Scored`, or by
    `Failed` if they don't give what the fit reported."""

    checkpoints: tuple[bytes, ...]
    metrics: dict[str, float]
    predictions: np.ndarray | None


@dataclass(frozen=True)
class Describe:
    """Build the model, and show on a real batch that each searched knob does something."""


@dataclass(frozen=True)
class Verdict:
    prune: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Ready:
    device_name: str
    # Bytes of a GPU that this worker may use; None on a CPU.
    gpu_memory: int | None = None


@dataclass(frozen=True)
class Description:
    kind: ModelKind
    # The study's `search`, or the default space for this model.
    space: Space
    # Validations in a trial that runs to its end.
    steps: int
    has_test: bool
    # For each searched knob, the layers that it touches.
    layers: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Knobs that aren't in the default space, and why not.
    left_out: dict[str, str] = field(default_factory=dict)
    # Knobs that can't do what their card says on this module, and why not.
    refused: dict[str, str] = field(default_factory=dict)
    # Why scores of this study from format 1 weren't true, if they weren't.
    format_1_fault: str | None = None
    # Sentences for `check`: the model's own dropout and decay, and the like.
    notes: tuple[str, ...] = ()
    # A hash of the user's source code for the model and the data, by file or class.
    sources: dict[str, str] = field(default_factory=dict)
    # Of the user's own loaders: hashes of the rows, under "train", "validation" and "test". One is
    # missing if its rows differ from pass to pass.
    batches: dict[str, str] = field(default_factory=dict)
    # Sentences on what was done to the rows of those loaders.
    data_notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Progress:
    step: int
    # By fit key. Averaged over folds; holds the objective and `train_loss`.
    metrics: dict[int, dict[str, float]]
    # Whether the worker now waits for a `Verdict`.
    waiting: bool = False


@dataclass(frozen=True)
class Snapshot:
    """All that a long fit needs in order to go on after a crash, its curves included."""

    key: int
    state: bytes


Ending = Literal["finished", "patience", "timeout", "pruned", "diverged"]


@dataclass(frozen=True)
class Finished:
    key: int
    ending: Ending
    epochs: float
    # The step whose weights were kept; None if no step had a finite score.
    best_step: int | None
    # One for each fold. Empty if the fit was pruned or diverged.
    checkpoints: tuple[bytes, ...] = ()
    # Our modules: (rows, outputs) for each fold's validation rows in turn; probabilities, or
    # values in the target's units.
    predictions: np.ndarray | None = None
    # Of the kept weights: `sparsity`, `weight_norm`, and metrics that aren't logged at each step.
    metrics: dict[str, float] = field(default_factory=dict)
    # For each input feature, the norm of its first-layer weights (mean over folds), if known.
    input_norms: np.ndarray | None = None


@dataclass(frozen=True)
class Scored:
    key: int
    # Our modules give predictions for each test row; other modules give only totals.
    predictions: np.ndarray | None = None
    totals: dict[str, float] = field(default_factory=dict)
    # Other modules, where their labels are known: (2, rows), each test row's loss under the model
    # and under the best constant guess.
    against_guess: np.ndarray | None = None
    # Sentences: what a `Rescore` couldn't check.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Failed:
    """The request raised. Fits of it that had finished stay finished."""

    # "input" is an `InputError`, which no other trial would escape.
    kind: Literal["error", "memory", "input"]
    message: str
    traceback: str


@dataclass(frozen=True)
class Idle:
    pass


Request = Train | Score | Rescore | Describe
Event = Ready | Description | Progress | Snapshot | Finished | Scored | Failed | Idle


class Channel(Protocol):
    """A worker's line to the owner.

    Under DDP every rank gets every request and every verdict, and only rank 0's events arrive,
    but for `Failed`, which any rank may send.
    """

    def send(self, event: Event) -> None: ...

    def receive(self) -> Request | Verdict: ...
