import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import pytest

from regsearch.errors import StudyError
from regsearch.training.messages import Idle, Progress, Snapshot
from regsearch.workers.pool import Lost
from tests.workers.puppet import gone, make_job, wait_until

cloudpickle.register_pickle_by_value(sys.modules[__name__])


def pid(*_):
    return os.getpid()


def fork_sleeper(*_):
    if child := os.fork():
        return child
    time.sleep(300)
    os._exit(0)


def test_workers_are_separate_processes_in_their_own_sessions(drive):
    driver = drive(workers=2)
    assert driver.pool.size == 2
    pids = {driver.ask(driver.ready(), pid) for _ in range(2)}
    assert len(pids) == 2
    assert {os.getsid(each) for each in pids} == pids
    assert driver.pool.poll(0) == []


def test_a_class_with_no_module_reaches_the_worker(drive):
    class FromNotebook:
        answer = 42

    driver = drive(make_job(FromNotebook))
    assert driver.ask(driver.ready(), lambda _, job, __: job.spec.model.class_path.answer) == 42


def test_output_goes_to_the_log_and_its_end_explains_a_death(drive, tmp_path, capfd):
    def die(*_):
        print("to stdout")
        print("to stderr", file=sys.stderr)
        os._exit(7)

    driver = drive()
    worker = driver.ready()
    driver.pool.send(worker, die)
    reason = driver.event(worker).reason
    assert "status 7" in reason
    assert reason.endswith("to stdout\nto stderr")
    assert "to stdout" in (tmp_path / "logs" / f"{worker}.log").read_text()
    assert capfd.readouterr() == ("", "")

    driver.pool.send(worker, pid)
    assert driver.ready() != worker
    assert driver.pool.size == 1


def test_whole_messages_arrive_before_lost_and_a_torn_one_does_not(drive):
    def die_mid_message(channel, *_):
        for step in range(200):
            channel.send(Progress(step, {}))
        channel._line.sendall(struct.pack("!Q", 1000) + b"torn")
        os.kill(os.getpid(), signal.SIGTERM)

    driver = drive()
    worker = driver.ready()
    driver.pool.send(worker, die_mid_message)
    assert [driver.event(worker).step for _ in range(200)] == list(range(200))
    assert "SIGTERM" in driver.event(worker).reason


def test_a_death_is_noticed_while_a_child_holds_the_line(drive):
    def leave_a_runaway(channel, *_):
        return subprocess.Popen(
            ["sleep", "300"], pass_fds=[channel._line.fileno()], start_new_session=True
        ).pid

    driver = drive()
    worker = driver.ready()
    child, runaway = driver.ask(worker, fork_sleeper), driver.ask(worker, leave_a_runaway)
    try:
        os.kill(driver.ask(worker, pid), signal.SIGKILL)
        assert "SIGKILL" in driver.event(worker).reason
        wait_until(lambda: gone(child))
    finally:
        os.kill(runaway, signal.SIGKILL)


def test_a_stopped_worker_blocks_nothing_and_is_replaced_in_silence(drive):
    driver = drive(workers=2)
    stopped, other = driver.ready(), driver.ready()
    victim = driver.ask(stopped, pid)
    driver.pool.send(stopped, pid)
    os.kill(victim, signal.SIGSTOP)
    driver.pool.send(stopped, Snapshot(0, bytes(20_000_000)))
    driver.pool.replace(stopped)
    assert driver.ask(other, lambda *_: "fine") == "fine"
    assert driver.ready() not in (stopped, other)
    wait_until(lambda: gone(victim))
    assert not driver.events[stopped]


def test_huge_messages_pass_both_ways(drive):
    driver = drive()
    payload = os.urandom(1000) * 150_000
    assert driver.ask(driver.ready(), lambda *_: payload) == payload


def test_a_default_socket_timeout_does_not_end_an_idle_worker(drive):
    socket.setdefaulttimeout(0.01)
    try:
        driver = drive()
        worker = driver.ready()
    finally:
        socket.setdefaulttimeout(None)
    time.sleep(0.1)
    assert driver.ask(worker, pid)


