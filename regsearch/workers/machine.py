"""The cores and GPUs that this process may use, found without importing torch."""

import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class Gpu:
    # What to write in CUDA_VISIBLE_DEVICES.
    selector: str
    uuid: str


@dataclass(frozen=True)
class Machine:
    cores: int
    gpus: tuple[Gpu, ...] = ()


def survey() -> Machine:
    listing = _list_cards() if _torch_has_cuda() else ""
    return Machine(usable_cores(), visible_gpus(listing, os.environ.get("CUDA_VISIBLE_DEVICES")))


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = cgroup_quota(_read(Path("/proc/self/cgroup")), Path("/sys/fs/cgroup"))
    return max(1, int(min(cores or 1, quota)))


def cgroup_quota(membership: str, mount: Path) -> float:
    """The tightest CPU quota, in cores, on a process's cgroup or above it; infinite if none."""
    quota = float("inf")
    for line in membership.splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:
            root, files = mount, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, files = mount / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):
            # No limit is spelled "max" or -1.
            with suppress(ValueError):
                allowed, period = " ".join(_read(root / level / file) for file in files).split()
                if int(allowed) > 0:
                    quota = min(quota, int(allowed) / int(period))
    return quota


def visible_gpus(listing: str, selection: str | None) -> tuple[Gpu, ...]:
    """The devices in the output of `nvidia-smi -L` that CUDA_VISIBLE_DEVICES leaves, in order."""
    cards: dict[str, list[str]] = {}
    for uuid in re.findall(r"\(UUID: ([^)]+)\)", listing):
        if uuid.startswith("MIG-"):
            cards[next(reversed(cards))].append(uuid)
        else:
            cards[uuid] = []
    if selection is None:
        # A card that is cut into MIG instances computes only through them.
        return tuple(Gpu(uuid, uuid) for card, parts in cards.items() for uuid in parts or [card])

    known = [uuid for card, parts in cards.items() for uuid in (card, *parts)]
    gpus: dict[str, Gpu] = {}
    for selector in map(str.strip, selection.split(",")):
        if selector.isdecimal():
            matches = list(cards)[int(selector) : int(selector) + 1]
        else:
            matches = [uuid for uuid in known if selector and uuid.startswith(selector)]
        # CUDA, too, stops at the first entry that names no single device.
        if len(matches) != 1:
            break
        # The selector is kept as written, since CUDA may number cards unlike nvidia-smi.
        gpus.setdefault(matches[0], Gpu(selector, matches[0]))
    return tuple(gpus.values())


def _torch_has_cuda() -> bool:
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return False
    version = _read(Path(spec.origin).with_name("version.py"))
    return not re.search(r"^cuda\b.*= *None", version, re.MULTILINE)


def _list_cards() -> str:
    try:
        return subprocess.run(
            ["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60, check=False
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
