"""What must stay the same for a study's trials to be comparable."""

import json
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from regsearch.errors import InputError
from regsearch.results.journal import read_trials
from regsearch.search.ledger import REPEATS
from regsearch.search.plan import Plan
from regsearch.spec.dump import dump_study
from regsearch.spec.space import dump_space

_NOT_SET = "not set"


def _fixed(plan: Plan) -> dict[str, Any]:
    """Not the budget, sampler, pruner or finish, which may change; nor any path, which may move."""
    study = dump_study(plan.spec)
    own_data = {key: study["data"].get(key) for key in ("class_path", "init_args")}
    fixed = {key: study[key] for key in ("seed", "model", "train", "objective", "layers")} | {
        "search": dump_space(plan.space),
        "data": {"fingerprint": plan.dataset.fingerprint} if plan.dataset else own_data,
        "source": plan.description.sources,
        "devices_per_trial": plan.runner.devices_per_trial,
    }
    return dict(json.loads(json.dumps(fixed)))


def _changes(key: str, old: Any, new: Any) -> Iterator[str]:
    if old == new:
        return
    if key == "data.fingerprint":
        yield "data: the rows, the columns or the splits differ"
    elif key.startswith("source."):
        yield f"the code in {key.removeprefix('source.')} differs"
    elif isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            inner = f"{key}.{name}".lstrip(".")
            yield from _changes(inner, old.get(name, _NOT_SET), new.get(name, _NOT_SET))
    else:
        yield f"{key}: was {old}, now {new}"


def claim(plan: Plan, *, say: Callable[[str], None]) -> str:
    """Record the study in its folder and return its id, or refuse to mix it with another."""
    folder, fixed = plan.folder, _fixed(plan)
    study_id = uuid.uuid4().hex
    anew = f"start a new study with --set name={plan.spec.name}-2."
    if folder.journal.exists():
        before = folder.read_identity()
        changes = list(_changes("", before["fixed"], fixed))
        ended = [trial for trial in read_trials(folder.journal) if trial.finished]
        failed = sum(trial.state == "failed" for trial in ended)
        scored = any(trial.state != "failed" and trial.ending != "diverged" for trial in ended)
        if changes and scored:
            raise InputError(
                f"{folder.path} holds trials of this study from before it changed:\n"
                + "".join(f"  {change}\n" for change in changes)
                + "Old and new trials can't be compared. Undo the change to resume, or "
                + anew
            )
        # An error that failed every trial may have been fixed outside the study, too.
        if changes or (not scored and failed >= min(REPEATS, plan.trials)):
            say("No earlier trial has a score, so the study starts again.")
            folder.forget_trials()
        else:
            study_id = before["id"]
    elif folder.best.exists():
        raise InputError(f"{folder.journal} is gone. Put it back to resume, or {anew}")
    folder.write_identity({"id": study_id, "study": dump_study(plan.spec), "fixed": fixed})
    return study_id
