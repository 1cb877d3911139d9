"""What earlier runs of a study delivered, which this run may replace only by something as good."""

from dataclasses import dataclass
from pathlib import Path

from regsearch.results.archives import is_intact
from regsearch.results.folder import StudyFolder
from regsearch.results.summary import Candidate, Summary


@dataclass(frozen=True)
class Earlier:
    # The winner, if best.ckpt is intact.
    best: Candidate | None = None
    # Whether a finish chose the models, and the trial that it chose.
    finished: bool = False
    chosen: int | None = None
    # Files that are missing or damaged, and must be made again.
    lost: tuple[Path, ...] = ()

    @classmethod
    def of(cls, folder: StudyFolder, summary: Summary | None) -> "Earlier":
        if summary is None or summary.best is None:
            ensemble = any(folder.ensemble.glob("*"))
            if not (ensemble or folder.best.exists()):
                return cls()
            finished = ensemble or folder.read_identity()["study"]["finish"]
            return cls(finished=finished, lost=(folder.result,))
        members = summary.ensemble.members if summary.ensemble else []
        files = [folder.best, *(folder.path / file for member in members for file in member.files)]
        lost = tuple(file for file in files if not is_intact(file))
        finished = bool(summary.leaders or summary.ensemble or summary.test)
        best = None if folder.best in lost else summary.best
        return cls(best, finished, summary.best.trial if finished else None, lost)
