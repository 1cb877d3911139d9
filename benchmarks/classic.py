"""Run the studies in studies/classic over several seeds, and print docs/experiments.md's tables."""

import argparse
import math
import runpy
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

import regsearch
from regsearch.api import Result
from regsearch.data.load import load_data
from regsearch.results.folder import StudyFolder
from regsearch.results.journal import read_trials
from regsearch.results.records import TrialRecord

STUDIES = Path(__file__).parents[1] / "studies" / "classic"
OUTSIDE_DATA = {"imdb": "imdb.csv.gz", "mnist": "mnist.npz"}
# Test error in Table 9 of Srivastava et al. 2014.
PAPER = {
    ("l2",): "1.62",
    ("l1", "l2"): "1.60",
    ("max_norm",): "1.35",
    ("dropout", "l2"): "1.25",
    ("dropout", "max_norm"): "1.05",
}
ACCURACY = 0.95

# A header, then rows. Each is made from one result for each seed.
Table = Iterator[Sequence[str]]


def run(name: str, seed: int, data: Path | None, out: Path) -> Result:
    folder = StudyFolder(out / f"{name}-{seed}")
    if folder.result.exists() and folder.read_summary().status == "finished":
        return regsearch.load(folder.path)
    overrides = [f"name={folder.path.name}", f"seed={seed}"]
    if data and (file := OUTSIDE_DATA.get(name.partition("-")[0])):
        overrides.append(f"data.path={data / file}")
    if name == "logistic-path":
        overrides.append(f"data.init_args.seed={seed}")
    return regsearch.run(STUDIES / f"{name}.yaml", out, workers=1, overrides=overrides, quiet=True)


def by_setting(results: Sequence[Result]) -> Iterator[tuple[TrialRecord, ...]]:
    """Each point of a grid, on every seed. Seeds visit the points in different orders."""
    each = (read_trials(result.folder.journal) for result in results)
    return zip(*(sorted(trials, key=place_in_grid) for trials in each), strict=True)


def place_in_grid(trial: TrialRecord) -> tuple[object, ...]:
    settings = switched_on(trial.params)
    return len(settings), *reversed(settings.items())


def switched_on(params: dict[str, float | None]) -> dict[str, float]:
    return {key: value for key, value in sorted(params.items()) if value is not None}


def label(params: dict[str, float | None]) -> str:
    return (
        ", ".join(f"`{key}: {value:.3g}`" for key, value in switched_on(params).items()) or "none"
    )


def spread(values: Iterable[float], digits: int = 3) -> str:
    each = list(values)
    deviation = f" ± {statistics.stdev(each):.{digits}f}" if each[1:] else ""
    return f"{statistics.fmean(each):.{digits}f}{deviation}"


def last(trials: Sequence[TrialRecord], metric: str) -> np.ndarray:
    return np.array([trial.curves[metric][-1] for trial in trials], float)


def imdb(results: Sequence[Result]) -> Table:
    yield "Setting", "Best epoch", "Loss there", "Loss at epoch 20", "Training loss at epoch 20"
    for trials in by_setting(results):
        yield (
            label(trials[0].params),
            ", ".join(str(trial.best_step) for trial in trials),
            spread(trial.metrics["val_loss"] for trial in trials),
            spread(last(trials, "val_loss")),
            spread(last(trials, "train_loss")),
        )


def imdb_searched(results: Sequence[Result]) -> Table:
    yield "Seed", "Winner", "Best loss", "Retrained", "Loss at epoch 20", "Test loss", "Test gain"
    for seed, summary in enumerate(result.summary for result in results):
        assert summary.best and summary.best.confirmed and summary.test
        best, verdict = summary.best, summary.verdict
        tested = [f"{summary.test['best']['loss']:.3f}", "the baseline won"]
        if verdict:
            tested = [
                f"{verdict.ours:.3f} against {verdict.theirs:.3f}",
                f"{verdict.gain:.1%} ({verdict.low:.1%} to {verdict.high:.1%})",
            ]
        losses = best.value, summary.best.confirmed.mean, best.curves["val_loss"][-1]
        yield str(seed), label(best.params), *(f"{loss:.3f}" for loss in losses), *tested


def winners_test_error(result: Result) -> float:
    assert result.spec.data.path
    with np.load(result.spec.data.path) as arrays:
        return float(np.mean(result.predict(arrays["x_test"])["prediction"] != arrays["y_test"]))


def mnist(results: Sequence[Result]) -> Table:
    yield "Setting", "Validation error, %", "Validation loss", "The paper's test error, %"
    for trials in by_setting(results):
        yield (
            label(trials[0].params),
            spread(100 * (1 - last(trials, "val_accuracy")), 2),
            spread(last(trials, "val_loss")),
            PAPER.get(tuple(switched_on(trials[0].params)), ""),
        )
    validation = spread((100 * (1 - result.summary.best.value) for result in results), 2)
    test = spread((100 * winners_test_error(result) for result in results), 2)
    yield "Each seed's winner, at its best epoch", f"{validation} (test: {test})", "", ""


