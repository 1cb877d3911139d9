"""`report.html`."""

from html import escape
from pathlib import Path

from regsearch.files import write_atomically
from regsearch.report.verdict import verdict_lines
from regsearch.results.folder import StudyFolder


def write_report(folder: StudyFolder) -> Path:
    lines = "".join(f"<p>{escape(line)}</p>" for line in verdict_lines(folder.read_summary()))
    write_atomically(folder.report, f'<!doctype html><meta charset="utf-8">{lines}')
    return folder.report
