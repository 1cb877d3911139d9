"""Time and peak memory of reading and encoding 1,000,000 rows of 50 columns, against 100,000.

Each size is read in a fresh process. Imports are left out of both figures, since their fixed
cost would flatter the ratios.
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

from regsearch.data.load import load_data
from regsearch.spec.study import DataSpec

MOST_GROWTH = 12


def write_table(path: Path, rows: int) -> None:
    """35 columns of decimals (5 with gaps), 8 of whole numbers, 5 of labels, a date, a target."""
    generator = np.random.default_rng(0)
    columns = {}
    for i in range(35):
        gaps = generator.random(rows) < 0.05 * (i < 5)
        columns[f"real_{i}"] = pa.array(generator.normal(size=rows).round(5), mask=gaps)
    for i in range(8):
        columns[f"count_{i}"] = pa.array(generator.integers(0, 5000, rows))
    for i in range(5):
        columns[f"label_{i}"] = pa.array(generator.choice(["north", "south", "east", "west"], rows))
    columns["day"] = pa.array(np.datetime64("2020-01-01") + generator.integers(0, 1500, rows))
    columns["target"] = pa.array(generator.choice(["yes", "no"], rows))
    pyarrow.csv.write_csv(pa.table(columns), path)


def measure(path: Path) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and the peak in megabytes."""
    held, clock, cpu = psutil.Process().memory_info().rss, time.perf_counter(), time.process_time()
    load_data(DataSpec(path=path, target="target"), seed=0, cross_validate=True)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return time.perf_counter() - clock, time.process_time() - cpu, (peak - held) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the larger table")
    rows = parser.parse_args().rows
    figures = []
    print(f"{'rows':>10} {'file MB':>8} {'seconds':>8} {'CPU s':>8} {'peak MB':>8}")
    # A child inherits its parent's peak, so the tables are written in children too.
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, pool:
        path = Path(folder) / "table.csv"
        for size in (rows // 10, rows):
            pool.submit(write_table, path, size).result()
            figures.append(pool.submit(measure, path).result())
            row = (path.stat().st_size / 1e6, *figures[-1])
            print(f"{size:>10,}", *(f"{figure:8.1f}" for figure in row))
    ratios = np.divide(figures[1], figures[0])
    print(
        f"{'ratio':>10} {'':8}", *(f"{ratio:8.1f}" for ratio in ratios), f" (target: {MOST_GROWTH})"
    )


if __name__ == "__main__":
    main()
