"""Made-up studies to record, and ways to read them back through MLflow's public client."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run

from regsearch.results.records import TrialRecord
from regsearch.results.summary import Candidate, Counts, Summary
from regsearch.spec.study import Objective
from regsearch.tracking.tracker import StudyHeader

HEADER = StudyHeader(
    params={"seed": 0, "data": "a1b2", "trials": 3},
    files={"study.yaml": "data: {builtin: iris}\n"},
    source_folder=Path(__file__).parent,
    searched=("dropout", "l1", "norm"),
    objective="val_loss",
)


def record(number: int, state: str = "complete", *, steps: int = 3, **fields) -> TrialRecord:
    losses = [number + 1 + abs(step - 1) / 8 for step in range(steps)]
    made = TrialRecord(
        number=number,
        state=state,
        params={"dropout": 0.25, "l1": None, "max_norm": None, "norm": "layer"},
        started=1_700_000_000 + number,
        curves={"val_loss": losses, "train_loss": [loss / 2 for loss in losses]},
    )
    if made.finished:
        ending = {"complete": "finished", "pruned": "pruned"}.get(state)
        made = replace(made, ended=made.started + 6, ending=ending, epochs=steps)
    if state in ("complete", "pruned"):
        best = {"val_loss": number + 1.0, "train_loss": (number + 1) / 2}
        made = replace(made, value=number + 1.0, best_step=2, metrics=best)
    return replace(made, **fields)


def summary(best: int | None, trials: int) -> Summary:
    return Summary(
        name="study",
        kind="mlp",
        objective=Objective(),
        space={},
        trials=Counts(complete=trials),
        best=Candidate(trial=best, params={"dropout": 0.25}, value=1 / trials, best_step=2),
        test={"best": {"loss": 0.5}},
    )


def study_files(folder: Path, weights: str) -> list[Path]:
    """Write what a finished study leaves, and give the files that are attached to its run."""
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / "best.ckpt", folder / "result.json"]
    for file in files:
        file.write_text(weights)
    return files


def contents_of(folder: Path) -> dict[Path, bytes]:
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def children(client: MlflowClient, ids: tuple[str, str]) -> list[Run]:
    runs = client.search_runs([ids[0]], f"tags.mlflow.parentRunId = '{ids[1]}'")
    return sorted(runs, key=lambda run: int(run.data.tags["regsearch.trial"]))


def states(client: MlflowClient, ids: tuple[str, str]) -> list[str]:
    return [run.data.tags["regsearch.state"] for run in children(client, ids)]


def curve(client: MlflowClient, run: Run, name: str = "val_loss") -> list[tuple[int, float]]:
    return [(m.step, m.value) for m in client.get_metric_history(run.info.run_id, name)]


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
