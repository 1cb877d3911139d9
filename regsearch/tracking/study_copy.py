"""One study in one MLflow store, brought level with the journal."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from regsearch.results.folder import StudyFolder
from regsearch.results.records import TrialRecord
from regsearch.results.summary import Summary
from regsearch.spec.objective import direction_of
from regsearch.tracking.artifacts import Artifacts, follow_move
from regsearch.tracking.client_runs import Found
from regsearch.tracking.entries import (
    LOCATION,
    STUDY,
    TRACEBACK,
    WINNER,
    digest_of,
    digest_tag,
    file_digest,
    text,
    trial_digest,
    trial_entry,
)
from regsearch.tracking.experiment import Opener, Study
from regsearch.tracking.header import StudyHeader
from regsearch.tracking.mirror import Mirror
from regsearch.tracking.parent import ParentRun
from regsearch.tracking.parts import Kind, Parts
from regsearch.tracking.store import Store
from regsearch.tracking.view import VIEW_TAG, saved_view


class StudyCopy:
    """Knows what the store holds only until a write fails. Then a new one takes its place."""

    def __init__(
        self, store: Store, study: Study, *, header: StudyHeader, mirror: Mirror, parts: Parts
    ) -> None:
        self._study_id = study.id
        self._header = header
        self._mirror = mirror
        self._parts = parts
        with mirror.patiently() if store.is_database else nullcontext():
            self._client = client = store.connect()
        if store.in_workspace:
            follow_move(store)
        opened = Opener(store, client, study, mirror).open()
        self.experiment = opened.experiment
        self.parent = ParentRun(client, opened.parent)
        # An upload to another machine can hang, and would hold up every trial's record.
        self.uploads_are_local: bool = opened.parent.info.artifact_uri.startswith("file:")
        self._runs = opened.runs
        self._artifacts = Artifacts(store, client, self.parent.id)
        self._view: str | None = self.experiment.tags.get(VIEW_TAG)
        self._stored = opened.found
        self._found: dict[int, Found] = {}
        self._tracebacks: dict[int, str] = {}

    def take_stock(self, records: Mapping[int, TrialRecord]) -> None:
        """Keep one run for each trial, and none for a trial that the journal never got."""
        self._part(Kind.run, "its params and tags", self.parent.describe, self._header)
        self._part(
            Kind.run, "the notes on the data", self.parent.note_data, self._header.data_notes
        )
        # The name nearly always tells; the summary will have the last word.
        self._part(
            Kind.run, "the saved view", self._save_view, direction_of(self._header.objective)
        )
        for run in sorted(self._stored, key=lambda run: not run.digest):
            if run.number in records and run.number not in self._found:
                self._found[run.number] = run
            else:
                self._part(
                    Kind.run, f"the deletion of {run.run_id}", self._runs.discard, run.run_id
                )

    def write_trials(self, records: Mapping[int, TrialRecord]) -> None:
        stale = [
            record
            for number, record in sorted(records.items())
            if number not in self._found
            or self._found[number].digest != trial_digest(record, self.parent.id)
        ]
        for start in range(0, len(stale), self._runs.batch_size):
            batch = stale[start : start + self._runs.batch_size]
            names = [str(record.number) for record in batch]
            write = partial(self._write_batch, batch)
            self._parts.attempt(Kind.trial, names, write, check=self._check)
        self._tracebacks |= {n: r.error for n, r in records.items() if r.finished and r.error}

    def summarize(self, summary: Summary) -> None:
        notes = list(dict.fromkeys([*self._header.data_notes, *summary.data_notes]))
        winner = summary.best.trial if summary.best else None
        self._part(Kind.run, "its results", self.parent.summarize, summary)
        self._part(Kind.run, "the notes on the data", self.parent.note_data, notes)
        self._part(Kind.run, "the saved view", self._save_view, summary.objective.direction)
        self._part(Kind.run, "the winner's tag", self._tag_winner, winner)

    def upload_texts(self) -> None:
        for name, contents in self._header.files.items():
            self._part(Kind.file, name, self._upload_header_file, name, contents)
        for number in self._tracebacks.keys() & self._found.keys():
            name = f"{TRACEBACK} of trial {number}"
            self._part(Kind.file, name, self._upload_traceback, number)

    def upload_results(self, summary: Summary, files: Sequence[Path], model: Path | None) -> None:
        for file in filter(Path.is_file, files):
            self._part(Kind.file, file.name, self._upload_file, file)
        if model is None:
            return
        folder = StudyFolder(model)
        if folder.best.is_file() and folder.result.is_file():
            self._part(Kind.model, "model", self._log_model, folder, summary)
        else:
            self._mirror.say(f"{model} holds no model, so none was logged in MLflow.")

    def end(self, status: str) -> None:
        self._part(Kind.run, "its artifacts' new path", self._artifacts.relocate)
        self._part(Kind.run, "its final status", self.parent.end, status)

    def _part(self, kind: Kind, name: str, write: Callable[..., None], *arguments: object) -> None:
        with self._mirror.patiently() if kind in (Kind.file, Kind.model) else nullcontext():
            self._parts.attempt(kind, [name], partial(write, *arguments), check=self._check)

    def _check(self) -> None:
        """A write, since a locked or read-only store can still be read."""
        self._client.set_tag(self.parent.id, STUDY, self._study_id, synchronous=True)
        self._mirror.progress()

    def _save_view(self, direction: str | None) -> None:
        """Not in an experiment that someone made by hand."""
        created = self.experiment.creation_time or 0
        view = saved_view(self._header, maximize=direction == "maximize", created=created)
        if view != self._view and (self._view or LOCATION in self.experiment.tags):
            self._client.set_experiment_tag(self.experiment.experiment_id, VIEW_TAG, view)
            self._view = view

    def _write_batch(self, batch: Sequence[TrialRecord]) -> None:
        olds = [self._found.get(record.number) for record in batch]
        entries = [
            trial_entry(r, header=self._header, study_id=self._study_id, parent_id=self.parent.id)
            for r in batch
        ]
        run_ids = self._runs.write(
            [(old and old.run_id, entry) for old, entry in zip(olds, entries, strict=True)]
        )
        for record, old, entry, run_id in zip(batch, olds, entries, run_ids, strict=True):
            if not old or old.run_id != run_id:
                old = Found(run_id, record.number)
            self._found[record.number] = old._replace(digest=entry.digest)

    def _tag_winner(self, number: int | None) -> None:
        for run in list(self._found.values()):
            if run.winner != (wins := run.number == number):
                if wins:
                    self._client.set_tag(run.run_id, WINNER, "true", synchronous=True)
                else:
                    self._client.delete_tag(run.run_id, WINNER)
                self._found[run.number] = run._replace(winner=wins)

    def _upload_text(self, run_id: str, name: str, contents: str) -> None:
        with tempfile.TemporaryDirectory(prefix="regsearch-") as folder:
            (file := Path(folder, name)).write_text(text(contents, limit=None), "utf-8")
            self._artifacts.upload(run_id, file)

    def _upload_header_file(self, name: str, contents: str) -> None:
        key, digest = digest_tag(name), digest_of(text(contents, limit=None))
        if self.parent.tags.get(key) != digest:
            self._upload_text(self.parent.id, name, contents)
            self.parent.set_tags({key: digest})

    def _upload_traceback(self, number: int) -> None:
        run, error = self._found[number], self._tracebacks[number]
        if not run.has_traceback:
            self._upload_text(run.run_id, TRACEBACK, error)
            key = digest_tag(TRACEBACK)
            self._client.set_tag(run.run_id, key, digest_of(error), synchronous=True)
            self._found[number] = run._replace(has_traceback=True)
        del self._tracebacks[number]

    def _upload_file(self, file: Path) -> None:
        key, digest = digest_tag(file.name), file_digest(file)
        if self.parent.tags.get(key) != digest:
            self._artifacts.upload(self.parent.id, file)
            self.parent.set_tags({key: digest})

    def _log_model(self, folder: StudyFolder, summary: Summary) -> None:
        from regsearch.tracking.model import log_model

        log_model(
            self._client,
            folder,
            summary=summary,
            experiment_id=self.experiment.experiment_id,
            parent=self.parent,
            artifacts=self._artifacts,
        )
