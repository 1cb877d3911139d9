"""Signals, kill -9 and a full disk."""

import signal
import subprocess
import sys

import pytest

from benchmarks.audit import client_of, trial_runs
from benchmarks.soak import soak, wait_until_gone, workers_of
from regsearch.errors import InputError, Interrupted, StudyError
from regsearch.search.signals import Signals
from tests.workers.puppet import PATIENCE, wait_until


def stop(owner, number):
    workers = wait_until(lambda: workers_of(owner.pid))
    owner.send_signal(number)
    output, _ = owner.communicate(timeout=PATIENCE)
    wait_until_gone(workers)
    assert owner.returncode == 128 + number, output
    assert "To resume:\n  regsearch run " in output and "Traceback" not in output


def test_signals_at_the_start_in_the_search_and_in_the_finish(bench):
    stop(bench.start(6, finish=True), signal.SIGTERM)

    bench.order({"3": ["hang"]})
    owner = bench.start(6, finish=True)
    bench.wait_for(3)
    wait_until(lambda: len(trial_runs(bench.folder)) == 4)
    stop(owner, signal.SIGINT)
    kept = bench.finished
    assert list(kept) == [0, 1, 2] and bench.states[3:] == ["WAITING"]
    assert "RUNNING" not in {run.info.status for run in trial_runs(bench.folder)}
    summary = bench.folder.read_summary()
    assert summary.status == "stopped" and summary.best and bench.folder.best.exists()
    assert client_of(bench.workspace).get_run(summary.run_id).info.status == "KILLED"

    bench.order({"baseline": ["", "hang"]})
    owner = bench.start(6, finish=True)
    wait_until(lambda: bench.tries("baseline") == 2)
    stop(owner, signal.SIGTERM)
    assert len(bench.finished) == 6

    bench.order({})
    summary = bench.run(6, finish=True)
    bench.audit(6)
    assert kept.items() <= bench.finished.items()
    # The baseline's first fit was kept; the rest are its fresh seeds, one of them cut off.
    assert bench.tries("baseline") == 2 + summary.baseline.confirmed.seeds


def test_a_signal_sent_to_the_process_and_then_its_group_is_one_request():
    signals, reached = Signals(), False
    with pytest.raises(Interrupted), signals.caught(), signals.deferred():
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        reached = True
    assert reached


def test_a_signal_while_the_report_is_written_ends_the_run_in_mlflow(bench, monkeypatch):
    monkeypatch.setattr(
        "regsearch.search.session.write_report", lambda _: signal.raise_signal(signal.SIGINT)
    )
    with pytest.raises(Interrupted):
        bench.run(2)
    parent = client_of(bench.workspace).get_run(bench.folder.read_summary().run_id)
    assert parent.info.status == "KILLED"


def test_a_second_process_is_refused_and_after_kill_9_nothing_lingers(bench):
    bench.order({"2": ["hang"]})
    owner = bench.start(5)
    bench.wait_for(2)
    with pytest.raises(InputError, match="Another process is running"):
        bench.run(5)

    workers, kept = workers_of(owner.pid), bench.finished
    owner.kill()
    wait_until_gone(workers)
    assert workers and bench.states[2] == "RUNNING"
    # What a kill at a worse moment leaves.
    for name in (".result.json.1.partial", "work/trials/2.npz", "work/snapshots/1.ckpt"):
        (bench.folder.path / name).parent.mkdir(exist_ok=True)
        (bench.folder.path / name).touch()
    bench.order({})
    bench.run(5)
    bench.audit(5)
    assert kept.items() <= bench.finished.items()


def test_three_kills_at_random(bench):
    assert soak(bench.workspace.parent, kills=3, seed=1, real=False, span=5).total() == 3


def test_a_full_disk_gives_a_clear_error_and_a_study_that_resumes(bench):
    limit = (
        "import os, resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)); "
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    owner = bench.start(12, before=[sys.executable, "-B", "-c", limit])
    output, _ = owner.communicate(timeout=PATIENCE)
    assert owner.returncode == 1 and "Traceback" not in output, output
    assert f"Can't write in {bench.folder.path}" in output and "Free some space" in output
    kept = bench.finished
    assert kept

    bench.run(12)
    bench.audit(12)
    assert kept.items() <= bench.finished.items()


def test_a_disk_with_no_room_for_the_data(bench):
    (disk := bench.path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        bench.workspace = disk
        with pytest.raises(StudyError, match="No space left on device"):
            bench.run(2, data={"builtin": "digits"}, model={"class_path": "regsearch.MLP"})
        assert not list(disk.iterdir())
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_worker_with_a_full_disk_spends_no_trial(bench):
    bench.order({"1": ["disk", ""]})
    with pytest.raises(StudyError, match="Free some space"):
        bench.run(3)
    assert bench.run(3).trials.failed == 0


def test_a_result_that_was_half_written_is_no_part_of_the_next_attempt(bench):
    bench.order({"1": ["raise", ""]})
    bench.run(2)
    bench.folder.journal.write_bytes(bench.folder.journal.read_bytes()[:-20])
    bench.run(2)
    bench.audit(2)
    assert bench.finished[1].state == "complete" and bench.finished[1].error is None