def logistic_weights(trial: TrialRecord, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A trial's weights, and scikit-learn's on the same rows."""
    source = runpy.run_path(str(STUDIES / "logistic.py"))
    x, y = (part.double().numpy() for part in source["split"](seed)[0])
    [(penalty, strength)] = switched_on(trial.params).items()
    solver, ratio, factor = ("saga", 1, 1) if penalty == "l1" else ("newton-cholesky", 0, 2)
    peer = LogisticRegression(
        C=1 / (factor * len(y) * strength), l1_ratio=ratio, solver=solver, tol=1e-6, max_iter=10**5
    )
    ours = [trial.metrics[f"weight/{name}"] for name in source["DATA"].feature_names]
    return np.array(ours), peer.fit(x, y).coef_[0]


def logistic_path(results: Sequence[Result]) -> Table:
    yield "Setting", "Loss", "Σ\\|w\\|", "Nonzero weights", "In scikit-learn", "Largest difference"
    for trials in by_setting(results):
        pairs = [logistic_weights(trial, seed) for seed, trial in enumerate(trials)]
        ours, theirs = np.stack(pairs, 1)
        yield (
            label(trials[0].params),
            spread(last(trials, "val_loss")),
            spread(abs(ours).sum(1), 2),
            *(", ".join(map(str, np.count_nonzero(weights, 1))) for weights in (ours, theirs)),
            f"{abs(ours - theirs).max():.0e}",
        )


def draw_paths(result: Result, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3), layout="constrained")
    for penalty, axes in zip(("l1", "l2"), figure.subplots(1, 2), strict=True):
        trials = [trial for [trial] in by_setting([result]) if trial.params[penalty]]
        strengths = [trial.params[penalty] for trial in trials]
        ours, theirs = np.stack([logistic_weights(t, result.spec.seed) for t in trials], 1)
        axes.plot(strengths, ours, linewidth=1)
        axes.plot(strengths, theirs, "k.", markersize=3)
        axes.set(xscale="log", xlabel=penalty, ylabel="weight")
    figure.savefig(file)


def ridge_error(result: Result, strength: float) -> float:
    rows = load_data(result.spec.data, seed=result.spec.seed, cross_validate=False).dataset
    [fold] = rows.folds
    x = StandardScaler().fit(rows.x[fold.train]).transform(rows.x.astype(float))
    peer = Ridge(alpha=len(fold.train) * strength).fit(x[fold.train], rows.y[fold.train])
    return float(np.mean((peer.predict(x[fold.validation]) - rows.y[fold.validation]) ** 2))


def polynomial(results: Sequence[Result]) -> Table:
    yield "Setting", "Training error", "Validation error", "That of `Ridge`"
    for trials in by_setting(results):
        yield (
            label(trials[0].params),
            spread(last(trials, "train_loss")),
            spread(last(trials, "val_loss")),
            spread(ridge_error(result, trials[0].params["l2"]) for result in results),
        )


def epochs_needed(trial: TrialRecord) -> float:
    curve = enumerate(trial.curves["val_accuracy"], 1)
    return next((epoch for epoch, value in curve if value and value >= ACCURACY), math.inf)


def norms(results: Sequence[Result]) -> Table:
    yield "Batch", "Norm", "Fastest rate", f"Epochs to {ACCURACY:.0%}", "Rates that got there"
    cells: dict[tuple[int, str], dict[float, list[float]]] = {}
    for trials in by_setting(results):
        params = trials[0].params
        rates = cells.setdefault((params["train.batch_size"], params["norm"]), {})
        if math.inf not in (epochs := list(map(epochs_needed, trials))):
            rates[params["model.lr"]] = epochs
    for (batch, norm), rates in cells.items():
        rate = min(rates, key=lambda rate: sum(rates[rate]), default=None)
        fastest = (f"{rate:g}", spread(rates[rate], 1)) if rate else ("", "not reached")
        yield str(batch), f"`{norm}`", *fastest, ", ".join(map(str, rates))


TABLES: dict[str, Callable[[Sequence[Result]], Table]] = {
    "imdb-capacity": imdb,
    "imdb-regularizers": imdb,
    "imdb-searched": imdb_searched,
    "mnist": mnist,
    "logistic-path": logistic_path,
    "polynomial": polynomial,
    "norms": norms,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(TABLES)}; by default all")
    parser.add_argument("--data", type=Path, help="the folder with imdb.csv.gz and mnist.npz")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, help="keeps the studies; finished ones aren't rerun")
    parser.add_argument("--picture", type=Path, help="where to draw logistic-path's first seed")
    arguments = parser.parse_args()
    names = arguments.names or list(TABLES)
    for name in names:
        if name not in TABLES:
            parser.error(f"{name} is not one of {', '.join(TABLES)}")
        if name.partition("-")[0] in OUTSIDE_DATA and not arguments.data:
            parser.error(f"{name} needs --data")
    with tempfile.TemporaryDirectory() as scratch:
        out = arguments.out or Path(scratch)
        for name in names:
            results = [run(name, seed, arguments.data, out) for seed in range(arguments.seeds)]
            header, *rows = TABLES[name](results)
            print(f"\n{name}\n")
            for row in (header, ["---"] * len(header), *rows):
                print(f"| {' | '.join(row)} |", flush=True)
            if name == "logistic-path" and arguments.picture:
                draw_paths(results[0], arguments.picture)


if __name__ == "__main__":
    main()