def test_workers_outlive_the_thread_that_started_them(drive):
    with ThreadPoolExecutor(1) as thread:
        driver = thread.submit(drive).result()
    assert driver.ask(driver.ready(), pid)


def test_close_ends_workers_and_their_children(drive):
    driver = drive()
    worker = driver.ready()
    parent, child = driver.ask(worker, pid), driver.ask(worker, fork_sleeper)
    driver.pool.close()
    wait_until(lambda: gone(parent, child))
    assert driver.pool.poll(0) == []
    assert not driver.pool.scratch.exists()


def test_workers_that_never_get_ready_stop_the_study(drive):
    with pytest.raises(StudyError, match=r"(?s)keep dying.*No module named 'absent'"):
        drive(target="absent:serve").ready()


def test_a_log_folder_that_cannot_be_written(drive, tmp_path):
    (tmp_path / "logs").touch()
    with pytest.raises(StudyError, match=r"could not be started.*logs"):
        drive()


def test_a_job_that_cannot_be_pickled(drive):
    with pytest.raises(StudyError, match=r"cannot be sent.*lock"):
        drive(make_job(threading.Lock()))


def test_a_job_that_cannot_be_unpickled(drive):
    class Unloadable:
        def __reduce__(self):
            return __import__, ("absent",)

    with pytest.raises(StudyError, match=r"could not load.*No module named 'absent'"):
        drive(make_job(Unloadable())).ready()


def test_an_unreadable_event_costs_only_its_worker(drive):
    driver = drive()
    worker = driver.ready()
    driver.pool.send(worker, lambda channel, *_: channel.send(b"not a pickle"))
    lost = driver.event(worker)
    assert isinstance(lost, Lost)
    assert "could not read a message" in lost.reason


def test_a_data_loader_may_start_processes(drive):
    def load(*_):
        from torch.utils.data import DataLoader

        return sum(int(batch) for batch in DataLoader(range(5), num_workers=2))

    driver = drive()
    assert driver.ask(driver.ready(), load) == 10


OWNER = """
import ctypes, os, sys, time
from pathlib import Path
from regsearch.spec.runner import RunnerSpec
from regsearch.workers.open import open_pool
from tests.workers.puppet import TARGET, Driver, make_job

def hang(channel, *_):
    child = os.fork()
    if child:
        channel.send((os.getpid(), child))
    # PyDLL keeps the GIL, so no thread of the worker could save it.
    ctypes.PyDLL(None).sleep(300)

runner = RunnerSpec(devices="cpu")
driver = Driver(open_pool(runner, log_folder=Path(sys.argv[1]), most=1, target=TARGET))
driver.pool.start(make_job())
worker = driver.ready()
driver.pool.send(worker, hang)
pids = driver.event(worker)
assert "torch" not in sys.modules
# This fork holds every pipe of the owner's.
fork = os.fork()
if fork:
    print(fork, *pids, flush=True)
time.sleep(300)
"""


def test_nothing_outlives_a_killed_owner(tmp_path):
    command = [sys.executable, "-c", OWNER, str(tmp_path)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE) as owner:
        fork, worker, child = map(int, owner.stdout.readline().split())
        owner.kill()
    try:
        wait_until(lambda: gone(worker, child))
    finally:
        os.kill(fork, signal.SIGKILL)


def test_the_real_worker_gets_ready(drive):
    driver = drive(target="regsearch.training.serve:serve")
    worker = driver.ready()
    driver.pool.send(worker, "not a request")
    assert driver.event(worker) == Idle()


def test_a_killed_workers_scratch_files_go_with_the_pool(drive):
    driver = drive()
    worker = driver.ready()
    folder = Path(driver.ask(worker, lambda *_: os.environ["REGSEARCH_SCRATCH"]))
    (folder / "fit").mkdir()
    driver.pool.replace(worker)
    driver.pool.close()
    assert not folder.exists()
