"""A light worker that runs whatever function it is sent, and the tests' side of it."""

import os
import sys
import time
from collections import defaultdict, deque
from pathlib import Path

import psutil

from regsearch.spec.study import DataSpec, Import, StudySpec
from regsearch.training.messages import Idle, Job, Ready, Scored

TARGET = "tests.workers.puppet:serve"
PATIENCE = 120


def serve(channel, job, slot):
    channel.send(Ready(slot.device))
    while True:
        order = channel.receive()
        channel.send(Scored(0, order(channel, job, slot)))
        channel.send(Idle())


def make_job(model="regsearch.MLP", dataset=None):
    spec = StudySpec(name="s", import_root=Path(), data=DataSpec(), model=Import(class_path=model))
    return Job("job", spec, dataset)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def gone(*pids):
    def ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, pids))


class Driver:
    """Reads a pool's events one worker at a time."""

    def __init__(self, pool):
        self.pool = pool
        self.newcomers = deque()
        self.events = defaultdict(deque)

    def poll(self):
        for worker, event in self.pool.poll(0.05):
            if isinstance(event, Ready):
                self.newcomers.append(worker)
            else:
                self.events[worker].append(event)

    def ready(self):
        return self._next(self.newcomers)

    def event(self, worker):
        return self._next(self.events[worker])

    def ask(self, worker, order):
        self.pool.send(worker, order)
        answer = self.event(worker)
        assert isinstance(answer, Scored), answer
        assert self.event(worker) == Idle()
        return answer.predictions

    def _next(self, queue):
        wait_until(lambda: queue or self.poll() or queue)
        return queue.popleft()


FAKE_TORCH = """
import os
from types import SimpleNamespace

__version__ = "0"
cuda = SimpleNamespace(
    is_available=lambda: os.environ["CUDA_VISIBLE_DEVICES"] not in {unusable},
    set_device=lambda device: None,
)
ones = lambda *shape, device: SimpleNamespace(item=lambda: 1.0)
"""


def fake_gpus(folder, monkeypatch, *, count, unusable=()):
    """Stand-ins for nvidia-smi and a CUDA build of torch, with cards GPU-0, GPU-1 and so on."""
    folder = folder / "stand-ins"
    (folder / "torch").mkdir(parents=True)
    (folder / "torch" / "__init__.py").write_text(FAKE_TORCH.format(unusable=list(unusable)))
    lines = [f"echo 'GPU {number}: Card (UUID: GPU-{number})'" for number in range(count)]
    (folder / "nvidia-smi").write_text("\n".join(["#!/bin/sh", *lines]))
    (folder / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
