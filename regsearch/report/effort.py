"""Where the search's epochs went, and why trials failed."""

from collections import defaultdict
from collections.abc import Sequence

from regsearch.report.parts import BLUE, GREY, PALETTE, Key, Row, Section, Table
from regsearch.report.wording import counted, listed, percent, printable
from regsearch.results.records import TrialRecord
from regsearch.results.summary import Summary

MOST_ERRORS = 5


def epochs_section(
    summary: Summary, trials: Sequence[TrialRecord], max_epochs: int | None
) -> Section | None:
    trained = sum(trial.epochs for trial in trials)
    if not trained:
        return None
    longest = max_epochs or max(trial.epochs for trial in trials)

    def saved(*endings: str) -> float:
        return sum(
            max(trial.params.get("train.max_epochs", longest) - trial.epochs, 0)
            for trial in trials
            if trial.ending in endings
        )

    diverged = " or divergence" * bool(saved("diverged"))
    parts = [
        ("trained", trained, BLUE),
        (f"saved by pruning{diverged}", saved("pruned", "diverged"), PALETTE[2]),
        ("saved by patience", saved("patience"), GREY),
    ]
    total = sum(epochs for _, epochs, _ in parts)
    if total > trained:
        note = (
            f"The trials took {counted(trained, 'epoch')}; with none stopped in these ways they "
            f"would have taken {total:,.0f}."
        )
        note += " Patience might later have stopped some that were pruned." * bool(saved("pruned"))
    else:
        note = f"The trials took {counted(trained, 'epoch')}. Pruning and patience saved none."
    if summary.epochs.finish:
        note += f" The finish took {summary.epochs.finish:,.0f} more."
    shown = [part for part in parts if part[1]]
    return Section(
        "epochs",
        "Epochs saved",
        note,
        [Key(f"{n:,.0f} {what} ({percent(n / total)})", c, "block") for what, n, c in shown],
        shares=[epochs / total for _, epochs, _ in shown],
    )


def failures_section(trials: Sequence[TrialRecord]) -> Section | None:
    by_error = defaultdict(list)
    for trial in trials:
        if trial.state == "failed":
            by_error[_gist(trial.error)].append(str(trial.number))
    if not by_error:
        return None
    commonest = sorted(by_error.items(), key=lambda item: -len(item[1]))[:MOST_ERRORS]
    rows = [
        Row(error, [f"{len(numbers):,}"], f"trial{'s' * (len(numbers) > 1)} {listed(numbers, 8)}")
        for error, numbers in commonest
    ]
    note = (
        "The commonest errors. Trial N's traceback is "
        'regsearch.load(FOLDER).study.trials[N].user_attrs["error"].'
    )
    return Section("failures", "Failed trials", note, table=Table(["Error", "Trials"], rows))


def _gist(traceback: str | None) -> str:
    """The line that names the exception: the first that isn't indented, after the last frame."""
    lines = (traceback or "").strip().splitlines() or ["Unknown error"]
    frames = [place for place, line in enumerate(lines) if line.startswith("  File ")]
    after = lines[frames[-1] :] if frames else lines
    return printable(next((line for line in after if line[:1].strip()), lines[-1]))[:300]
