"""Whole-process time at equal work, beside the usual recipe. Run it on an idle machine."""

import argparse
import json
import math
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import ks_2samp

import regsearch
from benchmarks.processes import ROOT, timed, timed_study
from regsearch.data.dataset import Dataset
from regsearch.data.load import load_data
from regsearch.stack.precision import compute_dtype
from regsearch.training.feed import PreparedFold, Rows

SEARCH: dict[str, Any] = {
    "l1": {"low": 1e-7, "high": 1e-2, "log": True},
    "weight_decay": {"low": 1e-4, "high": 1, "log": True},
    "dropout": {"low": 0, "high": 0.6},
    "norm": ["none", "batch", "layer"],
    "model.lr": {"low": 3e-4, "high": 1e-2, "log": True},
}
EQUAL_WORK = {"sampler": "random", "pruner": "none", "finish": False}
CNN_ROWS = 20_000


@dataclass(frozen=True)
class Row:
    # The recipe's name for the input, and the study's `data`.
    source: str
    data: dict[str, Any]
    width: int
    batch: int
    trials: int
    epochs: int


def _table(file: str, target: str) -> tuple[str, dict[str, Any]]:
    return f"tables/{file}", {"path": f"tables/{file}", "target": target}


ROWS = {
    "digits": Row("digits", {"builtin": "digits"}, 64, 64, 200, 30),
    "spambase": Row(*_table("spambase.csv", "class"), 128, 128, 100, 30),
    "adult": Row(*_table("adult.csv.gz", "income"), 256, 256, 24, 10),
    "imdb": Row(
        "imdb", {"path": "imdb.csv.gz", "target": "label", "text": "text"}, 16, 512, 24, 10
    ),
    "mnist": Row("mnist", {"path": "mnist.npz"}, 512, 128, 8, 5),
    "own-mlp": Row("digits", {"class_path": "benchmarks.own_models.digits"}, 64, 64, 60, 30),
    "own-cnn": Row("", {"class_path": "benchmarks.own_models.mnist"}, 0, 128, 8, 6),
}


def study_of(name: str, data_folder: Path, trials: int | None = None) -> dict[str, Any]:
    row = ROWS[name]
    data = dict(row.data)
    train: dict[str, Any] = {"max_epochs": row.epochs, "patience": None}
    study = {"data": data, "train": train, "budget": {"trials": trials or row.trials}} | EQUAL_WORK
    if name == "own-cnn":
        data["init_args"] = {"path": str(data_folder / "mnist.npz"), "rows": CNN_ROWS}
        search = {key: SEARCH[key] for key in ("dropout", "weight_decay")}
        model = "benchmarks.own_models.CNN"
        return study | {"import_root": str(ROOT), "model": model, "search": search}
    if name == "own-mlp":
        model = "benchmarks.own_models.SmallMLP"
        return study | {"import_root": str(ROOT), "model": model, "search": SEARCH}
    data["split"] = {"folds": 1}
    if "path" in data:
        data["path"] = str(data_folder / data["path"])
    train["batch_size"] = row.batch
    init_args = {"width": row.width, "depth": 2}
    return study | {
        "model": {"class_path": "regsearch.MLP", "init_args": init_args},
        "search": SEARCH,
    }


def run_peer(
    name: str, args: argparse.Namespace, out: Path, dataset: Dataset | None
) -> tuple[float, list[float]]:
    """Its seconds and, given the dataset whose split to use, each trial's validation loss."""
    row = ROWS[name]
    size = ("--trials", args.trials or row.trials, "--epochs", row.epochs)
    if name == "own-cnn":
        path = args.data / "mnist.npz"
        return timed("-m", "benchmarks.own_models", path, "--rows", CNN_ROWS, *size).wall, []
    target = ("--target", row.data["target"]) if row.source.startswith("tables") else ()
    rows: tuple[object, ...] = ()
    if dataset:
        rows = ("--rows", file := out.with_suffix(".npz"))
        given = vars(dataset.folds[0]) | {"test": dataset.test}
        if dataset.kind == "table":
            # Losses compare only on equal inputs: the recipe would standardize a rare 0/1 column.
            fold = PreparedFold.fit(
                Rows(dataset, torch.device("cpu")), dataset.folds[0], "standard", 0
            )
            given["x"] = fold.inputs(torch.arange(len(dataset.y))).numpy()
        np.savez(file, **given)
    cost = timed(
        *("-m", "benchmarks.recipe", row.source, "--data", args.data, "--out", out, *target, *size),
        *("--width", row.width, "--batch-size", row.batch, "--precision", args.peer_precision),
        *("--sampler", "random", "--pruner", "none", "--patience", "none"),
        *("--accelerator", args.accelerator, *rows),
    )
    trials = json.loads(out.read_text())["trials"] if dataset else []
    return cost.wall, [trial["val_loss"] for trial in trials]


def peak_flops(dtype: torch.dtype) -> float:
    """Of large matrix products on all cores."""
    torch.set_num_threads(1)
    matrix, best = torch.randn(1024, 1024).to(dtype), math.inf
    for _ in range(10):
        start = time.perf_counter()
        matrix @ matrix
        best = min(best, time.perf_counter() - start)
    return 2 * 1024**3 / best * (os.cpu_count() or 1)


def share_of_peak(result: regsearch.Result, dataset: Dataset, seconds: float) -> float:
    """The study's training products, zeros of a sparse input left out, over the peak's."""
    width = result.spec.model.init_args["width"]
    inputs = (dataset.x.nnz if dataset.kind == "text" else dataset.x.size) / len(dataset.y)
    a_row = 4 * inputs * width + 6 * width * (width + dataset.out_features)
    flops = a_row * len(dataset.folds[0].train) * result.summary.epochs.trained
    dtype = compute_dtype(None, {"width": width, "depth": 2}, torch.device("cpu"))
    return float(flops / seconds / peak_flops(dtype))


def compare(name: str, args: argparse.Namespace, folder: Path) -> str:
    study = study_of(name, args.data, args.trials)
    if args.precision:
        study["train"]["precision"] = args.precision
    devices = ("--devices", "cpu") if args.accelerator == "cpu" else ()
    ours = timed_study(study, folder, *devices).wall
    result = regsearch.load(folder / "study")
    values = [trial.value for trial in result.study.trials]
    line = f"{name}: regsearch {ours:.1f} s ({len(values) * 3600 / ours:,.0f} trials an hour)"
    line += f", median val_loss {np.median(values):.4f}"
    dataset = None
    if result.spec.built_in:
        dataset = load_data(result.spec.data, seed=0, cross_validate=False).dataset
    if dataset and args.accelerator == "cpu":
        line += f", {share_of_peak(result, dataset, ours):.0%} of peak"
    if args.alone:
        return line
    theirs, losses = run_peer(name, args, folder / "recipe.json", dataset)
    line += f"; peer {theirs:.1f} s"
    if losses:
        same = ks_2samp(values, losses).pvalue
        line += f", median val_loss {np.median(losses):.4f} (Kolmogorov-Smirnov p = {same:.2f})"
    return f"{line}; {theirs / ours:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--data", type=lambda p: Path(p).absolute(), default=Path.cwd())
    parser.add_argument("--trials", type=int, help="instead of the row's own number")
    parser.add_argument("--precision", help="regsearch's, instead of its default")
    parser.add_argument("--peer-precision", choices=["32-true", "bf16-mixed"], default="32-true")
    parser.add_argument("--accelerator", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--alone", action="store_true", help="time regsearch only")
    args = parser.parse_args()
    for name in args.rows:
        with tempfile.TemporaryDirectory() as folder:
            print(compare(name, args, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
