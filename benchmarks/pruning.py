"""Pruners replayed on recorded curves, in the waves and stacks of a study on two workers."""

import argparse
import itertools
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.pruners import BasePruner
from optuna.trial import TrialState

import regsearch
from benchmarks.processes import ROOT, timed_study
from benchmarks.tables import HELD_OUT, TABLES, write_split
from regsearch.results.journal import read_trials
from regsearch.results.records import TrialRecord
from regsearch.search.defaults import TRIALS
from regsearch.search.loop import learning_wave
from regsearch.search.stacking import shape_of

WORKERS, RECORDED, CNN = 2, 40, "cnn-onecycle"
PRUNERS: dict[str, Callable[[int], BasePruner]] = {
    "auto": regsearch.RungPruner,
    "median": lambda steps: optuna.pruners.MedianPruner(),
    "hyperband": lambda steps: optuna.pruners.HyperbandPruner(max_resource=steps),
}


def record(name: str, data: Path, folder: Path) -> None:
    """Random trials from the default space, which only patience stops."""
    study: dict[str, Any] = {"sampler": "random", "pruner": "none", "finish": False}
    study["budget"] = {"trials": RECORDED}
    with tempfile.TemporaryDirectory() as temporary:
        if name == CNN:
            images = {"path": str(data / "mnist.npz"), "rows": 1200, "batch_size": 64}
            study |= {
                "import_root": str(ROOT),
                "model": {
                    "class_path": "benchmarks.own_models.OneCycleCNN",
                    "init_args": {"lr": 0.01},
                },
                "data": {"class_path": "benchmarks.own_models.mnist", "init_args": images},
                "train": {"max_epochs": 20},
            }
        else:
            train, test = write_split(data, name, 0, Path(temporary))
            files = {"path": str(train), "test_path": str(test)}
            study["data"] = files | {"target": TABLES[name].target, "task": TABLES[name].task}
        timed_study(study, folder)


def stacks(trials: Sequence[TrialRecord], *, stacked: bool) -> Iterator[list[TrialRecord]]:
    size = learning_wave(len(trials), WORKERS) if stacked else 1
    for start in range(0, len(trials), size):
        wave = sorted(trials[start : start + size], key=lambda trial: shape_of(trial.params))
        for _, alike in itertools.groupby(wave, key=lambda trial: shape_of(trial.params)):
            group = list(alike)
            parts = math.ceil(len(group) / math.ceil(size / WORKERS))
            yield from (group[part::parts] for part in range(parts))


def replay(
    trials: Sequence[TrialRecord], pruner: BasePruner, *, stacked: bool
) -> tuple[float, float]:
    """The best value that survives, over the best of all, less 1; and the share of epochs spent."""
    study = optuna.create_study(pruner=pruner, study_name="replay")
    epochs = 0

    def train(stack: list[TrialRecord]) -> Iterator[bool]:
        nonlocal epochs
        live = [(study.ask(), [v or math.nan for v in t.curves["val_loss"]]) for t in stack]
        for step in itertools.count(1):
            epochs += len(live)
            for trial, curve in live:
                trial.report(curve[step - 1], step)
            ended = [len(curve) == step or trial.should_prune() for trial, curve in live]
            for trial, curve in itertools.compress(live, ended):
                if len(curve) == step and math.isfinite(curve[-1]):
                    study.tell(trial, min(curve))
                else:
                    study.tell(trial, state=TrialState.PRUNED)
            live = [member for member, gone in zip(live, ended, strict=True) if not gone]
            if not live:
                return
            yield True

    waiting = map(train, stacks(trials, stacked=stacked))
    running = list(itertools.islice(waiting, WORKERS))
    while running:
        running = [stack for stack in running if next(stack, False)]
        running += itertools.islice(waiting, WORKERS - len(running))
    best = min(trial.value for trial in trials if trial.value and trial.state == "complete")
    return study.best_value / best - 1, epochs / sum(len(t.curves["val_loss"]) for t in trials)


def replays(folder: Path, make: Callable[[int], BasePruner], orders: int) -> np.ndarray:
    """The mean regret and share of epochs over random orders of a default study's size."""
    result = regsearch.load(folder / "study")
    trials, spec = read_trials(result.folder.journal), result.spec
    chance, found = np.random.default_rng(0), []
    for _ in range(orders):
        drawn = [trials[place] for place in chance.permutation(len(trials))[:TRIALS]]
        found.append(replay(drawn, make(spec.train.max_epochs or 1), stacked=spec.stacks))
    return np.array(found).mean(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=lambda p: Path(p).absolute(), required=True)
    parser.add_argument("--curves", type=Path, required=True, help="keeps the recorded studies")
    parser.add_argument("--orders", type=int, default=20)
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    tuned = [name for name in TABLES if name not in HELD_OUT]
    for name in (*tuned, CNN, *HELD_OUT):
        if not (args.curves / name / "study" / "report.html").exists():
            record(name, args.data, args.curves.absolute() / name)
    groups = {"all tables": list(TABLES), "tuned on": tuned, "held out": HELD_OUT, "CNN": [CNN]}
    print("| regret, epochs | " + " | ".join(groups) + " |")
    for label, make in PRUNERS.items():
        found = {name: replays(args.curves / name, make, args.orders) for name in (*TABLES, CNN)}
        means = [np.mean([found[name] for name in names], 0) for names in groups.values()]
        print(f"| {label} | " + " | ".join(f"{a:.2%}, {b:.0%}" for a, b in means) + " |")


if __name__ == "__main__":
    main()
