"""How a study scales with its workers and with its trials.

    python -m benchmarks.scaling [workers] [busy] [trials]

workers: two workers against one, on a user's module.
busy:    the share of time that 64 simulated workers train, on 5 s trials.
trials:  the owner's time and the workers' memory, after 500 and after 5,000 simulated trials.
"""

import argparse
import math
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks import simulated
from benchmarks.processes import ROOT, timed_study
from benchmarks.soak import workers_of
from regsearch.search.listener import Listener, Status
from regsearch.training.messages import Channel, Event, Job, Request, Slot, Verdict

SPACE = {
    "dropout": {"low": 0, "high": 0.5},
    "l2": {"low": 1e-6, "high": 0.1, "log": True, "optional": True},
    "weight_decay": {"low": 1e-4, "high": 1, "log": True, "optional": True},
    "max_norm": {"low": 1, "high": 5},
}
WORKERS, TRIAL_SECONDS, WINDOW_SECONDS = 64, 5, 20
FEW, MANY, WARM_UP = 500, 5000, 100


def two_workers(folder: Path) -> None:
    from regsearch.results.folder import StudyFolder
    from regsearch.results.journal import read_trials

    study = {
        "import_root": str(ROOT),
        "data": {"builtin": "breast_cancer"},
        "model": {
            "class_path": "tests.user_models.tabular.ReluMLP",
            "init_args": {"input_dim": 30, "num_classes": 2, "hidden": 64},
        },
        "search": SPACE,
        "train": {"max_epochs": 80, "batch_size": 32},
        "budget": {"trials": 16},
        "sampler": "random",
        "pruner": "none",
        "finish": False,
    }
    searches, commands = [], []
    for workers in (1, 2):
        commands.append(timed_study(study, folder / str(workers), "--workers", workers).wall)
        trials = read_trials(StudyFolder(folder / str(workers) / "study").journal)
        searches.append(max(t.ended or 0 for t in trials) - min(t.started for t in trials))
        print(f"{workers} worker(s): search {searches[-1]:.1f} s, command {commands[-1]:.1f} s")
    print(f"Two workers against one: {searches[0] / searches[1]:.2f}x (target 1.8x)")
    print(f"With start-up and the report: {commands[0] / commands[1]:.2f}x")


class _TimedChannel:
    """Writes down each span of time in which its worker waits for the owner."""

    def __init__(self, channel: Channel, file: Path) -> None:
        self.channel, self.log = channel, file.open("w", buffering=1)

    def send(self, event: Event) -> None:
        self.channel.send(event)

    def receive(self) -> Request | Verdict:
        print(time.time(), end=" ", file=self.log, flush=True)
        message = self.channel.receive()
        print(time.time(), file=self.log)
        return message


def serve_timed(channel: Channel, job: Job, slot: Slot) -> None:
    file = job.spec.import_root / f"{os.getpid()}.waits"
    simulated.serve(_TimedChannel(channel, file), job, slot)


class _Enough(KeyboardInterrupt):
    pass


class _Window(Listener):
    """Opens one trial's length after the last worker is ready, and ends the study as it closes."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.opens = folder, math.inf
        self.done: list[int] = []

    def show(self, status: Status) -> None:
        if self.opens == math.inf and len(list(self.folder.glob("*.waits"))) == WORKERS:
            self.opens = time.time() + TRIAL_SECONDS
        if time.time() > self.opens:
            self.done.append(status.done)
        if time.time() > self.opens + WINDOW_SECONDS:
            raise _Enough


def busy_share(folder: Path) -> None:
    study = simulated.study(seconds=TRIAL_SECONDS, epochs=20, search=SPACE)
    study |= {"import_root": str(folder), "budget": {"trials": 10**6}}
    window, runner = _Window(folder), {"devices": "cpu", "workers": WORKERS}
    with suppress(_Enough):
        simulated.run(study, folder, window, runner=runner, target="benchmarks.scaling:serve_timed")
    waited, closes = 0.0, window.opens + WINDOW_SECONDS
    for file in folder.glob("*.waits"):
        for line in file.read_text().splitlines():
            start, end, *_ = *map(float, line.split()), closes
            waited += max(0, min(end, closes) - max(start, window.opens))
    print(f"Trials {window.done[0]} to {window.done[-1]} ended in {WINDOW_SECONDS} s, with TPE")
    print(f"Workers busy: {1 - waited / (WORKERS * WINDOW_SECONDS):.1%} (target 95%)")


class _Meter(Listener):
    def __init__(self) -> None:
        # By trials done: the owner's CPU seconds, MLflow's thread included, and workers' bytes.
        self.readings: dict[int, tuple[float, int]] = {}

    def show(self, status: Status) -> None:
        memory = max(worker.memory_info().rss for worker in workers_of(os.getpid()))
        self.readings.setdefault(status.done, (time.process_time(), memory))

    def between(self, first: int, last: int) -> tuple[float, float]:
        """Milliseconds a trial, and MB at the end."""
        first, last = (min(done for done in self.readings if done >= n) for n in (first, last))
        (before, _), (after, memory) = self.readings[first], self.readings[last]
        return 1e3 * (after - before) / (last - first), memory / 1e6


def many_trials(folder: Path) -> None:
    from regsearch.tracking.store import Store

    # Or MLflow's import would be charged to the first trials.
    Store(folder, None).connect()
    study = simulated.study(epochs=20, search=SPACE, sampler="random", budget={"trials": MANY})
    meter, began = _Meter(), time.monotonic()
    simulated.run(study, folder, meter, runner={"devices": "cpu", "workers": 2})
    costs = []
    for last in (FEW, MANY):
        cost, memory = meter.between(last - FEW + WARM_UP, last)
        costs.append(cost)
        print(f"Near trial {last}: owner {cost:.1f} ms of CPU a trial, worker {memory:.1f} MB")
    print(f"Growth: {costs[1] / costs[0]:.2f}x (target at most 2x)")
    print(f"The whole study: {time.monotonic() - began:.0f} s")


PARTS = {"workers": two_workers, "busy": busy_share, "trials": many_trials}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART")
    parts = parser.parse_args().parts or list(PARTS)
    if not set(parts) <= set(PARTS):
        parser.error(f"a part is one of {', '.join(PARTS)}")
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    for part in parts:
        with tempfile.TemporaryDirectory(prefix="regsearch-scaling-") as folder:
            PARTS[part](Path(folder))


if __name__ == "__main__":
    main()
