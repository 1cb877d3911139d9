"""A copy of a study in an Optuna database that others can read, such as PostgreSQL."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from optuna.storages import RDBStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from regsearch.errors import InputError
from regsearch.results.journal import copy_trial
from regsearch.spec.secrets import redact
from regsearch.tracking.entries import STUDY
from regsearch.tracking.mirror import Key, Mirror
from regsearch.tracking.store import with_driver

# Seconds that a running trial may wait. One that ends sooner is written in a single transaction.
RUNNING_DELAY = 1.0

_FINISHED = tuple(state for state in TrialState if state.is_finished())


class SharedStorage:
    """Every method but `close` returns at once. `warn` is called on a thread."""

    def __init__(self, *, url: str, name: str, warn: Callable[[str], None]) -> None:
        address = with_driver(url)
        check_driver(address)
        self._mirror = Mirror(label=f"The Optuna storage at {url}", warn=warn)
        self._target = _Database(address, name, self._mirror)
        self._mirror.start(self._target)

    def open(
        self,
        *,
        study_id: str,
        direction: Literal["minimize", "maximize"] | StudyDirection,
        trials: Sequence[FrozenTrial],
    ) -> None:
        """`trials` is all of the journal's, waiting ones too."""
        if isinstance(direction, str):
            direction = StudyDirection[direction.upper()]
        changes: dict[Key, Any] = {trial.number: _as_it_is_now(trial) for trial in trials}
        self._mirror.put(changes | {"study": (study_id, direction)})

    def trial(self, frozen: FrozenTrial) -> None:
        delay = 0 if frozen.state.is_finished() else RUNNING_DELAY
        self._mirror.put({frozen.number: _as_it_is_now(frozen)}, delay=delay)

    def close(self, timeout: float | None) -> bool:
        """Whether everything arrived. With no timeout, waits as long as writes make progress."""
        return self._mirror.close(timeout) and not self._target.early


def _as_it_is_now(trial: FrozenTrial) -> FrozenTrial:
    return trial if trial.state.is_finished() else copy.deepcopy(trial)


def check_driver(url: str) -> None:
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

    try:
        make_url(url).get_dialect().import_dbapi()
    except (ArgumentError, ValueError):
        raise InputError(
            "storage must be a database's address, such as postgresql://USER:PASSWORD@HOST/NAME; "
            f"got {redact(url)!r}."
        ) from None
    except ImportError as error:
        remedy = (
            "Install it with: pip install 'regsearch[postgres]'"
            if url.startswith("postgresql+psycopg:")
            else f"{error}."
        )
        raise InputError(f"The driver for {redact(url)} is missing. {remedy}") from None


class _Database:
    """The mirror's target."""

    def __init__(self, url: str, name: str, mirror: Mirror) -> None:
        self._url = url
        self._name = name
        self._mirror = mirror
        self._storage: RDBStorage | None = None
        self._created: int | None = None
        # Trials that came before one with a lower number. A storage numbers them as they arrive.
        self.early: dict[int, FrozenTrial] = {}

    def prepare(self) -> None:
        import alembic.command  # noqa: F401
        import sqlalchemy.orm  # noqa: F401

    def write(self, changes: Mapping[Key, Any]) -> None:
        if self._storage is None:
            limits = {"connect_timeout": 5} if self._url.startswith("postgresql+psycopg") else {}
            options = {"pool_pre_ping": True, "connect_args": limits}
            self._storage = storage = RDBStorage(self._url, engine_kwargs=options)
            self._mirror.progress()
            self._study = self._find_study(storage, *changes["study"])
            self._count = storage.get_n_trials(self._study)
            with self._mirror.patiently():
                finished = storage.get_all_trials(self._study, deepcopy=False, states=_FINISHED)
            self._finished = {trial.number for trial in finished}
        self.early |= {key: trial for key, trial in changes.items() if isinstance(key, int)}
        for number in sorted(self.early):
            if number > self._count:
                break
            trial = self.early.pop(number)
            if number not in self._finished:
                copy_trial(trial, self._storage, self._study)
                self._count = max(self._count, number + 1)
                self._mirror.progress()

    def _find_study(self, storage: RDBStorage, study_id: str, direction: StudyDirection) -> int:
        other_name = f"{self._name}-{study_id[:8]}"
        # A study that once needed the other name keeps it.
        for name in (other_name, self._name):
            if (study := _look_up(storage, name)) is None:
                continue
            owner = storage.get_study_user_attrs(study).get(STUDY)
            # Creating a study and marking it as ours are two transactions.
            unmarked = owner is None and (study == self._created or name == other_name)
            if owner == study_id or (unmarked and not storage.get_n_trials(study)):
                break
        else:
            name = self._name if study is None else other_name
            self._created = study = storage.create_new_study([direction], name)
        storage.set_study_user_attr(study, STUDY, study_id)
        if name != self._name:
            self._mirror.say(
                f"The name {self._name!r} was taken by another study in the Optuna storage, so "
                f"this one is stored there as {name!r}."
            )
        return study

    def reset(self) -> None:
        storage, self._storage = self._storage, None
        if storage:
            storage.remove_session()
            storage.engine.dispose()

    def is_refusal(self, error: Exception) -> bool:
        signs = ("authentication failed", "does not exist", "permission denied", "is no longer")
        return any(sign in str(error) for sign in signs)


def _look_up(storage: RDBStorage, name: str) -> int | None:
    try:
        return storage.get_study_id_from_name(name)
    except KeyError:
        return None
