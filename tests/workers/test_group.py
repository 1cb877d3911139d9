import os
import sys
import time

import cloudpickle
import psutil

from regsearch.training.messages import Failed, Idle, Progress, Ready
from regsearch.workers.group import Chorus
from regsearch.workers.pool import Lost
from regsearch.workers.process import Exited
from tests.workers.puppet import gone, wait_until

cloudpickle.register_pickle_by_value(sys.modules[__name__])

FAILURE = Failed("error", "boom", "")


def test_ready_and_idle_wait_for_every_rank():
    chorus = Chorus(2)
    assert chorus.hear(0, Ready("first")) == []
    assert chorus.hear(1, Ready("second")) == [Ready("first")]
    assert chorus.hear(1, Idle()) == []
    assert chorus.hear(0, Progress(1, {})) == [Progress(1, {})]
    assert chorus.hear(0, Idle()) == [Idle()]


def test_a_failure_comes_once_after_rank_zeros_events_and_with_no_idle():
    chorus = Chorus(2)
    assert chorus.hear(1, FAILURE) == chorus.hear(1, Idle()) == []
    assert chorus.hear(0, Progress(1, {})) == [Progress(1, {})]
    assert chorus.hear(0, Failed("error", "echo", "")) == chorus.hear(0, Idle()) == []
    chorus.cut_off()
    assert chorus.hear(0, Exited("killed")) == []
    failure, lost = chorus.hear(1, Exited("killed"))
    assert failure == FAILURE
    assert isinstance(lost, Lost)


def test_a_failure_caused_by_a_death_is_reported_as_the_death():
    chorus = Chorus(2)
    chorus.hear(0, Failed("error", "connection closed by peer", ""))
    chorus.hear(1, Exited("crashed"))
    chorus.cut_off()
    assert chorus.hear(0, Exited("killed")) == [Lost("Rank 1 crashed")]


def roll_call(_, __, slot):
    import torch.distributed

    names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR")
    answers = [None] * slot.world_size
    torch.distributed.all_gather_object(answers, (os.getpid(), *map(os.environ.get, names)))
    return answers


def fit_under_lightning(_, __, slot):
    import pytorch_lightning as pl
    import torch

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch, _):
            return self.weight * (1 + 2 * slot.rank)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1)

    module = Module()
    pl.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_steps=1, barebones=True).fit(
        module, [0]
    )
    return module.weight.item()


def test_the_life_of_a_two_rank_group(drive):
    def fail_one_and_hang_the_other(channel, _, slot):
        if slot.rank == 1:
            channel.send(FAILURE)
        else:
            time.sleep(300)

    driver = drive(devices_per_trial=2)
    worker = driver.ready()
    assert driver.pool.size == 1
    answers = driver.ask(worker, roll_call)
    assert [answer[1:] for answer in answers] == [(r, r, "2", "127.0.0.1") for r in "01"]
    pids = [answer[0] for answer in answers]

    # The mean of the gradients 1 and 3.
    assert [driver.ask(worker, fit_under_lightning) for _ in range(2)] == [-2, -2]
    bound = {each.laddr.ip for pid in pids for each in psutil.Process(pid).net_connections()}
    assert bound <= {"127.0.0.1", "::1"}

    driver.pool.send(worker, fail_one_and_hang_the_other)
    assert driver.event(worker) == FAILURE
    assert isinstance(driver.event(worker), Lost)
    wait_until(lambda: gone(*pids))

    successor = driver.ready()
    driver.pool.send(successor, lambda _, __, slot: os._exit(4) if slot.rank else time.sleep(300))
    assert driver.event(successor).reason.startswith("Rank 1 exited with status 4")
