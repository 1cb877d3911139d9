"""Workers that go wrong as a test tells them to, through files in the study's `import_root`.

`orders.json` maps a trial's number, "*" or "baseline" to what to do at each attempt's first step;
the last action stands for later attempts. `attempts.log` gets a line for each request to train.
"""

import errno
import json
import os
import signal
import time
from dataclasses import replace

from benchmarks import simulated
from regsearch.training.messages import Finished, Progress, Train

SIMULATED = "tests.faults.saboteur:serve_simulated"
REAL = "tests.faults.saboteur:serve_real"


def attempts(folder):
    """The names of the fits in each request so far."""
    log = folder / "attempts.log"
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


class Saboteur:
    def __init__(self, channel, job):
        self.channel, self.folder = channel, job.spec.import_root
        self.names = []

    def receive(self):
        message = self.channel.receive()
        if isinstance(message, Train):
            self.names = [
                "baseline" if fit.params["dropout"] is None else str(fit.key)
                for fit in message.fits
            ]
            with (self.folder / "attempts.log").open("a") as log:
                log.write(" ".join(self.names) + "\n")
        return message

    def send(self, event):
        if isinstance(event, Progress):
            if "tie" in self.actions():
                event = replace(event, metrics={key: {"val_loss": 1.0} for key in event.metrics})
            if event.step == 1:
                self.act()
        elif isinstance(event, Finished) and "diverge" in self.actions():
            event = replace(event, ending="diverged", checkpoints=())
        self.channel.send(event)

    def actions(self):
        orders, found = json.loads((self.folder / "orders.json").read_text()), []
        for name in self.names:
            listed = orders.get(name) or orders.get("*") or [""]
            tries = sum(name in names for names in attempts(self.folder))
            found += listed[min(tries, len(listed)) - 1].split()
        return found

    def act(self):
        while "hang" in self.actions():
            time.sleep(0.02)
        actions = self.actions()
        if "raise" in actions:
            raise ValueError(f"sabotage at {time.time()}")
        if "die" in actions:
            os.kill(os.getpid(), signal.SIGKILL)
        if "disk" in actions:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if "memory" in actions or ("memory-over-3" in actions and len(self.names) > 3):
            import torch

            torch.empty(2**60, dtype=torch.uint8)


def serve_simulated(channel, job, slot):
    simulated.serve(Saboteur(channel, job), job, slot)


def serve_real(channel, job, slot):
    from regsearch.training.serve import serve

    serve(Saboteur(channel, job), job, slot)
