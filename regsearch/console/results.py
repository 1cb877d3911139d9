"""The last lines of a run: the winner, and what to type next."""

import shlex
from pathlib import Path

from regsearch.report.verdict import verdict_lines
from regsearch.results.folder import StudyFolder
from regsearch.results.summary import Summary
from regsearch.spec.secrets import redact


def closing_lines(summary: Summary, path: Path, *, predicts: bool, store: str | None) -> list[str]:
    """`store` is MLflow's address, if the trials aren't in the workspace's own."""
    compare = f"regsearch ui {shlex.quote(str(path.parent))}"
    if store:
        # The experiment has another name if the study's own was deleted or taken.
        experiment = f"experiment {summary.experiment_id} in " if summary.experiment_id else ""
        compare = f"{experiment}MLflow at {redact(store)}"
    if summary.run_id is None:
        compare = f"once they are recorded, {compare}"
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
