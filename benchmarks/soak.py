"""Kill a study's owner or a worker with SIGKILL at seeded random moments, and check the records.

    python -m benchmarks.soak [--kills 50] [--seed 0] [--simulated]

Several kills may fall in one study. After each, no finished trial may be lost or changed; at the
study's end, `audit` must pass.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from benchmarks import simulated

ROOT = Path(__file__).parents[1]
TRIALS = 24
REAL_STUDY = {
    "data": {"builtin": "wine", "split": {"folds": 2}},
    "model": {"class_path": "regsearch.MLP", "init_args": {"width": 16}},
    "train": {"max_epochs": 30},
}
# A trial whose worker is lost twice fails, and three false starts in a row stop a study.
WORKER_KILLS_A_RUN = 2
PATIENCE = 300


def workers_of(owner: int) -> list[psutil.Process]:
    found = []
    with suppress(psutil.Error):
        for child in psutil.Process(owner).children():
            with suppress(psutil.Error):
                if "regsearch.workers.main" in child.cmdline():
                    found.append(child)
    return found


def wait_until_gone(processes: Sequence[psutil.Process]) -> None:
    deadline = time.monotonic() + PATIENCE
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, f"{process} outlived its owner"
                time.sleep(0.02)


@dataclass
class Soak:
    workspace: Path
    command: list[str]
    settings: dict[str, Any]
    chance: random.Random
    kills: int
    # Kills fall up to this long after the last start or kill.
    span: float = 0
    # By victim and stage.
    done: Counter[tuple[str, str]] = field(default_factory=Counter)

    def study(self, name: str) -> float:
        """Run a study to its end. Returns how long its last invocation took."""
        from benchmarks.audit import audit, finished_trials
        from regsearch.results.folder import StudyFolder

        file, log = self.workspace / f"{name}.yaml", self.workspace / f"{name}.log"
        file.write_text(json.dumps(self.settings | {"name": name, "budget": {"trials": TRIALS}}))
        folder, before = StudyFolder(self.workspace / "runs" / name), {}
        command = [*self.command, "run", file, "--out", folder.path.parent, "--workers", "2"]
        while True:
            began = time.monotonic()
            with log.open("w") as output:
                owner = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output)
            try:
                killed = self._harass(owner, log)
                assert killed or owner.wait(PATIENCE) == 0, log.read_text()
            finally:
                owner.kill()
            took, now = time.monotonic() - began, finished_trials(folder)
            assert all(now.get(number) == trial for number, trial in before.items())
            before = now
            if not killed:
                audit(folder, TRIALS)
                return took

    def _harass(self, owner: subprocess.Popen[bytes], log: Path) -> bool:
        """Whether the owner was killed."""
        worker_kills = 0
        while self.span and self.done.total() < self.kills:
            with suppress(subprocess.TimeoutExpired):
                owner.wait(self.chance.uniform(0, self.span))
                return False
            workers, stage = workers_of(owner.pid), _stage(log.read_text())
            if self.chance.random() < 0.5 and workers and worker_kills < WORKER_KILLS_A_RUN:
                with suppress(psutil.NoSuchProcess):
                    self.chance.choice(workers).kill()
                    worker_kills += 1
                    self.done["worker", stage] += 1
                continue
            owner.kill()
            owner.wait()
            wait_until_gone(workers)
            self.done["owner", stage] += 1
            return True
        return False


def _stage(output: str) -> str:
    return "finish" if "Finishing" in output else "search" if "Searching" in output else "start"


def soak(
    workspace: Path, *, kills: int, seed: int = 0, real: bool = True, span: float | None = None
) -> Counter[tuple[str, str]]:
    """With no `span`, a study is first run undisturbed, to see how long one takes."""
    command = [sys.executable, "-m", "regsearch"] if real else simulated.command()
    settings = REAL_STUDY if real else simulated.study(seconds=0.2, finish=True)
    state, studies = Soak(workspace, command, settings, random.Random(seed), kills), 0
    state.span = span or state.study("undisturbed")
    while state.done.total() < kills:
        state.study(f"study-{(studies := studies + 1)}")
        print(f"{state.done.total()} kills in {studies} studies; all records right.", flush=True)
    return state.done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--simulated", action="store_true", help="workers that only sleep")
    given = parser.parse_args()
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory(prefix="regsearch-soak-") as folder:
        done = soak(Path(folder), kills=given.kills, seed=given.seed, real=not given.simulated)
    for (victim, stage), count in sorted(done.items()):
        print(f"{victim:6} during the {stage:6} {count:3}")


if __name__ == "__main__":
    main()
