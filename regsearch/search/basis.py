"""`Summary.basis`: a hash of what a finish was given, so that running again repeats nothing."""

import hashlib
import json

from regsearch.results.summary import Summary
from regsearch.search.crew import Crew
from regsearch.search.plan import Plan
from regsearch.search.verdict import scores_as_before


def basis_of(plan: Plan, trials: int, *, finish: bool, format_1: bool = False) -> str:
    digest = hashlib.sha256(json.dumps([trials, finish]).encode())
    if not format_1:
        digest.update(plan.description.batches.get("test", "").encode())
    if dataset := plan.dataset:
        x = dataset.x[dataset.test]
        for part in (x.indices if dataset.kind == "text" else x, dataset.y[dataset.test]):
            digest.update(part.tobytes())
    return digest.hexdigest()[:16]


def has_other_test_rows(plan: Plan, summary: Summary, trials: int) -> bool:
    """Than those of the summary's finish, which may have come after fewer trials."""
    today = (basis_of(plan, count, finish=True) for count in range(trials, 0, -1))
    return summary.basis is not None and summary.basis not in today


def migrate_basis(plan: Plan, crew: Crew, summary: Summary) -> None:
    """Format 1 has no hash of a user's test loader, so best.ckpt's scores stand for it."""
    trials = sum(dict(summary.trials).values())
    old, new = (basis_of(plan, trials, finish=True, format_1=each) for each in (True, False))
    if not (summary.best and summary.test and summary.basis == old != new):
        return
    if scores_as_before(plan, crew, summary.best, summary.test["best"]):
        summary.basis = new
