import math
import os

import pytest

from regsearch.errors import InputError
from regsearch.spec.runner import RunnerSpec
from regsearch.training.messages import Slot
from regsearch.workers.environment import rank_environments
from regsearch.workers.machine import Gpu, Machine, cgroup_quota, usable_cores, visible_gpus
from regsearch.workers.seats import assign_seats
from tests.workers.puppet import fake_gpus

LISTING = """\
GPU 0: Big (UUID: GPU-aa11)
GPU 1: Big (UUID: GPU-aa22)
  MIG 3g.20gb     Device  0: (UUID: MIG-bb11)
  MIG 3g.20gb     Device  1: (UUID: MIG-bb22)
GPU 2: Small (UUID: GPU-cc33)
"""


def seats(cores, gpus="", most=None, **settings):
    machine = Machine(cores, tuple(Gpu(name, name) for name in gpus))
    return assign_seats(RunnerSpec(**settings), machine, most)


def cards(seats):
    return ["".join(gpu.selector for gpu in seat.gpus) for seat in seats]


@pytest.mark.parametrize(
    ("selection", "selectors"),
    [
        (None, ["GPU-aa11", "MIG-bb11", "MIG-bb22", "GPU-cc33"]),
        ("", []),
        ("-1", []),
        ("2, 0", ["2", "0"]),
        ("0,7,2", ["0"]),
        ("GPU-cc,MIG-bb22", ["GPU-cc", "MIG-bb22"]),
        ("GPU-aa", []),
    ],
)
def test_visible_gpus(selection, selectors):
    assert [gpu.selector for gpu in visible_gpus(LISTING, selection)] == selectors


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("", {}, math.inf),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/a/b", {"a/cpu.max": "250000 100000\n", "a/b/cpu.max": "400000 100000\n"}, 2.5),
        # In a container, the named group is mounted as the root.
        ("0::/docker/x", {"cpu.max": "50000 100000\n"}, 0.5),
        ("2:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "300\n", "cpu/cpu.cfs_period_us": "100"}, 3),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100"}, math.inf),
    ],
)
def test_cgroup_quota(tmp_path, membership, files, quota):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_quota(membership, tmp_path) == quota


def test_affinity_limits_the_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5}, raising=False)
    assert usable_cores() == 1


@pytest.mark.parametrize(
    ("settings", "threads"),
    [
        ({}, [1] * 8),
        ({"most": 1}, [8]),
        ({"most": 20}, [1] * 8),
        ({"workers": 3}, [3, 3, 2]),
        ({"workers": 9}, [1] * 9),
        ({"devices_per_trial": 3}, [1] * 6),
        ({"devices_per_trial": 2, "most": 1}, [4, 4]),
        ({"devices_per_trial": 9}, [1] * 9),
    ],
)
def test_cores_are_shared_out(settings, threads):
    assert [slot.threads for seat in seats(8, **settings) for slot in seat.slots] == threads


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ["a", "b", "c", "d"]),
        ({"devices": "cpu", "workers": 2}, ["", ""]),
        ({"devices": (3, 1), "workers_per_device": 2}, ["d", "b", "d", "b"]),
        ({"workers_per_device": 2, "most": 2}, ["a", "b"]),
        ({"workers": 5}, ["a", "b", "c", "d", "a"]),
        ({"devices_per_trial": 2}, ["ab", "cd"]),
        ({"devices_per_trial": 3}, ["abc"]),
    ],
)
def test_gpus_are_shared_out(settings, expected):
    assert cards(seats(16, "abcd", **settings)) == expected


def test_a_slot_knows_how_many_share_its_gpu():
    assert [seat.slots[0].sharers for seat in seats(4, "ab", workers=3)] == [2, 1, 2]


@pytest.mark.parametrize(
    ("gpus", "settings", "complaint"),
    [
        ("", {"devices": (0,)}, "no GPU is visible"),
        ("ab", {"devices": (2,)}, "GPU 2, but the visible GPUs are 0, 1"),
        ("ab", {"devices": (0, 0)}, "each GPU once"),
        ("abc", {"devices": (0, 1, 2), "devices_per_trial": 2}, "multiple"),
        ("a", {"devices_per_trial": 2}, "only 1"),
    ],
)
def test_impossible_requests(gpus, settings, complaint):
    with pytest.raises(InputError, match=complaint):
        seats(4, gpus, **settings)


def test_a_lone_worker_inherits_no_rank_and_sees_no_gpu():
    inherited = {"SLURM_NTASKS": "4", "RANK": "3", "WORLD_SIZE": "4", "OMP_NUM_THREADS": "64"}
    (environment,) = rank_environments(seats(6, most=2)[0], inherited | {"MINE": "kept"})
    assert not {"SLURM_NTASKS", "RANK", "WORLD_SIZE"} & environment.keys()
    assert environment["MINE"] == "kept"
    assert environment["OMP_NUM_THREADS"] == environment["OPENBLAS_NUM_THREADS"] == "3"
    assert environment["CUDA_VISIBLE_DEVICES"] == ""
    assert environment["MLFLOW_DISABLE_TELEMETRY"] == "true"


def test_each_rank_sees_its_group_and_names_its_own_gpu():
    seat = seats(8, "abcd", devices_per_trial=2)[1]
    assert seat.slots[1] == Slot("cuda:1", threads=2, sharers=1, rank=1, world_size=2)
    environments = rank_environments(seat, {})
    assert [each["CUDA_VISIBLE_DEVICES"] for each in environments] == ["c,d", "c,d"]
    assert [each["LOCAL_RANK"] for each in environments] == ["0", "1"]


def whereabouts():
    return lambda _, __, slot: (slot.device, os.environ["CUDA_VISIBLE_DEVICES"])


def test_workers_are_pinned_and_a_useless_card_is_left_out(drive, tmp_path, monkeypatch):
    fake_gpus(tmp_path, monkeypatch, count=3, unusable=["GPU-1"])
    driver = drive(devices="auto", workers=None)
    found = {driver.ask(driver.ready(), whereabouts()) for _ in range(2)}
    assert found == {("cuda:0", "GPU-0"), ("cuda:0", "GPU-2")}


def test_a_torch_that_cannot_use_the_cards(drive, tmp_path, monkeypatch, caplog):
    fake_gpus(tmp_path, monkeypatch, count=1, unusable=["GPU-0"])
    driver = drive(devices="auto")
    assert driver.ask(driver.ready(), whereabouts()) == ("cpu", "")
    assert "Training on the CPU" in caplog.text
    with pytest.raises(InputError, match="no usable CUDA driver"):
        drive(devices=(0,)).ready()


def test_a_cpu_build_of_torch_sees_no_gpu(drive, tmp_path, monkeypatch):
    fake_gpus(tmp_path, monkeypatch, count=1)
    (tmp_path / "stand-ins/torch/version.py").write_text("cuda: Optional[str] = None\n")
    with pytest.raises(InputError, match="no GPU is visible"):
        drive(devices=(0,))
