"""A copy of a study in an Optuna database that others can read, such as PostgreSQL."""

import copy
import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, Literal

from optuna.storages import RDBStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from regsearch.errors import InputError
from regsearch.results.journal import copy_trial
from regsearch.spec.secrets import redact
from regsearch.tracking.database import (
    Refused,
    connect_args,
    database_refuses,
    read_schema,
    sqlite_file,
    with_driver,
)
from regsearch.tracking.entries import LOCATION, STUDY
from regsearch.tracking.location import Location
from regsearch.tracking.mirror import Key, Mirror

# Seconds that a running trial may wait. One that ends sooner is written in a single transaction.
RUNNING_DELAY = 1.0

_FINISHED = tuple(state for state in TrialState if state.is_finished())


class SharedStorage:
    """Every method but `close` returns at once. `warn` is called on a thread."""

    def __init__(
        self, *, url: str, workspace: Path, name: str, warn: Callable[[str], None]
    ) -> None:
        address = with_driver(url)
        check_driver(address)
        self._mirror = Mirror(label=f"The Optuna storage at {url}", warn=warn)
        self._target = _Database(address, workspace.resolve() / name, self._mirror)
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
        self._mirror.put(changes | {"study": (study_id, direction, dict(changes))})

    def trial(self, frozen: FrozenTrial) -> None:
        delay = 0 if frozen.state.is_finished() else RUNNING_DELAY
        self._mirror.put({frozen.number: _as_it_is_now(frozen)}, delay=delay)

    def close(self, timeout: float | None) -> bool:
        """Whether everything arrived. With no timeout, waits as long as writes make progress."""
        return self._mirror.close(timeout) and not self._target.early

    def shortfall(self) -> str | None:
        """After a `close` that gave up: why, unless the user has been told."""
        return self._mirror.shortfall()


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


@cache
def _revisions() -> list[str]:
    """Those that the installed Optuna knows, its own first."""
    return RDBStorage("sqlite://").get_all_versions()


def _check_schema(url: str) -> None:
    tables, revision = read_schema(url)
    if revision is None or revision == _revisions()[0]:
        return
    if revision in _revisions():
        raise Refused(
            "An older Optuna made it, so it is left as it is. To use it, back it up and run "
            f"`optuna storage upgrade --storage {shlex.quote(url)}`."
        )
    maker = "A newer Optuna" if "studies" in tables else "Another program"
    raise Refused(f"{maker} made it, so it is left as it is.")


class _Database:
    """The mirror's target."""

    def __init__(self, url: str, folder: Path, mirror: Mirror) -> None:
        self._url = url
        self._folder = folder
        self._file = sqlite_file(url)
        self._mirror = mirror
        self._storage: RDBStorage | None = None
        # The name of the stored study, once this process has chosen or made one.
        self._chosen: str | None = None
        # Trials that came before one with a lower number. A storage numbers them as they arrive.
        self.early: dict[int, FrozenTrial] = {}

    def prepare(self) -> None:
        import alembic.command  # noqa: F401
        import sqlalchemy.orm  # noqa: F401

    def write(self, changes: Mapping[Key, Any]) -> None:
        if self._storage is None:
            _check_schema(self._url)
            options = {"pool_pre_ping": True, "connect_args": connect_args(self._url)}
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

    def _find_study(
        self,
        storage: RDBStorage,
        study_id: str,
        direction: StudyDirection,
        trials: Mapping[int, FrozenTrial],
    ) -> int:
        """Ours, or a new one under the first free name. `trials` are the journal's at the start."""
        name, location = self._folder.name, Location.of(self._folder, database=self._file)
        marked = f"{name}-{study_id[:8]}"
        # A study that once needed another name keeps it.
        stored = {name: _look_up(storage, name), marked: _look_up(storage, marked)}
        for n in count(2):
            stored[f"{marked}-{n}"] = _look_up(storage, f"{marked}-{n}")
            if stored[f"{marked}-{n}"] is None:
                break

        def is_ours(candidate: str, study: int) -> bool:
            marks = storage.get_study_user_attrs(study)
            if STUDY not in marks:
                # Creating a study and marking it as ours are two transactions.
                made_here = candidate == self._chosen or candidate != name
                return made_here and not storage.get_n_trials(study)
            if marks[STUDY] != study_id or candidate == self._chosen:
                return bool(marks[STUDY] == study_id)
            if LOCATION in marks and not location.continues(
                Location.parse(marks[LOCATION]), study_id=study_id, database=self._file
            ):
                return False
            with self._mirror.patiently():
                theirs = storage.get_all_trials(study, deepcopy=False)
            return all(_agree(trial, trials.get(trial.number)) for trial in theirs)

        for chosen, study in reversed(stored.items()):
            if study is not None and is_ours(chosen, study):
                break
        else:
            chosen = next(candidate for candidate, study in stored.items() if study is None)
            study = storage.create_new_study([direction], chosen)
        self._chosen = chosen
        storage.set_study_user_attr(study, STUDY, study_id)
        storage.set_study_user_attr(study, LOCATION, str(location))
        if chosen != name:
            self._mirror.say(
                f"The name {name!r} was taken in the Optuna storage, by another study or another "
                f"copy of this one, so this one is stored there as {chosen!r}."
            )
        return study

    def reset(self) -> None:
        storage, self._storage = self._storage, None
        if storage:
            storage.remove_session()
            storage.engine.dispose()

    def is_refusal(self, error: Exception) -> bool:
        return database_refuses(error)


def _agree(stored: FrozenTrial, ours: FrozenTrial | None) -> bool:
    """Whether the stored trial can be a copy of ours. A storage can't take one back."""
    if ours is None:
        return False
    if not (stored.state.is_finished() and ours.state.is_finished()):
        return True
    return stored.state == ours.state and stored.user_attrs.get("params") == ours.user_attrs.get(
        "params"
    )


def _look_up(storage: RDBStorage, name: str) -> int | None:
    try:
        return storage.get_study_id_from_name(name)
    except KeyError:
        return None
