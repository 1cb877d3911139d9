"""`report.html`: one file that needs no network."""

import json
from collections import Counter
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2

from regsearch.files import write_atomically
from regsearch.report.curves import curves_section
from regsearch.report.effort import epochs_section, failures_section
from regsearch.report.evidence import held_out_section, leaders_section, worth_section
from regsearch.report.parts import Section
from regsearch.report.scores import scores_section
from regsearch.report.snippet import snippet
from regsearch.report.verdict import standing, tally, verdict_lines
from regsearch.report.weights import weights_section
from regsearch.report.wording import printable
from regsearch.results.folder import StudyFolder
from regsearch.results.journal import read_trials
from regsearch.results.records import TrialRecord
from regsearch.results.summary import Candidate, Counts, Summary

TEMPLATES = Path(__file__).with_name("templates")


def write_report(folder: StudyFolder) -> Path:
    summary = saved = folder.read_summary()
    trials = [trial for trial in read_trials(folder.journal, summary) if trial.finished]
    if summary.status != "finished":
        summary = _so_far(summary, trials)
    study = folder.read_identity()["study"]
    sections = _sections(summary, trials, study["train"]["max_epochs"])
    # The snippet loads best.ckpt, which a running study lacks or has left behind.
    loadable = saved.best and summary.best and saved.best.trial == summary.best.trial
    figures = [chart.figure for section in sections for chart in section.charts]
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    page = environment.from_string((TEMPLATES / "page.html").read_text("utf-8")).render(
        summary=summary,
        style=(TEMPLATES / "page.css").read_text("utf-8"),
        tally=tally(summary),
        standing=standing(summary),
        lines=verdict_lines(summary),
        data_notes=[printable(note) for note in summary.data_notes],
        snippet=snippet(saved, folder.path, study) if loadable else None,
        sections=sections,
    )
    # Scripts come last, so the verdict shows while the browser reads 5 MB of Plotly.
    scripts = [
        b'<script id="figures" type="application/json">%b</script>' % _script_json(figures),
        b"<script>%b</script>" % _plotly() if figures else b"",
        b"<script>%b</script>" % (TEMPLATES / "page.js").read_bytes(),
    ]
    write_atomically(folder.report, b"\n".join([page.encode(errors="replace"), *scripts, b""]))
    return folder.report


def _so_far(summary: Summary, trials: Sequence[TrialRecord]) -> Summary:
    """result.json lags behind a running study. The finish of a shorter one still holds."""
    counts = Counts(**Counter[str](trial.state for trial in trials))
    if summary.has_finish:
        return summary.model_copy(update={"trials": counts, "timed_out": []})
    kept = {"name", "status", "kind", "task", "objective", "space", "data", "data_notes", "folds"}
    kept.add("validates_each_epoch")
    now = Summary(**{name: getattr(summary, name) for name in kept}, trials=counts)
    scored = [(t.value, t) for t in trials if t.state == "complete" and t.value is not None]
    if scored:
        pick = max if summary.objective.direction == "maximize" else min
        value, best = pick(scored, key=lambda pair: pair[0])
        now.best = Candidate(
            trial=best.number,
            params=best.params,
            value=value,
            best_step=best.best_step or 0,
            curves=best.curves,
        )
    return now


def _sections(
    summary: Summary, trials: Sequence[TrialRecord], max_epochs: int | None
) -> list[Section]:
    sections = [
        curves_section(summary),
        scores_section(summary, trials),
        worth_section(summary),
        leaders_section(summary),
        held_out_section(summary),
        weights_section(summary, trials),
        epochs_section(summary, trials, max_epochs),
        failures_section(trials),
    ]
    return [section for section in sections if section]


def _script_json(value: Any) -> bytes:
    """With no `<`, nothing in it can end the script element."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c").encode()


def _plotly() -> bytes:
    """plotly.js, found without importing the package."""
    package = find_spec("plotly")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("The report needs plotly: pip install plotly")
    return (Path(package.origin).parent / "package_data" / "plotly.min.js").read_bytes()
