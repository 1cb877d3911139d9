"""What earlier runs of a study delivered, which this run may replace only by something as good."""

from dataclasses import dataclass
from pathlib import Path

from regsearch.results.archives import is_intact
from regsearch.results.folder import StudyFolder
from regsearch.results.summary import Candidate, Summary
from regsearch.search.finish import FIRST_FOLD, Choices
from regsearch.search.plan import Plan
from regsearch.search.shelf import Trained


@dataclass(frozen=True)
class Earlier:
    # The winner, if best.ckpt is intact.
    best: Candidate | None = None
    # Whether that is only one fold's network.
    first_fold: bool = False
    # Whether a finish chose the models, and the winner that it chose.
    finished: bool = False
    chosen: Candidate | None = None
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
        if folder.best not in lost and not folder.best_matches(summary):
            lost = (folder.best, *lost)
        best, finished = None if folder.best in lost else summary.best, summary.has_finish
        first_fold = summary.folds > 1 and (not finished or FIRST_FOLD in summary.notes)
        return cls(best, first_fold, finished, summary.best if finished else None, lost)

    def keep_best(self, plan: Plan, choices: Choices) -> None:
        """If the same settings win again, best.ckpt stays, unless the new fit validates better.

        Training again need not give the same model: on a GPU, say, or with unseeded augmentation.
        """
        best, first, cost = self.best, choices.winner.first, plan.spec.objective.cost
        if best is None or self.first_fold or best.params != first.candidate.params:
            return
        candidate = best.model_copy(update={"confirmed": None, "trial": first.candidate.trial})
        kept = Trained(candidate, first.epochs, None, plan.folder.best)
        if plan.dataset and len(plan.dataset.folds) > 1:
            # Trained on all rows, so neither has a validation score of its own.
            choices.final = kept
            choices.notes = [note for note in choices.notes if note != FIRST_FOLD]
        elif cost(best.value) <= cost(first.candidate.value):
            choices.final = kept
            choices.replace_first(kept)
