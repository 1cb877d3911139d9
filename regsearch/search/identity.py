"""What must stay the same for a study's trials to be comparable."""

import json
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from regsearch.errors import InputError
from regsearch.results.archives import is_intact
from regsearch.results.journal import count_asked, read_trials
from regsearch.results.summary import Summary
from regsearch.search.columns import column_changes, describe_columns, saved_schema
from regsearch.search.crew import Crew, Question
from regsearch.search.ledger import REPEATS
from regsearch.search.plan import Plan
from regsearch.search.shelf import Shelf
from regsearch.spec.dump import dump_study
from regsearch.spec.space import dump_space
from regsearch.training.messages import Rescore

_NOT_SET = "not set"
# The loaders whose rows a trial's score rests on. Other test rows are only scored again.
_LOADERS = {"train": "training", "validation": "validation"}


def _identity(plan: Plan) -> dict[str, Any]:
    """`fixed` has no budget, sampler, pruner or finish, which may change; nor any path."""
    study = dump_study(plan.spec)
    own_data = {key: study["data"].get(key) for key in ("class_path", "init_args")}
    fixed = {key: study[key] for key in ("seed", "model", "train", "objective", "layers")} | {
        "search": dump_space(plan.space),
        "data": {"fingerprint": plan.dataset.fingerprint} if plan.dataset else own_data,
        "source": plan.description.sources,
        "devices_per_trial": plan.runner.devices_per_trial,
    }
    return {
        "id": uuid.uuid4().hex,
        "study": study,
        "fixed": json.loads(json.dumps(fixed)),
        "columns": plan.data and describe_columns(plan.data.schema.to_json(), study["data"]),
        "batches": plan.description.batches,
        "norms_after": plan.norms_after,
    }


def _setting_changes(key: str, old: Any, new: Any) -> Iterator[str]:
    if old == new:
        return
    if key == "data.fingerprint":
        yield "data: the rows or their splits differ"
    elif key.startswith("source."):
        yield f"the code in {key.removeprefix('source.')} differs"
    elif isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            inner = f"{key}.{name}".lstrip(".")
            yield from _setting_changes(inner, old.get(name, _NOT_SET), new.get(name, _NOT_SET))
    else:
        yield f"{key}: was {old}, now {new}"


def _changes(before: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    if before["columns"] and now["columns"]:
        yield from column_changes(before["columns"], now["columns"])
    for key, name in _LOADERS.items():
        if len({side["batches"].get(key) for side in (before, now)} - {None}) > 1:
            yield f"data: the {name} batches have changed"
    yield from _setting_changes("", before["fixed"], now["fixed"])


def _from_format_1(plan: Plan, before: dict[str, Any]) -> dict[str, Any]:
    """It names its columns only in its checkpoints, and has no hash of a user's batches."""
    fingerprinted = "fingerprint" in before["fixed"]["data"]
    schema = saved_schema(plan.folder) if plan.data and fingerprinted else None
    columns = describe_columns(schema, before["study"]["data"]) if schema else None
    for feature in columns["features"].values() if columns else ():
        # It didn't record currencies and percent signs as units.
        if feature.get("unit") == "":
            del feature["unit"]
    return before | {"columns": columns, "batches": {}}


def _score_changes(plan: Plan, crew: Crew, summary: Summary | None) -> Iterator[str]:
    """With no hash of the batches, a saved model's score shows whether they are the same."""
    folder = plan.folder
    if summary and summary.best and is_intact(folder.best) and folder.best_matches(summary):
        request = Rescore((folder.best.read_bytes(),), summary.best.metrics, None)
    elif saved := next(Shelf(folder.trials).all(), None):
        request = Rescore(tuple(saved.checkpoints()), saved.candidate.metrics, None)
    else:
        return
    try:
        crew.work([Question("scoring the saved model again", lambda: request)])
    except InputError:
        yield (
            "data: a saved model no longer gets its validation score, so the batches have changed, "
            "or the model was saved without some of its state"
        )


def _reading_has_changed(plan: Plan, summary: Summary | None) -> str:
    readings = {"Then": summary.data if summary else "", "Now": plan.data and plan.data.summary}
    return (
        "If the data is as it was, the earlier regsearch that ran this study misread it, or let "
        "rows that it trained on into the scores. The study still opens and predicts as it did.\n"
    ) + "".join(
        f"  {when}: {'; '.join(text.splitlines())}\n"
        for when, text in readings.items()
        if text and len(set(readings.values())) > 1
    )


def claim(plan: Plan, crew: Crew, *, say: Callable[[str], None]) -> str:
    """Record the study in its folder and return its id, or refuse to mix it with another."""
    folder, now = plan.folder, _identity(plan)
    summary, asked = folder.intact_summary(), count_asked(folder.journal)
    anew = f"start a new study with --set name={plan.spec.name}-2."
    # A trial whose result the journal lost runs again. One whose values it lost can't.
    counted = sum(dict(summary.trials).values()) if summary and summary.best else 0
    if asked < max(counted, folder.best.exists()):
        state = "is cut off" if folder.journal.exists() else "is gone"
        raise InputError(f"{folder.journal} {state}. Put it back to resume, or {anew}")
    if not asked:
        folder.forget_trials()
        folder.write_identity(now)
        return str(now["id"])
    before = folder.read_identity()
    if is_format_1 := "columns" not in before:
        before = _from_format_1(plan, before)
    changes = list(_changes(before, now))
    if is_format_1 and plan.data and plan.data.copied_test_rows:
        changes.append("data: the earlier regsearch counted training rows among the test rows")
    if is_format_1 and plan.data is None and not changes:
        changes += _score_changes(plan, crew, summary)
    ended = [trial for trial in read_trials(folder.journal) if trial.finished]
    failed = sum(trial.state == "failed" for trial in ended)
    scored = folder.best.exists() or any(
        trial.state != "failed" and trial.ending != "diverged" for trial in ended
    )
    if changes and scored:
        reread = is_format_1 and plan.data and before["fixed"]["data"] != now["fixed"]["data"]
        raise InputError(
            f"{folder.path} holds trials of this study from before it changed:\n"
            + "".join(f"  {change}\n" for change in changes)
            + (_reading_has_changed(plan, summary) if reread else "")
            + f"Old and new trials can't be compared. Undo any change to resume, or {anew}"
        )
    # An error that failed every trial may have been fixed outside the study, too.
    if changes or (not scored and failed >= min(REPEATS, plan.trials)):
        say("No earlier trial has a score, so the study starts again.")
        folder.forget_trials()
    else:
        now |= {"id": before["id"], "batches": before["batches"] | now["batches"]}
    folder.write_identity(now)
    return str(now["id"])
