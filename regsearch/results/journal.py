"""The study's own record of its trials: an Optuna journal file with one writer.

Optuna's file backend locks on every append and can't get past a line torn by a crash. Here the
owner holds the folder's lock throughout, and a trial's lines reach the disk in one write.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import BaseStorage, JournalStorage
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import FrozenTrial, TrialState

from regsearch.errors import InputError
from regsearch.results.records import TrialRecord
from regsearch.results.summary import Summary

# A write outlives a killed process at once. Waiting for the disk itself, which only a power cut
# calls for, holds up every worker, so it is done this seldom.
SYNC_SECONDS = 1.0


def _parse(line: bytes, path: Path, number: int) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(log := json.loads(line), dict) and "op_code" in log:
            return log
    raise InputError(f"{path} is damaged at line {number}. Put it back, or start a new study.")


class JournalFile(BaseJournalBackend):
    """Changes stay in memory until `flush`, so a reader can never alter the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        contents = path.read_bytes() if path.exists() else b""
        lines = contents[: contents.rfind(b"\n") + 1].splitlines(keepends=True)
        self.logs = [_parse(line, path, number) for number, line in enumerate(lines, 1)]
        # A trial's state is written last. Results with none after them are part of a torn write.
        while self.logs and self.logs[-1].keys() & {"intermediate_value", "user_attr"}:
            self.logs.pop()
        self.size = sum(map(len, lines[: len(self.logs)]))
        self.written = len(self.logs)
        self.synced_at = time.monotonic()

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self.logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.logs += logs

    def flush(self) -> None:
        if self.written == len(self.logs):
            return
        lines = [json.dumps(log, separators=(",", ":")) + "\n" for log in self.logs[self.written :]]
        contents = "".join(lines).encode()
        with self.path.open("ab") as file:
            # Drops whatever a crash or a full disk left of an earlier write.
            if file.tell() != self.size:
                file.truncate(self.size)
            file.write(contents)
        self.size += len(contents)
        self.written = len(self.logs)
        if time.monotonic() - self.synced_at > SYNC_SECONDS:
            self.sync()

    def sync(self) -> None:
        with self.path.open("ab") as file:
            os.fsync(file.fileno())
        self.synced_at = time.monotonic()


def copy_trial(trial: FrozenTrial, storage: BaseStorage, study_id: int) -> None:
    """Bring a storage's copy of a trial up to date. Trials must first arrive in number order."""
    try:
        trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, trial.number)
    except KeyError:
        storage.create_new_trial(study_id, trial)
        return
    stored = storage.get_trial(trial_id)
    if stored.state.is_finished():
        return
    # Samplers and pruners keep their state here.
    for key, value in trial.system_attrs.items():
        if stored.system_attrs.get(key) != value:
            storage.set_trial_system_attr(trial_id, key, value)
    if stored.state == trial.state:
        return
    if trial.state.is_finished():
        for step, value in trial.intermediate_values.items():
            storage.set_trial_intermediate_value(trial_id, step, value)
        for key, value in trial.user_attrs.items():
            storage.set_trial_user_attr(trial_id, key, value)
    # Last, so that a trial is finished only once all of it is there.
    storage.set_trial_state_values(trial_id, trial.state, trial.values)


def copy_study_attrs(source: BaseStorage, target: BaseStorage) -> None:
    """Bring the attributes of a storage's only study up to date."""
    for key, value in source.get_study_system_attrs(0).items():
        if target.get_study_system_attrs(0).get(key) != value:
            target.set_study_system_attr(0, key, value)
    for key, value in source.get_study_user_attrs(0).items():
        if target.get_study_user_attrs(0).get(key) != value:
            target.set_study_user_attr(0, key, value)


def _read(path: Path, summary: Summary | None) -> tuple[JournalStorage, list[FrozenTrial]]:
    """If the study has come to its end, the journal must hold every trial that `summary` counts."""
    file = JournalFile(path)
    try:
        storage = JournalStorage(file)
    except (LookupError, TypeError, ValueError, AssertionError):
        raise InputError(f"{path} is damaged. Put it back, or start a new study.") from None
    trials = storage.get_all_trials(0, deepcopy=False) if storage.get_all_studies() else []
    counted = sum(dict(summary.trials).values()) if summary and summary.basis else 0
    if (held := sum(trial.state.is_finished() for trial in trials)) < counted:
        state = f"cut off after {held} of {counted} trials" if path.exists() else "missing"
        raise InputError(f"{path} is {state}. Put it back.")
    return storage, trials


def open_study(path: Path, summary: Summary | None = None) -> optuna.Study:
    """The study as it stands. Changing it changes nothing on disk."""
    storage, _ = _read(path, summary)
    if not storage.get_all_studies():
        raise InputError(f"{path} holds no study yet.")
    return optuna.load_study(study_name=storage.get_all_studies()[0].study_name, storage=storage)


def count_asked(path: Path) -> int:
    """Trials in any state."""
    return len(_read(path, None)[1])


def read_trials(path: Path, summary: Summary | None = None) -> list[TrialRecord]:
    _, trials = _read(path, summary)
    return [TrialRecord.of(trial) for trial in trials if trial.state != TrialState.WAITING]
