"""Small made-up tables."""

import numpy as np
import pandas as pd


def customers(rows=240, seed=0):
    """Numbers with gaps, a category and a column of noise; `spend` and `churn` depend on them."""
    chance = np.random.default_rng(seed)
    age, plan = chance.normal(40, 10, rows), chance.choice(["basic", "plus", "pro"], rows)
    signal = (age - 40) / 10 + 1.5 * (plan == "pro") + chance.normal(0, 0.4, rows)
    return pd.DataFrame(
        {
            "age": np.where(chance.random(rows) < 0.05, np.nan, age.round(1)),
            "plan": plan,
            "noise": chance.normal(size=rows).round(3),
            "spend": (5000 + 1000 * signal).round(),
            "churn": np.where(signal > 0.5, "yes", "no"),
        }
    )


def customer_study(folder, target="churn", rows=240, **changes):
    """Writes the table, and returns a quick study of it."""
    path = folder / "customers.csv"
    customers(rows).drop(columns="spend" if target == "churn" else "churn").to_csv(
        path, index=False
    )
    return {
        "name": "customers",
        "data": {"path": str(path), "target": target} | changes.pop("data", {}),
        "model": {"class_path": "regsearch.MLP", "init_args": {"width": 16}},
        "train": {"max_epochs": 12},
        "budget": {"trials": 12},
    } | changes
