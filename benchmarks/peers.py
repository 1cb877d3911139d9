"""Score the usual recipe, XGBoost-TD and RealMLP-TD on every split of every table.

Each fit is a process of its own. Its row is appended when it ends, and rows already there are
skipped, so an interrupted run resumes. The recipe has all cores to itself; pytabkit fits take
one thread each and run one per core. On a busy machine only `cpu_seconds` is comparable.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks.tables import SPLITS, TABLES, read_csv, score, write_split

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks" / "results" / "peers.csv"
METHODS = ("recipe", "xgboost-td", "realmlp-td")
FOLDS = 5
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
FIT_PYTABKIT = "import sys; from benchmarks.peers import fit_pytabkit; fit_pytabkit(*sys.argv[1:])"


class Row(NamedTuple):
    """One line of the results file. Times are for the whole process tree, imports included."""

    table: str
    split: int
    method: str
    test_loss: float
    cpu_seconds: float


def fit_pytabkit(method: str, name: str, seed: str, train: str, test: str, out: str) -> None:
    """Fit one bagged peer and write its test loss as JSON. Runs in pytabkit's interpreter."""
    import pytabkit

    table = TABLES[name]
    x_train, y_train = read_csv(Path(train), table.target, table.task)
    x_test, y_test = read_csv(Path(test), table.target, table.task)
    # pytabkit takes no missing numbers. A missing category becomes a category of its own.
    x = pd.concat([x_train, x_test], ignore_index=True)
    numbers = x.select_dtypes("number").columns
    categories = list(x.columns.difference(numbers, sort=False))
    x[numbers] = x[numbers].fillna(x[numbers].iloc[: len(x_train)].median()).fillna(0)
    x[categories] = x[categories].fillna("").astype(str)
    x_train, x_test = x.iloc[: len(x_train)], x.iloc[len(x_train) :]

    options = {"n_cv": FOLDS, "random_state": int(seed), "device": "cpu", "n_threads": 1}
    if table.task == "regression":
        regressor = {
            "xgboost-td": pytabkit.XGB_TD_Regressor,
            "realmlp-td": pytabkit.RealMLP_TD_Regressor,
        }[method](**options)
        regressor.fit(x_train, y_train, cat_col_names=categories)
        loss = score(y_test, regressor.predict(x_test))
    else:
        # The defaults aim at accuracy; these are the settings that pytabkit advises for log loss.
        options["val_metric_name"] = "cross_entropy"
        if method == "realmlp-td":
            classifier = pytabkit.RealMLP_TD_Classifier(use_ls=False, **options)
        else:
            classifier = pytabkit.XGB_TD_Classifier(**options)
        classifier.fit(x_train, y_train, cat_col_names=categories)
        loss = score(y_test, classifier.predict_proba(x_test), classes=classifier.classes_)
    Path(out).write_text(json.dumps({"test_loss": loss}))


def run_timed(command: list[str]) -> float:
    """Run a command on one thread a process; return its tree's CPU seconds."""
    process = subprocess.Popen(command, cwd=ROOT, env=os.environ | ONE_THREAD)
    # Unlike getrusage, wait4 keeps apart the children that run side by side.
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return usage.ru_utime + usage.ru_stime


def measure(name: str, split: int, method: str, *, data_dir: Path, python: str) -> Row:
    """Run one method on one split."""
    table = TABLES[name]
    with tempfile.TemporaryDirectory() as folder:
        train, test = map(str, write_split(data_dir, name, split, Path(folder)))
        out = Path(folder, "result.json")
        if method == "recipe":
            command = [sys.executable, "-m", "benchmarks.recipe", train, "--test", test]
            command += ["--target", table.target, "--task", table.task]
            command += ["--seed", str(split), "--out", str(out)]
        else:
            command = [python, "-c", FIT_PYTABKIT, method, name, str(split), train, test, str(out)]
        cpu_seconds = run_timed(command)
        loss = json.loads(out.read_text())["test_loss"]
    return Row(name, split, method, loss, round(cpu_seconds, 1))


def recorded(path: Path) -> set[tuple[str, int, str]]:
    """Return the table, split and method of each row in a results file."""
    if not path.exists():
        return set()
    with path.open(newline="") as file:
        return {(row["table"], int(row["split"]), row["method"]) for row in csv.DictReader(file)}


def append(path: Path, row: Row) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([row] if file.tell() else [Row._fields, row])


def run_method(method: str, split: int, args: argparse.Namespace) -> int:
    """Add one method's missing rows for one split; return how many fits failed."""
    done = recorded(args.out)
    failures = 0
    with ThreadPoolExecutor(1 if method == "recipe" else os.cpu_count()) as pool:
        fits = [
            pool.submit(measure, name, split, method, data_dir=args.data, python=args.python)
            for name in args.tables
            if (name, split, method) not in done
        ]
        try:
            for fit in as_completed(fits):
                try:
                    append(args.out, fit.result())
                    print(*fit.result(), flush=True)
                except subprocess.CalledProcessError as error:
                    failures += 1
                    print(error, file=sys.stderr)
        finally:
            # Otherwise Ctrl-C would wait for every queued fit.
            pool.shutdown(cancel_futures=True)
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="the folder that holds tables/")
    add("--python", default=sys.executable, help="an interpreter with benchmarks/requirements.txt")
    add("--out", type=Path, default=RESULTS)
    add("--tables", nargs="+", choices=TABLES, default=list(TABLES), metavar="TABLE")
    add("--splits", nargs="+", type=int, choices=SPLITS, default=SPLITS)
    add("--methods", nargs="+", choices=METHODS, default=METHODS)
    args = parser.parse_args()
    failures = sum(run_method(m, split, args) for split in args.splits for m in args.methods)
    if failures:
        raise SystemExit(f"{failures} fits failed; run again to retry them.")


if __name__ == "__main__":
    main()
