"""Studies written straight to a folder, with nothing trained."""

import json
import math
import random
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from optuna.storages import JournalStorage
from optuna.study import StudyDirection
from optuna.trial import TrialState, create_trial

from regsearch.results.folder import StudyFolder
from regsearch.results.journal import JournalFile
from regsearch.results.records import TrialRecord
from regsearch.results.summary import Candidate, Comparison, Confirmed, Counts, Summary
from regsearch.spec.study import Objective

SPACE = {
    "dropout": {"low": 0, "high": 0.6},
    "l1": {"low": 1e-6, "high": 1e-2, "log": True, "optional": True},
    "norm": ["none", "layer"],
    "model.schedule": "constant",
}
PARAMS = {"dropout": 0.21345, "l1": None, "norm": "none", "model.schedule": "constant"}
FALLING = [1.0, 0.8, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1]
TURNING = [1.0, 0.7, 0.5, 0.55, 0.6, 0.7, 0.75, 0.8]
LEVEL = [1.0, 0.7, 0.5, 0.42, 0.4, 0.405, 0.41, 0.405]
UNFINISHED = {"baseline": None, "leaders": [], "test": None, "verdict": None, "worth": {}}
_STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def candidate(trial: int | None = 3, curve: list[float] = LEVEL, **fields: Any) -> Candidate:
    usual = {
        "params": PARAMS if trial is not None else PARAMS | {"dropout": None},
        "value": min(curve),
        "best_step": curve.index(min(curve)) + 1,
        "confirmed": Confirmed(mean=0.4321, std=0.0123, seeds=3),
        "curves": {"train_loss": FALLING, "val_loss": curve},
    }
    return Candidate(trial=trial, **usual | fields)


def comparison(gain: float, low: float | None, high: float | None, **fields: Any) -> Comparison:
    usual = {"metric": "loss", "ours": 0.5 * (1 - gain), "theirs": 0.5, "over": "rows"}
    return Comparison(gain=gain, low=low, high=high, **usual | fields)


def summary(**fields: Any) -> Summary:
    usual = {
        "name": "made-up",
        "status": "finished",
        "kind": "mlp",
        "task": "classification",
        "objective": Objective(),
        "space": SPACE,
        "trials": Counts(complete=20, pruned=10),
        "best": candidate(),
        "arguments": {"dropout": 0.21345},
        "baseline": candidate(None, TURNING),
        "leaders": [candidate(), candidate(None, TURNING)],
        "test": {"best": {"loss": 0.41, "accuracy": 0.9}, "baseline": {"loss": 0.5}},
        "verdict": comparison(0.2, 0.1, 0.3),
        "skill": comparison(3 / 7, 0.3, 0.5, ours=0.4, theirs=0.7),
        "recommended_skill": comparison(0.29 / 0.7, 0.3, 0.5, ours=0.41, theirs=0.7),
        "worth": {"dropout": comparison(0.1, 0.02, 0.2)},
    }
    return Summary(**usual | fields)


def trials(count: int, columns: tuple[str, ...] = ("age", "income")) -> list[TrialRecord]:
    """Every third is pruned after 2 of 8 epochs, and every fourth has l1 off."""
    chance, records = random.Random(0), []
    for number in range(count):
        pruned = number % 3 == 2
        l1 = 10 ** chance.uniform(-6, -2) if number % 4 else None
        drawn = {"dropout": chance.uniform(0, 0.6), "norm": chance.choice(["none", "layer"])}
        records.append(
            TrialRecord(
                number,
                "pruned" if pruned else "complete",
                PARAMS | drawn | {"l1": l1},
                started=0,
                value=0.4 if number == 3 else chance.uniform(0.45, 0.6),
                best_step=2,
                epochs=2 if pruned else 8,
                ending="pruned" if pruned else "finished",
                curves={"train_loss": FALLING, "val_loss": LEVEL},
                metrics={"sparsity": (math.log10(l1) + 6) / 4 if l1 else 0},
                input_norms={name: chance.random() for name in columns} if l1 else {},
            )
        )
    return records


def write_study(path: Path, result: Summary, records: list[TrialRecord]) -> StudyFolder:
    folder = StudyFolder(path)
    folder.write_summary(result)
    folder.write_identity({"id": "0", "study": {"train": {"max_epochs": 8}, "layers": {}}})
    file = JournalFile(folder.journal)
    storage = JournalStorage(file)
    storage.create_new_study([StudyDirection[result.objective.direction.upper()]], result.name)
    for record in records:
        fields = asdict(record)
        for name in ("number", "state", "started", "ended"):
            del fields[name]
        value = record.value if record.state == "complete" else None
        trial = create_trial(state=_STATES[record.state], value=value, user_attrs=fields)
        storage.create_new_trial(0, trial)
    file.flush()
    return folder


def visible(page: Path) -> str:
    """The page's HTML, up to its scripts."""
    return page.read_text("utf-8").partition("</main>")[0]


def figures(page: Path) -> dict[str, dict[str, Any]]:
    """Each plot's Plotly JSON, by its caption."""
    text = page.read_text("utf-8")
    found = re.search(r'<script id="figures"[^>]*>(.*?)</script>', text)
    assert found
    captions = re.findall(r"<figcaption>(.*?)</figcaption>", visible(page))
    return dict(zip(captions, json.loads(found[1]), strict=True))
