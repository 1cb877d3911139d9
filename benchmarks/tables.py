"""The 18 benchmark tables, their splits, and the score that every method is judged by."""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import train_test_split

Task = Literal["classification", "regression"]

MAX_ROWS = 3000
TEST_SHARE = 0.2
SPLITS = (0, 1)
MIN_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Table:
    """A file under `DATA/tables/` and what to predict from it."""

    file: str
    target: str
    task: Task
    drop: tuple[str, ...] = ()


TABLES = {
    "credit-g": Table("credit-g.csv", "class", "classification"),
    "adult": Table("adult.csv.gz", "income", "classification"),
    # A call's duration is known only once its outcome is.
    "bank-marketing": Table("bank-marketing.csv.gz", "y", "classification", drop=("duration",)),
    "phoneme": Table("phoneme.csv", "Class", "classification"),
    "blood-transfusion": Table("blood-transfusion.csv", "Class", "classification"),
    "kc1": Table("kc1.csv", "defects", "classification"),
    "spambase": Table("spambase.csv", "class", "classification"),
    "vehicle": Table("vehicle.csv", "Class", "classification"),
    "segment": Table("segment.csv", "class", "classification"),
    "mfeat-factors": Table("mfeat-factors.csv", "class", "classification"),
    "anneal": Table("anneal.csv", "class", "classification"),
    "arrhythmia": Table("arrhythmia.csv", "class", "classification"),
    "abalone": Table("abalone.csv", "Rings", "regression"),
    "wine-quality": Table("wine-quality.csv", "quality", "regression"),
    "concrete": Table("concrete.csv", "strength", "regression"),
    # A car's name is nearly unique to its row.
    "auto-mpg": Table("auto-mpg.csv", "mpg", "regression", drop=("name",)),
    "california-housing": Table("california-housing.csv", "median_house_value", "regression"),
    "ames": Table("ames.csv", "SalePrice", "regression"),
}

# Named before any default was chosen, never used for tuning, and reported apart.
HELD_OUT = ("bank-marketing", "kc1", "segment", "arrhythmia", "abalone", "ames")


def hold_out(
    rows: NDArray[np.int_], target: NDArray[np.generic], size: float, *, task: Task, seed: int
) -> tuple[NDArray[np.int_], NDArray[np.int_]]:
    """Shuffle `rows` of `target` into (kept, held out); `size` is a share, or a count if an int.

    Classes are stratified. The only row of a class can't be shared out, so it is kept.
    """
    if task == "regression":
        kept, held = train_test_split(rows, test_size=size, random_state=seed)
        return kept, held
    shared = pd.Series(target[rows]).duplicated(keep=False).to_numpy()
    kept, held = train_test_split(
        rows[shared], test_size=size, random_state=seed, stratify=target[rows[shared]]
    )
    return np.concatenate([kept, rows[~shared]]), held


def write_split(data_dir: Path, name: str, split: int, out_dir: Path) -> tuple[Path, Path]:
    """Write one seeded 80/20 split of at most 3,000 rows; return the train and test files.

    Cells are copied as text, and the table's `drop` columns are left out.
    """
    table = TABLES[name]
    frame = pd.read_csv(Path(data_dir, "tables", table.file), dtype=str, keep_default_na=False)
    frame = frame.drop(columns=list(table.drop))
    target = frame[table.target].to_numpy()
    rows = np.arange(len(frame))
    if len(rows) > MAX_ROWS:
        _, rows = hold_out(rows, target, MAX_ROWS, task=table.task, seed=split)
    train, test = hold_out(rows, target, TEST_SHARE, task=table.task, seed=split)

    Path(out_dir).mkdir(parents=True, exist_ok=True)
    train_csv = Path(out_dir, f"{name}-{split}-train.csv")
    test_csv = Path(out_dir, f"{name}-{split}-test.csv")
    frame.iloc[train].to_csv(train_csv, index=False)
    frame.iloc[test].to_csv(test_csv, index=False)
    return train_csv, test_csv


def read_csv(path: Path, target: str, task: Task) -> tuple[pd.DataFrame, NDArray[np.generic]]:
    """Read features and target. Only an empty cell is missing, and labels stay as written."""
    dtype = {target: str if task == "classification" else float}
    frame = pd.read_csv(path, dtype=dtype, keep_default_na=False, na_values=[""], low_memory=False)
    return frame.drop(columns=target), frame[target].to_numpy()


def score(truth: ArrayLike, prediction: ArrayLike, *, classes: ArrayLike | None = None) -> float:
    """Mean squared error of `(rows,)` values, or log loss of `(rows, classes)` probabilities.

    `classes` names the probability columns and must hold every class of the training file;
    labels are compared as text. Rows of any other class are left out: no method can predict
    them, and at 34.5 nats each they would drown the differences between methods.
    """
    predicted = np.asarray(prediction, dtype=np.float64)
    if classes is None:
        values = np.asarray(truth, dtype=np.float64)
        return float(np.mean((predicted.reshape(values.shape) - values) ** 2))
    labels, names = np.asarray(truth).astype(str), np.asarray(classes).astype(str)
    is_truth = labels[:, None] == names[None, :]
    if not is_truth.any():
        raise ValueError(f"Labels must be among the classes {names}, got {np.unique(labels)}")
    return float(-np.log(predicted[is_truth].clip(MIN_PROBABILITY, 1)).mean())


def main() -> None:
    """Write every split of every table."""
    parser = argparse.ArgumentParser(description=main.__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds tables/")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    for name in TABLES:
        for split in SPLITS:
            print(*write_split(args.data, name, split, args.out))


if __name__ == "__main__":
    main()
