"""How often the two-line study claims a gain on tables whose labels are pure noise."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import regsearch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=20)
    claimed = beaten = 0
    for seed in range(tables := parser.parse_args().tables):
        chance = np.random.default_rng(seed)
        rows, columns = chance.integers(200, 800), chance.integers(4, 30)
        frame = pd.DataFrame(chance.normal(size=(rows, columns))).add_prefix("x")
        frame["y"] = chance.choice(["a", "b"], rows) if seed % 2 else chance.normal(size=rows)
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(path := Path(folder, "noise.csv"), index=False)
            summary = regsearch.run(
                {"data": {"path": path, "target": "y"}}, folder, quiet=True
            ).summary
        claimed += summary.claims_gain
        beaten += bool(summary.verdict and summary.verdict.clear)
    print(f"Of {tables} tables, {claimed} got a claimed gain; {beaten} clearly beat the baseline.")


if __name__ == "__main__":
    main()
