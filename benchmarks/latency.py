"""The time of every path but the search itself, and the cost of each knob. Run it when idle."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import regsearch
from benchmarks.processes import timed, timed_study
from regsearch.knobs import KNOBS
from regsearch.results.journal import read_trials
from regsearch.spec.space import Range, parse_space


def command(*arguments: object, expect: int = 0) -> float:
    return timed("-m", "regsearch", *arguments, expect=expect).wall


def call(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def table(path: Path, rows: int) -> dict[str, Any]:
    """Twenty numbers and two categories."""
    chance = np.random.default_rng(0)
    frame = pd.DataFrame(chance.normal(size=(rows, 20)).round(4)).add_prefix("x")
    for name in ("kind", "place"):
        frame[name] = chance.choice(list("abcdef"), rows)
    signal = frame.x0 * frame.x1 + frame.x2 + (frame.kind == "a") + chance.normal(size=rows)
    frame.assign(y=np.where(signal > 0, "yes", "no")).to_csv(path, index=False)
    return {"data": {"path": str(path), "target": "y"}}


def first_lines(folder: Path, study: Path) -> dict[str, float]:
    """Runs the study, noting when each stage is first heard of."""
    marks = {"first progress line": " pruned", "finish begins": "Finishing", "end": "Use the"}
    arguments = [sys.executable, "-m", "regsearch", "run", study, "--out", folder]
    start, seen = time.perf_counter(), {}
    with subprocess.Popen(list(map(str, arguments)), stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            now = time.perf_counter() - start
            seen = {name: now for name, mark in marks.items() if mark in line} | seen
    return dict(reversed(seen.items()))


def paths(folder: Path) -> dict[str, float]:
    small, large, one = (folder / name for name in ("small.csv", "large.csv", "one.csv"))
    for path, rows in ((small, 1500), (large, 1_000_000), (one, 1)):
        path.with_suffix(".yaml").write_text(str(table(path, rows)))
    (folder / "wrong.yaml").write_text("data: {builtin: iris}\nserch: {}\n")
    study, runs, out = small.with_suffix(".yaml"), folder / "small", folder / "out.csv"
    found = {
        "--help": command("--help"),
        "a mistake in the study file": command("run", folder / "wrong.yaml", expect=2),
        "check, 1,500 rows": command("check", study),
        "check, 1,000,000 rows": command("check", large.with_suffix(".yaml")),
        **first_lines(folder, study),
        "resuming the finished study": command("run", study, "--out", folder),
        "the same from Python": call(partial(regsearch.run, study, folder, quiet=True)),
        "predict, 1 row": command("predict", runs, one, "-o", out),
        "predict, 1,000,000 rows": command("predict", runs, large, "-o", out),
        "the same with best.ckpt": command("predict", runs, large, "-o", out, "--model", "best"),
    }
    result, row, rows = regsearch.load(runs), pd.read_csv(one), pd.read_csv(large)
    result.predict(row)
    found["result.predict, 1 row"] = call(partial(result.predict, row))
    found["result.predict, 1,000,000 rows"] = call(partial(result.predict, rows))
    return found


def many_trials(folder: Path) -> dict[str, float]:
    study = {
        "data": {"builtin": "iris", "split": {"folds": 1}},
        "model": {"init_args": {"width": 8}},
        "train": {"max_epochs": 20},
        "budget": {"trials": 5000},
        "sampler": "random",
    }
    return {
        "a study of 5,000 tiny trials": timed_study(study, folder).wall,
        "its report": command("report", folder / "study"),
        "resuming it": timed_study(study, folder).wall,
    }


def knobs(folder: Path) -> dict[str, float]:
    """The training time of one stack of 16 with each knob on alone."""
    settings: list[dict[str, Any]] = [{}, {}]
    for name, knob in KNOBS.items():
        if "mlp" in knob.models and not knob.adjusts and knob.kind is not bool:
            form = parse_space({name: knob.search})[name]
            values = [form.high / 2] if isinstance(form, Range) else knob.choices or knob.search[:1]
            settings += [{name: value} for value in values if value not in ("none", "standard")]
    settings.append({"max_norm": 20, "max_norm_order": 1})
    found = {}
    for place, setting in enumerate(settings):
        study = table(folder / "rows.csv", 3000) | {
            "name": f"knob-{place}",
            "search": setting | {"model.lr": {"low": 1e-3, "high": 2e-3}},
            "train": {"max_epochs": 10, "patience": None},
            "budget": {"trials": 16},
        }
        study["data"]["split"] = {"folds": 1}
        study |= {"sampler": "random", "pruner": "none", "finish": False}
        found[str(setting)] = training_seconds(study, folder)
    return found


def training_seconds(study: dict[str, Any], folder: Path) -> float:
    trials = read_trials(regsearch.run(study, folder, workers=1, quiet=True).folder.journal)
    return max(trial.ended or 0 for trial in trials) - min(trial.started for trial in trials)


def main() -> None:
    parts = {"paths": paths, "trials": many_trials, "knobs": knobs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            for name, seconds in parts[part](Path(folder)).items():
                print(f"{name:45} {seconds:8.3f} s", flush=True)


if __name__ == "__main__":
    main()
