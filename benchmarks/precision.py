"""How far bfloat16 products move a trial's score, beside how far a new seed moves it."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import regsearch
from benchmarks.speed import ROWS, study_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["digits", "spambase"], help=", ".join(ROWS))
    parser.add_argument("--data", type=lambda p: Path(p).absolute(), required=True)
    parser.add_argument("--trials", type=int, default=24)
    args = parser.parse_args()
    for name in args.rows:
        study = study_of(name, args.data, args.trials)
        # With one setting, trials differ only in their initial weights.
        study["search"] = {"dropout": 0.2, "weight_decay": 0.01, "model.lr": 3e-3}
        values = []
        for precision in ("32-true", "bf16-mixed"):
            study["train"]["precision"] = precision
            with tempfile.TemporaryDirectory() as folder:
                trials = regsearch.run(study, folder, quiet=True).study.trials
            values.append(np.array([trial.value for trial in trials]))
        full, half = values / values[0].mean()
        print(
            f"{name}: bfloat16 moves val_loss by {np.mean(half - full):+.2%} on average, and by "
            f"{np.std(half - full):.2%} (s.d.) for a seed; seeds differ by {full.std():.2%} (s.d.)"
        )


if __name__ == "__main__":
    main()
