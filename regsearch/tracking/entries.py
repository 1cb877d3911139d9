"""How trials and summaries read in MLflow: names, params, tags and metrics."""

import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from regsearch.knobs import KNOBS
from regsearch.results.records import TrialRecord
from regsearch.results.summary import Summary
from regsearch.spec.secrets import redact
from regsearch.tracking.header import StudyHeader

PARENT = "mlflow.parentRunId"
RUN_NAME = "mlflow.runName"
# The study's id, on its parent run and on its trials' runs.
STUDY = "regsearch.study_id"
TRIAL_OF = "regsearch.trial_of"
# Where the study's folder is, on its parent run; and where it was, on an experiment that it made.
LOCATION = "regsearch.folder"
DATA_NOTES = "regsearch.data_notes"
TRIAL = "regsearch.trial"
STATE = "regsearch.state"
ENDING = "regsearch.ending"
ERROR = "regsearch.error"
OFF = "regsearch.off"
WINNER = "regsearch.winner"
# Of the record that a run holds. It is written last, so a run that has it is whole.
DIGEST = "regsearch.digest"
TRACEBACK = "traceback.txt"
# Characters in a value that every store accepts.
_LONGEST = 5000

# MLflow has no status for a pruned run.
_STATUS = {
    "waiting": "SCHEDULED",
    "running": "RUNNING",
    "complete": "FINISHED",
    "pruned": "KILLED",
    "failed": "FAILED",
}


