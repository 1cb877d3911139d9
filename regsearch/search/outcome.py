"""What a study leaves: its models, and the summary that names them."""

import hashlib
from typing import Any

from regsearch.files import write_atomically
from regsearch.results.summary import Counts, Ensemble, Epochs, Member, Summary
from regsearch.search.finish import FIRST_FOLD, Choices
from regsearch.search.ledger import Ledger
from regsearch.search.plan import Plan
from regsearch.spec.arguments import module_settings
from regsearch.spec.space import dump_space

_VALIDATION_TIMES = {"val_check_interval", "check_val_every_n_epoch"}


def blank_summary(plan: Plan) -> Summary:
    dataset = plan.dataset
    return Summary(
        name=plan.spec.name,
        kind=plan.description.kind,
        task=dataset.task if dataset else None,
        objective=plan.spec.objective,
        space=dump_space(plan.space),
        data=plan.data.summary if plan.data else "",
        data_notes=list(plan.data_notes),
        folds=len(dataset.folds) if dataset else 1,
        validates_each_epoch=_VALIDATION_TIMES.isdisjoint(plan.spec.train.trainer),
    )


def count_trials(summary: Summary, ledger: Ledger) -> None:
    summary.trials = Counts.model_validate(dict(ledger.counts))
    ended = [record for record in ledger.records if record.state in ("complete", "pruned")]
    most = ledger.spec.train.max_epochs or 0
    summary.epochs = Epochs(
        trained=sum(record.epochs for record in ended),
        budget=sum(record.params.get("train.max_epochs") or most for record in ended),
        finish=summary.epochs.finish,
    )


def note_timeout(summary: Summary, plan: Plan, ledger: Ledger) -> None:
    """At the end of a run. Only time stops a search that has trials left to try."""
    left = ledger.counts.total() < plan.trials and not ledger.exhausted
    if left and "search" not in summary.timed_out:
        summary.timed_out.insert(0, "search")


def save_choices(plan: Plan, choices: Choices, tested: dict[str, Any]) -> Summary:
    """Write the models, and return the summary of them. Old ensemble files stay until `tidy`."""
    folder, best = plan.folder, choices.winner.candidate
    summary = blank_summary(plan).model_copy(update=tested)
    summary.best = best.model_copy(
        update={"dropped_inputs": choices.final.candidate.dropped_inputs}
    )
    summary.baseline = choices.baseline.candidate if choices.baseline else None
    summary.leaders = [c.candidate.model_copy(update={"curves": {}}) for c in choices.ranking]
    summary.epochs.finish, summary.notes = choices.epochs, list(choices.notes)
    if summary.folds > 1 and choices.final is choices.winner.first:
        summary.notes = list(dict.fromkeys([FIRST_FOLD, *summary.notes]))
    summary.timed_out = ["finish"] if choices.timed_out else []
    if plan.spec.built_in:
        # ConvNet's own default width isn't the table's, so only what was given is passed on.
        given = {key.removeprefix("model.") for key in best.params} | set(plan.spec.model.init_args)
        settings = module_settings(plan.spec, best.params)
        summary.arguments = {name: value for name, value in settings.items() if name in given}
    members = []
    for trained, weight in choices.ensemble:
        files = []
        for checkpoint in trained.checkpoints():
            file = folder.ensemble / f"{hashlib.sha256(checkpoint).hexdigest()[:12]}.ckpt"
            write_atomically(file, checkpoint)
            files.append(file.relative_to(folder.path).as_posix())
        members.append(Member(trial=trained.candidate.trial, weight=weight, files=files))
    if members:
        summary.ensemble = Ensemble(members=members, loss=choices.ensemble_loss)
        summary.recommended = choices.recommended
    write_atomically(folder.best, choices.final.checkpoints()[0])
    summary.best_sha256 = folder.best_sha256()
    return summary


def tidy(plan: Plan, summary: Summary) -> None:
    """Delete the ensemble files that the summary on disk no longer names."""
    members = summary.ensemble.members if summary.ensemble else []
    named = {plan.folder.path / file for member in members for file in member.files}
    for file in set(plan.folder.ensemble.glob("*")) - named:
        file.unlink()
