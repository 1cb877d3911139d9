"""Default studies under this checkout and under another, in turn. Run it when idle."""

import argparse
import json
import os
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.processes import ROOT, timed


def studies(data: Path) -> dict[str, dict[str, Any]]:
    own = {"class_path": "own_models.SmallMLP"}
    loaders = {"class_path": "own_models.digits"}
    return {
        "credit-g": {"data": {"path": str(data / "tables/credit-g.csv"), "target": "class"}},
        "spambase": {"data": {"path": str(data / "tables/spambase.csv"), "target": "class"}},
        "own module": {"model": own, "data": loaders, "train": {"max_epochs": 20}},
    }


def seconds(study: dict[str, Any], checkout: Path) -> tuple[float, float]:
    """The wall time, and the epochs trained, which differ where the results do."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "study.yaml")
        file.write_text(json.dumps(study))
        shutil.copy(ROOT / "benchmarks/own_models.py", folder)
        os.environ["PYTHONPATH"] = str(checkout)
        # -P keeps the working folder, which is this checkout, off the path.
        wall = timed("-P", "-m", "regsearch", "run", file, "--out", folder).wall
        epochs = json.loads(Path(folder, "study", "result.json").read_text())["epochs"]
    return wall, epochs["trained"] + epochs["finish"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=lambda p: Path(p).absolute(), help="another checkout")
    parser.add_argument("--data", type=lambda p: Path(p).absolute(), default=Path.cwd())
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for name, study in studies(arguments.data).items():
        rounds = [
            (seconds(study, ROOT), seconds(study, arguments.other)) for _ in range(arguments.rounds)
        ]
        ours, theirs = (statistics.median(each[side][0] for each in rounds) for side in (0, 1))
        epochs = " and ".join(f"{side[1]:,.0f}" for side in rounds[0])
        times = f"{ours:.1f} s against {theirs:.1f} s, {ours / theirs - 1:+.1%}"
        print(f"{name}: {times}; {epochs} epochs", flush=True)


if __name__ == "__main__":
    main()
