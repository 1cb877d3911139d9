"""Test loss of the two-line study on the benchmark tables, beside the peers' kept scores."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import regsearch
from benchmarks.processes import timed_study
from benchmarks.tables import HELD_OUT, SPLITS, TABLES, read_csv, score, write_split

RESULTS = Path(__file__).parent / "results"


def measure(data: Path, name: str, split: int) -> list[dict[str, object]]:
    table = TABLES[name]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        train, test = write_split(data, name, split, folder)
        # The peers get the same test file, and the task.
        files = {"path": str(train), "test_path": str(test)}
        cost = timed_study({"data": files | {"target": table.target, "task": table.task}}, folder)
        result, (_, truth) = (
            regsearch.load(folder / "study"),
            read_csv(test, table.target, table.task),
        )
        rows = []
        for method, model in (("regsearch", None), ("regsearch best.ckpt", "best")):
            predicted = result.predict(test, model)  # type: ignore[arg-type]
            if table.task == "regression":
                loss = score(truth, predicted["prediction"])
            else:
                shares = predicted.drop(columns="prediction")
                classes = [column.removeprefix("proba_").lower() for column in shares]
                loss = score(np.char.lower(truth.astype(str)), shares, classes=classes)
            seconds = {"cpu_seconds": round(cost.cpu, 1), "wall_seconds": round(cost.wall, 1)}
            rows.append(
                {"table": name, "split": split, "method": method, "test_loss": loss} | seconds
            )
    return rows


def ratio(ours: pd.Series, theirs: pd.Series) -> str:
    """The geometric mean, a 95% bootstrap interval over tables, and the splits won."""
    logs = np.log(ours / theirs).dropna()
    tables = logs.groupby("table").mean().to_numpy()
    means = np.random.default_rng(0).choice(tables, (10_000, len(tables))).mean(1)
    low, high = np.exp(np.quantile(means, [0.025, 0.975]))
    return f"{np.exp(tables.mean()):.3f} ({low:.3f} to {high:.3f}), {(logs < 0).sum()}/{len(logs)}"


def summarize(ours: Path) -> None:
    rows = pd.concat([pd.read_csv(ours), pd.read_csv(RESULTS / "peers.csv")])
    table = rows.pivot(index=["table", "split"], columns="method")
    held = table.index.get_level_values("table").isin(HELD_OUT)
    groups = {"all": table, "tuned on": table[~held], "held out": table[held]}
    print("| regsearch over | " + " | ".join(groups) + " |")
    for value, peers in (
        ("test_loss", ("recipe", "realmlp-td", "xgboost-td", "regsearch best.ckpt")),
        ("cpu_seconds", ("recipe",)),
    ):
        for peer in peers:
            cells = [ratio(part[value, "regsearch"], part[value, peer]) for part in groups.values()]
            print(f"| {peer}, {value} | " + " | ".join(cells) + " |")
    print(table["test_loss"].groupby("table").mean().to_string(float_format="{:.4g}".format))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="left out, the kept scores are summarized")
    parser.add_argument("--tables", nargs="*", default=list(TABLES))
    parser.add_argument("--splits", nargs="*", type=int, default=SPLITS)
    parser.add_argument("--out", type=Path, default=RESULTS / "regsearch.csv")
    args = parser.parse_args()
    rows = []
    for split in args.splits if args.data else ():
        for name in args.tables:
            rows += measure(args.data, name, split)
            pd.DataFrame(rows).to_csv(args.out, index=False)
            print(rows[-2], flush=True)
    summarize(args.out)


if __name__ == "__main__":
    main()