@dataclass(frozen=True, kw_only=True)
class Entry:
    """All that one trial's run should hold."""

    name: str
    status: str
    # Milliseconds since 1970.
    start: int
    end: int | None
    params: dict[str, str]
    tags: dict[str, str]
    # By metric and step. Curves start at step 1; step 0 holds the final metrics.
    points: dict[tuple[str, int], float]
    digest: str

    def times(self, *, now: int, since: int = 0, after_step: int = 0) -> dict[int, int]:
        """When each step after `after_step` was reached, had they all taken equally long."""
        begin = max(since, self.start)
        end = max(begin, self.end or now)
        steps = max((step for _, step in self.points), default=0) - after_step
        return {after_step + i: begin + (end - begin) * i // steps for i in range(1, steps + 1)}


def digest_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def file_digest(file: Path) -> str:
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").hexdigest()[:16]


def digest_tag(artifact: str) -> str:
    """The tag that a run gets once this artifact has arrived."""
    return legal_name(f"{DIGEST}.{artifact}")


def trial_digest(record: TrialRecord, parent_id: str) -> str:
    """Times are left out, as the journal's may differ a little from those first sent."""
    # As the journal gives them back, with every key a string.
    params = json.loads(json.dumps(record.params, default=str))
    shown = (params, record.curves, record.metrics, record.value, record.ending)
    return digest_of(parent_id, record.state, *shown)


def legal_name(name: str) -> str:
    """A name that MLflow accepts. A changed one ends in a checksum, so that two never merge."""
    parts = re.sub(r"[^/\w.\- ]", "_", name).split("/")
    legal = re.sub(r"^\.\.", "__", "/".join(part if part.strip(".") else "_" for part in parts))
    return name if legal == name and len(name) <= 250 else f"{legal[:240]}_{digest_of(name)[:4]}"


def text(value: Any, *, limit: int | None = _LONGEST) -> str:
    """A value as any store accepts it, with no password."""
    if isinstance(value, int | float):
        return str(value)
    shown = json.dumps(value, default=str) if isinstance(value, dict | list) else str(value)
    return redact(shown).replace("\0", "").encode(errors="replace").decode()[:limit]


def _params(params: Mapping[str, Any], header: StudyHeader) -> dict[str, str]:
    """One word among a param's values makes the UI plot all of them as text."""
    shown = {}
    for name, value in params.items():
        knob = KNOBS.get(name)
        if value is None and knob:
            keeps_own = header.kind == "other" and name in ("dropout", "weight_decay")
            if knob.default is not None:
                value = knob.default
            elif knob.choices:
                value = "off"
            elif knob.least == 0 and not keeps_own:
                value = 0
            else:
                continue
        # The UI cuts long values short, and 5.2512e-06 would read as 5.2512.
        small = isinstance(value, float) and 1e-15 < abs(value) < 1e-4
        shown[legal_name(name)] = f"{Decimal(str(value)):f}" if small else text(value)
    return shown


def _run_name(record: TrialRecord, header: StudyHeader) -> str:
    words = [f"#{record.number}"]
    for key in header.searched:
        if (value := record.params.get(key)) is not None:
            shown = f"{value:.2g}" if isinstance(value, float) else text(value, limit=30)
            words.append(f"{key.removeprefix('model.')}={shown}")
    return text(" ".join(words), limit=200)


def _numbers(metrics: Mapping[str, float | None]) -> dict[str, float]:
    return {
        legal_name(name): float(value)
        for name, value in metrics.items()
        if value is not None and math.isfinite(value)
    }


def trial_entry(
    record: TrialRecord, *, header: StudyHeader, study_id: str, parent_id: str
) -> Entry:
    points = {}
    for name, curve in record.curves.items():
        key = legal_name(name)
        for step, value in enumerate(curve, 1):
            if value is not None and math.isfinite(value):
                points[key, step] = float(value)
    tags = {PARENT: parent_id, TRIAL_OF: study_id, TRIAL: str(record.number), STATE: record.state}
    if off := [name for name, value in record.params.items() if value is None and name in KNOBS]:
        tags[OFF] = ", ".join(off)
    start, end = round(record.started * 1000), None
    if record.finished:
        end = round((record.ended or record.started) * 1000)
        # The run table shows a curve's last value, which is not the one that counts.
        final: dict[str, float | None] = {f"best_{k}": v for k, v in record.metrics.items()}
        if record.value is not None:
            final[f"best_{header.objective}"] = record.value
        final |= {"best_step": record.best_step, "epochs": record.epochs}
        points |= {(key, 0): value for key, value in _numbers(final).items()}
        if record.ending:
            tags[ENDING] = record.ending
        if record.error:
            tags[ERROR] = text(record.error, limit=None)[-_LONGEST:]
    return Entry(
        name=_run_name(record, header),
        status=_STATUS[record.state],
        start=start,
        end=end,
        params=_params(record.params, header),
        tags=tags,
        points=points,
        digest=trial_digest(record, parent_id),
    )


def data_note_tags(notes: Sequence[str]) -> dict[str, str]:
    """A note on each line. What one tag can't hold goes on in NAME.2, NAME.3 and so on."""
    lines = text("\n".join(notes), limit=None)
    pieces = [lines[start : start + _LONGEST] for start in range(0, len(lines), _LONGEST)]
    return {f"{DATA_NOTES}.{n}" if n > 1 else DATA_NOTES: p for n, p in enumerate(pieces, 1)}


def is_result_metric(key: str) -> bool:
    """Whether it is one that `summary_metrics` gives for some summaries and not for others."""
    compared = r"(gain|skill|ensemble_gain)(_difference)?(_low|_high)?"
    others = (
        r"(worth|worth_difference|test/(best|ensemble|baseline))/.+|(best|baseline)_confirmed_\w+"
    )
    return re.fullmatch(f"{compared}|{others}", key) is not None


def summary_metrics(summary: Summary) -> dict[str, float]:
    objective = summary.objective.metric
    metrics: dict[str, float | None] = {f"trials_{state}": n for state, n in summary.trials}
    metrics |= {f"epochs_{kind}": count for kind, count in summary.epochs}
    for name, candidate in (("best", summary.best), ("baseline", summary.baseline)):
        if candidate:
            metrics[f"{name}_{objective}"] = candidate.value
            if candidate.confirmed:
                metrics[f"{name}_confirmed_mean"] = candidate.confirmed.mean
                metrics[f"{name}_confirmed_std"] = candidate.confirmed.std
    for model, scores in (summary.test or {}).items():
        metrics |= {f"test/{model}/{name}": score for name, score in scores.items()}
    compared = {"gain": summary.verdict, "skill": summary.skill}
    compared |= {"ensemble_gain": summary.ensemble_gain}
    for name, found in compared.items():
        for key, one in ((name, found), (f"{name}_difference", found and found.difference)):
            if one:
                metrics |= {key: one.gain, f"{key}_low": one.low, f"{key}_high": one.high}
    for knob, worth in summary.worth.items():
        metrics[f"worth/{knob}"] = worth.gain
        metrics[f"worth_difference/{knob}"] = worth.difference.gain if worth.difference else None
    return _numbers(metrics)


def summary_tags(summary: Summary) -> dict[str, str]:
    if summary.best is None:
        return {}
    trial = summary.best.trial
    return {
        "regsearch.best_trial": "baseline" if trial is None else str(trial),
        "regsearch.best_params": text(summary.best.params),
        "regsearch.recommended": summary.recommended,
        "regsearch.claims_gain": str(summary.claims_gain).lower(),
    }
