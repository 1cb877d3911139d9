"""A light worker that runs whatever function it is sent, and the tests' side of it."""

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
