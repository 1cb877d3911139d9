"""A study's folder. Nothing in it names the folder itself, so it can be moved or copied."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from regsearch.errors import InputError
from regsearch.files import write_atomically
from regsearch.results.archives import REBUILD, missing_or_damaged
from regsearch.results.summary import FORMAT, Candidate, Summary


class LostFileError(InputError):
    """One of a study's files is missing or damaged."""


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def identity(self) -> Path:
        """The resolved study, and all that must stay the same for trials to be comparable."""
        return self.path / "study.json"

    @property
    def journal(self) -> Path:
        return self.path / "optuna.journal"

    @property
    def best(self) -> Path:
        return self.path / "best.ckpt"

    @property
    def ensemble(self) -> Path:
        return self.path / "ensemble"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def work(self) -> Path:
        """What only a resumed or extended study needs: leaders' weights, and snapshots."""
        return self.path / "work"

    @property
    def trials(self) -> Path:
        """The weights of the search's leaders."""
        return self.work / "trials"

    @property
    def finish(self) -> Path:
        """The fits of a finish that hasn't ended."""
        return self.work / "finish"

    @property
    def data(self) -> Path:
        """The encoded rows, while the study runs."""
        return self.work / "data"

    def owns(self, path: Path) -> bool:
        """Whether a study that was killed before it began could have left this."""
        return path in (self.logs, self.work) or path.name.startswith(".")

    def forget_trials(self) -> None:
        for folder in (self.work / "snapshots", self.finish):
            shutil.rmtree(folder, ignore_errors=True)
        self.result.unlink(missing_ok=True)
        self.journal.unlink(missing_ok=True)

    def winner(self, summary: Summary) -> Candidate:
        if summary.best is None:
            raise InputError(f"{self.path} has no model yet. Run the study to its end first.")
        return summary.best

    def best_sha256(self) -> str:
        with self.best.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def best_matches(self, summary: Summary) -> bool:
        return summary.best_sha256 is None or summary.best_sha256 == self.best_sha256()

    def check_best(self) -> None:
        if not self.best_matches(self.read_summary()):
            raise InputError(f"{self.best} is not the model that result.json describes. {REBUILD}")

    def read_summary(self) -> Summary:
        try:
            return Summary.model_validate(self._read(self.result))
        except ValidationError:
            raise self._lost(self.result) from None

    def intact_summary(self) -> Summary | None:
        try:
            return self.read_summary() if self.result.exists() else None
        except LostFileError:
            return None

    def write_summary(self, summary: Summary) -> None:
        write_atomically(self.result, summary.model_dump_json(indent=1) + "\n")

    def read_identity(self) -> dict[str, Any]:
        """Holds `format`, `id`, and `study` as `dump_study` gives it."""
        identity = self._read(self.identity)
        if not {"id", "study"} <= identity.keys():
            raise self._lost(self.identity)
        return identity

    def write_identity(self, identity: dict[str, Any]) -> None:
        write_atomically(self.identity, json.dumps({"format": FORMAT} | identity, indent=1) + "\n")

    def _read(self, file: Path) -> dict[str, Any]:
        if not any(known.is_file() for known in (self.result, self.identity, self.journal)):
            studies = sorted(str(found.parent) for found in self.path.glob(f"*/{file.name}"))
            hint = f" Studies in it: {', '.join(studies)}." if studies else ""
            raise InputError(f"{self.path} is not a study's folder: it has no {file.name}.{hint}")
        try:
            contents: dict[str, Any] = json.loads(file.read_bytes())
            later = contents["format"] > FORMAT
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            raise self._lost(file) from None
        if later:
            raise InputError(
                f"{file} has format {contents['format']}. Upgrade regsearch to open it."
            )
        return contents

    def _lost(self, file: Path) -> LostFileError:
        advice = REBUILD if file == self.result else "Put it back, or start a new study."
        return LostFileError(f"{missing_or_damaged(file)} {advice}")
