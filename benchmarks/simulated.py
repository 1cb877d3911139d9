"""Studies whose owner is real and whose workers only sleep, so they start without torch.

`python -m benchmarks.simulated MODULE:SERVE run STUDY.yaml ...` is the command line with such
workers.
"""

import io
import random
import sys
import time
import traceback
import zipfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from regsearch.training.messages import (
    Channel,
    Describe,
    Description,
    Ending,
    Failed,
    Finished,
    Idle,
    Job,
    Progress,
    Ready,
    Rescore,
    Score,
    Scored,
    Slot,
    Train,
    Verdict,
)

if TYPE_CHECKING:
    from regsearch.results.summary import Summary
    from regsearch.search.listener import Listener

TARGET = "benchmarks.simulated:serve"


def study(*, seconds: float = 0, epochs: int = 5, **settings: Any) -> dict[str, Any]:
    """A study of a module that is never imported. A trial that isn't pruned takes `seconds`."""
    return {
        "name": "study",
        "model": {"class_path": "nowhere.Model", "init_args": {"seconds": seconds}},
        "data": {"class_path": "nowhere.Data"},
        "search": {"dropout": {"low": 0, "high": 0.5}, "l2": {"low": 0, "high": 0.1}},
        "train": {"max_epochs": epochs},
        "finish": False,
    } | settings


def _checkpoint(key: int) -> bytes:
    """A zip file, as a real one is."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("weights"), str(key))
    return buffer.getvalue()


def _train(channel: Channel, job: Job, request: Train) -> None:
    began, epochs = time.monotonic(), job.spec.train.max_epochs or 1
    seconds = job.spec.model.init_args.get("seconds", 0)
    floors = {fit.key: random.Random(repr(fit.params)).random() for fit in request.fits}
    for step in range(1, epochs + 1):
        time.sleep(seconds / epochs)
        late = request.seconds is not None and time.monotonic() - began > request.seconds
        ending: Ending | None = "finished" if step == epochs else "timeout" if late else None
        waiting = not ending and (request.rungs is None or step in request.rungs)
        metrics = {
            key: {"val_loss": floor + 1 / step, "train_loss": 1 / step}
            for key, floor in floors.items()
        }
        channel.send(Progress(step, metrics, waiting))
        verdict = channel.receive() if waiting else Verdict()
        assert isinstance(verdict, Verdict)
        for key in list(floors):
            if end := "pruned" if key in verdict.prune else ending:
                del floors[key]
                channel.send(Finished(key, end, step, step, (_checkpoint(key),)))
        if not floors:
            return


def serve(channel: Channel, job: Job, slot: Slot) -> None:
    channel.send(Ready("cpu"))
    while True:
        try:
            match request := channel.receive():
                case Train():
                    _train(channel, job, request)
                case Score():
                    channel.send(Scored(request.key, totals={"val_loss": random.random()}))
                case Rescore():
                    channel.send(Scored(0))
                case Describe():
                    steps = job.spec.train.max_epochs or 1
                    channel.send(Description("other", job.spec.search or {}, steps, has_test=True))
        except Exception as error:
            channel.send(Failed("error", repr(error), traceback.format_exc()))
        channel.send(Idle())


def run(
    settings: dict[str, Any],
    workspace: Path,
    listener: "Listener",
    *,
    runner: dict[str, Any],
    target: str = TARGET,
) -> "Summary":
    """`regsearch.run`, with a choice of workers and of listener."""
    from regsearch.search.session import Session
    from regsearch.search.workspace import prepared
    from regsearch.spec.load import load_runner, load_study

    began, spec, where = time.monotonic(), load_study(settings), load_runner(runner)
    with prepared(spec, where, workspace / spec.name, listener, most=None, target=target) as ready:
        return Session(*ready, listener, began=began, files={}).run()


def command(target: str = TARGET) -> list[str]:
    """Stands for `regsearch`."""
    return [sys.executable, "-m", "benchmarks.simulated", target]


if __name__ == "__main__":
    from regsearch import cli
    from regsearch.search import workspace

    workspace.prepared = partial(workspace.prepared, target=sys.argv.pop(1))
    cli.main()
