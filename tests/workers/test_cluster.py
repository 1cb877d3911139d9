import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import cloudpickle
import pytest

from regsearch.errors import InputError, StudyError
from regsearch.spec.runner import ClusterSpec, RunnerSpec
from regsearch.workers.open import open_pool
from regsearch.workers.pool import Lost
from tests.workers.puppet import fake_gpus, gone, make_job, wait_until

distributed = pytest.importorskip("distributed", reason="needs regsearch[cluster]")
import dask  # noqa: E402

cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture
def make_cluster(tmp_path):
    with ExitStack() as stack:
        stack.enter_context(dask.config.set({"temporary-directory": str(tmp_path)}))

        def make_cluster(n_workers, threads_per_worker=1, **settings):
            cluster = distributed.LocalCluster(
                n_workers=n_workers,
                threads_per_worker=threads_per_worker,
                host="127.0.0.1",
                processes=True,
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
                **settings,
            )
            return stack.enter_context(cluster)

        yield make_cluster


def at(cluster):
    return ClusterSpec(address=cluster.scheduler_address)


def pids(*_):
    return os.getpid(), os.getppid()


def read_dataset(_, job, __):
    return job.dataset, {path.name: path.read_bytes() for path in job.dataset.iterdir()}


def test_workers_join_leave_and_get_their_own_copy_of_the_data(make_cluster, drive, tmp_path):
    files = {"x.npy": os.urandom(9_000_000), "empty": b""}
    (tmp_path / "data").mkdir()
    for name, contents in files.items():
        (tmp_path / "data" / name).write_bytes(contents)
    cluster = make_cluster(0)
    driver = drive(make_job(dataset=tmp_path / "data"), cluster=at(cluster), workers=None)
    assert driver.pool.poll(0.5) == []
    assert driver.pool.size == 0

    cluster.scale(1)
    first = driver.ready()
    folder, copies = driver.ask(first, read_dataset)
    assert copies == files
    assert folder != tmp_path / "data"
    process, dask_worker = driver.ask(first, pids)

    # Its nanny starts another.
    os.kill(dask_worker, signal.SIGKILL)
    assert "is gone" in driver.event(first).reason
    driver.pool.send(first, pids)
    wait_until(lambda: gone(process) and not folder.exists())
    second = driver.ready()
    assert second != first
    assert driver.ask(second, read_dataset)[1] == files
    assert driver.pool.size == 1

    cluster.scale(0)
    assert isinstance(driver.event(second), Lost)
    assert driver.pool.size == 0


def test_over_tls_a_worker_is_all_that_a_local_one_is(make_cluster, drive, tmp_path):
    def start_child(*_):
        child = multiprocessing.get_context("fork").Process(target=os._exit, args=(5,))
        child.start()
        child.join()
        return child.exitcode

    pytest.importorskip("cryptography")
    security = distributed.Security.temporary()
    cluster = make_cluster(1, threads_per_worker=2, security=security, protocol="tls")
    files = {name: tmp_path / name for name in ("tls_ca_file", "tls_cert", "tls_key")}
    contents = security.tls_ca_file, security.tls_client_cert, security.tls_client_key
    for path, text in zip(files.values(), contents, strict=True):
        path.write_text(text)
    driver = drive(cluster=ClusterSpec(address=cluster.scheduler_address, **files), workers=None)

    first, second = driver.ready(), driver.ready()
    assert driver.pool.size == 2
    assert driver.ask(first, start_child) == 5
    assert driver.ask(first, lambda *_: os.environ["MALLOC_TRIM_THRESHOLD_"]) == str(512 << 20)
    payload = os.urandom(20_000_000)
    assert driver.ask(first, lambda *_: payload) == payload

    driver.pool.send(first, lambda *_: os._exit(3))
    assert "status 3" in driver.event(first).reason
    driver.ready()
    replaced, _ = driver.ask(second, pids)
    driver.pool.send(second, pids)
    driver.pool.replace(second)
    process, _ = driver.ask(driver.ready(), pids)
    assert not driver.events[second]
    driver.pool.close()
    wait_until(lambda: gone(replaced, process))


OWNER = """
import os, sys, time
from pathlib import Path
from regsearch.spec.runner import RunnerSpec
from regsearch.workers.open import open_pool
from tests.workers.puppet import TARGET, Driver, make_job

runner = RunnerSpec(devices="cpu", cluster={"address": sys.argv[1]})
driver = Driver(open_pool(runner, log_folder=Path("unused"), target=TARGET))
driver.pool.start(make_job())
worker = driver.ready()
driver.pool.send(worker, lambda channel, *_: (channel.send(os.getpid()), time.sleep(300)))
print(driver.event(worker), flush=True)
time.sleep(300)
"""


def test_a_cluster_is_left_clean_by_one_failed_owner_after_another(make_cluster, drive):
    cluster = make_cluster(1)
    command = [sys.executable, "-c", OWNER, cluster.scheduler_address]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE) as owner:
        process = int(owner.stdout.readline())
        owner.kill()
    wait_until(lambda: gone(process))

    with pytest.raises(StudyError, match=r"(?s)127.0.0.1.*No module named 'absent'"):
        drive(cluster=at(cluster), target="absent:serve").ready()
    with pytest.raises(InputError, match="GPU 99"):
        drive(cluster=at(cluster), devices=(99,)).ready()

    with dask.config.set({"distributed.comm.timeouts.connect": "5s"}):
        driver = drive(cluster=at(cluster))
        worker = driver.ready()
        process, _ = driver.ask(worker, pids)
        cluster.close()
        assert isinstance(driver.event(worker), Lost)
        with pytest.raises(StudyError, match=r"scheduler.*is gone"):
            driver.ready()
    wait_until(lambda: gone(process))


def test_two_dask_workers_do_not_share_a_gpu(make_cluster, drive, tmp_path, monkeypatch, caplog):
    fake_gpus(tmp_path, monkeypatch, count=1)
    driver = drive(cluster=at(make_cluster(2)), devices="auto", workers=None)
    first = driver.ready()
    wait_until(lambda: "stays idle" in caplog.text)
    assert driver.pool.size == 1

    os.kill(driver.ask(first, pids)[1], signal.SIGKILL)
    assert driver.ask(driver.ready(), lambda _, __, slot: slot.device) == "cuda:0"
    assert driver.pool.size == 1


def test_a_scheduler_that_is_not_there(drive):
    with socket.socket() as reserved, dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(StudyError, match="Could not connect"):
            drive(cluster=ClusterSpec(address=address)).ready()


@pytest.mark.parametrize(
    ("scheme", "key", "complaint"),
    [("tls", None, "tls_key"), ("tls", "absent.pem", "tls_key"), ("tcp", __file__, "tls://")],
)
def test_half_of_tls_is_refused(drive, scheme, key, complaint):
    cluster = ClusterSpec(
        address=f"{scheme}://127.0.0.1:0", tls_ca_file=__file__, tls_cert=__file__, tls_key=key
    )
    with pytest.raises(InputError, match=complaint):
        drive(cluster=cluster)


def test_without_dask_the_error_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "distributed", None)
    runner = RunnerSpec(cluster=ClusterSpec(address="tcp://127.0.0.1:0"))
    with pytest.raises(InputError, match=r"regsearch\[cluster\]"):
        open_pool(runner, log_folder=tmp_path)
