"""One study in one MLflow store, brought level with the journal."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from regsearch.results.folder import StudyFolder
from regsearch.results.records import TrialRecord
from regsearch.results.summary import Summary
from regsearch.spec.objective import direction_of
from regsearch.tracking.client_runs import ClientRuns, Found
from regsearch.tracking.entries import WINNER, trial_digest, trial_entry
from regsearch.tracking.header import StudyHeader
from regsearch.tracking.mirror import Mirror
from regsearch.tracking.parent import ParentRun, open_experiment
from regsearch.tracking.sqlite_runs import SqliteRuns, schema_is_known
from regsearch.tracking.store import Store
from regsearch.tracking.view import VIEW_TAG, saved_view

# Trials in a transaction: few enough that the UI never waits long for the database.
_BATCH = 200


class StudyCopy:
    """Knows what the store holds only until a write fails. Then a new one takes its place."""

    def __init__(
        self, store: Store, *, name: str, study_id: str, header: StudyHeader, mirror: Mirror
    ) -> None:
        self._study_id = study_id
        self._header = header
        self._mirror = mirror
        if store.file:
            with mirror.patiently():
                self._client = client = store.connect()
        else:
            self._client = client = store.connect()
        experiment = open_experiment(client, name, artifacts=store.artifacts, mirror=mirror)
        self.experiment_id: str = experiment.experiment_id
        self._created: int = experiment.creation_time or 0
        self._view: str | None = experiment.tags.get(VIEW_TAG)
        self.parent = ParentRun(
            client, self.experiment_id, name=name, study_id=study_id, mirror=mirror
        )
        self._runs = (
            SqliteRuns(client, experiment, file=store.file, progress=mirror.progress)
            if store.file and schema_is_known(store.file)
            else ClientRuns(client, self.experiment_id, progress=mirror.progress)
        )
        self._found: dict[int, Found] = {}

    def take_stock(self, records: Mapping[int, TrialRecord]) -> None:
        """Keep one run for each trial, and none for a trial that the journal never got."""
        self.parent.describe(self._header)
        # The name nearly always tells; the summary will have the last word.
        self._save_view(direction_of(self._header.objective))
        for run in sorted(self._runs.find(self._study_id), key=lambda run: not run.digest):
            if run.number in records and run.number not in self._found:
                self._found[run.number] = run
            else:
                self._runs.discard(run.run_id)
                self._mirror.progress()

    def _save_view(self, direction: str | None) -> None:
        view = saved_view(self._header, maximize=direction == "maximize", created=self._created)
        if view != self._view:
            self._client.set_experiment_tag(self.experiment_id, VIEW_TAG, view)
            self._view = view

    def write_trials(self, records: Mapping[int, TrialRecord]) -> None:
        parent_id = self.parent.id
        stale = [
            (self._found.get(number), record)
            for number, record in sorted(records.items())
            if number not in self._found
            or self._found[number].digest != trial_digest(record, parent_id)
        ]
        for start in range(0, len(stale), _BATCH):
            batch = stale[start : start + _BATCH]
            entries = [
                (
                    old.run_id if old else None,
                    trial_entry(
                        record, header=self._header, study_id=self._study_id, parent_id=parent_id
                    ),
                )
                for old, record in batch
            ]
            run_ids = self._runs.write(entries)
            for (old, record), (_, entry), run_id in zip(batch, entries, run_ids, strict=True):
                winner = bool(old and old.winner and old.run_id == run_id)
                self._found[record.number] = Found(run_id, record.number, entry.digest, winner)

    def finish(self, summary: Summary, artifacts: Sequence[Path], model: Path | None) -> None:
        self._tag_winner(summary.best.trial if summary.best else None)
        self._save_view(summary.objective.direction)
        self.parent.summarize(summary, artifacts)
        if model is None:
            return
        folder = StudyFolder(model)
        if not (folder.best.is_file() and folder.result.is_file()):
            self._mirror.say(f"{model} holds no model, so none was logged in MLflow.")
            return
        with self._mirror.patiently():
            from regsearch.tracking.model import log_model

            log_model(
                self._client,
                folder,
                summary=summary,
                experiment_id=self.experiment_id,
                run_id=self.parent.id,
            )

    def _tag_winner(self, number: int | None) -> None:
        for run in list(self._found.values()):
            if run.winner != (wins := run.number == number):
                if wins:
                    self._client.set_tag(run.run_id, WINNER, "true", synchronous=True)
                else:
                    self._client.delete_tag(run.run_id, WINNER)
                self._found[run.number] = run._replace(winner=wins)
