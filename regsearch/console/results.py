"""The last lines of a run: the winner, and what to type next."""

import shlex
from pathlib import Path

from regsearch.report.verdict import verdict_lines
from regsearch.results.folder import StudyFolder
from regsearch.results.summary import Summary
from regsearch.spec.secrets import redact


def closing_lines(
    summary: Summary, path: Path, *, predicts: bool, place: tuple[str | None, str] | None
) -> list[str]:
    """`place` is MLflow's address, unless it is the workspace's own, and the experiment's name."""
    compare = f"regsearch ui {shlex.quote(str(path.parent))}"
    if place is None:
        compare = "in the report, since MLflow couldn't be written"
    elif place[0]:
        compare = f"the experiment {place[1]!r} in MLflow at {redact(place[0])}"
    use = f"regsearch.load({str(path)!r}).model()"
    if predicts:
        use = f"regsearch predict {shlex.quote(str(path))} NEW.csv -o OUT.csv"
    return [
        *verdict_lines(summary),
        "",
        f"Read the report:  {StudyFolder(path).report}",
        f"Compare trials:   {compare}",
        f"Use the model:    {use}",
    ]
