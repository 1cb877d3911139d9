"""The last lines of a run: the winner, and what to type next."""

import shlex
from pathlib import Path

from regsearch.report.verdict import verdict_lines
from regsearch.results.folder import StudyFolder
from regsearch.results.summary import Summary


def closing_lines(summary: Summary, path: Path, *, predicts: bool) -> list[str]:
    use = f"regsearch.load({str(path)!r}).model()"
    if predicts:
        use = f"regsearch predict {shlex.quote(str(path))} NEW.csv -o OUT.csv"
    return [
        *verdict_lines(summary),
        "",
        f"Read the report:  {StudyFolder(path).report}",
        f"Compare trials:   regsearch ui {shlex.quote(str(path.parent))}",
        f"Use the model:    {use}",
    ]
